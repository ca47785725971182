//! Making consumers, and moving their cursors.

use std::sync::Arc;

use bsfg_base::{Code, Refusal};
use bsfg_core::Offset;
use bsfg_core::position::Position;
use bsfg_core::zone::consumer::{Consumer, Receipt, Settings, Start};
use bsfg_core::zone::filter::Filter;
use bsfg_core::zone::lease::{Holder, Lease};
use bsfg_core::zone::{Host, Role};
use bsfg_store::SharedLog;
use serde_json::{Value, json};

use super::{Fetch, LogRef};
use crate::config::Connector;
use crate::{StreamHost, Zone};

/// A consumer, and who is asking in its name.
#[derive(Clone, Debug)]
pub struct Reader {
    pub log: LogRef,
    pub name: String,
    /// As the audit stream names the caller.
    pub by: String,
    /// The remote client to which a new consumer will belong, or else empty.
    pub owner: String,
}

/// The settings that a consumer is to have. Those that are absent stay as they are.
#[derive(Clone, Debug, Default)]
pub struct Wanted {
    /// The terms of a [`Filter`], and the same in words.
    pub filter: Option<(Vec<u8>, String)>,
    pub stalled_after_s: Option<u32>,
}

#[derive(Clone, Copy, Debug)]
pub struct Added {
    pub cursor: Offset,
    pub is_new: bool,
}

impl Wanted {
    fn over<'a>(&'a self, mut old: Settings<'a>) -> Settings<'a> {
        old.stalled_after_s = self.stalled_after_s.or(old.stalled_after_s);
        (self.filter.as_ref()).map_or(old, |(terms, _)| old.with_filter(Filter(terms)))
    }
}

impl Zone {
    /// Only names that are within their limits go into the table.
    pub fn consumer<'a>(&self, log: &'a LogRef, name: &'a str) -> Result<Consumer<'a>, Refusal> {
        self.layout().log(&log.stream, log.name())?;
        Ok(Consumer::new(&log.stream, log.name(), name)?)
    }

    pub fn filter_of(&self, consumer: &Consumer<'_>) -> Vec<u8> {
        let buffer = &mut [0; _];
        consumer.settings(self.rows(), buffer).filter().0.into()
    }

    /// The client that made a consumer, which is empty for a local user. `None` for a new name.
    pub fn owner_of(&self, log: &LogRef, name: &str) -> Option<String> {
        let consumer = self.consumer(log, name).ok()?;
        consumer.cursor(self.rows())?;
        Some(consumer.settings(self.rows(), &mut [0; _]).owner.into())
    }

    /// Durably moves a consumer's cursor forward. A new name becomes a consumer, unless the caller
    /// has a lease, and so was at work on one that has since been removed.
    pub async fn confirm(
        &self,
        reader: Reader,
        receipt: Receipt,
        holder: Option<Holder>,
    ) -> Result<Added, Refusal> {
        let log = &reader.log;
        let confirms = self.layout().log(&log.stream, log.name())?.confirms.clone();
        let permit = confirms.acquire_owned().await;
        self.blocking(move |zone| {
            let (_permit, Reader { log, name, .. }) = (permit, &reader);
            let is_new =
                holder.is_none() && zone.consumer(log, name)?.cursor(zone.rows()).is_none();
            if is_new {
                zone.add_at(&reader, &Wanted::default(), |_| Ok(receipt))?;
            }
            zone.on_cursors(log, |host, shared| {
                let (consumer, _) = existing(host, shared, name)?;
                zone.check_confirmer(log, name, holder)?;
                let cursor = consumer.confirm(host, receipt)?;
                Ok(Added { cursor, is_new })
            })
        })
        .await
    }

    /// Moves a cursor that is still at `from` past facts that its filter does not match. If that
    /// fails, they are only read again.
    pub(super) fn pass(&self, fetch: &Fetch, from: Offset, to: Position) {
        let (log, name) = (&fetch.log, fetch.consumer.as_deref().unwrap_or_default());
        let _ = self.on_cursors(log, |host, shared| match existing(host, shared, name)? {
            (consumer, cursor) if cursor == from && self.filter_of(&consumer) == fetch.filter => {
                Ok(consumer.confirm(host, Receipt::Position(to))?)
            }
            (_, cursor) => Ok(cursor),
        });
    }

    /// Adds a consumer, so that nothing is trimmed before it has read, or changes its settings.
    pub fn add_consumer(
        &self,
        reader: &Reader,
        start: Start,
        wanted: &Wanted,
    ) -> Result<Added, Refusal> {
        self.add_at(reader, wanted, |host| {
            Ok(Receipt::Offset(start.after(host, reader.log.name())?))
        })
    }

