//! How a receiver pulls, and what its source can do.

use crate::peer::{message::WAIT_MS_MAX, page::PAGE_BYTES_MAX};

#[derive(Clone, Copy, Debug)]
pub struct PullOptions {
    /// The most to ask for in a page, which is also as many bytes of entries as fit a message.
    pub page_bytes_max: u32,
    /// How many fetches to keep in flight, so that the line never waits for a commit.
    pub fetches: u8,
    /// How long the source may hold a fetch. An idle link exchanges one empty page in this time.
    pub wait_ms: u32,
    /// How much longer than that the source may be silent before the puller starts over.
    pub patience_ms: u32,
    /// Whether the source is a gateway that speaks [`REPLAY_VERSION`](crate::peer::REPLAY_VERSION).
    pub can_replay: bool,
    /// The same, of [`HOLD_VERSION`](crate::peer::HOLD_VERSION).
    pub can_hold: bool,
    /// Whether this is a device whose gateway can say which facts are redelivered.
    pub takes_marks: bool,
}

impl PullOptions {
    pub const GATEWAY: Self = Self {
        page_bytes_max: PAGE_BYTES_MAX as u32,
        fetches: 4,
        wait_ms: 60_000,
        patience_ms: 10_000,
        can_replay: false,
        can_hold: false,
        takes_marks: false,
    };

    /// For a link where even an empty page costs money.
    pub const METERED: Self = Self {
        wait_ms: WAIT_MS_MAX,
        ..Self::GATEWAY
    };
}
