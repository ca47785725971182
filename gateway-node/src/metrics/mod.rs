//! Metrics and health checks.

mod exposition;
mod health;
mod listener;
mod trends;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

pub use self::listener::{Duty, listen};
use self::trends::Trends;
use crate::zone::{Appended, Refusal};

/// These are shown from the start, since Prometheus misses the first rise of a new series.
const REFUSAL_CODES: [&str; 9] = [
    "conflicting_duplicate",
    "forbidden",
    "invalid_fact",
    "missing_artifact",
    "no_route",
    "storage_failed",
    "stream_full",
    "too_large",
    "unknown_stream",
];

/// What applications have asked of the zone since it started. No label is a caller's text, so no
/// caller can add a series.
pub struct Counters {
    pub trends: Trends,
    append_requests: AtomicU64,
    appended_facts: AtomicU64,
    duplicate_facts: AtomicU64,
    refusals: Mutex<BTreeMap<String, u64>>,
    append_seconds: Histogram,
    fetch_requests: AtomicU64,
    confirm_requests: AtomicU64,
}

impl Default for Counters {
    fn default() -> Self {
        Self {
            trends: Trends::default(),
            append_requests: 0.into(),
            appended_facts: 0.into(),
            duplicate_facts: 0.into(),
            refusals: Mutex::new(REFUSAL_CODES.map(|code| (code.into(), 0)).into()),
            append_seconds: Histogram::new(exponential_buckets(0.000_125, 2.0, 17)),
            fetch_requests: 0.into(),
            confirm_requests: 0.into(),
        }
    }
}

impl Counters {
    /// Counts an append that reached the zone.
    pub fn appended(
        &self,
        _stream: &str,
        took: Duration,
        outcomes: &Result<Vec<Result<Appended, Refusal>>, Refusal>,
    ) {
        self.append_requests.fetch_add(1, Relaxed);
        self.append_seconds.observe(took.as_secs_f64());
        let (mut new, mut duplicates) = (0, 0);
        match outcomes {
            Err(refusal) => self.refused(refusal.code()),
            Ok(outcomes) => outcomes.iter().for_each(|outcome| match outcome {
                Ok(appended) if appended.duplicate => duplicates += 1,
                Ok(_) => new += 1,
                Err(refusal) => self.refused(refusal.code()),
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

    pub fn fetched(&self, _stream: &str) {
        self.fetch_requests.fetch_add(1, Relaxed);
    }

    pub fn confirmed(&self, _stream: &str) {
        self.confirm_requests.fetch_add(1, Relaxed);
    }
}
