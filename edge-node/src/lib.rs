//! A BSFG zone for a microcontroller: it keeps facts in flash until its gateway has committed
//! them, and receives the facts addressed to it. It needs neither `std` nor an allocator.
//!
//! A board supplies NOR flash ([`embedded_storage`]) and a [`Board`] for time and randomness, and
//! moves the bytes of the line to the gateway. This is a whole port, with the firmware appending a
//! fact of its own:
//!
//! ```
//! use bsfg_edge::{Board, Device, Draft, Layout, Memory, MountError, Provisioning};
//! use embedded_storage::nor_flash::NorFlash;
//!
//! /// Whatever the board has: a ring that DMA fills, or a queue from another task.
//! trait Line {
//!     fn input(&mut self) -> &[u8];
//!     fn consume(&mut self, len: usize);
//!     fn send(&mut self, bytes: &[u8]) -> usize;
//!     fn wait_for_input(&mut self, deadline_ms: u64);
//! }
//!
//! fn run(
//!     provisioning: Provisioning<'_>,
//!     flash: impl NorFlash,
//!     board: impl Board,
//!     mut line: impl Line,
//! ) -> Result<(), MountError> {
//!     let (layout, mut memory) = (Layout::spi_nor(16 << 20), Memory::new([0; 2048]));
//!     let mut device = Device::mount(provisioning, flash, layout, board, &mut memory)?;
//!
//!     // Once this returns `Ok`, the fact survives a power cut. After an error, try the same again.
//!     let draft = Draft::new("commissioned", "device:filler-3", "started", r#"{"rev":4}"#);
//!     let mut is_kept = false;
//!     loop {
//!         is_kept = is_kept || device.append(&draft).is_ok();
//!         let taken = device.receive(line.input());
//!         line.consume(taken);
//!         let sent = line.send(device.output());
//!         device.consume(sent);
//!         if !device.maintain() {
//!             line.wait_for_input(device.deadline_ms());
//!         }
//!     }
//! }
//! ```
//!
//! A [`Node`] is the same device, working two [`Port`]s by itself.
#![cfg_attr(not(feature = "std"), no_std)]
#![warn(missing_docs)]

mod board;
mod device;
mod flash;
mod index;
mod instrument;
mod memory;
mod node;
mod outcome;
mod store;
mod uplink;

#[cfg(feature = "std")]
#[doc(hidden)]
pub mod linux;

pub use board::{Board, Port};
pub use bsfg_core::fact::{Draft, Fact};
pub use bsfg_core::link::{Instrument, Parity, Provisioning, ProvisioningError};
pub use bsfg_core::{Offset, Refusal};
pub use device::Device;
#[doc(hidden)]
pub use flash::Ring;
pub use flash::{Layout, Region};
pub use instrument::refuse_requests;
pub use memory::Memory;
pub use node::Node;
pub use outcome::{Appended, Fetched, MountError, Status};

/// The most bytes in a fact that a device keeps, as encoded.
pub const FACT_BYTES_MAX: usize = bsfg_core::route::DEVICE_FACT_BYTES_MAX;
/// The most bytes in a line to the instrument port.
pub const LINE_BYTES_MAX: usize = 2048;
