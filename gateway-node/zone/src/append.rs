//! Appends from this zone's applications.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bsfg_base::{Code, Refusal, threads};
use bsfg_core::fact::{Fact, FactError};
pub use bsfg_core::log::Appended;
use bsfg_core::storage::StorageError;
use bsfg_core::zone::siding::{self, peer_of};
use bsfg_core::zone::{self, Host, holds};
use bsfg_core::{Fullness, Refusal as Cause};
use bsfg_store::SharedLog;
use bsfg_store::recent::SMALL_BYTES_MAX;
use bytes::Bytes;
use hashbrown::HashMap;
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::evidence::{Groundwork, Leaves};
use crate::layout::Layout;
use crate::{StreamHost, Zone};

/// The most that may wait for one stream's writer.
const QUEUE_BYTES_MAX: usize = 256 << 20;
/// The most of that whose callers have given up, as they do while a sync hangs.
const ABANDONED_BYTES_MAX: usize = 16 << 20;
/// What a waiting batch takes besides its facts.
const WAITING_BYTES: usize = 1024;

/// Shared by batches of which none may be stored once a fact has been refused for now.
#[derive(Clone, Debug, Default)]
pub struct Halt(Arc<AtomicBool>);

/// Encoded facts, back to back.
#[derive(Default)]
pub struct EncodedFacts {
    bytes: Vec<u8>,
    ends: Vec<usize>,
    leaves: Option<Leaves>,
    pub halt: Option<Halt>,
}

impl EncodedFacts {
    pub fn with_capacity(layout: &Layout, facts: usize, bytes: usize) -> Self {
        Self {
            bytes: Vec::with_capacity(bytes),
            ends: Vec::with_capacity(facts),
            leaves: Leaves::new(&layout.keyring, facts, bytes),
            halt: None,
        }
    }

    pub fn push(&mut self, fact: &Fact<'_>) {
        if let Some(leaves) = &mut self.leaves {
            leaves.add(self.bytes.len(), fact);
        }
        self.bytes.extend_from_slice(fact.as_bytes());
        self.ends.push(self.bytes.len());
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn facts(&self) -> impl Iterator<Item = Result<Fact<'_>, FactError>> {
        facts_in(&self.bytes, &self.ends, 0)
    }
}

fn facts_in<'a>(
    bytes: &'a [u8],
    ends: &'a [usize],
    first: usize,
) -> impl Iterator<Item = Result<Fact<'a>, FactError>> {
    (first..ends.len()).map(|index| {
        let start = index.checked_sub(1).map_or(0, |before| ends[before]);
        Fact::decode_stored(&bytes[start..ends[index]])
    })
}

/// [`EncodedFacts`] that have been handed in.
struct Batch {
    bytes: Bytes,
    ends: Vec<usize>,
    memory_bytes: usize,
    halt: Option<Halt>,
    groundwork: Groundwork,
}

impl Batch {
    fn new(facts: EncodedFacts) -> Self {
        let memory_bytes = facts.bytes.capacity() + WAITING_BYTES;
        let bytes = Bytes::from(facts.bytes);
        Self {
            groundwork: (facts.leaves).map_or_else(Groundwork::default, |it| it.finish(&bytes)),
            bytes,
            ends: facts.ends,
            memory_bytes,
            halt: facts.halt,
        }
    }

    fn halt_followers(&self) {
        if let Some(Halt(is_halted)) = &self.halt {
            is_halted.store(true, Ordering::SeqCst);
        }
    }

    fn is_halted(&self) -> bool {
        (self.halt.as_ref()).is_some_and(|Halt(is_halted)| is_halted.load(Ordering::SeqCst))
    }

    fn facts(&self) -> impl Iterator<Item = Result<Fact<'_>, FactError>> {
        self.facts_from(0)
    }

    fn facts_from(&self, first: usize) -> impl Iterator<Item = Result<Fact<'_>, FactError>> {
        facts_in(&self.bytes, &self.ends, first)
    }
}

/// What became of each fact of a batch, in order.
pub type Outcomes = Vec<Result<Appended, Refusal>>;

type Waiting = (Batch, oneshot::Sender<Result<Outcomes, Refusal>>);

