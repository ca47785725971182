//! [`Storage`] on a ring of sectors: each segment goes in the next one, so wear is even.
//!
//! A sector opens with a [`Label`]. It is erased only when its next segment is created: once for
//! each use, and never trusting an erase from before a reset.
//!
//! A sector is retired only when it fails and, in the same call, one after it works. So a fault of
//! the whole flash, or one that passes, costs no sector.

use core::{cell::RefCell, ops::Range};

use bsfg_core::storage::{Geometry, Segments, Storage, StorageError};
use embedded_storage::nor_flash::NorFlash;

use super::Region;
use super::label::{Label, RETIRED_MAX, Retired, SEGMENT_AT};
use super::sector::Sector;

/// A sector that takes its label, but this many times not the start of its segment, is failing too.
const REMAKES_MAX: u32 = 2;
const PROMPT_ATTEMPTS: u32 = 4;
const ATTEMPTS_PER_ERASE_MAX: u32 = 64;

/// One region of a flash that others share.
pub struct Ring<'a, F> {
    flash: &'a RefCell<F>,
    region: Region,
    /// Segments below this were given up, though their sectors may not be erased yet.
    oldest: u64,
    /// One past the newest segment.
    end: u64,
    /// The newest label and its sector, from which every other segment's sector follows.
    newest: (Label, u32),
    /// How many sectors in a row have failed to take the next segment.
    failed_sectors: u32,
    /// How often the newest segment has been made again after a failed write.
    remakes: u32,
    /// The calls of `create` since no more sectors could be spared, and none worked.
    attempts: u32,
    /// Whether the latest change failed.
    pub(crate) is_failing: bool,
    /// Set while it is not yet known that the region is where it should be.
    pub(crate) is_read_only: bool,
}

impl<'a, F: NorFlash> Ring<'a, F> {
    /// The region must suit the flash, as mounting a node checks.
    pub fn new(flash: &'a RefCell<F>, region: Region) -> Self {
        let first = Label {
            segment: 0,
            retired: Retired::NONE,
        };
        Self {
            flash,
            region,
            oldest: 0,
            end: 0,
            newest: (first, 0),
            failed_sectors: 0,
            remakes: 0,
            attempts: 0,
            is_failing: false,
            is_read_only: false,
        }
    }

    pub(crate) fn retired_sectors(&self) -> u32 {
        self.newest.0.retired.count()
    }

    pub(crate) fn segments_end(&self) -> u64 {
        self.end
    }

    /// Whether every sector that it may try has failed.
    pub(crate) fn is_stuck(&self) -> bool {
        self.attempts > 0
    }

    /// How often the ring has gone round, and so has erased each sector.
    pub(crate) fn erase_cycles(&self) -> u32 {
        self.end.div_ceil(self.sectors().into()) as u32
    }

    /// How many sectors are in use.
    fn sectors(&self) -> u32 {
        self.region.sectors - self.retired_sectors()
    }

    /// How many sectors the next segment may pass over.
    fn spares(&self) -> u32 {
        let most = (RETIRED_MAX - self.retired_sectors()).min(self.sectors() - 2);
        self.failed_sectors.min(most)
    }

    /// The sector of `segment`, or the one that is `ahead` of it.
    fn place(&self, segment: u64, ahead: u32) -> u32 {
        let ((newest, place), sectors) = (&self.newest, self.sectors());
        let turn = |segment| (segment % u64::from(sectors)) as u32;
        let rank = newest.retired.rank(*place) + sectors - turn(newest.segment);
        (newest.retired).place((rank + turn(segment) + ahead) % sectors)
    }

