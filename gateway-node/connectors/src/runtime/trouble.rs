//! Why a session with the far end has ended.

use std::time::Duration;

use bsfg_base::Code;
use bsfg_client::{Error, explain};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Trouble {
    /// It may pass by itself.
    #[error("{0}")]
    Outage(String),
    /// As an outage, but nothing is to be tried for this long.
    #[error("{0}")]
    Pause(String, Duration),
    /// It would hit every message, until someone mends it.
    #[error("{0}")]
    Fault(String),
    /// The target has taken none of the facts that it was offered, because of one of them.
    #[error("{0}")]
    Refused(String),
}

impl Trouble {
    pub fn is_fault(&self) -> bool {
        matches!(self, Self::Fault(_) | Self::Refused(_))
    }
}

impl From<anyhow::Error> for Trouble {
    fn from(error: anyhow::Error) -> Self {
        Self::Fault(explain(&error))
    }
}

impl From<Error> for Trouble {
    fn from(error: Error) -> Self {
        let may_pass = matches!(error, Error::Unavailable(_))
            || [
                Code::HistoryMismatch,
                Code::StreamFull,
                Code::StorageFailed,
                Code::Busy,
            ]
            .into_iter()
            .any(|code| error.is(code));
        match may_pass {
            true => Self::Outage(error.to_string()),
            false => Self::Fault(error.to_string()),
        }
    }
}

pub trait OrOutage<T> {
    fn or_outage(self, what: impl std::fmt::Display) -> Result<T, Trouble>;
}

impl<T, E: Into<anyhow::Error>> OrOutage<T> for Result<T, E> {
    fn or_outage(self, what: impl std::fmt::Display) -> Result<T, Trouble> {
        self.map_err(|error| Trouble::Outage(format!("{what}: {}", explain(&error.into()))))
    }
}

/// Gives up on something that may be frozen.
pub async fn within<T>(
    time: Duration,
    who: &str,
    work: impl Future<Output = Result<T, Trouble>>,
) -> Result<T, Trouble> {
    let late = |_| {
        Trouble::Outage(format!(
            "{who} has not answered in {}",
            humantime::format_duration(time)
        ))
    };
    tokio::time::timeout(time, work).await.map_err(late)?
}
