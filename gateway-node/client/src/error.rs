//! Why a call failed.

use std::io;

use bsfg_base::Code;
use bsfg_core::fact::FactError;
use bsfg_proto::Refusal;
use connectrpc::{ConnectError, ErrorCode};

/// A failure that waiting did not mend, or could not.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The gateway said no, or would have.
    #[error("{code}: {message}")]
    Refused {
        /// Stable, such as `conflicting_duplicate`.
        code: String,
        /// The cause, and what to do.
        message: String,
    },
    /// No gateway answered in time. What was sent may be stored, and is safe to send again.
    #[error("{0}")]
    Unavailable(String),
    /// The gateway cannot be used: its folder or the credentials are wrong, or it is too old.
    #[error("{0}")]
    Unusable(String),
    /// A file, a reader or a writer of the caller's has failed.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    /// The code of a refusal.
    pub fn code(&self) -> Option<&str> {
        match self {
            Self::Refused { code, .. } => Some(code),
            _ => None,
        }
    }

    #[doc(hidden)]
    pub fn is(&self, code: Code) -> bool {
        self.code() == Some(code.into())
    }

    pub(crate) fn too_old(what: &str) -> Self {
        Self::Unusable(format!("the gateway is too old for {what}; upgrade it"))
    }
}

#[doc(hidden)]
impl From<Refusal> for Error {
    fn from(Refusal { code, message }: Refusal) -> Self {
        Self::Refused { code, message }
    }
}

#[doc(hidden)]
impl From<FactError> for Error {
    fn from(error: FactError) -> Self {
        Refusal::from(error).into()
    }
}

#[doc(hidden)]
impl From<ConnectError> for Error {
    fn from(error: ConnectError) -> Self {
        use ErrorCode::{InvalidArgument, ResourceExhausted, Unimplemented};
        match (Refusal::of(&error), error.code) {
            (Some(refusal), _) => refusal.into(),
            (None, Unimplemented) => Self::too_old("this call"),
            (None, InvalidArgument | ResourceExhausted) => Self::Unusable(explain(&error.into())),
            (None, _) => Self::Unavailable(explain(&error.into())),
        }
    }
}

/// An error and its causes in one line. A refusal is named by our code, not by Connect's.
pub fn explain(error: &anyhow::Error) -> String {
    let mut parts = Vec::new();
    for cause in error.chain() {
        if let Some(ConnectError {
            message: Some(message),
            ..
        }) = cause.downcast_ref()
        {
            parts.push(message.clone());
            break;
        }
        parts.push(cause.to_string());
    }
    parts.join(": ")
}
