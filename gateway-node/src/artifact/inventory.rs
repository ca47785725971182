//! What the store knows in memory: its artifacts, who holds them, and what each medium is for.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use bsfg_core::fact::Digest;
use bytesize::ByteSize;

use super::Usage;
use super::catalog::Row;
use super::draft::Progress;
use super::heal::Asked;
use super::listing::LogKey;
use crate::config;
use crate::zone::{Alert, SharedLog, WARN_AT_PERCENT};

/// A peer that is waiting for an artifact asks again within this time.
const RETRY_TIME_MAX: Duration = Duration::from_secs(20);
/// How long a put may wait for its fact before that is an alert, unless the grace period is short.
const UNLISTED_TIME_MAX: Duration = Duration::from_mins(10);
/// How long the result of a check stands. Each MiB adds a second, so that checks cost little.
const CHECK_TIME_MIN: Duration = Duration::from_mins(1);

/// An artifact, which clean-up leaves alone for as long as anyone but the inventory has this.
pub(super) type Held = Arc<Stored>;

pub(super) struct Stored {
    pub digest: Digest,
    pub medium: String,
    pub size: u64,
    /// Whether a fact that lists it has been appended in this run.
    pub is_in_log: AtomicBool,
}

pub(super) struct Entry {
    pub stored: Held,
    pub was_listed: bool,
    pub is_damaged: bool,
    /// Its row in the catalog is out of date.
    pub is_stale: bool,
    /// It has been put, and no fact has claimed it since.
    pub is_promised: bool,
    /// In running time, so that no step of the clock can remove anything.
    pub unlisted_since: Option<Instant>,
    /// When `is_damaged` was last settled by reading it.
    checked_at: Option<Instant>,
    /// The last [`Inventory::mark`] at or after which it was held.
    held_at: u64,
}

impl Entry {
    pub fn row(&self) -> Row {
        Row {
            medium: self.stored.medium.clone(),
            size: self.stored.size,
            was_listed: self.was_listed,
            is_damaged: self.is_damaged,
        }
    }

    pub fn is_held(&self) -> bool {
        Arc::strong_count(&self.stored) > 1
    }

    pub fn was_held_since(&self, mark: u64) -> bool {
        self.held_at >= mark
    }

    pub fn was_checked_lately(&self, now: Instant) -> bool {
        let time = CHECK_TIME_MIN + Duration::from_secs(self.stored.size >> 20);
        self.checked_at.is_some_and(|at| now - at < time)
    }

    pub fn unlisted_for(&self, now: Instant) -> Option<Duration> {
        self.unlisted_since.map(|since| now.duration_since(since))
    }
}

/// A medium that holds no artifact, and that nobody is working on.
#[derive(Default)]
pub(super) struct Spare {
    /// Since when it has waited for its transfer to go on. `None` if it is of no use.
    pub since: Option<Instant>,
    pub progress: Option<Progress>,
    /// The artifact whose row may still lead here.
    pub row: Option<Digest>,
    /// Set if it was found at the start, when it may be an artifact whose row was lost.
    pub stray: Option<Stray>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stray {
    Unread,
    /// It holds none of the artifacts that were absent, or not intact.
    Unmatched,
}

/// Figures that take a pass over all artifacts, as of the last one.
#[derive(Default)]
struct Census {
    unlisted: u64,
    overdue: u64,
    damaged: Vec<Digest>,
}

/// Who keeps the artifacts' room, as of the last review.
#[derive(Default)]
pub(super) struct Holdings {
    /// For each log that lists any: the size of those whose facts cannot make way.
    pub by_log: HashMap<LogKey, u64>,
    pub spare_bytes: u64,
}

pub(super) struct Inventory {
    pub holdings: Holdings,
    /// The damaged artifacts that their sources have been asked for.
    pub asked: HashMap<Digest, Asked>,
    pub artifacts: HashMap<Digest, Entry>,
    pub spares: HashMap<String, Spare>,
    /// What facts in the logs list, and `artifacts` lacked at the last review.
    pub absent: HashSet<Digest>,
    /// Why the pull of a stream from a peer cannot store what it needs.
    pub waiting: HashMap<(String, String), String>,
    /// Why the last clean-up failed.
    pub failure: Option<String>,
    /// When and why an artifact last could not be read, though it is not known to be damaged.
    pub unreachable: Option<(Instant, String)>,
    /// What each medium counts against the quota. One that is neither an artifact's nor spare is
    /// being written or removed, by whoever took it.
    charges: HashMap<String, u64>,
    bytes: u64,
    marks: u64,
    limits: config::Artifacts,
    census: Census,
}

impl Inventory {
    pub fn new(limits: config::Artifacts) -> Self {
        Self {
            holdings: Holdings::default(),
            asked: HashMap::new(),
            artifacts: HashMap::new(),
            spares: HashMap::new(),
            absent: HashSet::new(),
            waiting: HashMap::new(),
            failure: None,
            unreachable: None,
            charges: HashMap::new(),
            bytes: 0,
            marks: 0,
            limits,
            census: Census::default(),
        }
    }

