//! The peer protocol, as two state machines without I/O: a [`Puller`] at the receiver and a
//! [`Server`] at the source, one pair for each stream and direction.
//!
//! They expect messages whole and in order, as a connection gives them, and survive the loss of
//! any. Make a new pair for each connection. Time is in milliseconds, on a clock that never steps.

pub mod message;
pub use crate::zone::page;

mod divert;
mod pace;
mod pull;
mod receive;
mod replay;
mod serve;
mod start;
mod trickle;
mod verdicts;

pub use message::{Malformed, Message};
pub use pull::{Handled, PullOptions, PullState, Puller};
pub use receive::Pause;
pub use serve::Server;
pub use trickle::Deferral;

/// The protocol versions that this release speaks. A connection uses the highest that both do.
pub const VERSIONS: core::ops::RangeInclusive<u16> = 1..=2;
/// The first version in which a receiver can ask for facts again.
pub const REPLAY_VERSION: u16 = 2;
/// The first version in which a source can set a flow aside.
pub const HOLD_VERSION: u16 = 2;
/// The first version in which gateways send reports and answer pings.
pub const REPORT_VERSION: u16 = 2;

/// The buffer needed for any message of a link whose facts are at most `fact_bytes`.
pub const fn message_bytes(fact_bytes: usize) -> usize {
    message::HEADER_BYTES_MAX + page::ENTRY_BYTES_MAX + fact_bytes
}
