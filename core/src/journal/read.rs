//! Reads a journal in order from any offset. Whatever cannot be read is reported as a gap.

use super::{
    View,
    format::{HEADER_BYTES, Header, Record, Start},
    scan::Scanner,
    tail::find_tail,
};
use crate::{
    position::{Gap, GapReason, Offset, Position, Tag},
    storage::{Segments, StorageError},
};

/// Bisection stops when this few bytes are left to scan.
const BISECT_BYTES_MIN: u32 = 2048;
/// Scanning on over this many records is cheaper than bisecting.
const NEARBY_RECORDS: u64 = 32;

/// The next thing in a journal.
#[derive(Clone, Copy, Debug)]
pub enum Item<'a> {
    Record(Record<'a>),
    /// A gap, and the position at its end.
    Gap(Gap, Position),
}

impl Item<'_> {
    pub fn end(&self) -> Position {
        match self {
            Self::Record(record) => record.position,
            Self::Gap(_, end) => *end,
        }
    }
}

/// Where a reader stood, which saves a later one the search.
#[derive(Clone, Copy, Debug)]
pub struct Bookmark {
    segment: u64,
    at: u32,
    /// Every record after this offset lies at or past `at`.
    after: Offset,
    /// The last position in the segment, unless it is the one being written.
    last: Option<Position>,
    /// Where its frames end, if that had to be worked out.
    end: Option<u32>,
}

/// Reads one [`View`] of a journal. It needs nothing from the writer, and so never waits for it.
pub struct Reader<'a> {
    view: &'a View,
    pub(super) scanner: Scanner<'a>,
    after: Offset,
    place: Option<Bookmark>,
    /// The place is well before `after`, and only saves the search for a segment.
    is_far: bool,
}

impl<'a> Reader<'a> {
    /// A reader before the oldest record. `window` must be able to hold the largest frame.
    pub fn new(view: &'a View, source: &'a mut dyn Segments, window: &'a mut [u8]) -> Self {
        let scanner = Scanner::new(source, view.active.identity.salt, window);
        Self {
            view,
            scanner,
            after: view.base().offset,
            place: None,
            is_far: false,
        }
    }

