//! A BSFG zone for a microcontroller: it keeps facts in flash until its gateway has committed
//! them, and receives the facts addressed to it. It needs neither `std` nor an allocator.
//!
//! A board supplies NOR flash ([`embedded_storage`]), a [`Port`] to the gateway, perhaps a second
//! one to an instrument, and a [`Board`] for time and randomness. This is a whole port, with the
//! firmware appending a fact of its own:
//!
//! ```
//! use core::cell::RefCell;
//!
//! use bsfg_edge::{Board, Draft, Layout, Memory, MountError, Node, Port, Provisioning, Region};
//! use embedded_storage::nor_flash::NorFlash;
//!
//! const SECTOR: u32 = 4096;
//! const LAYOUT: Layout = Layout::new(
//!     Region::new(0, 4 * SECTOR, 8),           // outbox
//!     Region::new(32 * SECTOR, SECTOR, 4),     // inbox
//!     Region::new(36 * SECTOR, 2 * SECTOR, 2), // table
//! );
//!
//! fn run(
//!     provisioning: Provisioning<'_>,
//!     flash: impl NorFlash,
//!     board: impl Board,
//!     mut gateway: impl Port,
//!     mut instrument: impl Port,
//! ) -> Result<(), MountError> {
//!     let (flash, mut memory) = (RefCell::new(flash), Memory::new([0; 2048]));
//!     let mut node = Node::mount(provisioning, &flash, LAYOUT, board, &mut memory)?;
//!
//!     // Once this returns `Ok`, the fact survives a power cut. After an error, try the same again.
//!     let draft = Draft::new("commissioned", "device:filler-3", "started", r#"{"rev":4}"#);
//!     let mut is_kept = false;
//!     loop {
//!         is_kept = is_kept || node.append(&draft).is_ok();
//!         // A port's error loses nothing, so a board with nowhere to report it may go on.
//!         let _ = node.poll_link(&mut gateway);
//!         let _ = node.poll_instrument(&mut instrument);
//!     }
//! }
//! ```
#![cfg_attr(not(feature = "std"), no_std)]
#![warn(missing_docs)]

mod board;
mod flash;
mod index;
mod instrument;
mod node;
mod rows;
mod store;
mod uplink;

#[cfg(feature = "std")]
#[doc(hidden)]
pub mod linux;

pub use board::{Board, Port};
pub use bsfg_core::fact::{Draft, Fact};
pub use bsfg_core::link::{Provisioning, ProvisioningError};
pub use bsfg_core::{Offset, Refusal};
#[doc(hidden)]
pub use flash::Ring;
pub use flash::{Layout, Region};
pub use instrument::refuse_requests;
pub use node::{Appended, Fetched, Memory, MountError, Node, Status};

/// The most bytes in a fact that a device keeps, as encoded.
pub const FACT_BYTES_MAX: usize = bsfg_core::route::DEVICE_FACT_BYTES_MAX;
/// The most bytes in a line to the instrument port.
pub const LINE_BYTES_MAX: usize = 2048;
