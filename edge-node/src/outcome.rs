//! What a node's calls give back.

use core::{fmt, ops::RangeInclusive};

use bsfg_core::link::Fault;
use bsfg_core::storage::StorageError;

use crate::{Fact, Offset};

/// Why a node cannot start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MountError {
    /// The layout breaks this rule.
    Layout(&'static str),
    /// The random number generator has failed.
    NoRandomness,
    /// The flash cannot be read, or is from a later release.
    Storage(StorageError),
    /// The flash was used by a device with another name.
    OtherDevice,
    /// The flash was written under another layout. It is left as it was.
    OtherLayout,
}

impl fmt::Display for MountError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Layout(rule) => f.write_str(rule),
            Self::NoRandomness => Fault::NoRandomness.fmt(f),
            Self::Storage(error) => error.fmt(f),
            Self::OtherDevice => {
                f.write_str("it holds another device's facts; erase it, or provision that device")
            }
            Self::OtherLayout => f.write_str(
                "it was written under another layout; drain it with the old firmware, then erase it",
            ),
        }
    }
}

impl core::error::Error for MountError {}

/// Where an appended fact is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Appended {
    /// Its place in the outbox, or in the inbox if it is addressed to this device.
    pub offset: Offset,
    /// Whether it was there already.
    pub duplicate: bool,
}

/// The next thing in the inbox.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Fetched<'a> {
    /// A fact, and the offset with which to confirm it.
    Fact(Offset, Fact<'a>),
    /// Facts that cannot be delivered, and why: `trimmed`, `damaged` or `expired`. Confirm the last offset.
    Gap(RangeInclusive<Offset>, &'static str),
}

/// How a node is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// Whether it has a session with its gateway.
    pub is_linked: bool,
    /// The facts that the gateway is not known to have taken.
    pub waiting: u64,
    /// The facts in the inbox that are not yet confirmed.
    pub unread: u64,
}
