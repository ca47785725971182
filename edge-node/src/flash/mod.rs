//! How a node lays its logs out on NOR flash.

mod ring;
mod sector;

use embedded_storage::nor_flash::NorFlash;
pub use ring::Ring;

/// Room for a sector's headers and a few of the largest facts, or for all of the table.
const SECTOR_BYTES_MIN: u32 = 4096;
const UNIT_BYTES_MAX: usize = 32;

/// A run of equal sectors. A sector is what the node erases at once: one or more of the flash's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    offset: u32,
    pub(crate) sector_bytes: u32,
    pub(crate) sectors: u32,
}

impl Region {
    /// At least two sectors of at least 4 KiB, from `offset` in the flash.
    pub const fn new(offset: u32, sector_bytes: u32, sectors: u32) -> Self {
        Self {
            offset,
            sector_bytes,
            sectors,
        }
    }

    pub(crate) fn bytes(&self) -> u64 {
        u64::from(self.sector_bytes) * u64::from(self.sectors)
    }

    fn end(&self) -> u64 {
        u64::from(self.offset) + self.bytes()
    }
}

/// Where a node keeps what. It must not change while the flash holds facts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub(crate) outbox: Region,
    pub(crate) inbox: Region,
    pub(crate) table: Region,
}

impl Layout {
    /// The outbox holds facts for the gateway, and the inbox those from it. The table holds a
    /// few cursors, and needs only two small sectors.
    pub const fn new(outbox: Region, inbox: Region, table: Region) -> Self {
        Self {
            outbox,
            inbox,
            table,
        }
    }

    /// Says which rule the layout breaks on this flash, if any.
    pub(crate) fn check<F: NorFlash>(&self, flash: &F) -> Result<(), &'static str> {
        let require = |holds: bool, rule| if holds { Ok(()) } else { Err(rule) };
        require(
            [F::WRITE_SIZE, F::READ_SIZE]
                .iter()
                .all(|&unit| UNIT_BYTES_MAX.is_multiple_of(unit)),
            "the flash must be read and written in units of 1, 2, 4, 8, 16 or 32 bytes",
        )?;
        let regions = [self.outbox, self.inbox, self.table];
        for (i, region) in regions.iter().enumerate() {
            require(
                region.sectors >= 2 && region.sector_bytes >= SECTOR_BYTES_MIN,
                "a region needs at least two sectors of at least 4 KiB",
            )?;
            let unit = F::ERASE_SIZE.max(UNIT_BYTES_MAX) as u32;
            require(
                region.offset.is_multiple_of(unit) && region.sector_bytes.is_multiple_of(unit),
                "sectors must be aligned to the flash's own",
            )?;
            require(
                region.end() <= (flash.capacity() as u64).min(u32::MAX.into()),
                "a region runs past the end of the flash",
            )?;
            let is_apart = |other: &Region| {
                other.end() <= region.offset.into() || region.end() <= other.offset.into()
            };
            require(
                regions[..i].iter().all(is_apart),
                "regions must not overlap",
            )?;
        }
        Ok(())
    }
}
