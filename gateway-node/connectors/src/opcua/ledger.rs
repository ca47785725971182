//! The input's marks: its session, its place in the subscription, and the last sample of each node.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::sample::Sample;
use super::session::Ticket;
use super::value::Ticks;
use crate::runtime::{Link, Trouble};

/// Marks are written in the order of their keys, so this one is never ahead of the tracks.
const POSITION_KEY: &str = "~";
/// The tracks are spread over 2^7 marks, by the first bits of their keys.
const PAGE_SHIFT: u32 = u64::BITS - 7;

#[derive(Serialize, Deserialize)]
enum Mark {
    Position(Position),
    Tracks(Vec<(u64, Track)>),
    Namespace(u64, String),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Position {
    pub ticket: Option<Ticket>,
    /// The server's own start, which tells whether it has restarted.
    pub server_started: Option<Ticks>,
    pub subscription: Option<Subscription>,
    /// Since that start, the server has granted a transfer and then sent nothing more.
    pub transfers_are_dead: bool,
    /// A hash of the keys that chose the nodes.
    pub selection: u64,
    /// The sampling interval that the items were asked for, and the longest that one got.
    pub asked_ms: u64,
    pub granted_ms: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Subscription {
    pub id: u32,
    /// Every message before this one is durable, or has left doubts.
    pub next: u32,
    pub publishing_ms: u64,
    pub keep_alive_ms: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Track {
    /// What notifications call the node.
    pub handle: u32,
    pub item: Option<Item>,
    /// Of the last sample, or else when the node was first subscribed to.
    pub time: Option<Ticks>,
    pub digest: Option<u32>,
    #[serde(default)]
    pub severity: u8,
    /// How many samples before the last had its time.
    pub ties: u32,
    /// Why samples after the last may be missing.
    pub doubt: Option<Doubt>,
}

/// A monitored item of the present subscription.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Item {
    pub id: u32,
    pub queue: u32,
    /// It gives nothing any more, and is to be made again.
    pub is_dead: bool,
}

/// Of two, the later in this list is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Doubt {
    Overflow,
    Dropped,
    Unwatched,
    Restart,
}

impl Doubt {
    pub fn cause(self) -> &'static str {
        match self {
            Self::Overflow => "the server's queue was full, and its history does not have them",
            Self::Dropped => "notifications were lost, and the server's history does not have them",
            Self::Unwatched => "no subscription had them, and the server's history does not",
            Self::Restart => "the server has restarted",
        }
    }
}

impl Track {
    pub fn is_at(&self, sample: &Sample) -> bool {
        (self.time, self.digest) == (Some(sample.time), Some(sample.digest))
    }

    /// Moves on to a sample, and gives what tells it from the node's others. A repeat gives nothing.
    ///
    /// Where a clock is coarse or stands still, a value can come back within one time, so ties count.
    /// After a fault, a server may give the value from before it again, with the time that it had then.
    pub fn advance(&mut self, sample: &Sample, counts_ties: bool) -> Option<String> {
        if self.is_at(sample) {
            return None;
        }
        let is_tie = counts_ties && self.digest.is_some() && self.time == Some(sample.time);
        let returns_from = (self.time).filter(|&last| {
            self.digest.is_some() && sample.time < last && sample.severity != self.severity
        });
        self.severity = sample.severity;
        self.ties = if is_tie { self.ties.wrapping_add(1) } else { 0 };
        (self.time, self.digest) = (Some(sample.time), Some(sample.digest));
        let id = format!("{}-{:08x}", sample.time, sample.digest);
        Some(match (returns_from, self.ties) {
            (Some(last), _) => format!("{id}-after-{last}"),
            (None, 0) => id,
            (None, ties) => format!("{id}-{ties}"),
        })
    }

    pub fn give_up_item(&mut self) {
        self.item.iter_mut().for_each(|item| item.is_dead = true);
        self.suspect(Doubt::Unwatched);
    }

