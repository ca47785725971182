//! What a node needs from the hardware, besides flash.

use core::ops::Range;

use embedded_io::{Read, ReadReady, Write, WriteReady};

/// Time and randomness.
pub trait Board {
    /// Milliseconds on a clock that never goes back. It may stand still during an erase.
    fn now_ms(&mut self) -> u64;

    /// Bytes fit for a cryptographic key, or `None` if the generator has failed.
    fn random(&mut self) -> Option<[u8; 32]>;

    /// The time of day, on a board that knows it. It only stamps facts, and decides nothing.
    fn unix_ms(&mut self) -> Option<u64> {
        None
    }
}

/// A serial line, or any other stream of bytes.
///
/// Where the driver knows that input was lost or garbled, it should deliver a zero byte in its
/// place. The node then refuses that line, which might otherwise still be valid JSON.
pub trait Port: Read + ReadReady + Write + WriteReady {}

impl<P: Read + ReadReady + Write + WriteReady> Port for P {}

/// Bytes that were read from a port and are not yet used.
#[derive(Default)]
pub struct Input {
    bytes: [u8; 32],
    unused: Range<usize>,
}

impl Input {
    /// Empty if the port has nothing now. It never waits.
    pub fn fill<P: Port>(&mut self, port: &mut P) -> Result<&[u8], P::Error> {
        if self.unused.is_empty() && port.read_ready()? {
            self.unused = 0..port.read(&mut self.bytes)?;
        }
        Ok(&self.bytes[self.unused.clone()])
    }

    pub fn consume(&mut self, len: usize) {
        self.unused.start += len;
    }
}