/// The batches that wait for each stream's writer. A stream is here while it has one.
#[derive(Default)]
pub(crate) struct Queues(Mutex<HashMap<String, Queue>>);

#[derive(Default)]
struct Queue {
    waiting: Vec<Waiting>,
    bytes: usize,
    /// Once it has refused a batch it refuses all, so that none overtakes that one.
    is_full: bool,
}

impl Queue {
    fn bytes_of((batch, _): &Waiting) -> usize {
        batch.memory_bytes
    }

    fn is_over_a_limit(&self) -> bool {
        let abandoned = self.waiting.iter().filter(|(_, reply)| reply.is_closed());
        self.bytes > QUEUE_BYTES_MAX
            || (self.bytes > ABANDONED_BYTES_MAX
                && abandoned.map(Self::bytes_of).sum::<usize>() > ABANDONED_BYTES_MAX)
    }
}

impl Queues {
    /// Queues a batch, or refuses it. Says whether the stream needs a writer started.
    fn push(&self, stream: &str, waiting: Waiting) -> bool {
        let mut queues = self.0.lock();
        let is_idle = !queues.contains_key(stream);
        let queue = queues.entry_ref(stream).or_default();
        queue.is_full = queue.is_full || queue.is_over_a_limit();
        if queue.is_full {
            let why = "too many appends are waiting for the disk; it is safe to try again";
            waiting.0.halt_followers();
            let _ = waiting.1.send(Err(Refusal::new(Code::Busy, why)));
        } else {
            queue.bytes += Queue::bytes_of(&waiting);
            queue.waiting.push(waiting);
        }
        is_idle
    }

    fn take(&self, stream: &str) -> Vec<Waiting> {
        std::mem::take(self.0.lock().entry_ref(stream).or_default()).waiting
    }

    /// Whether the writer has more to do. If not, it must stop.
    fn has_more(&self, stream: &str) -> bool {
        let mut queues = self.0.lock();
        let has_more = queues
            .get(stream)
            .is_some_and(|queue| !queue.waiting.is_empty());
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
        batch: EncodedFacts,
        may_block: bool,
    ) -> impl Future<Output = Result<Outcomes, Refusal>> {
        let (reply, outcomes) = oneshot::channel();
        let is_quick = batch.bytes.len() <= SMALL_BYTES_MAX && self.backend.is_local();
        let is_idle = self.appends.push(stream, (Batch::new(batch), reply));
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
            outcomes
                .await
                .unwrap_or_else(|_| Err(Cause::StorageFailed.into()))
        }
    }

    fn start_writer(&self, stream: &str) {
        let (zone, stream) = (self.shared(), stream.to_owned());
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
            let mut in_order = zone::Batch::default();
            let stage = |first| host.stage(&mut in_order, &waiting[first..]);
            let mut staged: Vec<_> = (0..waiting.len()).map(stage).collect();
            // Signing may have committed once already.
            let has_failed = !host.failed_logs.is_empty();
            if let Some(error) =
                (host.commit().err()).or(has_failed.then_some(StorageError::Failed))
            {
                let refusal = host.explain_failure(error.into());
                for ((batch, _), outcomes) in waiting.iter().zip(&mut staged) {
                    if host.has_failed(batch) {
                        *outcomes = Err(refusal.clone());
                    }
                }
            }
            // Duplicates alone cause no sync, which is what shows that another gateway has taken over.
            let mut appended = staged.iter().flatten().flatten().flatten();
            if staged.iter().any(Result::is_ok) && appended.all(|appended| appended.duplicate) {
                let failed = |cause| Refusal::from(Cause::StorageFailed).and(format!("{cause:#}"));
                self.backend.confirm_writer().map_err(failed)?;
            }
            Ok(staged)
        });
        let outcomes = written.unwrap_or_else(|refusal| vec![Err(refusal); waiting.len()]);
        for ((batch, reply), outcomes) in waiting.into_iter().zip(outcomes) {
            if outcomes.is_err() {
                batch.halt_followers();
            }
            let _ = reply.send(outcomes);
        }
    }
}

