//! Fetching and confirming by this zone's applications, and an operator's changes to their cursors.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bsfg_base::{Code, Refusal};
use bsfg_core::Offset;
use bsfg_core::fact::Fact;
use bsfg_core::peer::page::{PAGE_BYTES_MAX, PAGE_FACTS_MAX};
use bsfg_core::position::{Gap, Position};
use bsfg_core::route::LogName;
use bsfg_core::zone::consumer::Consumer;
pub use bsfg_core::zone::consumer::Receipt;
use bsfg_core::zone::fetch::{self, Fetched};
use bsfg_core::zone::{Host, Role};
use bsfg_store::SharedLog;
use bsfg_store::scratch::{PAGES, Scratch};
use serde_json::json;
use tokio::sync::Semaphore;

use crate::{StreamHost, Zone};

/// A page takes its memory before its caller can be charged for it, so few are read at once.
static PAGE_READS: Semaphore = Semaphore::const_new(4);

/// A log, as a request names it.
#[derive(Clone, Debug)]
pub struct LogRef {
    pub stream: String,
    /// The peer whose outbox is meant; `None` for the inbox.
    pub outbox: Option<String>,
}

impl LogRef {
    pub fn name(&self) -> LogName<'_> {
        self.outbox.as_deref().into()
    }
}

#[derive(Clone, Debug)]
pub struct Fetch {
    pub log: LogRef,
    pub consumer: Option<String>,
    /// Where to start instead of at the consumer's cursor, or at the oldest fact.
    pub after: Option<Offset>,
    pub limit: usize,
    /// How long to wait if there is nothing yet.
    pub wait: Duration,
}

impl Fetch {
    fn rule(&self) -> fetch::Fetch<'_> {
        fetch::Fetch {
            stream: &self.log.stream,
            log: self.log.name(),
            consumer: self.consumer.as_deref(),
            after: self.after,
            items_max: self.limit.min(PAGE_FACTS_MAX),
            bytes_max: PAGE_BYTES_MAX,
        }
    }
}

pub struct Page {
    /// Borrowed, since the allocator would keep a freed page for each thread that ever read one.
    buffer: Scratch,
    /// Where each fact is in the buffer, its offset, and when it was committed.
    facts: Vec<(Range<usize>, Offset, u64)>,
    pub gaps: Vec<Gap>,
    /// Where the page ends, even if it is empty.
    pub position: Position,
    pub head: Offset,
}

#[derive(Clone, Copy, Debug)]
pub struct StoredFact<'a> {
    pub fact: Fact<'a>,
    pub offset: Offset,
    pub committed_at_unix_ms: u64,
}

impl Page {
    pub fn len(&self) -> usize {
        self.facts.len()
    }

    pub fn is_empty(&self) -> bool {
        self.facts.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.facts.last().map_or(0, |(place, ..)| place.end)
    }

    pub fn facts(&self) -> impl Iterator<Item = Result<StoredFact<'_>, Refusal>> {
        self.facts
            .iter()
            .cloned()
            .map(|(place, offset, committed_at_unix_ms)| {
                Ok(StoredFact {
                    fact: Fact::decode_stored(&self.buffer[place])?,
                    offset,
                    committed_at_unix_ms,
                })
            })
    }

    fn read(host: &mut StreamHost<'_>, fetch: &fetch::Fetch<'_>) -> Result<Self, Refusal> {
        let mut page = Self {
            buffer: PAGES.take(),
            facts: Vec::new(),
            gaps: Vec::new(),
            position: Position::ORIGIN,
            head: Offset(0),
        };
        let position = fetch.read(host, |item| match item {
            Fetched::Fact(record, _) => {
                let place = page.bytes()..page.bytes() + record.payload.len();
                page.buffer[place.clone()].copy_from_slice(record.payload);
                let committed_at_unix_ms = record.stamp.committed_at_unix_ms.unwrap_or(0);
                page.facts
                    .push((place, record.position.offset, committed_at_unix_ms));
            }
            Fetched::Gap(gap) => page.gaps.push(gap),
        });
        page.position = position.map_err(|refusal| host.explain_failure(refusal.into()))?;
        page.head = host.view(fetch.log)?.head().offset;
        Ok(page)
    }
}

impl Zone {
    /// Reads a page. It moves no cursor.
    pub async fn fetch(&self, fetch: Fetch) -> Result<Page, Refusal> {
        let log = self
            .layout()
            .log(&fetch.log.stream, fetch.log.name())?
            .clone();

        let (after, view) = (fetch.rule().start(self.table.rows())?, log.view());
        let (mut views, seen) = (log.watch(), after.unwrap_or(view.base().offset));
        if seen == view.head().offset && !fetch.wait.is_zero() {
            let _ =
                tokio::time::timeout(fetch.wait, views.wait_for(|view| view.head().offset > seen))
                    .await;
        }
        let _turn = PAGE_READS.acquire().await;
        if let Some(recent) = after.and_then(|after| log.recent(after))
            && let rule = (fetch::Fetch {
                after,
                ..fetch.rule()
            })
            && let Some(Ok(page)) =
                self.on_recent(&log.stream, &recent, |host| Page::read(host, &rule))
        {
            return Ok(page);
        }
        self.blocking(move |zone| {
            // Reading needs no steady routes, so it goes on while facts are being moved.
            let layout = zone.layout();
            Page::read(
                &mut StreamHost::new(zone, &layout, layout.stream(&log.stream)?),
                &fetch.rule(),
            )
        })
        .await
    }

