//! Which of a flow's signed facts have yet to reach their destination.

use heapless::Vec;
use serde::{Deserialize, Serialize};

use super::Manifest;

/// Facts of an epoch older than these are taken as late ones, and are not waited for.
const EPOCHS_MAX: usize = 32;
/// Past this many, the nearest two holes count as one. It exceeds the epochs, so there are two.
const HOLES_MAX: usize = 64;
/// No single change adds more than this many.
const HOLES_SLACK: usize = 8;
pub(super) const LEDGER_BYTES_MAX: usize = 40 + 40 * EPOCHS_MAX + 32 * HOLES_MAX;

/// A fact's number in its flow. Each start of the origin opens an epoch, which counts from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Point {
    pub epoch: u64,
    pub count: u64,
}

/// A run of one epoch's facts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub epoch: u64,
    pub after: u64,
    pub through: u64,
}

impl Span {
    pub(super) fn from(after: Point, facts: usize) -> Self {
        Self {
            epoch: after.epoch,
            after: after.count,
            through: after.count.saturating_add(facts as u64),
        }
    }

    pub(super) fn len(self) -> u64 {
        self.through.saturating_sub(self.after)
    }

    pub(super) fn at(self, count: u64) -> Point {
        let epoch = self.epoch;
        Point { epoch, count }
    }

    pub(super) fn points(self) -> impl Iterator<Item = Point> {
        (self.after..self.through).map(move |before| self.at(before + 1))
    }

    fn overlaps(self, other: Self) -> bool {
        self.epoch == other.epoch && self.after < other.through && other.after < self.through
    }
}

