//! Adapters between an MQTT broker and a zone. Both are ordinary clients of the API.

mod broker;
mod gateway;
pub mod inbound;
mod message;
pub mod outbound;
mod rejects;

use std::time::Duration;

pub use gateway::Gateway;

use crate::cli::output::printable;

fn say(text: &str) {
    eprintln!("{}", printable(text));
}

/// Waits longer after each failure, and reports each kind of trouble once.
#[derive(Default)]
struct Backoff {
    failures: u32,
    reported: Option<String>,
}

impl Backoff {
    async fn wait(&mut self, trouble: String) {
        if self.reported.as_ref() != Some(&trouble) {
            say(&format!("{trouble}; retrying"));
            self.reported = Some(trouble);
        }
        let pause = Duration::from_millis(50 << self.failures.min(6));
        self.failures = self.failures.saturating_add(1);
        tokio::time::sleep(pause).await;
    }

    /// Notes progress, though the trouble may not be over.
    fn hurry(&mut self) {
        self.failures = 0;
    }

    /// Gives whether there had been trouble.
    fn reset(&mut self) -> bool {
        std::mem::take(self).reported.is_some()
    }
}