    fn sector_at(&self, place: u32) -> Sector<'a, F> {
        Sector {
            flash: self.flash.borrow_mut(),
            offset: self.region.offset + place * self.region.sector_bytes,
            bytes: self.region.sector_bytes,
        }
    }

    fn sector(&self, segment: u64) -> Sector<'a, F> {
        self.sector_at(self.place(segment, 0))
    }

    fn label(&self, place: u32) -> Result<Option<Label>, StorageError> {
        let label = self.sector_at(place).label()?;
        Ok(label.filter(|label| label.suits(place, self.region.sectors)))
    }

    fn find_newest(&self) -> Result<Option<(Label, u32)>, StorageError> {
        let mut newest = None::<(Label, u32)>;
        for place in 0..self.region.sectors {
            let Some(label) = self.label(place)? else {
                continue;
            };
            let found = (label, place);
            newest = Some(match newest {
                Some(other) if other.0.segment > label.segment => other,
                // One of the two was to take over from the other. It did if it got past its label.
                Some(other) if other.0.segment == label.segment => {
                    let is_heir = label.retired.count() > other.0.retired.count();
                    let (failed, heir) = if is_heir {
                        (other, found)
                    } else {
                        (found, other)
                    };
                    let is_begun = self.sector_at(heir.1).extent(SEGMENT_AT)? > SEGMENT_AT;
                    if is_begun { heir } else { failed }
                }
                _ => found,
            });
        }
        Ok(newest)
    }

    /// Labels the first sector that works, from the segment's own on. One that failed before gets
    /// another chance each time.
    fn label_sector(&mut self, segment: u64) -> Result<(), StorageError> {
        let mut label = Label {
            segment,
            retired: self.newest.0.retired,
        };
        let kept = segment - self.oldest;
        let free = u64::from(self.sectors() - 1).saturating_sub(kept) as u32;
        for ahead in 0..=self.spares().min(free) {
            if ahead > 0 {
                label.retired.add(self.place(segment, ahead - 1));
            }
            let place = self.place(segment, ahead);
            let is_spent = ahead == 0 && self.remakes >= REMAKES_MAX && self.can_spare(0);
            if !is_spent && self.sector_at(place).begin(&label).is_ok() {
                (self.newest, self.end) = ((label, place), segment + 1);
                self.remakes *= u32::from(ahead == 0);
                return Ok(());
            }
        }
        Err(StorageError::Failed)
    }

    /// Whether one more sector could be retired, besides this many.
    fn can_spare(&self, besides: u32) -> bool {
        self.retired_sectors() + besides < RETIRED_MAX && besides + 2 < self.sectors()
    }

    fn change(
        &mut self,
        change: impl FnOnce(&mut Self) -> Result<(), StorageError>,
    ) -> Result<(), StorageError> {
        if self.is_read_only {
            return Err(StorageError::Failed);
        }
        let outcome = change(self);
        self.is_failing = outcome.is_err();
        outcome
    }
}

impl<F: NorFlash> Segments for Ring<'_, F> {
    /// A failed sector takes a segment's room at once, so that its log frees the one after it.
    fn geometry(&self) -> Geometry {
        let segments = (self.sectors() - self.spares()).min(self.region.segments_max);
        let unit = self.region.write_unit.max(F::WRITE_SIZE as u32);
        Geometry::flash(self.region.sector_bytes - SEGMENT_AT, segments, unit)
    }

    fn read(&mut self, segment: u64, at: u32, buffer: &mut [u8]) -> Result<(), StorageError> {
        self.sector(segment)
            .read(at.saturating_add(SEGMENT_AT), buffer)
    }

    fn extent(&mut self, segment: u64) -> Result<u32, StorageError> {
        let end = match self.end.saturating_sub(segment) {
            ..=1 => self.sector(segment).extent(SEGMENT_AT)?,
            2 => (self.sector(segment)).blank_from(SEGMENT_AT..self.region.sector_bytes)?,
            // A mount asks about every segment, and must not read them all.
            _ => self.region.sector_bytes,
        };
        Ok(end - SEGMENT_AT)
    }
}

impl<F: NorFlash> Storage for Ring<'_, F> {
    fn mount(&mut self) -> Result<Range<u64>, StorageError> {
        let Some(newest) = self.find_newest()? else {
            return Ok(0..0);
        };
        (self.newest, self.end) = (newest, newest.0.segment + 1);
        let most = self.sectors().min(self.region.segments_max);
        for segment in self.oldest.max(self.end.saturating_sub(most.into()))..self.end {
            let label = self.label(self.place(segment, 0))?;
            if segment + 1 == self.end || label.is_some_and(|label| label.segment == segment) {
                self.oldest = segment;
                return Ok(segment..self.end);
            }
        }
        Ok(0..0)
    }

    fn create(&mut self, segment: u64) -> Result<(), StorageError> {
        self.oldest = self.oldest.min(segment);
        self.remakes = match segment + 1 == self.end {
            true => self.remakes.saturating_add(self.is_failing.into()),
            false => 0,
        };
        self.change(|ring| {
            // An erase stalls the board, so one that keeps failing is tried ever more seldom.
            let attempt = ring.attempts.wrapping_add(1);
            let is_due = attempt <= PROMPT_ATTEMPTS
                || attempt.is_power_of_two()
                || attempt.is_multiple_of(ATTEMPTS_PER_ERASE_MAX);
            if is_due && ring.label_sector(segment).is_ok() {
                (ring.failed_sectors, ring.attempts) = (0, 0);
                return Ok(());
            }
            match ring.can_spare(ring.failed_sectors) {
                true => ring.failed_sectors += 1,
                false => ring.attempts = attempt,
            }
            Err(StorageError::Failed)
        })
    }

    fn write(&mut self, segment: u64, at: u32, bytes: &[u8]) -> Result<(), StorageError> {
        let at = at.saturating_add(SEGMENT_AT);
        self.change(|ring| ring.sector(segment).program(at, bytes))
    }

    fn sync(&mut self) -> Result<(), StorageError> {
        Ok(())
    }

    fn erase(&mut self, segment: u64) -> Result<(), StorageError> {
        self.oldest = segment + 1;
        Ok(())
    }
}