    pub fn suspect(&mut self, doubt: Doubt) {
        if self.time.is_some() {
            self.doubt = self.doubt.max(Some(doubt));
        }
    }
}

#[derive(Default)]
pub struct Ledger {
    pub position: Position,
    tracks: BTreeMap<u64, Track>,
    changed_pages: BTreeSet<u64>,
    /// What the index in each `ns=` node meant when it was first seen, by a hash of its text.
    namespaces: BTreeMap<u64, String>,
    new_namespaces: Vec<u64>,
}

impl Ledger {
    pub async fn load(link: &Link<'_>) -> Result<Self, Trouble> {
        let mut ledger = Self::default();
        for mark in link.marks().await?.into_values() {
            match mark {
                Mark::Position(position) => ledger.position = position,
                Mark::Tracks(page) => ledger.tracks.extend(page),
                Mark::Namespace(key, uri) => drop(ledger.namespaces.insert(key, uri)),
            }
        }
        Ok(ledger)
    }

    pub async fn save(&mut self, link: &Link<'_>) -> Result<(), Trouble> {
        let mut marks = vec![(POSITION_KEY.into(), Mark::Position(self.position.clone()))];
        for page in std::mem::take(&mut self.changed_pages) {
            let tracks = (self.tracks.range(page << PAGE_SHIFT..))
                .take_while(|(key, _)| *key >> PAGE_SHIFT == page)
                .map(|(key, track)| (*key, track.clone()));
            marks.push((format!("tracks {page}"), Mark::Tracks(tracks.collect())));
        }
        for key in self.new_namespaces.drain(..) {
            let uri = self.namespaces[&key].clone();
            marks.push((format!("namespace {key}"), Mark::Namespace(key, uri)));
        }
        link.set_marks(marks.into_iter().map(|(key, mark)| (key, Some(mark))))
            .await
    }

    pub fn tracks(&self) -> &BTreeMap<u64, Track> {
        &self.tracks
    }

    /// It is saved with the next [`save`](Self::save).
    pub fn track(&mut self, key: u64) -> &mut Track {
        self.changed_pages.insert(key >> PAGE_SHIFT);
        self.tracks.entry(key).or_default()
    }

    pub fn change_each(&mut self, mut change: impl FnMut(&mut Track)) {
        for (key, track) in &mut self.tracks {
            self.changed_pages.insert(key >> PAGE_SHIFT);
            change(track);
        }
    }

    /// The URI that `key` has always stood for. The first time, that is `present`.
    pub fn namespace(&mut self, key: u64, present: Option<&String>) -> Option<String> {
        if let Entry::Vacant(unseen) = self.namespaces.entry(key) {
            unseen.insert(present?.clone());
            self.new_namespaces.push(key);
        }
        self.namespaces.get(&key).cloned()
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    const BAD: u32 = 99;

    fn ids(track: &mut Track, samples: &[(Ticks, u32)]) -> Vec<String> {
        let samples = samples.iter().map(|&(time, digest)| Sample {
            time,
            digest,
            members: String::new(),
            severity: if digest == BAD { 2 } else { 0 },
            is_after_overflow: false,
        });
        samples.filter_map(|it| track.advance(&it, true)).collect()
    }

    #[test]
    fn a_value_that_comes_back_within_one_time_is_new_and_a_replay_is_not() {
        let (samples, mut track) = ([(5, 0), (7, 1), (7, 0), (7, 1), (7, 1)], Track::default());
        let first = ids(&mut track, &samples);
        assert_eq!(first.iter().unique().count(), 4);
        assert_eq!(ids(&mut track, &samples), first);
    }

    #[test]
    fn a_value_that_returns_after_a_fault_with_its_old_time_is_new_each_time() {
        let samples = [(5, 1), (7, BAD), (5, 1), (9, BAD), (5, 1)];
        let first = ids(&mut Track::default(), &samples);
        assert_eq!(first.iter().unique().count(), samples.len());
        assert_eq!(ids(&mut Track::default(), &samples), first);
    }
}
