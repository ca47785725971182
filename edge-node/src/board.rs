//! What a node needs from the hardware, besides flash.

use embedded_io::{Read, ReadReady, Write, WriteReady};

/// Time, randomness, and what the board has to say of itself.
pub trait Board {
    /// Milliseconds on a clock that never goes back. Facts get their times from it, so it should
    /// run on through an erase: count with a timer, and not in an interrupt.
    fn now_ms(&mut self) -> u64;

    /// Bytes fit for a cryptographic key, or `None` if the generator has failed.
    fn random(&mut self) -> Option<[u8; 32]>;

    /// The time of day, on a board that knows it. Any other learns it from its gateway, and so
    /// does one that gives a time before November 2004, as a clock does that has lost its battery.
    fn unix_ms(&mut self) -> Option<u64> {
        None
    }

    /// The firmware's version, for the gateway's status. Only the first 64 bytes are sent.
    fn version(&self) -> &str {
        env!("CARGO_PKG_VERSION")
    }

    /// Why the board last started, for the gateway's status: a word or two, such as `watchdog`.
    fn reset_cause(&self) -> &str {
        "unknown"
    }

    /// How many erases a sector of the flash is made for. The gateway warns as that comes near.
    fn rated_cycles(&self) -> Option<u32> {
        None
    }
}

/// A serial line, or any other stream of bytes.
///
/// Where the driver knows that input was lost or garbled, it should deliver a zero byte in its
/// place. The node then refuses that line, which might otherwise pass for a true one.
pub trait Port: Read + ReadReady + Write + WriteReady {}

impl<P: Read + ReadReady + Write + WriteReady> Port for P {}
