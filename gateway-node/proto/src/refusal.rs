//! How a refusal's stable code travels in a failed call.

use std::fmt;

use bsfg_base::Code;
use bsfg_core::fact::FactError;
use connectrpc::{ConnectError, ErrorCode, ErrorDetail};

use crate::Refusal;

const TYPE_NAME: &str = "bsfg.v1.Refusal";
/// About the longest message that a refusal has.
const REFUSAL_BYTES_MAX: usize = 4 << 10;

impl Refusal {
    pub fn new(code: Code, message: impl fmt::Display) -> Self {
        Self {
            code: code.to_string(),
            message: abridge(message.to_string()),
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

    /// `None` for a code that only a newer gateway knows.
    pub fn known_code(&self) -> Option<Code> {
        self.code.parse().ok()
    }

    /// Whether the same request may succeed later, with nothing changed by the caller.
    pub fn is_temporary(&self) -> bool {
        matches!(
            self.known_code(),
            Some(Code::StreamFull | Code::StorageFailed | Code::Busy)
        )
    }
}

/// Cuts the middle out of a long message. Some quote the request, and a reply that nobody reads
/// is not counted against its caller. The end is kept, since it says what to do.
fn abridge(message: String) -> String {
    if message.len() <= REFUSAL_BYTES_MAX {
        return message;
    }
    let start = &message[..message.floor_char_boundary(REFUSAL_BYTES_MAX / 2)];
    let end = &message[message.ceil_char_boundary(message.len() - REFUSAL_BYTES_MAX / 2)..];
    format!("{start} ... {end}")
}

impl From<bsfg_base::Refusal> for Refusal {
    fn from(refusal: bsfg_base::Refusal) -> Self {
        Self::new(refusal.code(), refusal)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code, self.message)
    }
}

impl From<FactError> for Refusal {
    fn from(error: FactError) -> Self {
        bsfg_base::Refusal::from(error).into()
    }
}

impl From<Refusal> for ConnectError {
    fn from(refusal: Refusal) -> Self {
        use Code::*;
        let code = match refusal.known_code() {
            Some(InvalidFact | InvalidConsumer | InvalidFilter | InvalidObject | TooLarge) => {
                ErrorCode::InvalidArgument
            }
            Some(ConflictingDuplicate | ArtifactImmutable) => ErrorCode::AlreadyExists,
            Some(Forbidden) => ErrorCode::PermissionDenied,
            Some(UnknownStream | NotFound) => ErrorCode::NotFound,
            Some(StreamFull) => ErrorCode::ResourceExhausted,
            Some(StorageFailed | Busy) => ErrorCode::Unavailable,
            Some(InvalidOffset) => ErrorCode::OutOfRange,
            _ => ErrorCode::FailedPrecondition,
        };
        let mut detail = ErrorDetail::from_message(TYPE_NAME, &refusal);
        // So that a client with no protobuf library can read the code.
        detail.debug = serde_json::to_value(&refusal).ok();
        Self::new(code, refusal.to_string()).with_detail(detail)
    }
}
