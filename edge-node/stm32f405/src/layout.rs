//! What each sector of the internal flash is for. `memory.x` keeps the code to sectors 0, 4 and 5.

use bsfg_edge::{Layout, Provisioning, Region};
use embedded_storage::nor_flash::{NorFlash, ReadNorFlash};

use crate::flash::Flash;

pub const FLASH_ADDRESS: u32 = 0x0800_0000;
pub const FLASH_BYTES: usize = 1024 * 1024;
pub const WRITE_BYTES: usize = 4;
pub const SMALL_SECTOR_BYTES: u32 = 16 * 1024;
const LARGE_SECTOR_BYTES: u32 = 128 * 1024;

/// Sectors 1 and 2.
const TABLE_AT: u32 = SMALL_SECTOR_BYTES;
/// Sector 3.
const PROVISIONING_AT: u32 = 3 * SMALL_SECTOR_BYTES;
/// Sectors 6 and 7.
const INBOX_AT: u32 = 2 * LARGE_SECTOR_BYTES;
/// Sectors 8 to 11.
const OUTBOX_AT: u32 = 4 * LARGE_SECTOR_BYTES;

#[cfg_attr(feature = "spi-nor", expect(dead_code))]
pub const INTERNAL: Layout = Layout::new(
    Region::new(OUTBOX_AT, LARGE_SECTOR_BYTES, 4),
    Region::new(INBOX_AT, LARGE_SECTOR_BYTES, 2),
    Region::new(TABLE_AT, SMALL_SECTOR_BYTES, 2),
);

/// Stands in place of the table on a board that keeps its facts in a serial flash.
const SPI_NOR_MARK: [u8; 16] = *b"facts in SPI NOR";
/// What a sector that a node has used holds after its labels.
const SEGMENT_MARK: (u32, [u8; 4]) = (64, *b"BSFG");

pub fn provisioning_block() -> &'static [u8] {
    let address = (FLASH_ADDRESS + PROVISIONING_AT) as *const u8;
    // SAFETY: the sector is always readable, and the firmware never writes it.
    unsafe { core::slice::from_raw_parts(address, Provisioning::BYTES_MAX) }
}

/// Makes sure that the board has no facts where this image would not look for them.
pub fn claim(flash: &mut Flash, is_spi_nor: bool) -> Result<(), &'static str> {
    let is_marked = holds(flash, TABLE_AT, SPI_NOR_MARK);
    let mut large_sectors = (INBOX_AT..FLASH_BYTES as u32).step_by(LARGE_SECTOR_BYTES as usize);
    match (is_spi_nor, is_marked) {
        (false, false) | (true, true) => Ok(()),
        (false, true) => Err("this board keeps its facts in SPI NOR; flash that image"),
        _ if large_sectors.any(|at| holds(flash, at + SEGMENT_MARK.0, SEGMENT_MARK.1)) => {
            Err("this board has facts in its internal flash; drain it, then erase the chip")
        }
        _ => (flash.erase(TABLE_AT, TABLE_AT + SMALL_SECTOR_BYTES))
            .and_then(|()| flash.write(TABLE_AT, &SPI_NOR_MARK))
            .map_err(|_| "the internal flash cannot be written"),
    }
}

fn holds<const N: usize>(flash: &mut Flash, offset: u32, expected: [u8; N]) -> bool {
    let mut found = [0; N];
    flash.read(offset, &mut found).is_ok() && found == expected
}

/// The number of the node's sector that spans exactly these offsets.
pub fn sector_number(from: u32, to: u32) -> Option<u8> {
    let bytes = to
        .checked_sub(from)
        .filter(|&bytes| from.is_multiple_of(bytes))?;
    match (bytes, from.checked_div(bytes)?) {
        (SMALL_SECTOR_BYTES, index @ 1..=2) => Some(index as u8),
        (LARGE_SECTOR_BYTES, index @ 2..=7) => Some(index as u8 + 4),
        _ => None,
    }
}
