//! Appends from this zone's applications.

use std::time::Instant;

use bsfg_core::fact::Fact;
pub use bsfg_core::log::Appended;
use bsfg_core::zone::state::{Cursor, waiting_after};
use bsfg_core::zone::{self, Host};
use bsfg_core::{Fullness, Refusal as Cause};
use hashbrown::HashMap;
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::news::SMALL_BYTES_MAX;
use super::{Refusal, SharedLog, StreamHost, Zone};
use crate::threads;

/// Encoded facts, back to back.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Batch {
    pub fn with_capacity(facts: usize, bytes: usize) -> Self {
        Self {
            bytes: Vec::with_capacity(bytes),
            ends: Vec::with_capacity(facts),
        }
    }

    pub fn push(&mut self, fact: &Fact<'_>) {
        self.bytes.extend_from_slice(fact.as_bytes());
        self.ends.push(self.bytes.len());
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn facts(&self) -> impl Iterator<Item = Result<Fact<'_>, bsfg_core::fact::FactError>> {
        let starts = [0].into_iter().chain(self.ends.iter().copied());
        starts
            .zip(&self.ends)
            .map(|(start, &end)| Fact::decode_stored(&self.bytes[start..end]))
    }
}

/// What became of each fact of a batch, in order.
pub type Outcomes = Vec<Result<Appended, Refusal>>;

type Waiting = (Batch, oneshot::Sender<Result<Outcomes, Refusal>>);

/// The batches that wait for each stream's writer. A stream is here while it has one.
#[derive(Default)]
pub(super) struct Queues(Mutex<HashMap<String, Vec<Waiting>>>);

impl Queues {
    /// Queues a batch, and says whether the stream needs a writer started.
    fn push(&self, stream: &str, waiting: Waiting) -> bool {
        let mut queues = self.0.lock();
        let is_idle = !queues.contains_key(stream);
        queues.entry_ref(stream).or_default().push(waiting);
        is_idle
    }

    fn take(&self, stream: &str) -> Vec<Waiting> {
        std::mem::take(self.0.lock().entry_ref(stream).or_default())
    }

    /// Whether the writer has more to do. If not, it must stop.
    fn has_more(&self, stream: &str) -> bool {
        let mut queues = self.0.lock();
        let has_more = queues.get(stream).is_some_and(|queue| !queue.is_empty());
        if !has_more {
            queues.remove(stream);
        }
        has_more
    }
}

impl Zone {
    /// Queues facts at once, in order, and is ready when they are durable. An outer refusal
    /// acknowledges nothing, though some facts may be there; appending them again is safe.
    ///
    /// If the caller `may_block`, a small batch for an idle stream is committed before this returns.
    pub fn append(
        &self,
        stream: &str,
        batch: Batch,
        may_block: bool,
    ) -> impl Future<Output = Result<Outcomes, Refusal>> {
        let (began, (reply, outcomes)) = (Instant::now(), oneshot::channel());
        let is_quick = batch.bytes.len() <= SMALL_BYTES_MAX && self.backend.is_local();
        let is_idle = self.appends.push(stream, (batch, reply));
        if is_idle && is_quick && may_block {
            self.write_queued(stream);
            // Those who came meanwhile must not hold up this caller's answer.
            if self.appends.has_more(stream) {
                self.start_writer(stream);
            }
        } else if is_idle {
            self.start_writer(stream);
        }
        async move {
            let outcomes = outcomes
                .await
                .unwrap_or_else(|_| Err(Cause::StorageFailed.into()));
            self.counters.appended(stream, began.elapsed(), &outcomes);
            outcomes
        }
    }

    fn start_writer(&self, stream: &str) {
        let (zone, stream) = (self.clone(), stream.to_owned());
        threads::spawn_blocking(move || {
            while zone.appends.has_more(&stream) {
                zone.write_queued(&stream);
            }
        });
    }

