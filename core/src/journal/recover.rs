//! Works out where a journal ends, from whatever a power cut, or damage, has left of it.
//!
//! | Found in the newest segment | Meaning | Outcome |
//! |---|---|---|
//! | no seal | the segment was never finished | it is ignored, and made again |
//! | unreadable bytes before a seal | they had been synced | a gap; later records survive |
//! | whole records after the last seal | they may have been acknowledged | they are kept |
//! | anything else after the last seal | it was never acknowledged | a torn tail, left in place |
//! | less than a [`Witness`] has seen | it had been synced | a gap; its offsets are not used again |
//!
//! Even an unfinished segment is evidence: its start block was written after all before it was synced.

use core::ops::Range;

use super::{
    Front, Item, Reach, Reader, View, Witness,
    format::{Chain, Identity, Start},
    scan::Scanner,
    tail::{Tail, find_tail},
};
use crate::{
    position::{Offset, Tag},
    storage::{Segments, StorageError},
};

/// Bytes that a crash left unfinished. They stay in their segment, and no reader shows them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TornTail {
    pub segment: u64,
    pub bytes: Range<u32>,
}

/// A journal as it was found.
pub struct Recovered {
    pub view: View,
    pub torn: Option<TornTail>,
    pub(super) chain: Chain,
    /// Whether a seal follows the last record.
    pub(super) is_sealed: bool,
    /// Whether the newest segment can take more frames.
    pub(super) is_open: bool,
    /// Whether only a witness shows that it was finished.
    pub(super) is_witnessed: bool,
}

/// The newest segment that was finished.
struct Newest {
    segment: u64,
    start: Option<Start>,
    tail: Tail,
}

/// Examines `segments` without writing. A journal that has no identity yet is given `fresh`.
pub fn recover(
    source: &mut dyn Segments,
    segments: Range<u64>,
    mut fresh: Identity,
    mut witness: Witness,
    window: &mut [u8],
) -> Result<Recovered, StorageError> {
    fresh.log = witness.log().unwrap_or(fresh.log);
    let mut scanner = Scanner::new(source, 0, window);
    let identity = find_identity(&mut scanner, segments.clone(), fresh)?;
    scanner.salt = identity.salt;
    if witness.log() != Some(identity.log) {
        witness = Witness::NONE;
    }

    let (newest, synced) = find_newest(&mut scanner, segments.clone())?;
    let last = newest.as_ref().map_or(Offset(0), |newest| newest.tail.last);
    let mut found = match newest {
        Some(newest) => Recovered::of(&mut scanner, segments.clone(), identity, newest, synced)?,
        None if witness.log().is_none() => return Ok(Recovered::empty(segments.start, fresh)),
        None => Recovered::empty(segments.start, identity),
    };
    // Only the newest segment can be unfinished, so one before it is lost, though it held no record.
    let has_hole = !found.view.segments().is_empty() && found.view.segments_end + 1 < segments.end;
    let is_cut =
        |reach: &Reach| reach.head.offset > last || (has_hole && reach.head.offset == last);
    let unwitnessed = has_hole.then(|| found.view.reach());
    if let Some(reach) = witness.furthest().filter(is_cut).or(unwitnessed) {
        found.extend_to(reach, segments.end, &mut scanner)?;
    }
    found.replay(witness.reach, source, window)?;
    found.find_front(witness.front, source, window)?;
    Ok(found)
}

/// Also gives the last offset that any later, unfinished segment shows to have been synced.
fn find_newest(
    scanner: &mut Scanner<'_>,
    segments: Range<u64>,
) -> Result<(Option<Newest>, Offset), StorageError> {
    let mut synced = Offset(0);
    for segment in segments.clone().rev() {
        let start = scanner.start(segment)?;
        let tail = find_tail(scanner, segment, start.map(|start| start.after))?;
        // A segment that has outlived all earlier ones must have been finished.
        let has_outlived = segment == segments.start && start.is_some_and(|s| s.after.0 > 0);
        let has_successor = segment + 1 < segments.end;
        if tail.sealed.is_some() || has_outlived || (has_successor && tail.first.is_some()) {
            let newest = Newest {
                segment,
                start,
                tail,
            };
            return Ok((Some(newest), synced));
        }
        synced = synced.max(start.unwrap_or_default().after);
    }
    Ok((None, synced))
}

