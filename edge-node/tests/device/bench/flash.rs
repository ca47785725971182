//! NOR flash that is stricter than the hardware, and can lose power at any byte.

use std::collections::{BTreeMap, BTreeSet};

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
    changed_pages: BTreeSet<usize>,
    rng: Rng,
    /// How many more bytes can be programmed or erased before the power fails.
    pub power_bytes: Option<usize>,
    pub is_off: bool,
    /// Whether programming reports success and does nothing.
    pub drops_writes: bool,
    /// Pages whose erase reports success, and only spoils their last byte.
    pub stuck_pages: Vec<usize>,
    /// An address that reports being programmed, and stays blank.
    pub stuck_byte: Option<usize>,
    /// How many bytes are programmed at once, and so are all left unfinished by a cut.
    pub burst_bytes: usize,
    /// Whether an unfinished unit mostly fails its ECC, which the driver turns into zeros.
    pub has_ecc: bool,
    pub read_bytes: usize,
    pub programmed_bytes: usize,
    pub erases: Vec<usize>,
    /// How many bytes had been programmed at each erase of a page.
    pub erased_at: Vec<usize>,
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
            changed_pages: BTreeSet::new(),
            rng: Rng::with_seed(1),
            power_bytes: None,
            is_off: false,
            drops_writes: false,
            stuck_pages: Vec::new(),
            stuck_byte: None,
            burst_bytes: UNIT,
            has_ecc: false,
            read_bytes: 0,
            erased_at: Vec::new(),
            programmed_bytes: 0,
        }
    }

    pub fn blank(pages: usize) -> Self {
        Self::holding(vec![0xff; pages * PAGE_BYTES])
    }

    /// Goes back to an earlier copy of itself. Only what has changed is copied, since it may be large.
    pub fn revert_to(&mut self, earlier: &Self) {
        for page in std::mem::take(&mut self.changed_pages) {
            let (bytes, units) = (page * PAGE_BYTES.., page * PAGE_BYTES / UNIT..);
            self.cells[bytes.clone()][..PAGE_BYTES]
                .copy_from_slice(&earlier.cells[bytes][..PAGE_BYTES]);
            self.is_programmed[units.clone()][..PAGE_BYTES / UNIT]
                .copy_from_slice(&earlier.is_programmed[units][..PAGE_BYTES / UNIT]);
        }
        self.weak.clone_from(&earlier.weak);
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
        self.read_bytes += bytes.len();
        for (at, weak) in self.weak.range(range.clone()) {
            bytes[at - range.start] ^= weak & self.rng.u8(..);
        }
        if self.has_ecc {
            let units = range.start / UNIT * UNIT..range.end.next_multiple_of(UNIT);
            for (at, _) in self.weak.range(units).filter(|_| self.rng.u8(..8) == 0) {
                let unit =
                    (at / UNIT * UNIT).max(range.start)..(at / UNIT * UNIT + UNIT).min(range.end);
                bytes[unit.start - range.start..unit.end - range.start].fill(0);
            }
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
            self.changed_pages.insert(page);
            self.erased_at.push(self.programmed_bytes);
            if self.stuck_pages.contains(&page) {
                self.cells[(page + 1) * PAGE_BYTES - 1] = 0;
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
        (self.changed_pages).extend(start / PAGE_BYTES..(start + bytes.len()).div_ceil(PAGE_BYTES));
        let burst = self.burst_bytes;
        let begun = ((start + done + 1).next_multiple_of(burst) - start).min(bytes.len());
        let done = match self.is_off && burst > UNIT {
            true => ((start + done) / burst * burst).saturating_sub(start),
            false => done,
        };
        for unit in start / UNIT..(start + begun) / UNIT {
            let was_programmed = std::mem::replace(&mut self.is_programmed[unit], true);
            assert!(
                !was_programmed,
                "the unit at {} is programmed twice",
                unit * UNIT
            );
        }
        self.cells[start..start + done].copy_from_slice(&bytes[..done]);
        if let Some(at) = self.stuck_byte {
            self.cells[at] = 0xff;
        }
        self.weak
            .extend((done..begun).map(|i| (start + i, !bytes[i])));
        self.programmed_bytes += done;
        self.powered()
    }
}
