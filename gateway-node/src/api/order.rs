//! Keeps a connection's numbered batches in order, however many are in flight.

use std::time::Duration;

use bsfg_base::Code;
use bsfg_proto::{BATCH_HEADER, Refusal};
use bsfg_zone::Halt;
use http::HeaderValue;
use tokio::sync::watch;
use tokio::time::timeout;

const WAIT_MAX: Duration = Duration::from_secs(60);

/// The number of a connection's last batch that has been queued for the zone, or refused, and
/// what stops the later ones.
#[derive(Clone, Default)]
pub struct Sequence(watch::Sender<u64>, Halt);

/// A batch's right to go next.
#[derive(Clone)]
pub struct BatchTicket {
    sequence: Sequence,
    number: u64,
}

impl Sequence {
    /// Waits for the batch before the one with this header.
    pub async fn turn(&self, header: &HeaderValue) -> Result<BatchTicket, Refusal> {
        let refuse = || {
            let next = *self.0.borrow() + 1;
            let why = format!("{BATCH_HEADER}: this connection's next batch is number {next}");
            Refusal::new(Code::OutOfOrder, why)
        };
        let number = header.to_str().ok().and_then(|text| text.parse().ok());
        let (number, mut last) = (number.ok_or_else(refuse)?, self.0.subscribe());
        let waited = timeout(WAIT_MAX, last.wait_for(|last| last + 1 >= number)).await;
        let is_next = waited.is_ok_and(|last| last.is_ok_and(|last| *last + 1 == number));
        let sequence = is_next.then(|| self.clone()).ok_or_else(refuse)?;
        Ok(BatchTicket { sequence, number })
    }
}

impl BatchTicket {
    pub fn halt(&self) -> Halt {
        self.sequence.1.clone()
    }

    /// Lets the next batch go. A batch that is cancelled never does, so none can overtake it.
    pub fn pass(&self) {
        (self.sequence.0).send_modify(|last| *last = self.number.max(*last));
    }
}
