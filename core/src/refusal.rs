//! Why a zone says no: a stable code, and a message that says what to do.

use core::fmt;

use crate::{Offset, fact::FactError, storage::StorageError};

/// A request that a zone turned down. Nothing that it asked for is acknowledged.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Refusal {
    /// The fact is malformed, or past one of its limits.
    InvalidFact(FactError),
    /// The fact is larger than the device that it is for can hold.
    TooLargeForDevice {
        /// The device's limit.
        bytes_max: usize,
    },
    /// Another fact has this origin, destination and message id.
    ConflictingDuplicate {
        /// Where the first one is.
        first: Offset,
    },
    /// No peer leads to the destination.
    NoRoute,
    /// The only route leads back to where the fact came from.
    RoutingLoop,
    /// The sender may not speak for the fact's origin.
    ForeignOrigin,
    /// The next peer does not carry this stream.
    StreamNotCarried,
    /// The device does not take facts from this origin.
    OriginNotAccepted,
    /// The sender may not send to this destination.
    DestinationNotAllowed,
    /// A device cannot take a fact with artifacts.
    ArtifactsToDevice,
    /// The fact lists an artifact that this zone does not have.
    MissingArtifact,
    /// The fact's origin is trusted, and no manifest that it has signed lists the fact.
    Unproven,
    /// The log is at its cap.
    StreamFull(Fullness),
    /// The fact or cursor could not be made durable.
    StorageFailed,
    /// The offset lies past the end of the log.
    InvalidOffset {
        /// The last offset of the log.
        head: Offset,
    },
    /// The position comes from another history of this log.
    HistoryMismatch,
    /// The consumer's name is empty or too long.
    InvalidConsumer,
    /// The log has as many consumers as it may.
    TooManyConsumers,
}

/// What holds the space of a full log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fullness {
    /// Facts that a consumer has yet to confirm.
    Unconfirmed,
    /// Confirmed facts, which the log is set to keep.
    Kept,
    /// Pulled facts that their source may yet send again.
    Unsettled,
    /// The disk is full of facts that may not make way, or of other programs' files.
    Disk,
    /// Facts that a lost consumer may need. An operator must acknowledge that loss first.
    Frozen,
}

impl Refusal {
    /// The stable name of this kind of refusal.
    pub fn code(&self) -> &'static str {
        match self {
            Self::InvalidFact(error) if error.is_too_large() => "too_large",
            Self::InvalidFact(_) => "invalid_fact",
            Self::TooLargeForDevice { .. } | Self::TooManyConsumers => "too_large",
            Self::ConflictingDuplicate { .. } => "conflicting_duplicate",
            Self::NoRoute | Self::RoutingLoop => "no_route",
            Self::ForeignOrigin
            | Self::StreamNotCarried
            | Self::OriginNotAccepted
            | Self::DestinationNotAllowed
            | Self::ArtifactsToDevice
            | Self::Unproven => "forbidden",
            Self::MissingArtifact => "missing_artifact",
            Self::StreamFull(_) => "stream_full",
            Self::StorageFailed => "storage_failed",
            Self::InvalidOffset { .. } => "invalid_offset",
            Self::HistoryMismatch => "history_mismatch",
            Self::InvalidConsumer => "invalid_consumer",
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::InvalidFact(error) => return error.fmt(f),
            Self::TooLargeForDevice { bytes_max } => {
                return write!(f, "a fact for this device is at most {bytes_max} bytes");
            }
            Self::ConflictingDuplicate { first } => {
                return write!(
                    f,
                    "offset {first} has this message_id with other content; give a new fact a new id"
                );
            }
            Self::InvalidOffset { head } => return write!(f, "the log ends at offset {head}"),
            Self::NoRoute => "no peer leads to to_zone; check its spelling, or add a route",
            Self::RoutingLoop => "the route to to_zone leads back towards from_zone",
            Self::ForeignOrigin => "from_zone is not the sender's to name",
            Self::StreamNotCarried => "the peer that leads to to_zone does not carry this stream",
            Self::OriginNotAccepted => "from_zone is not in the device's accept_from",
            Self::DestinationNotAllowed => "to_zone is not in the sender's may_send_to",
            Self::ArtifactsToDevice => "a device takes no fact with artifacts",
            Self::MissingArtifact => "an artifact is absent; put it before its fact",
            Self::Unproven => "no trusted key of from_zone has signed it",
            Self::StreamFull(Fullness::Unconfirmed) => "the log is full of unconfirmed facts",
            Self::StreamFull(Fullness::Kept) => "the log is full of confirmed facts that it keeps",
            Self::StreamFull(Fullness::Unsettled) => {
                "the log is full of facts whose source must reconnect first"
            }
            Self::StreamFull(Fullness::Disk) => "the disk has no room for this log",
            Self::StreamFull(Fullness::Frozen) => "the log is full, and is not being trimmed",
            Self::StorageFailed => "storage failed; it is safe to try again",
            Self::HistoryMismatch => "the log was restored or replaced; fetch again",
            Self::InvalidConsumer => "a consumer's name is 1 to 128 bytes",
            Self::TooManyConsumers => "a log has at most 1000 consumers; remove one",
        })
    }
}

impl core::error::Error for Refusal {}

impl From<StorageError> for Refusal {
    fn from(_: StorageError) -> Self {
        Self::StorageFailed
    }
}

impl From<FactError> for Refusal {
    fn from(error: FactError) -> Self {
        Self::InvalidFact(error)
    }
}
