//! Waiting out trouble with the broker or the gateway.

use std::time::Duration;

use bsfg_base::backoff::Backoff;
use bsfg_base::text::printable;

pub fn say(text: &str) {
    eprintln!("{}", printable(text));
}

/// Waits longer after each failure, and reports each kind of trouble once.
pub struct Retry {
    backoff: Backoff,
    reported: Option<String>,
}

impl Default for Retry {
    fn default() -> Self {
        Self {
            backoff: Backoff::new(Duration::from_millis(50)..Duration::from_millis(3200)),
            reported: None,
        }
    }
}

impl Retry {
    pub async fn wait(&mut self, trouble: String) {
        if self.reported.as_ref() != Some(&trouble) {
            say(&format!("{trouble}; retrying"));
            self.reported = Some(trouble);
        }
        tokio::time::sleep(self.backoff.next_pause()).await;
    }

    /// Gives whether there had been trouble.
    pub fn reset(&mut self) -> bool {
        std::mem::take(self).reported.is_some()
    }
}
