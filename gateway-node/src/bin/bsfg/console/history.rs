//! How many facts have waited for each peer since the console started, in bounded memory.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use bsfg_proto::status::{LinkStatus, Status};
use itertools::Itertools;
use serde::Serialize;

/// At this many, samples are merged in pairs, so that they always cover the whole run.
const SAMPLES_MAX: usize = 400;
/// Nothing is drawn across a longer silence.
const SILENCE_MS_MAX: u64 = 4000;
const SERIES_MAX: usize = 5;

#[derive(Default)]
pub struct History {
    samples: Vec<Sample>,
    /// How often they have been merged. Each then stands for two to that power of readings.
    halvings: u32,
    readings_in_last: u64,
    is_interrupted: bool,
}

struct Sample {
    /// Of its last reading.
    unix_ms: u64,
    follows_silence: bool,
    /// The most in any of its readings, for each peer that had some.
    waiting: BTreeMap<String, u64>,
}

#[derive(Serialize)]
pub struct Backlog {
    /// The peers that have the most waiting now, and then those that have had.
    series: Vec<Series>,
    /// How many more have had facts waiting.
    others: usize,
}

#[derive(Serialize)]
struct Series {
    peer: String,
    waiting: u64,
    /// Times and counts. Between two runs the gateway was not heard.
    runs: Vec<Vec<[u64; 2]>>,
}

impl Sample {
    fn absorb(&mut self, later: Sample) {
        self.unix_ms = later.unix_ms;
        self.follows_silence |= later.follows_silence;
        for (peer, count) in later.waiting {
            let most = self.waiting.entry(peer).or_default();
            *most = count.max(*most);
        }
    }

    fn count(&self, peer: &str) -> u64 {
        self.waiting.get(peer).copied().unwrap_or(0)
    }
}

impl History {
    pub fn interrupt(&mut self) {
        self.is_interrupted = true;
    }

    pub fn add(&mut self, unix_ms: u64, links: &[LinkStatus]) {
        let waiting = links.iter().filter(|link| link.waiting > 0);
        let sample = Sample {
            unix_ms,
            follows_silence: self.was_silent_until(unix_ms),
            waiting: waiting.map(|it| (it.peer.clone(), it.waiting)).collect(),
        };
        self.is_interrupted = false;
        // The gateway's clock may have been set back.
        self.samples.retain(|earlier| earlier.unix_ms <= unix_ms);
        let has_room = !sample.follows_silence && self.readings_in_last < 1 << self.halvings;
        if let Some(last) = self.samples.last_mut().filter(|_| has_room) {
            last.absorb(sample);
            self.readings_in_last += 1;
            return;
        }
        if self.samples.len() == SAMPLES_MAX {
            let pairs = self.samples.drain(..).tuples();
            let merge = |(mut first, second): (Sample, Sample)| {
                first.absorb(second);
                first
            };
            self.samples = pairs.map(merge).collect();
            self.halvings = (self.halvings + 1).min(u64::BITS - 1);
        }
        self.samples.push(sample);
        self.readings_in_last = 1;
    }

    fn was_silent_until(&self, unix_ms: u64) -> bool {
        let last = self.samples.last();
        self.is_interrupted || last.is_none_or(|it| it.unix_ms.abs_diff(unix_ms) > SILENCE_MS_MAX)
    }

    pub fn backlog(&self, status: &Status) -> Backlog {
        let mut peaks = BTreeMap::new();
        for (peer, &count) in self.samples.iter().flat_map(|it| &it.waiting) {
            let peak = peaks.entry(peer).or_insert(0);
            *peak = count.max(*peak);
        }
        let rank = |link: &LinkStatus| (link.waiting, peaks.get(&link.peer).copied());
        let links = status.links.iter().filter(|it| rank(it) > (0, None));
        let links = links.sorted_by_key(|it| Reverse(rank(it))).collect_vec();
        let series = links.iter().take(SERIES_MAX).map(|link| Series {
            peer: link.peer.clone(),
            waiting: link.waiting,
            runs: self.runs(link, status.now_unix_ms),
        });
        Backlog {
            series: series.collect(),
            others: links.len().saturating_sub(SERIES_MAX),
        }
    }

    fn runs(&self, link: &LinkStatus, now_unix_ms: u64) -> Vec<Vec<[u64; 2]>> {
        let past = self.samples.iter().filter(|it| it.unix_ms <= now_unix_ms);
        let past = past.map(|it| (it.follows_silence, [it.unix_ms, it.count(&link.peer)]));
        let now = (
            self.was_silent_until(now_unix_ms),
            [now_unix_ms, link.waiting],
        );
        let mut runs = Vec::<Vec<_>>::new();
        for (follows_silence, point) in past.chain([now]) {
            match runs.last_mut().filter(|_| !follows_silence) {
                Some(run) => run.push(point),
                None => runs.push(vec![point]),
            }
        }
        runs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_keeps_its_peak_and_its_outage() {
        let link = |waiting: u64| -> LinkStatus {
            let json = serde_json::json!({
                "peer": "B", "kind": "peer", "state": "up", "waiting": waiting, "quarantined": 0,
            });
            serde_json::from_value(json).unwrap()
        };
        let mut history = History::default();
        for second in (0..1001).chain(1100..10_000) {
            history.add(second * 1000, &[link(if second == 77 { 4711 } else { 1 })]);
        }
        assert!(history.samples.len() <= SAMPLES_MAX);
        let [before, after] = &history.runs(&link(1), 10_000_000)[..] else {
            panic!("one outage parts two runs");
        };
        assert!(before.last().unwrap()[0] <= 1_000_000 && after[0][0] >= 1_100_000);
        assert_eq!(before.iter().map(|point| point[1]).max(), Some(4711));
    }
}
