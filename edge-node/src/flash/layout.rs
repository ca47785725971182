//! Which sectors of a flash are for what.

use core::cell::RefCell;

use bsfg_core::checksum::crc32;
use embedded_storage::nor_flash::NorFlash;

use super::UNIT_BYTES_MAX;
use super::label::{SECTORS_MAX, SEGMENT_AT};
use super::sector::Sector;

const KIB: u32 = 1024;
/// Room for a sector's headers and a few of the largest facts, or for all of the table.
const SECTOR_BYTES_MIN: u32 = 4 * KIB;

/// A run of equal sectors. A sector is what the node erases at once: one or more of the flash's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    pub(super) offset: u32,
    pub(crate) sector_bytes: u32,
    pub(super) sectors: u32,
    /// How many of the sectors hold data at once. The others only share the wear.
    pub(crate) segments_max: u32,
    /// For a driver whose type cannot say what it is.
    pub(super) write_unit: u32,
}

impl Region {
    /// At least two sectors of at least 4 KiB, from `offset` in the flash.
    pub const fn new(offset: u32, sector_bytes: u32, sectors: u32) -> Self {
        Self {
            offset,
            sector_bytes,
            sectors,
            segments_max: sectors,
            write_unit: 1,
        }
    }

    /// The most that it holds at once.
    pub(crate) fn kept_bytes(&self) -> u64 {
        u64::from(self.sector_bytes) * u64::from(self.segments_max)
    }

    fn end(&self) -> u64 {
        u64::from(self.offset) + u64::from(self.sector_bytes) * u64::from(self.sectors)
    }

    /// The place of the sector that begins at `offset` in the flash.
    fn place(&self, offset: u32) -> Option<u32> {
        let distance = offset.checked_sub(self.offset)?;
        let place = distance / self.sector_bytes;
        (distance.is_multiple_of(self.sector_bytes) && place < self.sectors).then_some(place)
    }
}

/// Where a node keeps what. The flash remembers it, and a mount with another layout is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub(crate) outbox: Region,
    pub(crate) inbox: Region,
    pub(crate) table: Region,
    /// Whether the outbox is searched for duplicates only near its end.
    pub(crate) has_window: bool,
}

impl Layout {
    /// The outbox holds facts for the gateway, and the inbox those from it. The table holds a
    /// few cursors, and needs only two small sectors.
    ///
    /// A mount reads all that the two logs retain, so this suits up to about 1 MiB.
    pub const fn new(outbox: Region, inbox: Region, table: Region) -> Self {
        Self {
            outbox,
            inbox,
            table,
            has_window: false,
        }
    }

    /// For the first `bytes` of a serial NOR flash that erases 4 KiB at a time; at least 1 MiB.
    ///
    /// Fifteen sixteenths are the outbox. A mount or an append reads only its newest sectors, so a
    /// repeated fact is recognised only within the last 64 KiB, and among as many facts as the
    /// index of [`Memory`](crate::Memory) has room for. The gateway recognises an older one.
    pub const fn spi_nor(bytes: u32) -> Self {
        const OUTBOX_SECTOR_BYTES: u32 = 32 * KIB;
        let share = bytes / 32 / OUTBOX_SECTOR_BYTES * OUTBOX_SECTOR_BYTES;
        let mut table = Region::new(0, 8 * KIB, share / (8 * KIB));
        let mut inbox = Region::new(share, 16 * KIB, share / (16 * KIB));
        table.segments_max = 2;
        if inbox.sectors > 4 {
            inbox.segments_max = 4;
        }
        let sectors = (bytes - 2 * share) / OUTBOX_SECTOR_BYTES;
        Self {
            outbox: Region::new(2 * share, OUTBOX_SECTOR_BYTES, sectors),
            inbox,
            table,
            has_window: true,
        }
    }

    /// For the C library, whose driver gives its write unit only at run time.
    #[doc(hidden)]
    #[must_use]
    pub const fn with_write_unit(mut self, bytes: u32) -> Self {
        self.outbox.write_unit = bytes;
        self.inbox.write_unit = bytes;
        self.table.write_unit = bytes;
        self
    }

    fn regions(&self) -> [&Region; 3] {
        [&self.outbox, &self.inbox, &self.table]
    }

    /// Says which rule the layout breaks on this flash, if any.
    pub(crate) fn check<F: NorFlash>(&self, flash: &F) -> Result<(), &'static str> {
        let require = |holds: bool, rule| if holds { Ok(()) } else { Err(rule) };
        require(
            [F::WRITE_SIZE, F::READ_SIZE, self.table.write_unit as usize]
                .iter()
                .all(|&unit| UNIT_BYTES_MAX.is_multiple_of(unit)),
            "the flash must be read and written in units of 1, 2, 4, 8, 16 or 32 bytes",
        )?;
        let regions = self.regions();
        for (i, region) in regions.iter().enumerate() {
            require(
                (2..=SECTORS_MAX).contains(&region.sectors)
                    && region.sector_bytes >= SECTOR_BYTES_MIN,
                "a region needs at least two sectors of at least 4 KiB, and at most 65535",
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
            let is_apart = |other: &&Region| {
                other.end() <= region.offset.into() || region.end() <= other.offset.into()
            };
            require(
                regions[..i].iter().all(is_apart),
                "regions must not overlap",
            )?;
        }
        Ok(())
    }

    /// What the table records of it.
    pub(crate) fn checksum<F: NorFlash>(&self) -> [u8; 4] {
        let fields = self.regions().map(|it| {
            let unit = it.write_unit.max(F::WRITE_SIZE as u32);
            [
                it.offset,
                it.sector_bytes,
                it.sectors,
                it.segments_max,
                unit,
            ]
            .map(u32::to_le_bytes)
        });
        crc32(fields.as_flattened().as_flattened()).to_le_bytes()
    }

    /// Whether every sector that the device `owner` has written lies where this layout has it.
    ///
    /// It is for a flash on which no record of a layout is found: the record may be in a table that
    /// this layout looks for elsewhere, or the flash may be from before there were records.
    pub(crate) fn explains<F: NorFlash>(&self, flash: &RefCell<F>, owner: [u8; 4]) -> bool {
        let capacity = flash.borrow().capacity().min(u32::MAX as usize) as u32;
        let step = F::ERASE_SIZE.max(KIB as usize);
        let mut offsets = (0..=capacity - SECTOR_BYTES_MIN).step_by(step);
        offsets.all(|offset| {
            let mut sector = Sector {
                flash: flash.borrow_mut(),
                offset,
                bytes: SECTOR_BYTES_MIN,
            };
            // A segment opens with these letters, and its log's id with the owner's checksum.
            let mut start = [0; 16];
            let is_ours = sector.read(SEGMENT_AT, &mut start).is_ok()
                && start.starts_with(b"BSFG")
                && start.ends_with(&owner);
            let Some(Ok(Some(label))) = is_ours.then(|| sector.label()) else {
                return true;
            };
            let has_it = |it: &&Region| {
                it.place(offset)
                    .is_some_and(|at| label.suits(at, it.sectors))
            };
            self.regions().iter().any(has_it)
        })
    }
}