    fn add_at(
        &self,
        reader: &Reader,
        wanted: &Wanted,
        start: impl FnOnce(&mut StreamHost<'_>) -> Result<Receipt, Refusal>,
    ) -> Result<Added, Refusal> {
        let (consumer, buffer) = (self.consumer(&reader.log, &reader.name)?, &mut [0; _]);
        let (cursor, mut old) = (
            consumer.cursor(self.rows()),
            consumer.settings(self.rows(), buffer),
        );
        let predicate = match cursor {
            Some(cursor) if wanted.over(old) == old => {
                return Ok(Added {
                    cursor,
                    is_new: false,
                });
            }
            Some(_) => "consumer_changed",
            None => {
                old.owner = &reader.owner;
                old.history_through = consumer.furthest(self.rows());
                "consumer_added"
            }
        };
        let is_new = cursor.is_none();
        let cursor = self.change_consumer(predicate, reader, |host, _, object| {
            let start = start(host)?;
            let cursor = consumer.add(host, start, &wanted.over(old))?;
            object["cursor"] = json!(cursor);
            if let Some((_, words)) = &wanted.filter {
                object["filter"] = json!(words);
            }
            Ok(cursor)
        })?;
        if is_new {
            let Reader { log, name, by, .. } = reader;
            tracing::info!(consumer = ?name, stream = log.stream, ?by, "added a consumer");
        }
        Ok(Added { cursor, is_new })
    }

    /// Moves a cursor back to `to`, or else to a time. The name of an outbox's peer means the
    /// peer's own cursor.
    pub fn rewind_consumer(
        &self,
        reader: &Reader,
        to: Offset,
        since_unix_ms: Option<u64>,
    ) -> Result<Offset, Refusal> {
        let Reader { log, name, .. } = reader;
        self.change_consumer("consumer_rewound", reader, |host, shared, object| {
            let since = since_unix_ms.map(|unix_ms| Start::UnixMs(unix_ms).after(host, log.name()));
            let to = since.transpose()?.unwrap_or(to);
            let cursor = if log.outbox.as_ref() == Some(name) {
                let cursor = Consumer::peer(&log.stream, name).rewind(host, to)?;
                self.links.interrupt(&log.stream, name, Role::Source);
                cursor
            } else {
                let ((consumer, before), buffer) = (existing(host, shared, name)?, &mut [0; _]);
                let mut settings = consumer.settings(self.rows(), buffer);
                settings.history_through = settings.history_through.max(before);
                consumer.add(host, Receipt::Offset(Offset(0)), &settings)?;
                let cursor = consumer.rewind(host, to)?;
                self.on_lease(log, name, Lease::interrupt);
                cursor
            };
            object["cursor"] = json!(cursor);
            Ok(cursor)
        })
    }

    /// Removes a consumer, and returns how many facts it had not confirmed.
    pub fn remove_consumer(&self, reader: &Reader, force: bool) -> Result<u64, Refusal> {
        let (name, log) = (&reader.name, &reader.log);
        let is_its_output = |it: &Connector| it.name == *name && it.stream == log.stream;
        if !force && log.outbox.is_none() && self.layout().config.outputs.iter().any(is_its_output)
        {
            let why = format!(
                "the output {name:?} would add it again, and deliver everything anew; take that out of bsfg.toml first, or use --force"
            );
            return Err(Refusal::new(Code::NeedsForce, why));
        }
        self.change_consumer("consumer_removed", reader, |host, shared, object| {
            let ((consumer, cursor), view) = (existing(host, shared, name)?, shared.view());
            let unconfirmed = view.head().offset.since(cursor.max(view.base().offset));
            if unconfirmed > 0 && !force {
                let message = format!(
                    "{name:?} has {unconfirmed} unconfirmed facts; use --force to remove it anyway"
                );
                return Err(Refusal::new(Code::NeedsForce, message));
            }
            consumer.remove(host)?;
            self.on_lease(&reader.log, name, Lease::interrupt);
            object["unconfirmed"] = json!(unconfirmed);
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

    /// Makes and audits a change. `work` may add its results to the audit's object.
    fn change_consumer<R>(
        &self,
        predicate: &str,
        Reader { log, name, by, .. }: &Reader,
        work: impl FnOnce(&mut StreamHost<'_>, &Arc<SharedLog>, &mut Value) -> Result<R, Refusal>,
    ) -> Result<R, Refusal> {
        self.consumer(log, name)?;
        let object = json!({ "stream": log.stream, "outbox": log.outbox, "consumer": name });
        let outcome = self.audited((predicate, by), object, |object| {
            self.on_cursors(log, |host, shared| work(host, shared, object))
        });
        self.leases.changes.send_replace(());
        outcome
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
