//! Why a log or a table cannot do its work.

use std::fmt;
use std::time::Duration;

use crate::Medium;
use crate::watch::Stopwatch;

/// A journal with no commit for this long has fallen quiet. With upkeep every second, it is
/// witnessed within two seconds of its last commit.
pub const QUIET_TIME: Duration = Duration::from_millis(500);
/// A write that takes longer than this is an alert.
const WRITE_TIME_MAX: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub enum Failure {
    Hung(Duration),
    /// With the cause, which names the file.
    Unreadable(String),
    Unwritable(String),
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
