//! How each log has changed lately, by the monotonic clock.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use bsfg_core::Offset;
use bsfg_core::zone::siding::peer_of;
use bsfg_core::zone::state::{Cursor, waiting_after};
use bsfg_store::SharedLog;
use parking_lot::Mutex;

use crate::Zone;

pub const INTERVAL: Duration = Duration::from_secs(2);
/// Five minutes.
const SAMPLES_MAX: u64 = 150;
/// A connected peer may leave an outbox unopened for this long while facts wait in it.
const UNASKED_TIME_MAX: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Trends {
    /// By stream and peer. A blank log has none.
    by_log: Mutex<HashMap<(String, Option<String>), Trend>>,
    sampled_at: Mutex<Option<Instant>>,
}

#[derive(Default)]
struct Trend {
    /// Oldest first, each with its number. Only those are kept that are less than all later ones,
    /// so a log that does not fill has just one.
    held_bytes: VecDeque<(Instant, u64, u64)>,
    /// Where a connected peer's cursor has stood with facts waiting, and since when.
    no_progress_for: Option<(Offset, Instant)>,
    /// Since when that peer has not even asked for them.
    unasked_since: Option<Instant>,
    /// Where each consumer's cursor has stood with facts waiting, and since when.
    stopped: HashMap<String, (Offset, Instant)>,
}

impl Trend {
    fn note_held(&mut self, now: Instant, bytes: u64) {
        let samples = &mut self.held_bytes;
        let number = samples.back().map_or(0, |last| last.2 + 1);
        samples.pop_front_if(|first| first.2 + SAMPLES_MAX <= number);
        while samples.pop_back_if(|last| last.1 >= bytes).is_some() {}
        samples.push_back((now, bytes, number));
    }
}

fn key(log: &SharedLog) -> (String, Option<String>) {
    (log.stream.clone(), log.peer.clone())
}

impl Zone {
    /// How fast a log has filled since it was last at its emptiest. Facts that are merely on their
    /// way do not count: the growth must have lasted from one sample to the next.
    pub fn bytes_per_second(&self, log: &SharedLog, held_bytes: u64) -> Option<f64> {
        let trends = self.trends.by_log.lock();
        let samples = &trends.get(&key(log))?.held_bytes;
        let &(since, least, _) = samples.front()?;
        let has_grown = least < held_bytes.min(samples.back()?.1);
        has_grown.then(|| (held_bytes - least) as f64 / since.elapsed().as_secs_f64())
    }
}

impl Trends {
    pub(crate) fn sample(&self, zone: &Zone, now: Instant) {
        let (trends, last_at) = (
            &mut *self.by_log.lock(),
            self.sampled_at.lock().replace(now),
        );
        let mut before = std::mem::take(trends);
        for (stream, log) in zone.layout().logs().filter(|(_, log)| !log.is_blank()) {
            let mut trend = before.remove(&key(log)).unwrap_or_default();
            // A log that was blank at the last sample has filled from nothing.
            if let Some(at) = last_at.filter(|_| trend.held_bytes.is_empty()) {
                trend.note_held(at, 0);
            }
            trend.note_held(now, zone.held_bytes(stream, log));
            let connected = log
                .peer
                .as_ref()
                .filter(|peer| zone.is_linked(peer_of(peer)));
            let cursor = connected.map(|peer| waiting_after(zone.table.rows(), &log.stream, peer));
            let behind = cursor.filter(|&cursor| cursor < log.view().head().offset);
            trend.no_progress_for = behind.map(|cursor| {
                trend
                    .no_progress_for
                    .filter(|still| still.0 == cursor)
                    .unwrap_or((cursor, now))
            });
            let is_unasked = behind.is_some()
                && connected.is_some_and(|peer| !zone.links.is_serving(&log.stream, peer));
            trend.unasked_since = is_unasked.then(|| trend.unasked_since.unwrap_or(now));
            let (head, was_stopped) =
                (log.view().head().offset, std::mem::take(&mut trend.stopped));
            Cursor::each(zone.rows(), &log.stream, log.name(), |name, cursor| {
                let cursor = cursor.position.offset;
                if !name.is_empty() && cursor < head {
                    let still = was_stopped.get(name).filter(|still| still.0 == cursor);
                    trend
                        .stopped
                        .insert(name.into(), *still.unwrap_or(&(cursor, now)));
                }
            });
            trends.insert(key(log), trend);
        }
    }

    pub fn note_transfer(&self, stream: &str, peer: &str) {
        if let Some(trend) = self
            .by_log
            .lock()
            .get_mut(&(stream.into(), Some(peer.into())))
        {
            trend.no_progress_for = None;
        }
    }

    /// Whether an outbox's peer is connected, and does not ask for what waits for it.
    pub fn is_unasked(&self, log: &SharedLog) -> bool {
        let since = (self.by_log.lock().get(&key(log))).and_then(|trend| trend.unasked_since);
        since.is_some_and(|since| since.elapsed() > UNASKED_TIME_MAX)
    }

    /// The consumers for which facts wait, each with its cursor and how long that has stood still,
    /// as of the last sample.
    pub fn stopped_consumers(&self, log: &SharedLog) -> Vec<(String, Offset, Duration)> {
        let trends = self.by_log.lock();
        let sampled = trends
            .get(&key(log))
            .and_then(|it| Some((it, it.held_bytes.back()?.0)));
        let stopped = sampled.into_iter().flat_map(|(trend, now)| {
            (trend.stopped.iter())
                .map(move |(name, &(cursor, since))| (name.clone(), cursor, now - since))
        });
        stopped.collect()
    }

