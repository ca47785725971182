//! Why a connection ended or never began, in words fit for an operator at either end.

use std::{fmt, io};

use rustls::AlertDescription;

/// Keeps a reason inside one packet.
const REASON_CHARS_MAX: usize = 240;

/// What the dialler should make of an ending. The numbers go on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// It may well work next time.
    Lost = 0,
    /// Somebody has to change a configuration.
    Refused = 1,
    /// Another running copy of the zone has the link.
    Cloned = 2,
    /// Another connection between the same two processes has the link.
    Superseded = 3,
    /// The path stopped carrying packets, though it had carried the handshake.
    Silent = 4,
}

#[derive(Clone, Debug)]
pub struct CloseReason {
    pub cause: Cause,
    pub reason: String,
}

impl CloseReason {
    pub fn new(cause: Cause, reason: impl fmt::Display) -> Self {
        Self {
            cause,
            reason: reason.to_string(),
        }
    }

    pub fn lost(reason: impl fmt::Display) -> Self {
        Self::new(Cause::Lost, reason)
    }

    pub fn refused(reason: impl fmt::Display) -> Self {
        Self::new(Cause::Refused, reason)
    }

    /// The code and text that tell the other end.
    pub fn to_peer(&self) -> (u32, String) {
        (
            self.cause as u32,
            self.reason.chars().take(REASON_CHARS_MAX).collect(),
        )
    }

    pub fn from_peer(code: u64, text: &str) -> Self {
        let known = [
            Cause::Refused,
            Cause::Cloned,
            Cause::Superseded,
            Cause::Silent,
        ];
        let cause = known.into_iter().find(|cause| *cause as u64 == code);
        let reason = match text.chars().take(REASON_CHARS_MAX).collect::<String>() {
            text if text.is_empty() => "the peer closed the connection".to_owned(),
            text => format!("the peer closed the connection: {text:?}"),
        };
        Self::new(cause.unwrap_or(Cause::Lost), reason)
    }

    /// The other end's TLS stack gave up on us.
    pub fn from_alert(alert: AlertDescription) -> Self {
        Self::refused(match alert {
            AlertDescription::AccessDenied => "the other end does not know this certificate".into(),
            AlertDescription::CertificateExpired => {
                "the other end finds this certificate expired or not yet valid".into()
            }
            AlertDescription::CertificateRevoked => {
                "the other end finds this certificate revoked".into()
            }
            AlertDescription::UnknownCA | AlertDescription::BadCertificate => {
                "the other end's CA does not vouch for this certificate".into()
            }
            AlertDescription::NoApplicationProtocol => {
                "the other end serves something else on that port".into()
            }
            other => format!("the other end refused the TLS handshake ({other:?})"),
        })
    }
}

impl From<&io::Error> for CloseReason {
    fn from(error: &io::Error) -> Self {
        match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(rustls::Error::AlertReceived(alert)) => Self::from_alert(*alert),
            _ if error.kind() == io::ErrorKind::UnexpectedEof => {
                Self::lost("the connection was cut")
            }
            _ if error.kind() == io::ErrorKind::InvalidData => Self::refused(error),
            _ => Self::lost(error),
        }
    }
}

impl From<io::Error> for CloseReason {
    fn from(error: io::Error) -> Self {
        Self::from(&error)
    }
}

impl fmt::Display for CloseReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}

impl std::error::Error for CloseReason {}
