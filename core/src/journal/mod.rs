//! The one record format, on any [`Storage`]: numbered records, made durable in commits.
//!
//! A commit is its records, a sync, and then a seal. The seal is the evidence, at no further sync,
//! that tells damage to those records from a write that never finished.

mod format;
mod read;
mod recover;
mod scan;
mod tail;
mod verify;
mod witness;

pub use format::{Chain, Identity, Marks, PulledFrom, Record, Stamp};
pub use read::{Bookmark, Item, Reader};
pub use recover::{Recovered, TornTail, recover};
pub use verify::{Finding, verify};
pub use witness::{Front, Reach, Witness};

use crate::{
    position::{LogId, Offset, Position, Tag},
    storage::{Geometry, Storage, StorageError},
};
use format::{CRC_BYTES, HEADER_BYTES, Header, STAMP_BYTES_MAX, Start, TAG_BYTES, frame_bytes};

const WRITE_UNIT_MAX: usize = 32;

/// Stores a journal's new front somewhere else. It is lent the journal's scratch space.
pub type Announce<'a> = dyn FnMut(Front, &mut [u8]) -> Result<(), StorageError> + 'a;

/// The scratch space needed to write and read payloads of up to `payload_bytes`.
pub const fn scratch_bytes(payload_bytes: usize) -> usize {
    HEADER_BYTES + TAG_BYTES + STAMP_BYTES_MAX + payload_bytes + CRC_BYTES + WRITE_UNIT_MAX
}

/// The extent of a journal at one moment: all that a [`Reader`] needs besides the bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct View {
    oldest_segment: u64,
    segments_end: u64,
    oldest: Start,
    active: Start,
    /// Where the next frame goes in the active segment.
    end: u32,
    head: Position,
    age_s: u32,
    local_through: Offset,
    suspect: Option<u64>,
}

impl View {
    /// The position just before the oldest retained record.
    pub fn base(&self) -> Position {
        Position::new(self.active.identity.log, self.oldest.after, self.oldest.tag)
    }

    pub fn log(&self) -> LogId {
        self.active.identity.log
    }

    /// The position of the last record.
    pub fn head(&self) -> Position {
        self.head
    }

    /// The last offset before the segment that is being written.
    pub fn closed_through(&self) -> Offset {
        self.active.after
    }

    /// The bytes retained, framing included.
    pub fn bytes(&self) -> u64 {
        self.bytes_written()
            .saturating_sub(self.oldest.bytes_before)
    }

    /// The bytes ever written, trimmed ones included.
    pub fn bytes_written(&self) -> u64 {
        self.active.bytes_before.saturating_add(self.end.into())
    }

    pub fn segments(&self) -> core::ops::Range<u64> {
        self.oldest_segment..self.segments_end
    }

    pub fn active_bytes(&self) -> u32 {
        self.end
    }

    /// The age of the last record that has been trimmed, if any has.
    pub fn trimmed_age_s(&self) -> Option<u32> {
        (self.base().offset > Offset(0)).then_some(self.oldest.age_s)
    }

    /// The age of the last record.
    pub fn age_s(&self) -> u32 {
        self.age_s
    }

    /// The segment in which recovery came across damage.
    pub fn suspect(&self) -> Option<u64> {
        self.suspect
    }

    pub(crate) fn unknown_at(&self, offset: Offset) -> Position {
        Position::new(self.active.identity.log, offset, Tag::UNKNOWN)
    }
}

/// The writer of a journal. After any failure it stays failed until [`recover`](Self::recover).
pub struct Journal<S> {
    storage: S,
    geometry: Geometry,
    /// Staged records included.
    view: View,
    chain: Chain,
    committed: Reach,
    /// One past the newest segment that the medium has. A lost one is in the view only.
    stored_end: u64,
    is_sealed: bool,
    is_open: bool,
    is_witnessed: bool,
    is_failed: bool,
}

impl<S: Storage> Journal<S> {
    /// A journal that counts as failed until it has recovered. `fresh` must be random.
    pub fn new(storage: S, fresh: Identity) -> Self {
        let Recovered { view, chain, .. } = Recovered::empty(0, fresh);
        Self {
            geometry: storage.geometry(),
            storage,
            view,
            chain,
            committed: Reach::default(),
            stored_end: 0,
            is_sealed: true,
            is_open: false,
            is_witnessed: false,
            is_failed: true,
        }
    }