    /// Durably moves a consumer's cursor forward, and returns where it is.
    pub async fn confirm(
        &self,
        log: LogRef,
        consumer: String,
        receipt: Receipt,
    ) -> Result<Offset, Refusal> {
        let confirms = self.layout().log(&log.stream, log.name())?.confirms.clone();
        let permit = confirms.acquire_owned().await;
        self.blocking(move |zone| {
            let _permit = permit;
            zone.on_cursors(&log, |host, _| {
                Ok(Consumer::new(&log.stream, log.name(), &consumer)?.confirm(host, receipt)?)
            })
        })
        .await
    }

    pub fn has_consumer(&self, log: &LogRef, name: &str) -> bool {
        let consumer = Consumer::new(&log.stream, log.name(), name);
        let is_known = self.layout().log(&log.stream, log.name()).is_ok();
        is_known && consumer.is_ok_and(|consumer| consumer.cursor(self.table.rows()).is_some())
    }

    /// Adds a consumer at the oldest retained fact, so that nothing is trimmed before it has read.
    pub fn add_consumer(&self, log: &LogRef, name: &str, by: &str) -> Result<Offset, Refusal> {
        self.change_consumer(("consumer_added", by), log, name, "cursor", |host, _| {
            let consumer = Consumer::new(&log.stream, log.name(), name)?;
            Ok(consumer.confirm(host, Receipt::Offset(Offset(0)))?)
        })
    }

    /// Moves a cursor back to `to`. The name of an outbox's peer means the peer's own cursor.
    pub fn rewind_consumer(
        &self,
        log: &LogRef,
        name: &str,
        to: Offset,
        by: &str,
    ) -> Result<Offset, Refusal> {
        self.change_consumer(
            ("consumer_rewound", by),
            log,
            name,
            "cursor",
            |host, shared| {
                if log.outbox.as_deref() == Some(name) {
                    let cursor = Consumer::peer(&log.stream, name).rewind(host, to)?;
                    self.links.interrupt(&log.stream, name, Role::Source);
                    return Ok(cursor);
                }
                Ok(existing(host, shared, name)?.0.rewind(host, to)?)
            },
        )
    }

    /// Removes a consumer, and returns how many facts it had not confirmed.
    pub fn remove_consumer(
        &self,
        log: &LogRef,
        name: &str,
        force: bool,
        by: &str,
    ) -> Result<u64, Refusal> {
        self.change_consumer(("consumer_removed", by), log, name, "unconfirmed", |host, shared| {
            let ((consumer, cursor), view) = (existing(host, shared, name)?, shared.view());
            let unconfirmed = view.head().offset.since(cursor.max(view.base().offset));
            if unconfirmed > 0 && !force {
                let message = format!(
                    "{name:?} has {unconfirmed} unconfirmed facts; use --force to remove it anyway"
                );
                return Err(Refusal::new(Code::NeedsForce, message));
            }
            consumer.key().remove(host)?;
            host.commit()?;
            Ok(unconfirmed)
        })
    }

    fn on_cursors<R>(
        &self,
        log: &LogRef,
        work: impl FnOnce(&mut StreamHost<'_>, &Arc<SharedLog>) -> Result<R, Refusal>,
    ) -> Result<R, Refusal> {
        self.on_stream(&log.stream, |host| {
            let shared = host.layout.log(&log.stream, log.name())?;
            let _cursors = shared.cursors.lock();
            let outcome = work(host, shared).map_err(|refusal| host.explain_failure(refusal))?;
            host.retry_refused(shared);
            Ok(outcome)
        })
    }

    /// Makes and audits a change, with its outcome under the name `result`.
    fn change_consumer<R: serde::Serialize>(
        &self,
        what: (&str, &str),
        log: &LogRef,
        name: &str,
        result: &str,
        work: impl FnOnce(&mut StreamHost<'_>, &Arc<SharedLog>) -> Result<R, Refusal>,
    ) -> Result<R, Refusal> {
        // Only names that are within their limits go into the table.
        self.layout().log(&log.stream, log.name())?;
        Consumer::new(&log.stream, log.name(), name)?;
        let object = json!({ "stream": log.stream, "outbox": log.outbox, "consumer": name });
        self.audited(what, object, |object| {
            self.on_cursors(log, work)
                .inspect(|outcome| object[result] = json!(outcome))
        })
    }
}

fn existing<'a>(
    host: &StreamHost<'_>,
    log: &'a SharedLog,
    name: &'a str,
) -> Result<(Consumer<'a>, Offset), Refusal> {
    let consumer = Consumer::new(&log.stream, log.name(), name)?;
    let absent = || Refusal::new(Code::NotFound, format!("{log} has no consumer {name:?}"));
    Ok((consumer, consumer.cursor(host.rows()).ok_or_else(absent)?))
}
