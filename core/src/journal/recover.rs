//! Works out where a journal ends, from whatever a power cut, or damage, has left of it.
//!
//! | Found in the newest segment | Meaning | Outcome |
//! |---|---|---|
//! | no seal | the segment was never finished | it is ignored, and made again |
//! | unreadable bytes before a seal | they had been synced | a gap; later records survive |
//! | whole records after the last seal | they may have been acknowledged | they are kept |
//! | anything else after the last seal | it was never acknowledged | a torn tail, left in place |
//!
//! Even an unfinished segment is evidence: its start block was written after all before it was synced.

use core::ops::Range;

use super::{
    Item, Reader, View,
    format::{Chain, HEADER_BYTES, Header, Identity, Start},
    scan::Scanner,
};
use crate::{
    position::{Offset, Position},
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
}

/// The end of one segment.
struct Tail {
    first: Option<Offset>,
    last: Offset,
    sealed: Option<Offset>,
    /// Where the good frames end.
    good_end: u32,
    /// Where whatever was written ends.
    written_end: u32,
}

/// Examines `segments` without writing. A journal that has no identity yet is given `fresh`.
pub fn recover(
    source: &mut dyn Segments,
    mut segments: Range<u64>,
    fresh: Identity,
    window: &mut [u8],
) -> Result<Recovered, StorageError> {
    let mut scanner = Scanner::new(source, 0, window);
    let identity = find_identity(&mut scanner, segments.clone(), fresh)?;
    scanner.salt = identity.salt;

    let newest = segments.end.saturating_sub(1);
    let mut synced = Offset(0);
    let (start, mut tail) = loop {
        let Some(segment) = segments.clone().next_back() else {
            return Ok(Recovered::empty(segments.start, fresh));
        };
        let start = scanner.start(segment)?;
        let tail = find_tail(&mut scanner, segment, start.map(|start| start.after))?;
        // A segment that has outlived all earlier ones must have been finished.
        let has_outlived = segment == segments.start && start.is_some_and(|s| s.after.0 > 0);
        if tail.sealed.is_some() || has_outlived || (segment < newest && tail.first.is_some()) {
            break (start, tail);
        }
        synced = synced.max(start.unwrap_or_default().after);
        segments.end = segment;
    };
    tail.last = tail.last.max(synced);

    let geometry = scanner.geometry;
    let active = match start {
        Some(start) => start,
        None => Start {
            identity,
            after: tail.first.unwrap_or_default().previous(),
            bytes_before: bytes_before_newest(&mut scanner, segments.clone())?,
            ..Start::default()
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
        segments_end: segments.end,
        oldest: active,
        active,
        end,
        head: active.position(),
        age_s: active.age_s,
    };
    if tail.last > active.after {
        view.head = view.unknown_at(tail.last);
    }
    let (chain, head, age_s) = replay(&view, source, window)?;
    let oldest = Reader::new(&view, source, window).start_of(segments.start)?;
    Ok(Recovered {
        view: View {
            oldest,
            head,
            age_s,
            ..view
        },
        torn: is_torn.then(|| TornTail {
            segment: segments.end - 1,
            bytes: tail.good_end..tail.written_end,
        }),
        chain,
        // On flash a seal closes a torn tail off, so that it is reported once.
        is_sealed: tail.sealed == Some(tail.last) && !is_torn,
        // A disk may have kept any part of a torn tail, so only a new segment can rule it out. An
        // unfinished segment must be made again first, lest it read as finished some other day.
        is_open: start.is_some() && (geometry.in_order || !is_torn) && segments.end > newest,
    })
}

impl Recovered {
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

/// An estimate for a segment that has lost its start block, which keeps the log within its cap.
fn bytes_before_newest(
    scanner: &mut Scanner<'_>,
    segments: Range<u64>,
) -> Result<u64, StorageError> {
    let mut bytes = 0u64;
    for segment in segments.rev().skip(1) {
        scanner.enter(segment, None)?;
        bytes += u64::from(scanner.limit);
        if let Some(start) = scanner.start(segment)? {
            return Ok(bytes.saturating_add(start.bytes_before));
        }
    }
    Ok(bytes)
}

/// The address at which a segment's torn tail, if it has one, begins.
pub(super) fn good_end(scanner: &mut Scanner<'_>, segment: u64) -> Result<u32, StorageError> {
    Ok(find_tail(scanner, segment, None)?.good_end)
}

fn find_tail(
    scanner: &mut Scanner<'_>,
    segment: u64,
    after: Option<Offset>,
) -> Result<Tail, StorageError> {
    scanner.enter(segment, None)?;
    let geometry = scanner.geometry;
    let mut at = Start::frames_at(&geometry);
    let mut tail = Tail {
        first: after.map(Offset::next),
        last: after.unwrap_or_default(),
        sealed: None,
        good_end: at,
        written_end: at,
    };
    let mut unsealed: Option<(Header, bool)> = None;
    while let Some(header) = scanner.next_header(at)? {
        let (body, next) = scanner.body(header)?;
        at = next;
        tail.first.get_or_insert(header.offset);
        unsealed = (!header.is_seal()).then_some((header, body.is_some()));
        if header.is_seal() {
            (tail.last, tail.good_end) = (header.offset.previous(), next);
            tail.sealed = Some(tail.last);
        } else if geometry.in_order {
            // That this frame was begun shows that all before it were finished.
            (tail.last, tail.good_end) = (header.offset.previous(), header.at);
        } else if body.is_some() && header.at == tail.good_end {
            (tail.last, tail.good_end) = (header.offset, next);
        }
    }
    if !geometry.in_order {
        tail.written_end = scanner.written_end(tail.good_end)?;
        return Ok(tail);
    }
    // Programmed bytes can look blank, so count in all that an unfinished frame might span.
    let mut known_end = tail.good_end;
    if let Some((header, is_intact)) = unsealed {
        known_end = header.end(&geometry);
        if is_intact && scanner.is_begun(known_end)? {
            (tail.last, tail.good_end) = (header.offset, known_end);
        }
    }
    let is_begun = scanner.limit > known_end || scanner.is_begun(known_end)?;
    let begun_end = scanner.limit.max(known_end) + HEADER_BYTES as u32;
    tail.written_end = if is_begun { begun_end } else { known_end };
    Ok(tail)
}

/// The chain, the head and the age at the end of the newest segment.
fn replay(
    view: &View,
    source: &mut dyn Segments,
    window: &mut [u8],
) -> Result<(Chain, Position, u32), StorageError> {
    let (mut chain, mut head, mut age_s) = (view.active.chain, view.head, view.age_s);
    let mut reader = Reader::new(view, source, window);
    while let Some(item) = reader.next_item()? {
        head = item.end();
        if let Item::Record(record) = item {
            chain.extend(head.offset, record.chained);
            age_s = record.stamp.age_s;
        }
    }
    Ok((chain, head, age_s))
}