    /// Starts afresh from what is really stored. It succeeds on a medium that can only be read,
    /// and the journal then fails again at its next write. What `witness` or this journal has seen
    /// committed, and is gone, becomes a gap.
    pub fn recover(
        &mut self,
        mut witness: Witness,
        scratch: &mut [u8],
    ) -> Result<Option<TornTail>, StorageError> {
        self.is_failed = true;
        let segments = self.storage.mount()?;
        self.stored_end = segments.end;
        if self.committed.head != Position::ORIGIN {
            witness.reach = Some(self.committed);
        }
        let fresh = self.view.active.identity;
        let found = recover(&mut self.storage, segments, fresh, witness, scratch)?;
        let attempted = self.view;
        (self.view, self.chain, self.committed) = (found.view, found.chain, found.view.reach());
        (self.is_sealed, self.is_open, self.is_failed) = (true, found.is_open, false);
        self.is_witnessed = found.is_witnessed;
        if self.geometry.in_order && attempted.segments_end == self.view.segments_end {
            // A failed write may have programmed units that read as blank.
            self.view.end = self.view.end.max(attempted.end);
        }
        // Should this fail, nothing is lost: the next recovery finds the same.
        if !found.is_sealed && self.has_room_for(0) {
            self.is_sealed = false;
            let _ = self.commit();
        }
        Ok(found.torn)
    }

    pub fn is_failed(&self) -> bool {
        self.is_failed
    }

    /// Whether a segment that was never finished follows the newest.
    pub(crate) fn has_unfinished(&self) -> bool {
        !self.view.segments().is_empty() && self.stored_end > self.view.segments_end
    }

    /// Whether the medium may have no seal in the newest segment, as after a sync that failed.
    pub(crate) fn may_lack_seal(&self) -> bool {
        self.is_witnessed
    }

    pub fn geometry(&self) -> Geometry {
        self.geometry
    }

    pub fn storage(&mut self) -> &mut S {
        &mut self.storage
    }

    /// What readers may see: the committed records.
    pub fn view(&self) -> View {
        View {
            head: self.committed.head,
            ..self.view
        }
    }

    /// As of the last commit.
    pub fn reach(&self) -> Reach {
        self.committed
    }

    /// What the writer sees: staged records too.
    pub fn staged(&self) -> &View {
        &self.view
    }

    /// Reads staged records too, so it is not for showing them to anyone.
    pub fn read_staged<'a>(&'a mut self, scratch: &'a mut [u8]) -> Reader<'a> {
        Reader::new(&self.view, &mut self.storage, scratch)
    }

    /// The most space that a payload can take, with the seal after it.
    pub fn cost(&self, payload_bytes: usize) -> u32 {
        let body_bytes = TAG_BYTES + STAMP_BYTES_MAX + payload_bytes;
        frame_bytes(&self.geometry, body_bytes as u32) + frame_bytes(&self.geometry, 0)
    }

    /// Whether the active segment can take a payload.
    pub fn fits(&self, payload_bytes: usize) -> bool {
        self.has_room_for(self.cost(payload_bytes))
    }

    fn has_room_for(&self, bytes: u32) -> bool {
        let bytes = bytes.max(frame_bytes(&self.geometry, 0));
        self.is_open && self.view.end + bytes <= self.geometry.segment_bytes
    }

    pub fn has_free_segment(&self) -> bool {
        // A flash that retires a sector has fewer than it had.
        self.view.segments_end - self.view.oldest_segment < self.storage.geometry().segments_max
    }

    /// Stages a record made of `parts`. It is durable after the next [`commit`](Self::commit).
    pub fn append(
        &mut self,
        stamp: Stamp,
        parts: &[&[u8]],
        scratch: &mut [u8],
    ) -> Result<Offset, StorageError> {
        const CHAINED_AT: usize = HEADER_BYTES + TAG_BYTES;
        let payload_bytes = parts.iter().map(|part| part.len()).sum();
        self.attempt(|this| {
            let is_spent = this.view.head.offset == Offset(u64::MAX);
            if is_spent || !this.fits(payload_bytes) || scratch.len() < scratch_bytes(payload_bytes)
            {
                return Err(StorageError::Failed);
            }
            let stamped = stamp.encode(&mut scratch[CHAINED_AT..]);
            let mut end = CHAINED_AT + stamped.ok_or(StorageError::Failed)?;
            for part in parts {
                scratch[end..end + part.len()].copy_from_slice(part);
                end += part.len();
            }
            let offset = this.view.head.offset.next();
            assert!(offset > this.committed.head.offset, "offsets rise");
            let tag = this.chain.extend(offset, &scratch[CHAINED_AT..end]);
            scratch[HEADER_BYTES..CHAINED_AT].copy_from_slice(&tag.0);
            let crc = format::body_crc(&scratch[HEADER_BYTES..end], offset);
            scratch[end..end + CRC_BYTES].copy_from_slice(&crc);
            this.write_frame((end - HEADER_BYTES) as u32, scratch)?;
            this.view.head = Position::new(this.view.active.identity.log, offset, tag);
            (this.view.age_s, this.is_sealed) = (stamp.age_s, false);
            if stamp.via.is_none() {
                this.view.local_through = offset;
            }
            Ok(offset)
        })
    }