    pub fn view(&self) -> &'a View {
        self.view
    }

    /// Copies the payload at `offset` to `out`, and gives its length, which is 0 if it is gone.
    pub(crate) fn copy_at(
        &mut self,
        offset: Offset,
        out: &mut [u8],
    ) -> Result<usize, StorageError> {
        self.seek(offset.previous());
        let Some(Item::Record(record)) = self.next_item()? else {
            return Ok(0);
        };
        let copy = out.get_mut(..record.payload.len());
        copy.ok_or(StorageError::Failed)?
            .copy_from_slice(record.payload);
        Ok(record.payload.len())
    }

    /// Goes on with whatever follows `after`.
    pub fn seek(&mut self, after: Offset) {
        self.after = after;
        self.place = self.place.filter(|place| place.after <= after);
        self.is_far = self.place.is_some_and(|place| !place.is_near(after));
    }

    pub fn bookmark(&self) -> Option<Bookmark> {
        self.place.filter(|_| !self.is_far)
    }

    /// As [`seek`](Self::seek), with a bookmark from an earlier view of the same journal.
    pub fn resume(&mut self, after: Offset, hint: Option<Bookmark>) -> Result<(), StorageError> {
        self.seek(after);
        if let Some(hint) = hint.filter(|hint| hint.is_near(after))
            && (self.view.oldest_segment..self.view.segments_end).contains(&hint.segment)
        {
            let place = self.enter(hint.segment, Some(hint))?;
            self.is_far = false;
            self.place = Some(Bookmark {
                at: hint.at,
                after: hint.after,
                ..place
            });
        }
        Ok(())
    }

    pub fn next_item(&mut self) -> Result<Option<Item<'_>>, StorageError> {
        Ok(self.next_in_segment()?.map(|(item, _)| item))
    }

    /// The next item, and the segment that it is in.
    #[inline]
    pub(crate) fn next_in_segment(&mut self) -> Result<Option<(Item<'_>, u64)>, StorageError> {
        let (base, head) = (self.view.base(), self.view.head);
        if self.after >= head.offset {
            return Ok(None);
        }
        if self.after < base.offset {
            return Ok(Some((
                self.gap(base, GapReason::Trimmed),
                self.view.oldest_segment,
            )));
        }
        let (mut place, last) = self.locate()?;
        let wanted = self.after.next();
        let (end, body) = loop {
            let header = self.scanner.next_header(place.at)?;
            let Some(header) = header.filter(|header| header.offset <= last.offset) else {
                break (last, None);
            };
            if header.offset > wanted {
                break (self.view.unknown_at(header.offset.previous()), None);
            }
            let is_wanted =
                header.offset == wanted && !header.is_seal() && !self.is_torn(header)?;
            let (body, next) = self.scanner.body(header)?;
            place.at = next;
            if is_wanted && body.is_some() {
                break (self.view.unknown_at(wanted), body);
            }
        };
        self.place = Some(Bookmark {
            after: end.offset,
            ..place
        });
        let gap = self.gap(end, GapReason::Damaged);
        let record =
            body.and_then(|body| Record::decode(end.log, wanted, self.scanner.window(body)));
        Ok(Some((record.map_or(gap, Item::Record), place.segment)))
    }

    /// The position at `offset`, with an unknown tag if its record is damaged or gone.
    pub fn position_at(&mut self, offset: Offset) -> Result<Position, StorageError> {
        let known = [
            self.view.head,
            self.view.base(),
            self.view.active.position(),
        ];
        if let Some(position) = known.into_iter().find(|known| known.offset == offset) {
            return Ok(position);
        }
        self.seek(offset.previous());
        let end = self.next_item()?.map(|item| item.end());
        Ok(end
            .filter(|end| end.offset == offset)
            .unwrap_or(self.view.unknown_at(offset)))
    }

    /// How many bytes had been written before the record that follows `after`.
    pub fn bytes_through(&mut self, after: Offset) -> Result<u64, StorageError> {
        if after >= self.view.head.offset {
            return Ok(self.view.bytes_written());
        } else if after <= self.view.base().offset {
            return Ok(self.view.oldest.bytes_before);
        }
        self.seek(after.previous());
        self.next_item()?;
        let place = self.place.ok_or(StorageError::Failed)?;
        Ok(self
            .start_of(place.segment)?
            .bytes_before
            .saturating_add(place.at.into()))
    }

    /// The last offset in a segment.
    pub fn last_in(&mut self, segment: u64) -> Result<Offset, StorageError> {
        if segment + 1 >= self.view.segments_end {
            return Ok(self.view.head.offset);
        }
        Ok(self.start_of(segment + 1)?.after)
    }

    /// Whether a segment has its start and its full length, which takes no reading of records.
    pub fn looks_whole(&mut self, segment: u64) -> Result<bool, StorageError> {
        let start = self.scanner.start(segment)?;
        let Some(start) = start.filter(|_| self.view.suspect != Some(segment)) else {
            return Ok(false);
        };
        if segment + 1 == self.view.segments_end {
            return Ok(true);
        }
        let written = (self.start_of(segment + 1)?.bytes_before).saturating_sub(start.bytes_before);
        self.place = None;
        self.scanner.enter(segment, None)?;
        // A power cut may have taken the last seal.
        Ok(u64::from(self.scanner.limit) + HEADER_BYTES as u64 >= written)
    }

    fn gap(&mut self, end: Position, reason: GapReason) -> Item<'static> {
        let first = self.after.next();
        self.after = end.offset;
        Item::Gap(
            Gap {
                first,
                last: end.offset,
                reason,
            },
            end,
        )
    }

    /// On flash a torn record stays where it is, and may read as intact some other day. The frame
    /// after it gives it away, by using its offset again.
    fn is_torn(&mut self, header: Header) -> Result<bool, StorageError> {
        if !self.scanner.geometry.in_order {
            return Ok(false);
        }
        let next = self
            .scanner
            .next_header(header.end(&self.scanner.geometry))?;
        Ok(next.is_some_and(|next| next.offset <= header.offset))
    }

    /// A place shortly before the next record, and the last position in that segment.
    fn locate(&mut self) -> Result<(Bookmark, Position), StorageError> {
        let head = self.view.head;
        let last_of = |place: &Bookmark| place.last.filter(|last| last.offset < head.offset);
        let known = (self.place).filter(|it| self.after < last_of(it).unwrap_or(head).offset);
        let (mut place, is_near) = match known {
            Some(place) => (place, !self.is_far),
            None => {
                let (segment, start) = self.find_segment()?;
                // The scanner leaves the place's segment now.
                self.place = None;
                let place = self.enter(segment, None)?;
                if place.last.is_some_and(|last| last.offset <= self.after) {
                    // The next record is in a segment that cannot be read.
                    return Err(StorageError::Failed);
                }
                (place, self.after == start)
            }
        };
        let mut high = if is_near {
            place.at
        } else {
            self.scanner.limit
        };
        while high.saturating_sub(place.at) > BISECT_BYTES_MIN {
            let middle = self.scanner.geometry.align(place.at.midpoint(high));
            match self.scanner.next_header(middle)? {
                Some(header) if header.offset <= self.after => place.at = header.at,
                _ => high = middle,
            }
        }
        self.is_far = false;
        Ok((place, last_of(&place).unwrap_or(head)))
    }

    /// The newest segment that starts at or before the reader, and the offset it starts after.
    fn find_segment(&mut self) -> Result<(u64, Offset), StorageError> {
        let mut high = self.view.segments_end - 1;
        if self.view.active.after <= self.after {
            return Ok((high, self.view.active.after));
        }
        if let Some(Bookmark {
            segment,
            last: Some(last),
            ..
        }) = self.place
            && last.offset == self.after
            && last.tag != Tag::UNKNOWN
            && (self.start_of(segment + 2)).is_ok_and(|next| next.after > self.after)
        {
            return Ok((segment + 1, self.after));
        }
        let mut found = (self.view.oldest_segment, self.view.oldest.after);
        while high - found.0 > 1 {
            let middle = found.0.midpoint(high);
            // A segment that cannot be read must not hide the others.
            let readable = (middle..high).find_map(|at| Some((at, self.start_of(at).ok()?.after)));
            match readable {
                Some((at, after)) if after <= self.after => found = (at, after),
                _ => high = middle,
            }
        }
        Ok(found)
    }

    fn enter(&mut self, segment: u64, known: Option<Bookmark>) -> Result<Bookmark, StorageError> {
        let is_active = segment + 1 == self.view.segments_end;
        let (mut last, mut end) = known.map_or((None, None), |known| (known.last, known.end));
        if last.is_none() && !is_active {
            let next = self.start_of(segment + 1);
            // It is the next start block that rules out a torn tail here.
            let is_vouched_for = next.is_ok() && self.scanner.start(segment + 1)?.is_some();
            let own = (!is_vouched_for).then(|| find_tail(&mut self.scanner, segment, None));
            let own = own.transpose()?;
            end = own.as_ref().map(|tail| tail.good_end);
            last = Some(match (next, own) {
                (Err(_), Some(tail)) if !self.scanner.geometry.in_order => {
                    self.view.unknown_at(tail.last)
                }
                (next, _) => next?.position(),
            });
        }
        self.scanner
            .enter(segment, if is_active { Some(self.view.end) } else { end })?;
        Ok(Bookmark {
            segment,
            at: Start::frames_at(&self.scanner.geometry),
            after: self.after,
            last,
            end,
        })
    }

    /// A segment's start block or, if both copies are damaged, what can be inferred of it.
    pub(super) fn start_of(&mut self, segment: u64) -> Result<Start, StorageError> {
        let mut inferred = None;
        let mut start = self.view.active;
        for segment in segment..self.view.segments_end - 1 {
            if let Some(intact) = self.scanner.start(segment)? {
                start = intact;
                break;
            }
            if inferred.is_none() {
                self.place = None;
                self.scanner.enter(segment, None)?;
                let first = self
                    .scanner
                    .next_header(Start::frames_at(&self.scanner.geometry))?;
                inferred = first.map(|header| header.offset.previous());
            }
        }
        Ok(match inferred {
            Some(after) if after < start.after => Start {
                after,
                tag: Tag::UNKNOWN,
                ..start
            },
            _ => start,
        })
    }
}

impl View {
    /// Where later records will be found. The view must be from when nothing was staged.
    pub fn bookmark(&self) -> Option<Bookmark> {
        Some(Bookmark {
            segment: self.segments().next_back()?,
            at: self.end,
            after: self.head.offset,
            last: None,
            end: None,
        })
    }
}

impl Bookmark {
    fn is_near(&self, after: Offset) -> bool {
        self.after <= after && after.since(self.after) <= NEARBY_RECORDS
    }
}
