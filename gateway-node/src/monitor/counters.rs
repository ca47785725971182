//! What applications have asked of the zone.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bsfg_base::{Code, Refusal};
use bsfg_zone::Outcomes;
use parking_lot::Mutex;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

/// These are shown from the start, since Prometheus misses the first rise of a new series.
const REFUSAL_CODES: [Code; 9] = [
    Code::ConflictingDuplicate,
    Code::Forbidden,
    Code::InvalidFact,
    Code::MissingArtifact,
    Code::NoRoute,
    Code::StorageFailed,
    Code::StreamFull,
    Code::TooLarge,
    Code::UnknownStream,
];

/// What applications have asked of the zone since it started. No label is a caller's text, so no
/// caller can add a series.
pub struct Counters {
    pub(super) append_requests: AtomicU64,
    pub(super) appended_facts: AtomicU64,
    pub(super) duplicate_facts: AtomicU64,
    pub(super) refusals: Mutex<BTreeMap<String, u64>>,
    pub(super) append_seconds: Histogram,
    pub(super) fetch_requests: AtomicU64,
    pub(super) confirm_requests: AtomicU64,
}

impl Default for Counters {
    fn default() -> Self {
        Self {
            append_requests: 0.into(),
            appended_facts: 0.into(),
            duplicate_facts: 0.into(),
            refusals: Mutex::new(REFUSAL_CODES.map(|code| (code.to_string(), 0)).into()),
            append_seconds: Histogram::new(exponential_buckets(0.000_125, 2.0, 17)),
            fetch_requests: 0.into(),
            confirm_requests: 0.into(),
        }
    }
}

impl Counters {
    /// Counts an append that reached the zone.
    pub fn appended(&self, took: Duration, outcomes: &Result<Outcomes, Refusal>) {
        self.append_requests.fetch_add(1, Relaxed);
        self.append_seconds.observe(took.as_secs_f64());
        let (mut new, mut duplicates) = (0, 0);
        match outcomes {
            Err(refusal) => self.refused(refusal.code().into()),
            Ok(outcomes) => outcomes.iter().for_each(|outcome| match outcome {
                Ok(appended) if appended.duplicate => duplicates += 1,
                Ok(_) => new += 1,
                Err(refusal) => self.refused(refusal.code().into()),
            }),
        }
        self.appended_facts.fetch_add(new, Relaxed);
        self.duplicate_facts.fetch_add(duplicates, Relaxed);
    }

    /// Counts an append of which nothing reached the zone.
    pub fn turned_away(&self) {
        self.append_requests.fetch_add(1, Relaxed);
    }

    /// Counts a refused fact, or a call that was refused as a whole.
    pub fn refused(&self, code: &str) {
        *self.refusals.lock().entry(code.into()).or_default() += 1;
    }

    pub fn fetched(&self) {
        self.fetch_requests.fetch_add(1, Relaxed);
    }

    pub fn confirmed(&self) {
        self.confirm_requests.fetch_add(1, Relaxed);
    }
}