impl Recovered {
    /// The journal as its own segments tell it, with a view of the newest alone.
    fn of(
        scanner: &mut Scanner<'_>,
        segments: Range<u64>,
        identity: Identity,
        newest: Newest,
        synced: Offset,
    ) -> Result<Self, StorageError> {
        let (
            Newest {
                segment,
                start,
                tail,
            },
            geometry,
        ) = (newest, scanner.geometry);
        let last = tail.last.max(synced);
        let active = match start {
            Some(start) => start,
            None => Start {
                identity,
                after: tail.first.unwrap_or_default().previous(),
                ..estimate_newest(scanner, segments.start..segment + 1)?
            },
        };
        let is_torn = tail.written_end > tail.good_end;
        let end = if is_torn && geometry.in_order {
            // A blank unit is left, so that nothing seems to follow the torn frame.
            geometry
                .align(tail.written_end + geometry.write_unit)
                .min(geometry.segment_bytes)
        } else {
            tail.good_end
        };
        let mut view = View {
            oldest_segment: segments.start,
            segments_end: segment + 1,
            oldest: active,
            active,
            end,
            head: active.position(),
            age_s: active.age_s,
            local_through: Offset(0),
            suspect: start.is_none().then_some(segment),
        };
        if last > active.after {
            view.head = view.unknown_at(last);
        }
        Ok(Self {
            view,
            torn: is_torn.then_some(TornTail {
                segment,
                bytes: tail.good_end..tail.written_end,
            }),
            chain: active.chain,
            // On flash a seal closes a torn tail off, so that it is reported once.
            is_sealed: tail.sealed == Some(last) && !is_torn,
            // A disk may have kept any part of a torn tail, so only a new segment can rule it out. An
            // unfinished segment must be made again first, lest it read as finished some other day.
            is_open: start.is_some()
                && (geometry.in_order || !is_torn)
                && segment + 1 == segments.end,
            is_witnessed: false,
        })
    }

    /// Takes in the end that is known to have been committed, though it was not found. Nothing
    /// more is written to its segment, and whatever is intact there can still be read.
    fn extend_to(
        &mut self,
        reach: Reach,
        stored_end: u64,
        scanner: &mut Scanner<'_>,
    ) -> Result<(), StorageError> {
        let view = &mut self.view;
        // Only the newest segment can be made again, and the view must have one.
        let least = stored_end.saturating_sub(1).max(view.oldest_segment + 1);
        let segments_end = reach.segments_end.max(least);
        if segments_end > view.segments_end {
            let segment = segments_end - 1;
            let inferred = Start {
                after: view.head.offset.min(reach.head.offset),
                tag: Tag::UNKNOWN,
                bytes_before: view.bytes_written(),
                ..view.active
            };
            let start = scanner.start(segment)?;
            view.suspect = view.suspect.or(start.is_none().then_some(segment));
            if stored_end == 0 {
                view.oldest_segment = segment;
            }
            view.active = start.unwrap_or(inferred);
            view.age_s = view.active.age_s;
            (view.oldest, view.segments_end) = (view.active, segments_end);
        }
        scanner.enter(view.segments_end - 1, None)?;
        view.end = scanner.limit;
        if reach.head.offset >= view.head.offset.max(view.active.after) {
            view.head = reach.head;
        } else if view.active.after > view.head.offset {
            view.head = view.active.position();
        }
        (self.torn, self.is_sealed, self.is_open) = (None, true, false);
        self.is_witnessed = true;
        Ok(())
    }

