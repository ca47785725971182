//! What the store knows in memory: its artifacts, who holds them, and what each medium is for.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use bsfg_base::{Alert, AlertCode};
use bsfg_core::fact::Digest;
use bsfg_core::zone::state::Key;
use bytesize::ByteSize;

use super::Usage;
use super::catalog::Row;
use super::write::Progress;
use crate::{SharedLog, WARN_AT_PERCENT};

/// A peer that is waiting for an artifact asks again within this time.
const RETRY_TIME_MAX: Duration = Duration::from_secs(20);
/// How long a put may wait for its fact before that is an alert, unless the grace period is short.
const UNLISTED_TIME_MAX: Duration = Duration::from_mins(10);
/// How long the result of a check stands. Each MiB adds a second, so that checks cost little.
const CHECK_TIME_MIN: Duration = Duration::from_mins(1);

/// A stream, and the peer if the log is an outbox.
pub type LogKey = (String, Option<String>);

#[derive(Clone, Copy)]
pub struct Limits {
    pub quota_bytes: u64,
    /// How long an artifact that no fact lists is kept.
    pub grace: Duration,
}

/// A request to a damaged artifact's sources for a new copy.
pub struct Asked {
    /// The rows that stay until the sources have answered.
    pub rows: Vec<Key>,
    pub at: Instant,
}

/// An artifact, which clean-up leaves alone for as long as anyone but the inventory has this.
pub type Pinned = Arc<Artifact>;

pub struct Artifact {
    pub digest: Digest,
    pub medium: String,
    pub size: u64,
    /// Whether a fact that lists it has been appended in this run.
    pub is_in_log: AtomicBool,
}

pub struct Entry {
    pub stored: Pinned,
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
    pinned_at: u64,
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

    pub fn is_pinned(&self) -> bool {
        Arc::strong_count(&self.stored) > 1
    }

