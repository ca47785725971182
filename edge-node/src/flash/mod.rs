//! How a node lays its logs out on NOR flash.

mod label;
mod layout;
mod ring;
mod sector;

pub use layout::{Layout, Region};
pub use ring::Ring;

/// The largest unit in which a flash may be read or written.
const UNIT_BYTES_MAX: usize = 32;
