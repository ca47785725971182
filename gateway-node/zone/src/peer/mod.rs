//! The zone's end of a link: the core's puller and server, one step at a time.
//!
//! A step syncs through the zone, so it blocks. A [`Pulling`] or a [`Serving`] moves to a blocking
//! thread for each step, which also keeps steps from overlapping.

mod pulling;
mod serving;
mod steps;

use std::sync::Arc;
use std::time::Duration;

use bsfg_base::{Code, Refusal};

pub use self::pulling::Pulling;
pub use self::serving::Serving;
pub(crate) use self::steps::Steps;
use crate::Zone;

/// One stream with one peer or device.
#[derive(Clone)]
pub struct PeerStream {
    pub zone: Arc<Zone>,
    pub stream: String,
    /// The name of the peer or device, or of a siding.
    pub peer: String,
}

impl PeerStream {
    pub fn now_ms(&self) -> u64 {
        self.zone.uptime().as_millis() as u64
    }

    pub async fn sleep_until(&self, due_ms: Option<u64>) {
        match due_ms {
            Some(due_ms) => {
                tokio::time::sleep(Duration::from_millis(due_ms.saturating_sub(self.now_ms())))
                    .await
            }
            None => std::future::pending().await,
        }
    }

    fn forbidden(&self) -> Refusal {
        Refusal::new(
            Code::Forbidden,
            format!(
                "{:?} does not carry the stream {:?}",
                self.peer, self.stream
            ),
        )
    }
}