impl Point {
    pub(super) fn span(self) -> Span {
        let count = self.count.saturating_sub(1);
        Span::from(Self { count, ..self }, 1)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Epoch {
    id: u64,
    /// How many facts it is known to have.
    through: u64,
    /// Something has come that the origin sent after this many.
    passed: u64,
    signed_at_unix_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Hole {
    span: Span,
    /// If not, its facts are taken should they come, and are not missed.
    is_owed: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ledger {
    /// How many facts have come with their proof.
    pub proven: u64,
    /// How many were missing in epochs that are no longer kept.
    forgotten: u64,
    /// Nothing is owed of this epoch, or of an earlier one.
    floor: u64,
    epochs: Vec<Epoch, EPOCHS_MAX>,
    /// In order.
    holes: Vec<Hole, { HOLES_MAX + HOLES_SLACK }>,
}

impl Ledger {
    /// For a flow that had got as far as `last` when its origin came to be trusted.
    pub(super) fn from_baseline(last: &Manifest<'_>) -> Self {
        let mut ledger = Self {
            floor: last.header().after.epoch.saturating_sub(1),
            ..Self::default()
        };
        ledger.take(last);
        ledger.write_off();
        ledger
    }

    /// Learns of the facts that a manifest shows to exist, though it has not come in its flow.
    pub fn expect(&mut self, manifest: &Manifest<'_>) {
        let (header, span) = (manifest.header(), manifest.span());
        self.extend(header.previous);
        let void = header.void;
        if void.len() > 0 {
            self.extend(void.at(void.through));
            for hole in self.isolate(void) {
                hole.is_owed = false;
            }
        }
        self.extend(span.at(span.through));
        self.shrink();
    }

    /// Takes a manifest that has come in its flow, behind all that was signed before it.
    ///
    /// Says whether it gives numbers out again, as does an origin that goes on from a snapshot of
    /// its memory. A replayed manifest is never newer than the newest.
    pub(super) fn take(&mut self, manifest: &Manifest<'_>) -> bool {
        let header = manifest.header();
        let is_fork = self.epoch(header.after).is_some_and(|epoch| {
            header.after.count < epoch.through && header.signed_at_unix_ms > epoch.signed_at_unix_ms
        });
        self.expect(manifest);
        self.pass(header.previous);
        self.pass(header.after);
        if let Some(epoch) = self.epoch_mut(header.after) {
            epoch.signed_at_unix_ms = epoch.signed_at_unix_ms.max(header.signed_at_unix_ms);
        }
        is_fork
    }

    pub(super) fn lacks_any(&self, span: Span) -> bool {
        let is_known = (self.epoch(span.at(0))).is_some_and(|epoch| span.through <= epoch.through);
        !is_known || self.holes.iter().any(|hole| hole.span.overlaps(span))
    }

    pub(super) fn is_owed(&self, point: Point) -> bool {
        (self.holes.iter()).any(|hole| hole.is_owed && hole.span.overlaps(point.span()))
    }

    /// Whether something that was sent after this fact has come.
    pub(super) fn is_overtaken(&self, point: Point) -> bool {
        (self.epoch(point)).is_none_or(|epoch| point.count <= epoch.passed)
    }

    pub(super) fn pass(&mut self, point: Point) {
        if let Some(epoch) = self.epoch_mut(point) {
            epoch.passed = epoch.passed.max(point.count);
        }
    }

    /// The fact is in its log.
    pub(super) fn fill(&mut self, point: Point) {
        let span = point.span();
        let Some(hole) = self.holes.iter_mut().rfind(|it| it.span.overlaps(span)) else {
            return;
        };
        if hole.span.after == span.after && hole.span.len() > 1 {
            hole.span.after += 1;
        } else {
            self.isolate(span).for_each(|it| it.span = Span::default());
            self.shrink();
        }
    }

    /// Gives up on all that has not come. Whatever of it comes after all is still taken.
    pub(super) fn write_off(&mut self) {
        self.holes.iter_mut().for_each(|hole| hole.is_owed = false);
        self.forgotten = 0;
        self.shrink();
    }

    /// How many facts have not come, though something that was sent after them has.
    pub fn missing(&self) -> u64 {
        let passed = |span: Span| self.epoch(span.at(0)).map_or(0, |epoch| epoch.passed);
        let missing = self.owed_spans().map(|span| {
            let through = span.through.min(passed(span));
            Span { through, ..span }.len()
        });
        missing.fold(self.forgotten, u64::saturating_add)
    }

    /// How many facts have not come, missing or not.
    pub fn owed(&self) -> u64 {
        let owed = self.owed_spans().map(Span::len);
        owed.fold(self.forgotten, u64::saturating_add)
    }

    pub fn owed_spans(&self) -> impl Iterator<Item = Span> {
        let owed = self.holes.iter().filter(|hole| hole.is_owed);
        owed.map(|hole| hole.span)
    }

    fn epoch(&self, point: Point) -> Option<&Epoch> {
        self.epochs.iter().rfind(|epoch| epoch.id == point.epoch)
    }

    fn epoch_mut(&mut self, point: Point) -> Option<&mut Epoch> {
        self.epochs.iter_mut().rfind(|it| it.id == point.epoch)
    }

    /// Learns that an epoch has at least so many facts.
    fn extend(&mut self, end: Point) {
        let after = self.epoch(end).map_or(0, |epoch| epoch.through);
        if end.count <= after {
            return;
        } else if after == 0 {
            self.make_way_for_an_epoch();
            let id = end.epoch;
            let _ = self.epochs.push(Epoch {
                id,
                ..Epoch::default()
            });
        }
        if let Some(epoch) = self.epoch_mut(end) {
            epoch.through = end.count;
        }
        let hole = Hole {
            span: Span {
                after,
                ..end.span()
            },
            is_owed: end.epoch > self.floor,
        };
        let at = (self.holes).partition_point(|other| other.span.epoch <= end.epoch);
        let _ = self.holes.insert(at, hole);
    }

    fn make_way_for_an_epoch(&mut self) {
        let oldest = self.epochs.iter().map(|epoch| epoch.id).min();
        if let Some(oldest) = oldest.filter(|_| self.epochs.is_full()) {
            let lost = self.owed_spans().filter(|span| span.epoch == oldest);
            self.forgotten = lost
                .map(Span::len)
                .fold(self.forgotten, u64::saturating_add);
            self.floor = self.floor.max(oldest);
            self.epochs.retain(|epoch| epoch.id != oldest);
            self.holes.retain(|hole| hole.span.epoch != oldest);
        }
    }

    /// Splits the holes at both ends of `span`, and gives those within it.
    fn isolate(&mut self, span: Span) -> impl Iterator<Item = &mut Hole> {
        for count in [span.after, span.through] {
            let edge = Span::from(span.at(count), 0);
            if let Some(at) = self.holes.iter().position(|it| it.span.overlaps(edge)) {
                let mut front = self.holes[at];
                (front.span.through, self.holes[at].span.after) = (count, count);
                let _ = self.holes.insert(at, front);
            }
        }
        (self.holes.iter_mut()).filter(move |hole| hole.span.overlaps(span))
    }

    /// Joins the holes that touch, and then the nearest while there are too many.
    fn shrink(&mut self) {
        self.holes.retain(|hole| hole.span.len() > 0);
        loop {
            let distance = |at: usize| {
                let (a, b) = (self.holes[at - 1], self.holes[at]);
                let apart = (a.is_owed != b.is_owed, b.span.after - a.span.through);
                (apart, at)
            };
            let is_pair = |&at: &usize| self.holes[at - 1].span.epoch == self.holes[at].span.epoch;
            match (1..self.holes.len()).filter(is_pair).map(distance).min() {
                Some((apart, at)) if apart == (false, 0) || self.holes.len() > HOLES_MAX => {
                    let (later, hole) = (self.holes.remove(at), &mut self.holes[at - 1]);
                    hole.span.through = later.span.through;
                    hole.is_owed |= later.is_owed;
                }
                _ => return,
            }
        }
    }

    pub(super) fn encode<'o>(&self, out: &'o mut [u8; LEDGER_BYTES_MAX]) -> &'o [u8] {
        let counts = (self.proven, self.forgotten, self.floor);
        let row = (counts, &self.epochs[..], &self.holes[..]);
        postcard::to_slice(&row, out).expect("room for every epoch and hole")
    }

    pub(super) fn decode(row: &[u8]) -> Option<Self> {
        let ((proven, forgotten, floor), row) = postcard::take_from_bytes(row).ok()?;
        let (epochs, row) = take_list(row)?;
        Some(Self {
            proven,
            forgotten,
            floor,
            epochs,
            holes: take_list(row)?.0,
        })
    }
}

fn take_list<'a, T: Deserialize<'a>, const N: usize>(
    row: &'a [u8],
) -> Option<(Vec<T, N>, &'a [u8])> {
    let (count, mut row) = postcard::take_from_bytes::<usize>(row).ok()?;
    let mut list = Vec::new();
    for _ in 0..count {
        let (item, rest) = postcard::take_from_bytes(row).ok()?;
        list.push(item).ok()?;
        row = rest;
    }
    Some((list, row))
}
