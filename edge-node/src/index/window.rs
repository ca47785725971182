//! An [`IdIndex`] of the latest facts alone, whose searches are short however long the log is.

use core::ops::RangeInclusive;

use bsfg_core::Offset;
use bsfg_core::checksum::crc32;
use bsfg_core::log::{IdIndex, IndexCorrupt};

/// The segment being written, and two whole ones before it.
const SEGMENTS: u64 = 3;

/// The checksum of each fact's key, in a ring by offset.
pub struct Window<'a> {
    checksums: &'a mut [[u8; 4]],
    /// The ring holds the offsets after the first of these, through the second.
    after: Offset,
    last: Offset,
}

impl<'a> Window<'a> {
    pub fn new(bytes: &'a mut [u8]) -> Self {
        Self {
            checksums: bytes.as_chunks_mut().0,
            after: Offset(0),
            last: Offset(0),
        }
    }
}

impl IdIndex for Window<'_> {
    fn clear(&mut self) {
        (self.after, self.last) = (Offset(0), Offset(0));
    }

    fn insert(&mut self, key: &[u8], offset: Offset, _: u64) {
        let len = self.checksums.len() as u64;
        if self.after >= self.last {
            self.after = offset.previous();
        }
        self.last = offset;
        self.trim(Offset(offset.0.saturating_sub(len)));
        if let Some(place) = offset.0.checked_rem(len) {
            self.checksums[place as usize] = crc32(key).to_le_bytes();
        }
    }

    fn candidates(
        &mut self,
        key: &[u8],
        visit: &mut dyn FnMut(RangeInclusive<Offset>),
    ) -> Result<(), IndexCorrupt> {
        let (checksum, len) = (crc32(key).to_le_bytes(), self.checksums.len() as u64);
        for (place, _) in (0..)
            .zip(&*self.checksums)
            .filter(|(_, it)| **it == checksum)
        {
            let back = (self.last.0 % len + len - place) % len;
            if back < self.last.since(self.after) {
                let offset = Offset(self.last.0 - back);
                visit(offset..=offset);
            }
        }
        Ok(())
    }

    fn window_segments(&self) -> u64 {
        SEGMENTS
    }

    fn trim(&mut self, through: Offset) {
        self.after = self.after.max(through);
    }
}
