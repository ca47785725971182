//! How a refusal's stable code travels in a failed call.

use std::fmt;

use bsfg_core::fact::FactError;
use connectrpc::{ConnectError, ErrorCode, ErrorDetail};

use super::Refusal;

const TYPE_NAME: &str = "bsfg.v1.Refusal";

impl Refusal {
    pub fn new(code: &str, message: impl fmt::Display) -> Self {
        Self {
            code: code.to_owned(),
            message: message.to_string(),
        }
    }

    /// The refusal in `error`, if the gateway made one and the call did not simply fail.
    pub fn of(error: &ConnectError) -> Option<Self> {
        let detail = error
            .details
            .iter()
            .find(|detail| detail.type_url.ends_with(TYPE_NAME))?;
        serde_json::from_value(detail.debug.clone()?).ok()
    }

    /// Whether the same request may succeed later, with nothing changed by the caller.
    pub fn is_temporary(&self) -> bool {
        matches!(
            self.code.as_str(),
            "stream_full" | "storage_failed" | "busy"
        )
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code, self.message)
    }
}

impl From<FactError> for Refusal {
    fn from(error: FactError) -> Self {
        Self::new(
            if error.is_too_large() {
                "too_large"
            } else {
                "invalid_fact"
            },
            error,
        )
    }
}

impl From<Refusal> for ConnectError {
    fn from(refusal: Refusal) -> Self {
        let code = match refusal.code.as_str() {
            "invalid_fact" | "invalid_consumer" | "invalid_object" | "too_large" => {
                ErrorCode::InvalidArgument
            }
            "conflicting_duplicate" | "artifact_immutable" => ErrorCode::AlreadyExists,
            "forbidden" => ErrorCode::PermissionDenied,
            "unknown_stream" | "not_found" => ErrorCode::NotFound,
            "stream_full" => ErrorCode::ResourceExhausted,
            "storage_failed" | "busy" => ErrorCode::Unavailable,
            "invalid_offset" => ErrorCode::OutOfRange,
            _ => ErrorCode::FailedPrecondition,
        };
        let mut detail = ErrorDetail::from_message(TYPE_NAME, &refusal);
        // So that a client with no protobuf library can read the code.
        detail.debug = serde_json::to_value(&refusal).ok();
        Self::new(code, refusal.to_string()).with_detail(detail)
    }
}
