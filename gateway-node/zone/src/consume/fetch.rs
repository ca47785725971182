//! Reading a page, and waiting for one.

use std::sync::Arc;
use std::time::Duration;

use bsfg_base::Refusal;
use bsfg_core::Offset;
use bsfg_core::log::{Standing, standing};
use bsfg_core::peer::page::{PAGE_BYTES_MAX, PAGE_FACTS_MAX};
use bsfg_core::position::Position;
use bsfg_core::zone::Host;
use bsfg_core::zone::consumer::{Consumer, Start};
use bsfg_core::zone::fetch;
use bsfg_core::zone::filter::Filter;
use bsfg_core::zone::lease::Holder;
use bsfg_store::SharedLog;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use super::{Encoding, LogRef, Page};
use crate::{StreamHost, Zone};

/// A page takes its memory before its caller can be charged for it, so few are read at once.
static PAGE_READS: Semaphore = Semaphore::const_new(4);

/// Where a page starts.
#[derive(Clone, Copy, Debug)]
pub enum Origin {
    /// At the consumer's cursor, or without one at the oldest fact.
    Cursor,
    After(Offset),
    AfterPosition(Position),
    SinceUnixMs(u64),
}

#[derive(Clone, Debug)]
pub struct Fetch {
    pub log: LogRef,
    pub consumer: Option<String>,
    pub holder: Option<Holder>,
    pub origin: Origin,
    /// The terms of a [`Filter`]. A consumer's own take their place.
    pub filter: Vec<u8>,
    pub limit: usize,
    /// How long to wait if there is nothing yet.
    pub wait: Duration,
    pub encoding: Encoding,
}

impl Fetch {
    fn rule(&self, after: Option<Offset>) -> fetch::Fetch<'_> {
        fetch::Fetch {
            stream: &self.log.stream,
            log: self.log.name(),
            consumer: self.consumer.as_deref(),
            after,
            filter: (!self.filter.is_empty()).then_some(Filter(&self.filter)),
            items_max: self.limit.min(PAGE_FACTS_MAX),
            bytes_max: PAGE_BYTES_MAX,
        }
    }

    fn read(&self, host: &mut StreamHost<'_>, after: Option<Offset>) -> Result<Page, Refusal> {
        let rule = self.rule(after);
        // Taken first, so that an empty page that ends short of it has been cut short.
        let head = host.view(rule.log)?.head().offset;
        let page = Page::fill(self.encoding, head, |put| rule.read(host, put));
        page.map_err(|refusal| host.explain_failure(refusal.into()))
    }
}

impl Zone {
    /// Reads a page, which is empty only at the end of the log. It moves a cursor only past facts
    /// that the consumer's filter does not match.
    pub async fn fetch(&self, fetch: Fetch) -> Result<Page, Refusal> {
        let deadline = Instant::now() + fetch.wait;
        loop {
            if let Some(page) = self.fetch_until(fetch.clone(), deadline).await? {
                return Ok(page);
            }
        }
    }

    /// Gives nothing if the consumer's filter is changed meanwhile.
    async fn fetch_until(
        &self,
        mut fetch: Fetch,
        mut deadline: Instant,
    ) -> Result<Option<Page>, Refusal> {
        let log = (self.layout().log(&fetch.log.stream, fetch.log.name())?).clone();
        let (mut cursor, mut changes) = (None, self.leases.changes.subscribe());
        if let Some(name) = &fetch.consumer {
            let consumer = Consumer::new(&fetch.log.stream, fetch.log.name(), name)?;
            if let Some(holder) = fetch.holder {
                self.begin_page(
                    (&fetch.log, name),
                    holder,
                    consumer.cursor(self.rows()).is_some(),
                )?;
            }
            cursor = consumer.cursor(self.rows());
            fetch.filter = self.filter_of(&consumer);
        }
        let fetch = Arc::new(fetch);
        let start = self.start_of(&fetch).await?;
        let (mut after, mut views) = (start, log.watch());
        let first_head = log.view().head().offset;
        let page = loop {
            let seen = after.unwrap_or(log.view().base().offset);
            if seen == log.view().head().offset && !fetch.wait.is_zero() {
                let news = views.wait_for(|view| view.head().offset > seen);
                tokio::select! {
                    _ = timeout_at(deadline, news) => {}
                    _ = changes.changed(), if fetch.holder.is_some() => deadline = Instant::now(),
                }
            }
            let page = self.read_page(&log, &fetch, after).await?;
            if let Some(name) = &fetch.consumer
                && self.filter_of(&self.consumer(&fetch.log, name)?) != fetch.filter
            {
                return Ok(None);
            }
            let end = page.position.offset;
            let is_due = end >= first_head && Instant::now() >= deadline;
            if !page.is_empty() || end <= seen || is_due {
                break page;
            }
            after = Some(end);
        };
        if let Some(name) = &fetch.consumer {
            self.check_holder(&fetch.log, name, fetch.holder)?;
            // A program need not confirm an empty page, and the log must be trimmed all the same.
            let has_passed = |&from: &Offset| start == cursor && from < page.position.offset;
            if let Some(from) = cursor.filter(|from| page.is_empty() && has_passed(from)) {
                let (fetch, to) = (fetch.clone(), page.position);
                self.blocking(move |zone| zone.pass(&fetch, from, to)).await;
            }
        }
        Ok(Some(page))
    }

    async fn start_of(&self, fetch: &Arc<Fetch>) -> Result<Option<Offset>, Refusal> {
        let (log, origin) = (fetch.log.clone(), fetch.origin);
        let after = match origin {
            Origin::Cursor => return Ok(fetch.rule(None).start(self.rows())?),
            Origin::After(offset) => offset,
            Origin::AfterPosition(position) => {
                let found = self.reading(log, move |host, log| {
                    Ok(host.read(log.name(), |reader| standing(reader, position))?)
                });
                if found.await? == Standing::Foreign {
                    return Err(bsfg_core::Refusal::HistoryMismatch.into());
                }
                position.offset
            }
            Origin::SinceUnixMs(unix_ms) => {
                let since = Start::UnixMs(unix_ms);
                (self.reading(log, move |host, log| Ok(since.after(host, log.name())?))).await?
            }
        };
        Ok(Some(after))
    }

    async fn read_page(
        &self,
        log: &SharedLog,
        fetch: &Arc<Fetch>,
        after: Option<Offset>,
    ) -> Result<Page, Refusal> {
        let _turn = PAGE_READS.acquire().await;
        // A gap may have to be reported, which blocks.
        if let Some(recent) = after.and_then(|after| log.recent(after))
            && let Some(Ok(page)) =
                self.on_recent(&log.stream, &recent, |host| fetch.read(host, after))
            && !page.has_gaps
        {
            return Ok(page);
        }
        let fetch = fetch.clone();
        self.reading(fetch.log.clone(), move |host, _| fetch.read(host, after))
            .await
    }

    /// Reading needs no steady routes, so it goes on while facts are being moved.
    async fn reading<R: Send + 'static>(
        &self,
        log: LogRef,
        read: impl FnOnce(&mut StreamHost<'_>, &LogRef) -> Result<R, Refusal> + Send + 'static,
    ) -> Result<R, Refusal> {
        self.blocking(move |zone| {
            let layout = zone.layout();
            read(
                &mut StreamHost::new(zone, &layout, layout.stream(&log.stream)?),
                &log,
            )
        })
        .await
    }
}