impl<'a> StreamHost<'a> {
    /// Stages the first of the `waiting` batches. Its last manifest may list facts of the others.
    fn stage(
        &mut self,
        in_order: &mut zone::Batch<'a>,
        waiting: &[Waiting],
    ) -> Result<Outcomes, Refusal> {
        let ((batch, _), later) = waiting.split_first().expect("a batch");
        // One that was halted after its first fact was signed came before the one that was refused.
        if batch.is_halted() && !in_order.is_covering() {
            let why = "an earlier batch was refused; send both again, on a new connection";
            return Err(Refusal::new(Code::OutOfOrder, why));
        }
        let routes = self.routes();
        let mut outcomes = Vec::with_capacity(batch.ends.len());
        self.groundwork = batch.groundwork.clone();
        in_order.begin_another();
        for (index, fact) in batch.facts().enumerate() {
            let fact = fact?;
            let is_clear = !in_order.is_halted();
            let later = later.iter().map(|(batch, _)| batch);
            // One that has been hashed already has a seed of its own.
            let later =
                later.take_while(|it| is_clear && !it.is_halted() && it.groundwork.is_empty());
            let ahead = (batch.facts_from(index + 1)).chain(later.flat_map(Batch::facts));
            let outcome = in_order.append_before(self, &routes, &fact, ahead.map_while(Result::ok));
            outcomes.push(outcome.map_err(|cause| self.explain(&cause, &fact)));
        }
        if in_order.is_halted() {
            batch.halt_followers();
        }
        Ok(outcomes)
    }

    /// After a commit that failed, whether any of a batch's facts is for a log that it failed in.
    fn has_failed(&self, batch: &Batch) -> bool {
        let routes = self.routes();
        let mut logs = (batch.facts().flatten()).filter_map(|fact| routes.destination(&fact).ok());
        self.failed_logs.is_empty() || logs.any(|log| self.failed_logs.contains(&log))
    }

    /// Adds what the core has no words for: which zone, which log, which consumer.
    pub(crate) fn explain(&self, cause: &Cause, fact: &Fact<'_>) -> Refusal {
        let refusal = Refusal::from(cause.clone());
        let log = self
            .routes()
            .destination(fact)
            .ok()
            .and_then(|name| self.stream.log(name));
        match (cause, log) {
            (Cause::StreamFull(fullness), Some(log)) => {
                let siding = siding::siding_for(self, (&log.stream, log.name()), fact);
                let siding = siding.and_then(|name| self.stream.outboxes.get(name.as_str()));
                let full = siding.filter(|siding| siding.health().full.is_some());
                refusal.and(self.zone.what_holds(full.unwrap_or(log), *fullness))
            }
            (Cause::StorageFailed, Some(log)) => match log.medium.last_error() {
                cause if cause.is_empty() => self.explain_failure(refusal),
                cause => refusal.and(cause),
            },
            (Cause::NoRoute, _) => refusal.and(format!(
                "to_zone is {:?}; `bsfg peer set PEER --add-behind ZONE` adds a route",
                fact.to_zone()
            )),
            (Cause::StreamNotCarried, _) => refusal.and(format!("to_zone is {:?}", fact.to_zone())),
            (Cause::MissingArtifact, _) => {
                refusal.and(format!("it lists {}", fact.artifacts().join(", ")))
            }
            (Cause::ForeignOrigin, _) => {
                refusal.and(format!("this zone is {:?}", self.layout.config.zone))
            }
            _ => refusal,
        }
    }

    pub(crate) fn explain_failure(&self, refusal: Refusal) -> Refusal {
        let of_log = |log: &Arc<SharedLog>| Some(format!("{log} {}", log.failure()?));
        let of_table = || {
            Some(format!(
                "the table of cursors {}",
                self.zone.table.failure()?
            ))
        };
        match self.stream.logs().find_map(of_log).or_else(of_table) {
            Some(cause) if refusal.code() == Code::StorageFailed => refusal.and(cause),
            _ => refusal,
        }
    }
}