    /// How long an outbox's peer has been connected without confirming any of what waits for it,
    /// as of the last sample.
    pub fn no_progress_for(&self, log: &SharedLog) -> Option<Duration> {
        let trends = self.by_log.lock();
        let trend = trends.get(&key(log))?;
        Some(trend.held_bytes.back()?.0 - trend.no_progress_for?.1)
    }
}

#[cfg(test)]
mod tests {
    use bsfg_base::AlertCode;
    use bsfg_core::fact::{Draft, FACT_BYTES_MAX};

    use super::*;
    use crate::config::Config;
    use crate::{EncodedFacts, LogRef, Reader};
    use bsfg_core::zone::consumer::Receipt;
    use bsfg_store::Access;

    #[test]
    fn the_first_sample_is_the_latest_of_the_least_in_five_minutes() {
        let (mut trend, mut all) = (Trend::default(), Vec::new());
        let (now, mut random) = (Instant::now(), fastrand::Rng::with_seed(1));
        for number in 0..1000 {
            let bytes = number / 4 + random.u64(..20);
            trend.note_held(now, bytes);
            all.push((now, bytes, number));
            let lately = all.iter().rev().take(SAMPLES_MAX as usize);
            assert_eq!(trend.held_bytes.front(), lately.min_by_key(|it| it.1));
        }
    }

    #[tokio::test]
    async fn only_a_connected_peer_that_takes_nothing_for_five_minutes_raises_an_alert() {
        let dir = tempfile::tempdir().unwrap();
        let settings = "zone = 'A'\n[[peers]]\nname = 'B'\ncerts = 'b.crt'";
        let config = Config::parse(dir.path(), settings).unwrap();
        let backend = config.location().open(Access::Write).unwrap();
        let (zone, start) = (Zone::open(config, backend).unwrap(), Instant::now());
        let connect = |is_up: bool| zone.set_link("B", is_up.then(|| "quic".into()), None);
        let is_stuck_at = |seconds| {
            let now = start + Duration::from_secs(seconds);
            zone.trends.sample(&zone, now);
            (zone.alerts().iter()).any(|alert| alert.code == AlertCode::NoProgress)
        };

        connect(true);
        let source = bsfg_core::zone::Role::Source;
        let _channel = zone.links.take("operational", "B", source).await;
        assert_eq!([0, 1000].map(is_stuck_at), [false; 2], "nothing waits");

        let (mut draft, mut batch) = (Draft::new("m", "s", "p", "1"), EncodedFacts::default());
        (draft.from_zone, draft.to_zone) = (Some("A"), Some("B"));
        batch.push(&draft.encode(&mut vec![0; FACT_BYTES_MAX], &mut []).unwrap());
        zone.append("operational", batch, false).await.unwrap();
        assert_eq!([2000, 2300, 2301].map(is_stuck_at), [false, false, true]);

        zone.trends.note_transfer("operational", "B");
        assert_eq!([2302, 2603].map(is_stuck_at), [false, true]);

        connect(false);
        assert_eq!([2604, 3000].map(is_stuck_at), [false; 2], "it is cut off");
    }

    #[tokio::test]
    async fn a_consumer_that_leaves_facts_waiting_is_an_alert_after_five_minutes_or_as_they_pile_up()
     {
        let dir = tempfile::tempdir().unwrap();
        let settings = "zone = 'A'\n[streams.operational]\ninbox = { max_bytes = '1 MiB' }";
        let config = Config::parse(dir.path(), settings).unwrap();
        let backend = config.location().open(Access::Write).unwrap();
        let (zone, start) = (Zone::open(config, backend).unwrap(), Instant::now());
        let is_stuck_at = |seconds| {
            zone.trends
                .sample(&zone, start + Duration::from_secs(seconds));
            (zone.alerts().iter()).any(|alert| alert.code == AlertCode::ConsumerStalled)
        };
        let append = async |id: &str, object_bytes| {
            let (object, mut batch) = ("7".repeat(object_bytes), EncodedFacts::default());
            let mut draft = Draft::new(id, "s", "p", &object);
            (draft.from_zone, draft.to_zone) = (Some("A"), Some("A"));
            batch.push(&draft.encode(&mut vec![0; FACT_BYTES_MAX], &mut []).unwrap());
            zone.append("operational", batch, false).await.unwrap();
        };
        let confirm = async |offset| {
            let reader = Reader {
                log: LogRef {
                    stream: "operational".into(),
                    outbox: None,
                },
                name: "erp".into(),
                by: "ann".into(),
                owner: String::new(),
            };
            zone.confirm(reader, Receipt::Offset(Offset(offset)), None)
                .await
                .unwrap();
        };

        confirm(0).await;
        assert_eq!([0, 1000].map(is_stuck_at), [false; 2], "nothing waits");
        append("small", 1).await;
        assert_eq!([2000, 2300, 2301].map(is_stuck_at), [false, false, true]);
        confirm(1).await;
        for id in ["a", "b", "c"] {
            append(id, 100_000).await;
        }
        assert_eq!([3000, 3060, 3061].map(is_stuck_at), [false, false, true]);
    }
}
