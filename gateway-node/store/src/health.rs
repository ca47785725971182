//! Why a log or a table cannot do its work.

use std::fmt;
use std::time::{Duration, Instant};

use crate::Medium;
use crate::watch::Stopwatch;

/// A journal with no commit for this long has fallen quiet, and must be witnessed within two seconds
/// of that commit. One that takes a fact every second is thus spared a witness for each.
const QUIET_TIME: Duration = Duration::from_millis(1250);
/// A write that takes longer than this is an alert.
const WRITE_TIME_MAX: Duration = Duration::from_secs(5);

/// When a journal will have fallen quiet, unless it has.
pub(crate) fn quiet_at(committed_at: Option<Instant>) -> Option<Instant> {
    Some(committed_at? + QUIET_TIME).filter(|&at| at > Instant::now())
}

#[derive(Clone, Debug)]
pub enum Failure {
    Hung(Duration),
    /// With the cause, which names the file.
    Unreadable(String),
    Unwritable(String),
}

impl Stopwatch {
    pub(crate) fn is_hung(&self) -> bool {
        self.elapsed() > WRITE_TIME_MAX
    }
}

impl Failure {
    pub fn is_hung(&self) -> bool {
        matches!(self, Self::Hung(_))
    }

    pub fn of(medium: &dyn Medium, stopwatch: &Stopwatch, is_failed: bool) -> Option<Self> {
        let waited = stopwatch.elapsed();
        if waited > WRITE_TIME_MAX {
            Some(Self::Hung(waited))
        } else if let Some(file) = medium.unreadable().pop() {
            Some(Self::Unreadable(file.cause))
        } else {
            is_failed.then(|| Self::Unwritable(medium.last_error()))
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hung(time) => write!(
                f,
                "has waited {} s for a write to finish; check the disk",
                time.as_secs()
            ),
            Self::Unreadable(cause) => write!(
                f,
                "cannot be read: {cause}; check the file's owner and mode, or move it away to go on with a gap"
            ),
            Self::Unwritable(cause) => write!(f, "cannot be written: {cause}"),
        }
    }
}
