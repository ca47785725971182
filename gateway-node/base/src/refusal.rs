//! Why the zone says no, in words that name the stream, log or consumer at fault.

use bsfg_core::storage::StorageError;

/// The stable name of a kind of refusal.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::IntoStaticStr,
)]
#[strum(serialize_all = "snake_case")]
pub enum Code {
    ArtifactImmutable,
    Busy,
    ConflictingDuplicate,
    Forbidden,
    HistoryMismatch,
    InvalidConfig,
    InvalidConsumer,
    InvalidFact,
    InvalidFilter,
    InvalidObject,
    InvalidOffset,
    Leased,
    MissingArtifact,
    NeedsForce,
    NoRoute,
    NotFound,
    OutOfOrder,
    StorageFailed,
    StreamFull,
    TooLarge,
    UnknownStream,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    code: Code,
    message: String,
}

impl Refusal {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
        }
    }

    pub fn code(&self) -> Code {
        self.code
    }

    pub fn message(&self) -> &str {
        &self.message
    }

    /// The same refusal, with more to say.
    #[must_use]
    pub fn and(self, detail: impl std::fmt::Display) -> Self {
        Self {
            message: format!("{} ({detail})", self.message),
            ..self
        }
    }
}

impl From<bsfg_core::Refusal> for Refusal {
    fn from(refusal: bsfg_core::Refusal) -> Self {
        let code = refusal.code().parse();
        Self::new(
            code.expect("the core's codes are all here"),
            refusal.to_string(),
        )
    }
}

impl From<bsfg_core::fact::FactError> for Refusal {
    fn from(error: bsfg_core::fact::FactError) -> Self {
        bsfg_core::Refusal::from(error).into()
    }
}

impl From<StorageError> for Refusal {
    fn from(error: StorageError) -> Self {
        bsfg_core::Refusal::from(error).into()
    }
}
