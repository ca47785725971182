//! [`Storage`] on a ring of sectors: segment `n` lives in sector `n % sectors`, so wear is even.
//!
//! A sector opens with two copies of a label that names its segment. It is erased only when its
//! next segment is created: once for each use, and never trusting an erase from before a reset.

use core::{cell::RefCell, ops::Range};

use bsfg_core::storage::{Geometry, Segments, Storage, StorageError};
use embedded_storage::nor_flash::NorFlash;

use super::sector::{BLANK, Sector};
use super::{Region, UNIT_BYTES_MAX};

/// A label is the segment's number and its complement. Programming only clears bits and erasing
/// only sets them, so neither can be cut short and leave another valid label.
const LABEL_BYTES: usize = 16;
const LABELS_AT: [u32; 2] = [0, UNIT_BYTES_MAX as u32];
const SEGMENT_AT: u32 = 2 * UNIT_BYTES_MAX as u32;
/// A half-programmed bit may read as blank, but hardly this many times in a row.
const BLANK_READS: usize = 24;
const ATTEMPTS_PER_ERASE_MAX: u32 = 64;

/// One region of a flash that others share.
pub struct Ring<'a, F> {
    flash: &'a RefCell<F>,
    region: Region,
    /// Segments below this were given up, though their sectors may not be erased yet.
    oldest: u64,
    /// The calls for an erase since one last worked.
    attempts: u32,
}

impl<'a, F: NorFlash> Ring<'a, F> {
    /// The region must suit the flash, as mounting a node checks.
    pub fn new(flash: &'a RefCell<F>, region: Region) -> Self {
        Self {
            flash,
            region,
            oldest: 0,
            attempts: 0,
        }
    }

    fn sectors(&self) -> u64 {
        self.region.sectors.into()
    }

    fn sector(&self, segment: u64) -> Sector<'a, F> {
        let Region {
            offset,
            sector_bytes: bytes,
            ..
        } = self.region;
        let offset = offset + (segment % self.sectors()) as u32 * bytes;
        Sector {
            flash: self.flash.borrow_mut(),
            offset,
            bytes,
        }
    }

    /// An erase stalls the board for seconds, so one that keeps failing is tried ever more seldom.
    fn erase_sector(&mut self, segment: u64) -> Result<(), StorageError> {
        self.attempts = self.attempts.wrapping_add(1);
        if !self.attempts.is_power_of_two() && !self.attempts.is_multiple_of(ATTEMPTS_PER_ERASE_MAX)
        {
            return Err(StorageError::Failed);
        }
        self.sector(segment).erase()?;
        self.attempts = 0;
        Ok(())
    }

    /// The segment in the sector of this index.
    fn label(&self, index: u64) -> Result<Option<u64>, StorageError> {
        for at in LABELS_AT {
            let mut label = [[0; LABEL_BYTES / 2]; 2];
            self.sector(index).read(at, label.as_flattened_mut())?;
            let [segment, complement] = label.map(u64::from_le_bytes);
            if segment == !complement && segment % self.sectors() == index && segment < u64::MAX {
                return Ok(Some(segment));
            }
        }
        Ok(None)
    }
}

impl<F: NorFlash> Segments for Ring<'_, F> {
    fn geometry(&self) -> Geometry {
        let Region {
            sector_bytes,
            sectors,
            ..
        } = self.region;
        Geometry::flash(sector_bytes - SEGMENT_AT, sectors, F::WRITE_SIZE as u32)
    }

    fn read(&mut self, segment: u64, at: u32, buffer: &mut [u8]) -> Result<(), StorageError> {
        self.sector(segment)
            .read(at.saturating_add(SEGMENT_AT), buffer)
    }

    fn extent(&mut self, segment: u64) -> Result<u32, StorageError> {
        let mut sector = self.sector(segment);
        let end = (0..BLANK_READS).try_fold(SEGMENT_AT, |floor, _| sector.blank_from(floor))?;
        Ok(end - SEGMENT_AT)
    }
}

impl<F: NorFlash> Storage for Ring<'_, F> {
    fn mount(&mut self) -> Result<Range<u64>, StorageError> {
        let (mut start, mut end) = (u64::MAX, 0);
        for index in 0..self.sectors() {
            if let Some(segment) = self.label(index)?.filter(|&segment| segment >= self.oldest) {
                (start, end) = (start.min(segment), end.max(segment + 1));
            }
        }
        Ok(start.max(end.saturating_sub(self.sectors())).min(end)..end)
    }

    fn create(&mut self, segment: u64) -> Result<(), StorageError> {
        let mut label = [BLANK; UNIT_BYTES_MAX];
        label[..LABEL_BYTES]
            .copy_from_slice([segment, !segment].map(u64::to_le_bytes).as_flattened());
        let label = &label[..LABEL_BYTES.max(F::WRITE_SIZE)];
        self.oldest = self.oldest.min(segment);
        self.erase_sector(segment)?;
        let mut sector = self.sector(segment);
        LABELS_AT
            .into_iter()
            .try_for_each(|at| sector.program(at, label))
    }

    fn write(&mut self, segment: u64, at: u32, bytes: &[u8]) -> Result<(), StorageError> {
        self.sector(segment)
            .program(at.saturating_add(SEGMENT_AT), bytes)
    }

    fn sync(&mut self) -> Result<(), StorageError> {
        Ok(())
    }

    fn erase(&mut self, segment: u64) -> Result<(), StorageError> {
        self.oldest = segment + 1;
        Ok(())
    }
}
