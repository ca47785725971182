//! Keeps a connection's numbered batches in order, however many are in flight.

use tokio::sync::watch;

/// The highest number that a connection's batches have taken to the zone's writer.
#[derive(Clone, Default)]
pub struct Queued(watch::Sender<u64>);

/// A batch's place among those of its connection.
pub struct Place<'a> {
    pub queued: &'a Queued,
    pub number: u64,
    pub after: u64,
}

impl Place<'_> {
    /// Runs `queue` once the batch before has been queued.
    pub async fn in_turn<R>(&self, queue: impl FnOnce() -> R) -> R {
        let Queued(last) = self.queued;
        if self.after > 0 {
            let _ = last.subscribe().wait_for(|&last| last >= self.after).await;
        }
        let queued = queue();
        if self.number > 0 {
            last.send_modify(|last| *last = self.number.max(*last));
        }
        queued
    }
}