impl Zone {
    /// What holds the space of a full log, and what would free it.
    pub(crate) fn what_holds(&self, log: &SharedLog, fullness: Fullness) -> String {
        let mut slowest = None;
        holds::each_holder(
            self.table.rows(),
            &log.stream,
            log.name(),
            |name, offset| {
                if slowest.as_ref().is_none_or(|(least, _)| offset < *least) {
                    let who = match name {
                        "" => format!("peer {:?}", peer_of(log.name().peer().unwrap_or_default())),
                        _ => format!("consumer {name:?}"),
                    };
                    slowest = Some((offset, who));
                }
            },
        );
        let remedy = if fullness == Fullness::Disk {
            "free disk space"
        } else {
            "raise max_bytes"
        };
        match (fullness, slowest) {
            (Fullness::Unconfirmed, _)
                if siding::is_siding(log.name())
                    && let Some(why) = self.why_held(log) =>
            {
                format!("{log} is full: {why}")
            }
            (Fullness::Kept, _) => format!("{log}: {remedy}, or shorten keep"),
            (Fullness::Unsettled, _) => format!("{log}: bring the link back, or {remedy}"),
            (Fullness::Frozen, _) => {
                format!("{log}: check the consumers, then acknowledge the alert state_damaged")
            }
            (_, None) => format!("{log} has no consumer: fetch and confirm, or {remedy}"),
            (Fullness::Disk, Some((offset, _))) if offset >= log.view().head().offset => {
                format!("{log}: {remedy}")
            }
            (_, Some((offset, who))) => {
                format!(
                    "{log} is held by {who}, confirmed through {offset}: let it catch up, or {remedy}"
                )
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::SMALL_BYTES_MAX;
    use bsfg_core::fact::{Draft, FACT_BYTES_MAX};
    use bsfg_core::journal::Item;
    use bsfg_core::journal::Reader;
    use bsfg_core::route::LogName;
    use bsfg_core::storage::StorageError;

    use crate::EncodedFacts;
    use crate::Zone;
    use crate::config::Config;
    use bsfg_core::Offset;
    use bsfg_store::Access;

    fn records(reader: &mut Reader<'_>, after: Offset) -> Result<Vec<Vec<u8>>, StorageError> {
        let mut records = Vec::new();
        reader.seek(after);
        while let Some(item) = reader.next_item()? {
            let Item::Record(record) = item else {
                panic!("a gap after {after}")
            };
            records.push(record.payload.to_vec());
        }
        Ok(records)
    }

    #[tokio::test]
    async fn a_recent_commit_is_what_the_disk_holds_or_else_absent() {
        let dir = tempfile::tempdir().unwrap();
        // Small enough to start new segments, and to trim, on the way.
        let settings = "zone = 'A'\n[streams.s]\n\
            inbox = { max_bytes = '1 MiB', when_full = 'drop_oldest' }";
        let config = Config::parse(dir.path(), settings).unwrap();
        let backend = config.location().open(Access::Write).unwrap();
        let zone = Zone::open(config, backend).unwrap();
        let log = zone.layout().log("s", LogName::Inbox).unwrap().clone();
        let (_waiting, mut random) = (log.watch(), fastrand::Rng::with_seed(1));
        let (mut out, mut kept) = (vec![0; FACT_BYTES_MAX], 0);
        for round in 0..200 {
            let (before, mut batch) = (log.view(), EncodedFacts::default());
            for number in 0..random.u8(1..5) {
                let (id, object) = (
                    format!("{round}-{number}"),
                    "7".repeat(random.usize(1..7000)),
                );
                let mut draft = Draft::new(&id, "s", "p", &object);
                (draft.from_zone, draft.to_zone) = (Some("A"), Some("A"));
                batch.push(&draft.encode(&mut out, &mut []).unwrap());
            }
            zone.append("s", batch, false).await.unwrap();
            let (after, view) = (before.head().offset, log.view());
            let is_small = view.bytes_written() - before.bytes_written() <= SMALL_BYTES_MAX as u64;
            let is_due = is_small && view.segments().end == before.segments().end;
            assert_eq!(log.recent(after).is_some(), is_due, "round {round}");
            assert!(round == 0 || log.recent(after.previous()).is_none());
            if let Some(recent) = log.recent(after) {
                let stored = log.read(|reader| records(reader, after)).unwrap();
                assert_eq!(recent.read(|reader| records(reader, after)), Ok(stored));
                kept += 1;
            }
        }
        assert!((100..200).contains(&kept) && log.view().base().offset > Offset(0));
    }
}
