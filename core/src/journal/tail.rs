//! Finds where the frames of one segment end.

use super::{
    format::{HEADER_BYTES, Header, Start},
    scan::Scanner,
};
use crate::{position::Offset, storage::StorageError};

/// The end of one segment.
pub(super) struct Tail {
    pub first: Option<Offset>,
    pub last: Offset,
    pub sealed: Option<Offset>,
    /// Where the good frames end.
    pub good_end: u32,
    /// Where whatever was written ends.
    pub written_end: u32,
}

pub(super) fn find_tail(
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
        } else if body.is_some()
            && (header.at == tail.good_end || header.offset == tail.last.next())
        {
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
