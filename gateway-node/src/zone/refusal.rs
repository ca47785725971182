//! Why the zone says no, in words that name the stream, log or consumer at fault.

use bsfg_core::storage::StorageError;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    code: &'static str,
    message: String,
}

impl Refusal {
    pub fn new(code: &'static str, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
        }
    }

    /// The stable name of this kind of refusal.
    pub fn code(&self) -> &'static str {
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
        Self::new(refusal.code(), refusal.to_string())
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