    /// Adds an artifact whose row is durable. The medium of any copy that it replaces is spare.
    pub fn insert(&mut self, digest: Digest, row: Row) -> Held {
        self.charge(&row.medium, row.size);
        self.absent.remove(&digest);
        self.asked.remove(&digest);
        let (medium, size) = (row.medium, row.size);
        let stored = Arc::new(Stored {
            digest,
            medium,
            size,
            is_in_log: AtomicBool::new(false),
        });
        let entry = Entry {
            stored: stored.clone(),
            was_listed: row.was_listed,
            is_damaged: row.is_damaged,
            is_stale: false,
            is_promised: !row.was_listed,
            unlisted_since: None,
            checked_at: None,
            held_at: self.marks,
        };
        if let Some(replaced) = self.artifacts.insert(digest, entry) {
            let medium = replaced.stored.medium.clone();
            self.spares.insert(medium, Spare::default());
        }
        stored
    }

    /// Adds a medium without a row: most likely, what an earlier run has left of a transfer.
    pub fn found_spare(&mut self, medium: String, bytes: u64) {
        self.charge(&medium, bytes);
        let spare = Spare {
            since: Some(Instant::now()),
            stray: Some(Stray::Unread),
            ..Spare::default()
        };
        self.spares.insert(medium, spare);
    }

    /// An artifact, unless it is known to be damaged.
    pub fn hold(&mut self, digest: Digest) -> Option<Held> {
        let entry = self.artifacts.get_mut(&digest)?;
        entry.held_at = self.marks;
        (!entry.is_damaged).then(|| entry.stored.clone())
    }

    /// As [`Self::hold`], for a fact that lists it.
    pub fn claim(&mut self, digest: Digest) -> Option<Held> {
        self.renew(digest, false);
        self.hold(digest)
    }

    /// Starts an artifact's grace period again.
    pub fn renew(&mut self, digest: Digest, is_promised: bool) {
        if let Some(entry) = self.artifacts.get_mut(&digest) {
            (entry.unlisted_since, entry.is_promised) = (None, is_promised);
        }
    }

    /// Says whether that is news. It is not if another copy has taken this one's place.
    pub fn note_check(&mut self, held: &Held, is_sound: bool, now: Instant) -> bool {
        let entry = self.artifacts.get_mut(&held.digest);
        let Some(entry) = entry.filter(|entry| Arc::ptr_eq(&entry.stored, held)) else {
            return false;
        };
        let is_news = entry.is_damaged == is_sound;
        (entry.is_damaged, entry.checked_at) = (!is_sound, Some(now));
        entry.is_stale |= is_news;
        is_news
    }

    /// Whether there is no sign that the zone has, or ever had, an artifact.
    pub fn is_blank(&self) -> bool {
        self.charges.is_empty() && self.absent.is_empty()
    }

    /// Marks this moment, for [`Entry::was_held_since`].
    pub fn mark(&mut self) -> u64 {
        self.marks += 1;
        let held = self.artifacts.values_mut().filter(|entry| entry.is_held());
        held.for_each(|entry| entry.held_at = self.marks);
        self.marks
    }

    /// Takes a medium that is new or spare, until it is made an artifact's, spare again, or released.
    pub fn take(&mut self, medium: &str) -> Option<Spare> {
        if self.charges.contains_key(medium) {
            return self.spares.remove(medium);
        }
        self.charge(medium, 0);
        Some(Spare::default())
    }

