//! One sector of flash, with nothing taken on trust: every change is read back.

use core::{cell::RefMut, ops::Range};

use bsfg_core::storage::StorageError;
use embedded_storage::nor_flash::NorFlash;

use super::UNIT_BYTES_MAX;
use super::label::{LABEL_BYTES, LABELS_AT, Label};

const BLANK: u8 = 0xff;
const CHUNK_BYTES: usize = 256;
/// A half-programmed bit may read as blank, but hardly this many times in a row.
const BLANK_READS: usize = 24;
/// Writes follow one another, so such a bit lies no further than one write past the last sound one.
const WRITE_BYTES_MAX: u32 = bsfg_core::journal::scratch_bytes(crate::FACT_BYTES_MAX) as u32;

pub struct Sector<'a, F> {
    pub flash: RefMut<'a, F>,
    pub offset: u32,
    pub bytes: u32,
}

impl<F: NorFlash> Sector<'_, F> {
    pub fn read(&mut self, at: u32, mut buffer: &mut [u8]) -> Result<(), StorageError> {
        let mut offset = self.locate(at, buffer.len())?;
        while !buffer.is_empty() {
            let skip = offset as usize % F::READ_SIZE;
            let mut len = buffer.len() - buffer.len() % F::READ_SIZE;
            if skip == 0 && len > 0 {
                self.flash
                    .read(offset, &mut buffer[..len])
                    .map_err(failed)?;
            } else {
                let unit = &mut [0; UNIT_BYTES_MAX][..F::READ_SIZE];
                self.flash
                    .read(offset - skip as u32, unit)
                    .map_err(failed)?;
                len = buffer.len().min(unit.len() - skip);
                buffer[..len].copy_from_slice(&unit[skip..skip + len]);
            }
            (offset, buffer) = (offset + len as u32, &mut buffer[len..]);
        }
        Ok(())
    }

    pub fn program(&mut self, at: u32, bytes: &[u8]) -> Result<(), StorageError> {
        let offset = self.locate(at, bytes.len())?;
        self.flash.write(offset, bytes).map_err(failed)?;
        let mut buffer = [0; CHUNK_BYTES];
        for (at, written) in (at..).step_by(CHUNK_BYTES).zip(bytes.chunks(CHUNK_BYTES)) {
            let stored = &mut buffer[..written.len()];
            self.read(at, stored)?;
            if stored != written {
                return Err(StorageError::Failed);
            }
        }
        Ok(())
    }

    /// Erases the sector, and labels it.
    pub fn begin(&mut self, label: &Label) -> Result<(), StorageError> {
        self.flash
            .erase(self.offset, self.offset + self.bytes)
            .map_err(failed)?;
        if self.blank_from(0..self.bytes)? > 0 {
            return Err(StorageError::Failed);
        }
        LABELS_AT
            .into_iter()
            .try_for_each(|at| self.program(at, &label.encode()))
    }

    /// Whichever copy of the label is intact.
    pub fn label(&mut self) -> Result<Option<Label>, StorageError> {
        let mut bytes = [0; LABEL_BYTES];
        for at in LABELS_AT {
            self.read(at, &mut bytes)?;
            if let Some(label) = Label::decode(&bytes) {
                return Ok(Some(label));
            }
        }
        Ok(None)
    }

    /// The lowest address, not below `floor`, past which nothing was programmed even in part.
    pub fn extent(&mut self, floor: u32) -> Result<u32, StorageError> {
        let end = self.blank_from(floor..self.bytes)?;
        (0..BLANK_READS).try_fold(end, |end, _| {
            self.blank_from(end..self.bytes.min(end + WRITE_BYTES_MAX))
        })
    }

    /// The lowest address from which the rest of `range` reads as blank this time.
    pub fn blank_from(&mut self, range: Range<u32>) -> Result<u32, StorageError> {
        let (mut buffer, floor, mut end) = ([0; CHUNK_BYTES], range.start, range.end);
        while end > floor {
            let start = end.saturating_sub(CHUNK_BYTES as u32).max(floor);
            let chunk = &mut buffer[..(end - start) as usize];
            self.read(start, chunk)?;
            if *chunk != [BLANK; CHUNK_BYTES][..chunk.len()] {
                let blanks = chunk
                    .iter()
                    .rev()
                    .take_while(|&&byte| byte == BLANK)
                    .count();
                return Ok(end - blanks as u32);
            }
            end = start;
        }
        Ok(floor)
    }

    fn locate(&self, at: u32, len: usize) -> Result<u32, StorageError> {
        let is_inside = at <= self.bytes && len <= (self.bytes - at) as usize;
        is_inside
            .then(|| self.offset + at)
            .ok_or(StorageError::Failed)
    }
}

fn failed(_: impl Sized) -> StorageError {
    StorageError::Failed
}
