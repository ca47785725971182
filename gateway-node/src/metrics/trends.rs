//! How each log has changed lately, by the monotonic clock.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use bsfg_core::Offset;
use bsfg_core::zone::state::waiting_after;
use parking_lot::Mutex;

use crate::zone::{SharedLog, Zone};

pub const INTERVAL: Duration = Duration::from_secs(2);
/// Five minutes.
const SAMPLES_MAX: usize = 150;

/// By stream and peer.
#[derive(Default)]
pub struct Trends(Mutex<HashMap<(String, Option<String>), Trend>>);

#[derive(Default)]
struct Trend {
    /// Oldest first.
    held_bytes: VecDeque<(Instant, u64)>,
    /// Where a connected peer's cursor has stood with facts waiting, and since when.
    standstill: Option<(Offset, Instant)>,
}

fn key(log: &SharedLog) -> (String, Option<String>) {
    (log.stream.clone(), log.peer.clone())
}

impl Trends {
    pub(super) fn sample(&self, zone: &Zone, now: Instant) {
        let trends = &mut *self.0.lock();
        let mut before = std::mem::take(trends);
        for (stream, log) in zone.layout().logs() {
            let mut trend = before.remove(&key(log)).unwrap_or_default();
            if trend.held_bytes.len() == SAMPLES_MAX {
                trend.held_bytes.pop_front();
            }
            trend
                .held_bytes
                .push_back((now, zone.held_bytes(stream, log)));
            let connected = log
                .peer
                .as_ref()
                .filter(|peer| zone.links.get(peer).transport.is_some());
            let cursor = connected.map(|peer| waiting_after(zone.table.rows(), &log.stream, peer));
            let behind = cursor.filter(|&cursor| cursor < log.view().head().offset);
            trend.standstill = behind.map(|cursor| {
                trend
                    .standstill
                    .filter(|still| still.0 == cursor)
                    .unwrap_or((cursor, now))
            });
            trends.insert(key(log), trend);
        }
    }

    /// How fast a log has filled since it was last at its emptiest. Facts that are merely on their
    /// way do not count: the growth must have lasted from one sample to the next.
    pub fn bytes_per_second(&self, log: &SharedLog, held_bytes: u64) -> Option<f64> {
        let trends = self.0.lock();
        let samples = &trends.get(&key(log))?.held_bytes;
        let &(since, least) = samples.iter().rev().min_by_key(|sample| sample.1)?;
        let has_grown = least < held_bytes.min(samples.back()?.1);
        has_grown.then(|| (held_bytes - least) as f64 / since.elapsed().as_secs_f64())
    }

    /// An artifact is on its way to `peer`, whose cursor cannot move until all of it is there.
    pub fn note_transfer(&self, stream: &str, peer: &str) {
        if let Some(trend) = self.0.lock().get_mut(&(stream.into(), Some(peer.into()))) {
            trend.standstill = None;
        }
    }

    /// How long an outbox's peer has been connected without confirming any of what waits for it,
    /// as of the last sample.
    pub fn standstill(&self, log: &SharedLog) -> Option<Duration> {
        let trends = self.0.lock();
        let trend = trends.get(&key(log))?;
        Some(trend.held_bytes.back()?.0 - trend.standstill?.1)
    }
}