    /// Forgets a medium that has been removed.
    pub fn release(&mut self, medium: &str) {
        self.bytes -= self.charges.remove(medium).unwrap_or(0);
    }

    pub fn charge(&mut self, medium: &str, bytes: u64) {
        self.release(medium);
        self.charges.insert(medium.into(), bytes);
        self.bytes += bytes;
    }

    /// What all other media count against the quota.
    pub fn bytes_besides(&self, medium: &str) -> u64 {
        self.bytes - self.charges.get(medium).unwrap_or(&0)
    }

    /// Brings the figures of [`Self::usage`] and [`Self::alerts`] up to date.
    pub fn take_census(&mut self, limits: config::Artifacts, now: Instant) {
        let patience = UNLISTED_TIME_MAX.min(limits.grace / 2);
        let mut census = Census::default();
        for (digest, entry) in &self.artifacts {
            if let Some(time) = entry.unlisted_for(now) {
                census.unlisted += 1;
                census.overdue += u64::from(!entry.was_listed && time >= patience);
            }
            census.damaged.extend(entry.is_damaged.then_some(digest));
        }
        census.damaged.extend(&self.absent);
        (self.limits, self.census) = (limits, census);
    }

    /// Those that are damaged or gone, as of the last census.
    pub fn damaged(&self) -> Vec<Digest> {
        self.census.damaged.clone()
    }

    pub fn spare_bytes(&self) -> u64 {
        self.holdings.spare_bytes.min(self.bytes)
    }

    pub fn held_bytes(&self, log: Option<&SharedLog>) -> u64 {
        match log {
            Some(_) if self.holdings.by_log.is_empty() => 0,
            Some(log) => self
                .holdings
                .by_log
                .get(&(log.stream.clone(), log.peer.clone()))
                .map_or(0, |bytes| *bytes),
            None => self.bytes - self.spare_bytes(),
        }
    }

    /// Whether trimming this log could free any artifact.
    pub fn is_listed_in(&self, log: &SharedLog) -> bool {
        (self.holdings.by_log).contains_key(&(log.stream.clone(), log.peer.clone()))
    }

    pub fn usage(&self) -> Usage {
        Usage {
            count: self.artifacts.len() as u64,
            bytes: self.bytes,
            unlisted: self.census.unlisted,
            damaged: self.census.damaged.len() as u64,
        }
    }

    pub fn alerts(&self) -> Vec<Alert> {
        let (
            Census {
                overdue, damaged, ..
            },
            limits,
        ) = (&self.census, self.limits);
        let mut alerts = Vec::new();
        let mut raise = |code, message| alerts.push(Alert::condition(code, "", None, message));
        if *overdue > 0 {
            let grace = humantime::format_duration(limits.grace);
            let message = format!(
                "{overdue} artifacts were put, but no fact lists them, and they are kept for only {grace}; see `bsfg object list`"
            );
            raise("artifact_unlisted", message);
        }
        if let Some(first) = damaged.iter().min() {
            let message = format!(
                "{} artifacts are damaged or gone, such as {first}; put their files again",
                damaged.len()
            );
            raise("artifact_damaged", message);
        }
        if self.held_bytes(None) > limits.quota_bytes / 100 * WARN_AT_PERCENT {
            let message = format!(
                "artifacts that cannot make way take more than {WARN_AT_PERCENT}% of their quota of {}",
                ByteSize(limits.quota_bytes)
            );
            raise("artifacts_nearly_full", message);
        }
        if let Some((at, cause)) = &self.unreachable
            && at.elapsed() < RETRY_TIME_MAX
        {
            raise(
                "artifacts_failed",
                format!("an artifact cannot be read: {cause}"),
            );
        }
        if let Some(cause) = &self.failure {
            let message = format!("artifacts cannot be cleaned up: {cause}");
            raise("artifacts_failed", message);
        }
        alerts.extend(self.waiting.iter().map(|((stream, peer), why)| {
            let message = format!("{stream} facts from {peer:?} wait for an artifact: {why}");
            Alert::condition("artifacts_waiting", stream, Some(peer), message)
        }));
        alerts
    }
}