    /// One sync serves all the calls that came during the last.
    fn write_queued(&self, stream: &str) {
        let waiting = self.appends.take(stream);
        let written = self.on_stream(stream, |host| {
            let staged: Vec<_> = waiting.iter().map(|(batch, _)| host.stage(batch)).collect();
            host.commit()
                .map_err(|error| host.explain_failure(error.into()))?;
            // Duplicates alone cause no sync, which is what shows that another gateway has taken over.
            if staged
                .iter()
                .flatten()
                .flatten()
                .flatten()
                .all(|appended| appended.duplicate)
            {
                let failed = |cause| Refusal::from(Cause::StorageFailed).and(format!("{cause:#}"));
                self.backend.confirm_writer().map_err(failed)?;
            }
            Ok(staged)
        });
        let outcomes = written.unwrap_or_else(|refusal| vec![Err(refusal); waiting.len()]);
        for ((_, reply), outcomes) in waiting.into_iter().zip(outcomes) {
            let _ = reply.send(outcomes);
        }
    }
}

impl StreamHost<'_> {
    fn stage(&mut self, batch: &Batch) -> Result<Outcomes, Refusal> {
        let routes = self.routes();
        let mut outcomes = Vec::with_capacity(batch.len());
        // A small fact must not overtake a larger one that its log has just had no room for.
        let mut full = Vec::<(_, Refusal)>::new();
        for fact in batch.facts() {
            let fact = fact?;
            let turned_away = full
                .iter()
                .find(|(log, _)| routes.route(&fact, None).ok() == Some(*log));
            outcomes.push(match turned_away.map(|(_, refusal)| refusal.clone()) {
                Some(refusal) => Err(refusal),
                None => zone::append(self, &routes, &fact).map_err(|cause| {
                    let refusal = self.explain(&cause, &fact);
                    if let (Cause::StreamFull(_), Ok(log)) = (cause, routes.route(&fact, None)) {
                        full.push((log, refusal.clone()));
                    }
                    refusal
                }),
            });
        }
        Ok(outcomes)
    }

    /// Adds what the core has no words for: which zone, which log, which consumer.
    pub(super) fn explain(&self, cause: &Cause, fact: &Fact<'_>) -> Refusal {
        let refusal = Refusal::from(cause.clone());
        let log = self
            .routes()
            .destination(fact)
            .ok()
            .and_then(|name| self.stream.log(name));
        match (cause, log) {
            (Cause::StreamFull(fullness), Some(log)) => {
                refusal.and(self.zone.what_holds(log, *fullness))
            }
            (Cause::StorageFailed, Some(log)) => refusal.and(log.medium.last_error()),
            (Cause::NoRoute | Cause::StreamNotCarried, _) => {
                refusal.and(format!("to_zone is {:?}", fact.to_zone()))
            }
            (Cause::MissingArtifact, _) => {
                refusal.and(format!("it lists {}", fact.artifacts().join(", ")))
            }
            (Cause::ForeignOrigin, _) => {
                refusal.and(format!("this zone is {:?}", self.layout.config.zone))
            }
            _ => refusal,
        }
    }

    pub(super) fn explain_failure(&self, refusal: Refusal) -> Refusal {
        let failed = self.stream.logs().find(|log| log.health().is_failed);
        match failed
            .map(|log| log.medium.last_error())
            .or_else(|| self.zone.table.failure())
        {
            Some(cause) if refusal.code() == "storage_failed" => refusal.and(cause),
            _ => refusal,
        }
    }
}

impl Zone {
    /// What holds the space of a full log, and what would free it.
    pub(super) fn what_holds(&self, log: &SharedLog, fullness: Fullness) -> String {
        let rows = self.table.rows();
        let mut slowest = log.peer.as_ref().map(|peer| {
            (
                waiting_after(rows, &log.stream, peer),
                format!("peer {peer:?}"),
            )
        });
        Cursor::each(
            rows,
            &log.stream,
            log.name(),
            |name, Cursor { position, .. }| {
                if !name.is_empty()
                    && slowest
                        .as_ref()
                        .is_none_or(|(least, _)| position.offset < *least)
                {
                    slowest = Some((position.offset, format!("consumer {name:?}")));
                }
            },
        );
        match (fullness, slowest) {
            (Fullness::Kept, _) => format!("{log}: raise max_bytes, or shorten keep"),
            (Fullness::Unconfirmed, None) => {
                format!("{log} has no consumer: fetch and confirm, or raise max_bytes")
            }
            (Fullness::Unconfirmed, Some((offset, who))) => {
                format!(
                    "{log} is held by {who}, confirmed through {offset}: let it catch up, or raise max_bytes"
                )
            }
            _ => format!("{log}: bring the link back, or raise max_bytes"),
        }
    }
}
