//! What each sector of the flash is for. `memory.x` keeps the code to sectors 0, 4 and 5.

use bsfg_edge::{Layout, Provisioning, Region};

pub const FLASH_ADDRESS: u32 = 0x0800_0000;
pub const FLASH_BYTES: usize = 1024 * 1024;
pub const WRITE_BYTES: usize = 4;
pub const SMALL_SECTOR_BYTES: u32 = 16 * 1024;
const LARGE_SECTOR_BYTES: u32 = 128 * 1024;

/// Sectors 1 and 2.
const TABLE: Region = Region::new(SMALL_SECTOR_BYTES, SMALL_SECTOR_BYTES, 2);
/// Sector 3.
const PROVISIONING_ADDRESS: u32 = FLASH_ADDRESS + 3 * SMALL_SECTOR_BYTES;
/// Sectors 6 and 7.
const INBOX: Region = Region::new(2 * LARGE_SECTOR_BYTES, LARGE_SECTOR_BYTES, 2);
/// Sectors 8 to 11.
const OUTBOX: Region = Region::new(4 * LARGE_SECTOR_BYTES, LARGE_SECTOR_BYTES, 4);

pub const LAYOUT: Layout = Layout::new(OUTBOX, INBOX, TABLE);

pub fn provisioning_block() -> &'static [u8] {
    // SAFETY: the sector is always readable, and the firmware never writes it.
    unsafe {
        core::slice::from_raw_parts(PROVISIONING_ADDRESS as *const u8, Provisioning::BYTES_MAX)
    }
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