    /// Reads the newest segment, for the chain, the head's tag and the age.
    fn replay(
        &mut self,
        reach: Option<Reach>,
        source: &mut dyn Segments,
        window: &mut [u8],
    ) -> Result<(), StorageError> {
        let (newest, view) = (self.view, &mut self.view);
        self.chain = newest.active.chain;
        view.local_through = match reach {
            Some(reach) if reach.head.offset >= newest.active.after => reach.local_through,
            _ => newest.active.after,
        };
        let mut reader = Reader::new(&newest, source, window);
        while let Some(item) = reader.next_item()? {
            view.head = item.end();
            let Item::Record(record) = item else {
                view.suspect = Some(newest.segments_end - 1);
                continue;
            };
            self.chain.extend(view.head.offset, record.chained);
            view.age_s = record.stamp.age_s;
            if record.stamp.via.is_none() {
                view.local_through = view.local_through.max(view.head.offset);
            }
        }
        Ok(())
    }

    /// Widens the view to the oldest segment. If that is lost or unreadable, `front` stands in.
    fn find_front(
        &mut self,
        front: Option<Front>,
        source: &mut dyn Segments,
        window: &mut [u8],
    ) -> Result<(), StorageError> {
        let view = self.view;
        // A damaged table may give an earlier front, whose sector of flash has since been used again.
        let first = (view.segments_end).saturating_sub(source.geometry().segments_max);
        let mut reader = Reader::new(&view, source, window);
        let Some(front) =
            front.filter(|front| (first..=view.oldest_segment).contains(&front.segment))
        else {
            self.view.oldest = reader.start_of(view.oldest_segment)?;
            return Ok(());
        };
        self.view.oldest_segment = front.segment;
        self.view.oldest = Start {
            after: front.base.offset,
            tag: front.base.tag,
            bytes_before: front.bytes_before,
            ..view.active
        };
        if front.segment + 1 == view.segments_end && view.active.after > front.base.offset {
            // The start of the one segment was inferred from the first record that survives.
            self.view.active = self.view.oldest;
        }
        Ok(())
    }

    pub(super) fn empty(segment: u64, identity: Identity) -> Self {
        let start = Start {
            identity,
            ..Start::default()
        };
        let view = View {
            oldest_segment: segment,
            segments_end: segment,
            oldest: start,
            active: start,
            ..View::default()
        };
        let chain = Chain::genesis(identity.log);
        Self {
            view,
            torn: None,
            chain,
            is_sealed: true,
            is_open: false,
            is_witnessed: false,
        }
    }
}

/// Any start block has the identity. Without one, two adjacent headers give away the salt, so
/// that the records survive, under a new log id.
fn find_identity(
    scanner: &mut Scanner<'_>,
    segments: Range<u64>,
    fresh: Identity,
) -> Result<Identity, StorageError> {
    for segment in segments.clone().rev() {
        if let Some(start) = scanner.start(segment)? {
            return Ok(start.identity);
        }
    }
    for segment in segments {
        scanner.enter(segment, None)?;
        for at in (0..scanner.limit).step_by(scanner.geometry.write_unit as usize) {
            if let Some((header, salt)) = scanner.unsalted_header(at)?
                && let Some((_, next_salt)) =
                    scanner.unsalted_header(header.end(&scanner.geometry))?
                && salt == next_salt
            {
                return Ok(Identity { salt, ..fresh });
            }
        }
    }
    Ok(fresh)
}

/// The size and age for a segment that has lost its start block, which keep the log within its
/// cap and its `keep`.
fn estimate_newest(scanner: &mut Scanner<'_>, segments: Range<u64>) -> Result<Start, StorageError> {
    let mut estimate = Start::default();
    for segment in segments.rev().skip(1) {
        scanner.enter(segment, None)?;
        estimate.bytes_before += u64::from(scanner.limit);
        if let Some(start) = scanner.start(segment)? {
            estimate.bytes_before = estimate.bytes_before.saturating_add(start.bytes_before);
            estimate.age_s = start.age_s;
            break;
        }
    }
    Ok(estimate)
}