    /// Makes everything staged durable, in one sync.
    pub fn commit(&mut self) -> Result<(), StorageError> {
        self.attempt(|this| {
            if !this.is_sealed {
                let is_ahead = this.committed.head.offset <= this.view.head.offset;
                assert!(is_ahead, "nothing is committed that was not staged");
                this.storage.sync()?;
                this.write_frame(0, &mut [0; HEADER_BYTES + WRITE_UNIT_MAX])?;
                this.storage.flush()?;
                (this.committed, this.is_sealed) = (this.view.reach(), true);
            }
            Ok(())
        })
    }

    /// Makes the last commit's seal durable too.
    pub(crate) fn sync_seal(&mut self) -> Result<(), StorageError> {
        self.attempt(|this| this.storage.sync())
    }

    /// Commits, and starts the next segment. That one exists only from its own first commit, so
    /// whatever is staged before then is all there or not at all.
    pub fn begin_segment(&mut self) -> Result<(), StorageError> {
        self.commit()?;
        self.attempt(|this| {
            let view = &mut this.view;
            // Only the newest segment can be made again. Any before it hold nothing that can be read.
            while view.segments().is_empty() && view.segments_end + 1 < this.stored_end {
                this.storage.erase(view.segments_end)?;
                view.segments_end += 1;
                view.oldest_segment = view.segments_end;
            }
            let block_bytes = this.geometry.align(format::START_BYTES as u32) as usize;
            let start = Start {
                identity: view.active.identity,
                after: view.head.offset,
                tag: view.head.tag,
                chain: this.chain,
                bytes_before: view.bytes_written(),
                age_s: view.age_s,
            };
            let mut block = [this.geometry.blank; format::START_BYTES + WRITE_UNIT_MAX];
            block[..format::START_BYTES].copy_from_slice(&start.encode(view.segments_end));
            // Segments follow one another, so lost ones are made again first, blank.
            let first = this.stored_end.max(view.oldest_segment);
            for segment in first.min(view.segments_end)..=view.segments_end {
                this.storage.create(segment)?;
                this.stored_end = segment + 1;
            }
            for at in Start::copies(&this.geometry) {
                this.storage
                    .write(view.segments_end, at, &block[..block_bytes])?;
            }
            if view.segments().is_empty() {
                view.oldest = start;
            }
            view.segments_end += 1;
            (view.active, view.end) = (start, Start::frames_at(&this.geometry));
            (this.is_open, this.is_sealed, this.is_witnessed) = (true, false, false);
            Ok(())
        })
    }

    /// The last offset in the oldest segment, and the age of its record.
    pub fn oldest_ends(&mut self, scratch: &mut [u8]) -> Result<(Offset, u32), StorageError> {
        let next = self.view.oldest_segment + 1;
        if next >= self.view.segments_end {
            return Ok((self.view.head.offset, self.view.age_s));
        }
        let start = self.read_staged(scratch).start_of(next)?;
        Ok((start.after, start.age_s))
    }

    /// Erases the oldest segment, which must not be the active one, once `announce` has taken the
    /// new front. A failed journal may still do this, since it is the way out of a full disk.
    pub fn erase_oldest(
        &mut self,
        scratch: &mut [u8],
        announce: &mut Announce<'_>,
    ) -> Result<(), StorageError> {
        let segment = self.view.oldest_segment;
        assert!(
            segment + 1 < self.view.segments_end,
            "the active segment is never erased"
        );
        let next = self.read_staged(scratch).start_of(segment + 1)?;
        if segment + 2 == self.view.segments_end {
            // The active segment is about to stand alone, so its first seal must be durable.
            self.sync_seal()?;
        }
        let trimmed = View {
            oldest_segment: segment + 1,
            oldest: next,
            ..self.view
        };
        announce(trimmed.front(), scratch)?;
        self.storage
            .erase(segment)
            .inspect_err(|_| self.is_failed = true)?;
        self.view = trimmed;
        Ok(())
    }

    /// Completes and writes the frame whose body, with its checksum, is already in `frame`.
    fn write_frame(&mut self, body_bytes: u32, frame: &mut [u8]) -> Result<(), StorageError> {
        let (segment, at) = (self.view.segments_end - 1, self.view.end);
        let header = Header {
            at,
            body_bytes,
            offset: self.view.head.offset.next(),
        };
        self.view.end = header.end(&self.geometry);
        let frame = &mut frame[..(self.view.end - at) as usize];
        let used = HEADER_BYTES
            + if header.is_seal() {
                0
            } else {
                body_bytes as usize + CRC_BYTES
            };
        frame[..HEADER_BYTES]
            .copy_from_slice(&header.encode(segment, self.view.active.identity.salt));
        frame[used..].fill(self.geometry.blank);
        self.storage.write(segment, at, frame)
    }

    fn attempt<T>(
        &mut self,
        write: impl FnOnce(&mut Self) -> Result<T, StorageError>,
    ) -> Result<T, StorageError> {
        if self.is_failed {
            return Err(StorageError::Failed);
        }
        write(self).inspect_err(|_| self.is_failed = true)
    }
}
