//! What a device tells its gateway of itself, and the gateway's answer, which has the time.
//!
//! They share the link with the peer protocol, from [`REPORT_VERSION`](super::REPORT_VERSION) on.
//! A later version may add fields at the end of either.

use core::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

/// No peer message opens with these bytes: its second is 0 for a request, or 1 for a reply.
const MARK: [u8; 2] = [0, 2];

/// From a device, at the start of each session and then from time to time. It sends no other
/// until this one is answered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report<'a> {
    pub version: &'a str,
    pub reset_cause: &'a str,
    pub uptime_s: u32,
    /// How often the sectors of its busiest region have been erased.
    pub erase_cycles: u32,
    /// How many erases the flash is made for, or 0 if it does not wear.
    pub rated_cycles: u32,
    pub retired_sectors: u32,
    pub is_flash_failing: bool,
    pub is_instrument_silent: bool,
    /// What it has lost, and no gateway has noted.
    pub losses: Losses,
}

/// From a gateway, once for each report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answer {
    pub unix_ms: u64,
    /// Whether the report's losses are durable at the gateway, so that the device may forget them.
    pub is_noted: bool,
}

/// A way in which something can go missing at a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// An instrument's line found the outbox full.
    OutboxFull,
    /// The port garbled a line, or dropped some of it.
    Garbled,
    /// A line would not fit in a fact.
    TooLong,
    /// The flash did not take a line.
    FlashFailed,
    /// The device restarted, and cannot know what the instrument sent meanwhile.
    Restart,
    /// A fact in the inbox ran out of time.
    Expired,
}

/// A count for each [`Loss`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Losses([u32; Loss::Expired as usize + 1]);

impl Losses {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn add(&mut self, loss: Loss, count: u32) {
        self[loss] = self[loss].saturating_add(count);
    }

    pub fn subtract(&mut self, other: &Self) {
        for (count, other) in self.0.iter_mut().zip(other.0) {
            *count = count.saturating_sub(other);
        }
    }
}

impl Index<Loss> for Losses {
    type Output = u32;

    fn index(&self, loss: Loss) -> &u32 {
        &self.0[loss as usize]
    }
}

impl IndexMut<Loss> for Losses {
    fn index_mut(&mut self, loss: Loss) -> &mut u32 {
        &mut self.0[loss as usize]
    }
}

impl<'a> Report<'a> {
    /// `None` if the message is something else.
    pub fn decode(message: &'a [u8]) -> Option<Self> {
        decode(message)
    }

    /// Writes it to `out`, and gives its length, which is 0 if it does not fit.
    pub fn encode(&self, out: &mut [u8]) -> usize {
        encode(self, out)
    }
}

impl Answer {
    /// `None` if the message is something else.
    pub fn decode(message: &[u8]) -> Option<Self> {
        decode(message)
    }

    /// Writes it to `out`, and gives its length, which is 0 if it does not fit.
    pub fn encode(&self, out: &mut [u8]) -> usize {
        encode(self, out)
    }
}

fn decode<'a, T: Deserialize<'a>>(message: &'a [u8]) -> Option<T> {
    postcard::from_bytes(message.strip_prefix(&MARK)?).ok()
}

fn encode(value: &impl Serialize, out: &mut [u8]) -> usize {
    postcard::to_slice(&(MARK, value), out).map_or(0, |written| written.len())
}