    pub fn was_pinned_since(&self, mark: u64) -> bool {
        self.pinned_at >= mark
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
pub struct Unreferenced {
    /// Since when it has waited for its transfer to go on. `None` if it is of no use.
    pub since: Option<Instant>,
    pub progress: Option<Progress>,
    /// The artifact whose row may still lead here.
    pub row: Option<Digest>,
    /// Set if it was found at the start, when it may be an artifact whose row was lost.
    pub orphan: Option<Orphan>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Orphan {
    Unread,
    /// It holds none of the artifacts that were absent, or not intact.
    Unmatched,
}

/// Figures that take a pass over all artifacts, as of the last one.
#[derive(Default)]
struct Totals {
    unlisted: u64,
    overdue: u64,
    damaged: Vec<Digest>,
}

/// Who keeps the artifacts' room, as of the last review.
#[derive(Default)]
pub struct Holdings {
    /// For each log that lists any: the size of those whose facts cannot make way.
    pub by_log: HashMap<LogKey, u64>,
    pub spare_bytes: u64,
}

pub struct Inventory {
    pub holdings: Holdings,
    /// The damaged artifacts that their sources have been asked for.
    pub asked: HashMap<Digest, Asked>,
    pub artifacts: HashMap<Digest, Entry>,
    pub unreferenced: HashMap<String, Unreferenced>,
    /// What facts in the logs list, and `artifacts` lacked at the last review.
    pub absent: HashSet<Digest>,

    /// Why the last clean-up failed.
    pub failure: Option<String>,
    /// When and why an artifact last could not be read, though it is not known to be damaged.
    pub unreachable: Option<(Instant, String)>,
    /// What each medium counts against the quota. One that is neither an artifact's nor spare is
    /// being written or removed, by whoever took it.
    charges: HashMap<String, u64>,
    bytes: u64,
    marks: u64,
    limits: Limits,
    totals: Totals,
}

impl Inventory {
    pub fn new(limits: Limits) -> Self {
        Self {
            holdings: Holdings::default(),
            asked: HashMap::new(),
            artifacts: HashMap::new(),
            unreferenced: HashMap::new(),
            absent: HashSet::new(),

            failure: None,
            unreachable: None,
            charges: HashMap::new(),
            bytes: 0,
            marks: 0,
            limits,
            totals: Totals::default(),
        }
    }

    /// Adds an artifact whose row is durable. The medium of any copy that it replaces is spare.
    pub fn insert(&mut self, digest: Digest, row: Row) -> Pinned {
        self.charge(&row.medium, row.size);
        self.absent.remove(&digest);
        self.asked.remove(&digest);
        let (medium, size) = (row.medium, row.size);
        let stored = Arc::new(Artifact {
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
            pinned_at: self.marks,
        };
        if let Some(replaced) = self.artifacts.insert(digest, entry) {
            let medium = replaced.stored.medium.clone();
            self.unreferenced.insert(medium, Unreferenced::default());
        }
        stored
    }

    /// Adds a medium without a row: most likely, what an earlier run has left of a transfer.
    pub fn found_orphan(&mut self, medium: String, bytes: u64) {
        self.charge(&medium, bytes);
        let spare = Unreferenced {
            since: Some(Instant::now()),
            orphan: Some(Orphan::Unread),
            ..Unreferenced::default()
        };
        self.unreferenced.insert(medium, spare);
    }

    /// An artifact, unless it is known to be damaged.
    pub fn pin(&mut self, digest: Digest) -> Option<Pinned> {
        let entry = self.artifacts.get_mut(&digest)?;
        entry.pinned_at = self.marks;
        (!entry.is_damaged).then(|| entry.stored.clone())
    }

    /// As [`Self::pin`], for a fact that lists it.
    pub fn claim(&mut self, digest: Digest) -> Option<Pinned> {
        self.renew(digest, false);
        self.pin(digest)
    }

    /// Starts an artifact's grace period again.
    pub fn renew(&mut self, digest: Digest, is_promised: bool) {
        if let Some(entry) = self.artifacts.get_mut(&digest) {
            (entry.unlisted_since, entry.is_promised) = (None, is_promised);
        }
    }

    /// Says whether that is news. It is not if another copy has taken this one's place.
    pub fn note_check(&mut self, pinned: &Pinned, is_sound: bool, now: Instant) -> bool {
        let entry = self.artifacts.get_mut(&pinned.digest);
        let Some(entry) = entry.filter(|entry| Arc::ptr_eq(&entry.stored, pinned)) else {
            return false;
        };
        let has_changed = entry.is_damaged == is_sound;
        (entry.is_damaged, entry.checked_at) = (!is_sound, Some(now));
        entry.is_stale |= has_changed;
        has_changed
    }

    /// Whether there is no sign that the zone has, or ever had, an artifact.
    pub fn is_blank(&self) -> bool {
        self.charges.is_empty() && self.absent.is_empty()
    }

    /// Marks this moment, for [`Entry::was_pinned_since`].
    pub fn mark(&mut self) -> u64 {
        self.marks += 1;
        let pinned = self
            .artifacts
            .values_mut()
            .filter(|entry| entry.is_pinned());
        pinned.for_each(|entry| entry.pinned_at = self.marks);
        self.marks
    }

    /// Takes a medium that is new or spare, until it is made an artifact's, spare again, or released.
    pub fn take(&mut self, medium: &str) -> Option<Unreferenced> {
        if self.charges.contains_key(medium) {
            return self.unreferenced.remove(medium);
        }
        self.charge(medium, 0);
        Some(Unreferenced::default())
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
    pub fn count_totals(&mut self, limits: Limits, now: Instant) {
        let patience = UNLISTED_TIME_MAX.min(limits.grace / 2);
        let mut totals = Totals::default();
        for (digest, entry) in &self.artifacts {
            if let Some(time) = entry.unlisted_for(now) {
                totals.unlisted += 1;
                totals.overdue += u64::from(!entry.was_listed && time >= patience);
            }
            totals.damaged.extend(entry.is_damaged.then_some(digest));
        }
        totals.damaged.extend(&self.absent);
        (self.limits, self.totals) = (limits, totals);
    }

    /// Those that are damaged or gone, as of the last census.
    pub fn damaged(&self) -> Vec<Digest> {
        self.totals.damaged.clone()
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
            unlisted: self.totals.unlisted,
            damaged: self.totals.damaged.len() as u64,
        }
    }

    pub fn alerts(&self) -> Vec<Alert> {
        let (
            Totals {
                overdue, damaged, ..
            },
            limits,
        ) = (&self.totals, self.limits);
        let mut alerts = Vec::new();
        let mut raise = |code, message| alerts.push(Alert::condition(code, "", None, message));
        if *overdue > 0 {
            let grace = humantime::format_duration(limits.grace);
            let message = format!(
                "{overdue} artifacts were put, but no fact lists them, and they are kept for only {grace}; see `bsfg object list`"
            );
            raise(AlertCode::ArtifactUnlisted, message);
        }
        if let Some(first) = damaged.iter().min() {
            let message = format!(
                "{} artifacts are damaged or gone, such as {first}; put their files again",
                damaged.len()
            );
            raise(AlertCode::ArtifactDamaged, message);
        }
        if self.held_bytes(None) > limits.quota_bytes / 100 * WARN_AT_PERCENT {
            let message = format!(
                "artifacts that cannot make way take more than {WARN_AT_PERCENT}% of their quota of {}",
                ByteSize(limits.quota_bytes)
            );
            raise(AlertCode::ArtifactsNearlyFull, message);
        }
        if let Some((at, cause)) = &self.unreachable
            && at.elapsed() < RETRY_TIME_MAX
        {
            raise(
                AlertCode::ArtifactsFailed,
                format!("an artifact cannot be read: {cause}"),
            );
        }
        if let Some(cause) = &self.failure {
            let message = format!("artifacts cannot be cleaned up: {cause}");
            raise(AlertCode::ArtifactsFailed, message);
        }
        alerts
    }
}
