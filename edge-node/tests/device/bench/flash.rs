//! NOR flash that is stricter than the hardware, and can lose power at any byte.

use std::collections::BTreeMap;

use embedded_storage::nor_flash::{
    ErrorType, NorFlash, NorFlashErrorKind, ReadNorFlash, check_erase, check_read, check_write,
};
use fastrand::Rng;

pub const PAGE_BYTES: usize = 4096;

#[derive(Clone)]
pub struct Flash<const UNIT: usize> {
    pub cells: Vec<u8>,
    /// The bits that were caught between states, and read differently each time.
    weak: BTreeMap<usize, u8>,
    is_programmed: Vec<bool>,
    rng: Rng,
    /// How many more bytes can be programmed or erased before the power fails.
    pub power_bytes: Option<usize>,
    pub is_off: bool,
    /// Whether programming reports success and does nothing.
    pub drops_writes: bool,
    /// A page whose erase reports success and does nothing.
    pub stuck_page: Option<usize>,
    pub programmed_bytes: usize,
    pub erases: Vec<usize>,
}

impl<const UNIT: usize> Flash<UNIT> {
    pub fn holding(cells: Vec<u8>) -> Self {
        Self {
            is_programmed: cells
                .chunks(UNIT)
                .map(|unit| unit != [0xff; UNIT])
                .collect(),
            erases: vec![0; cells.len() / PAGE_BYTES],
            cells,
            weak: BTreeMap::new(),
            rng: Rng::with_seed(1),
            power_bytes: None,
            is_off: false,
            drops_writes: false,
            stuck_page: None,
            programmed_bytes: 0,
        }
    }

    pub fn blank(pages: usize) -> Self {
        Self::holding(vec![0xff; pages * PAGE_BYTES])
    }

    pub fn cut_after(&mut self, bytes: usize) {
        (self.power_bytes, self.rng) = (Some(bytes), Rng::with_seed(bytes as u64));
    }

    pub fn restore_power(&mut self) {
        (self.power_bytes, self.is_off) = (None, false);
    }

    pub fn erased_pages(&self) -> usize {
        self.erases.iter().sum()
    }

    /// How many of `bytes` get done.
    fn spend(&mut self, bytes: usize) -> usize {
        let done = self.power_bytes.map_or(bytes, |left| left.min(bytes));
        self.power_bytes = self.power_bytes.map(|left| left - done);
        self.is_off = done < bytes;
        done
    }

    fn powered(&self) -> Result<(), NorFlashErrorKind> {
        if self.is_off {
            Err(NorFlashErrorKind::Other)
        } else {
            Ok(())
        }
    }
}

impl<const UNIT: usize> ErrorType for Flash<UNIT> {
    type Error = NorFlashErrorKind;
}

impl<const UNIT: usize> ReadNorFlash for Flash<UNIT> {
    const READ_SIZE: usize = if UNIT == 8 { 4 } else { 1 };

    fn read(&mut self, offset: u32, bytes: &mut [u8]) -> Result<(), Self::Error> {
        check_read(self, offset, bytes.len()).unwrap();
        self.powered()?;
        let range = offset as usize..offset as usize + bytes.len();
        bytes.copy_from_slice(&self.cells[range.clone()]);
        for (at, weak) in self.weak.range(range) {
            bytes[at - offset as usize] ^= weak & self.rng.u8(..);
        }
        Ok(())
    }

    fn capacity(&self) -> usize {
        self.cells.len()
    }
}

impl<const UNIT: usize> NorFlash for Flash<UNIT> {
    const WRITE_SIZE: usize = UNIT;
    const ERASE_SIZE: usize = PAGE_BYTES;

    fn erase(&mut self, from: u32, to: u32) -> Result<(), Self::Error> {
        check_erase(self, from, to).unwrap();
        for page in from as usize / PAGE_BYTES..to as usize / PAGE_BYTES {
            self.powered()?;
            self.erases[page] += 1;
            if self.stuck_page == Some(page) {
                continue;
            }
            let (start, done) = (page * PAGE_BYTES, self.spend(PAGE_BYTES));
            // An erase that is cut short may have got anywhere: from either end, with a ragged edge.
            let erased = match self.rng.bool() {
                true => start..start + done,
                false => start + PAGE_BYTES - done..start + PAGE_BYTES,
            };
            self.cells[erased.clone()].fill(0xff);
            self.weak.retain(|at, _| !erased.contains(at));
            self.is_programmed[start / UNIT..][..PAGE_BYTES / UNIT].fill(self.is_off);
            let edge =
                erased.start.saturating_sub(8).max(start)..(erased.end + 8).min(start + PAGE_BYTES);
            for at in edge.filter(|at| !erased.contains(at)) {
                *self.weak.entry(at).or_default() |= !self.cells[at];
            }
        }
        self.powered()
    }

    fn write(&mut self, offset: u32, bytes: &[u8]) -> Result<(), Self::Error> {
        check_write(self, offset, bytes.len()).unwrap();
        self.powered()?;
        if self.drops_writes {
            return Ok(());
        }
        let (start, done) = (offset as usize, self.spend(bytes.len()));
        let begun = (done + 1).next_multiple_of(UNIT).min(bytes.len());
        for unit in start / UNIT..(start + begun) / UNIT {
            let was_programmed = std::mem::replace(&mut self.is_programmed[unit], true);
            assert!(
                !was_programmed,
                "the unit at {} is programmed twice",
                unit * UNIT
            );
        }
        self.cells[start..start + done].copy_from_slice(&bytes[..done]);
        self.weak
            .extend((done..begun).map(|i| (start + i, !bytes[i])));
        self.programmed_bytes += done;
        self.powered()
    }
}
