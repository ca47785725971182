//! The node on a simulated flash and line, and the Linux binary as a user runs it.

mod bench;

mod capacity;
mod flash;
mod instrument;
mod layout;
mod line;
#[cfg(feature = "std")]
mod linux;
mod power;
mod spi_nor;
mod stalls;
mod stored;
mod text;
mod time;
mod wear;
