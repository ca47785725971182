//! What a zone does by itself: retention, recovery after a failure, and announcing alerts.

use std::time::Duration;

use bsfg_core::zone::Host;
use tokio::time::MissedTickBehavior;

use super::{SharedLog, Zone};

const INTERVAL: Duration = Duration::from_secs(1);

impl Zone {
    /// Runs until it is dropped. An idle zone writes nothing.
    pub async fn keep_up(self) {
        let mut ticks = tokio::time::interval(INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            self.blocking(|zone| {
                zone.layout().logs().for_each(|(_, log)| zone.tend(log));
                zone.announce_alerts();
            })
            .await;
        }
    }

    fn tend(&self, log: &SharedLog) {
        if let Some(torn) = log.take_torn() {
            let (segment, bytes) = (torn.segment, torn.bytes);
            tracing::warn!(
                segment,
                ?bytes,
                "{log} ended in an unfinished write, which was never acknowledged; its bytes stay in that segment"
            );
            let what = format!(
                "{log} ended in an unfinished write, which was never acknowledged, and was cut there"
            );
            self.report("torn_tail", &log.stream, log.peer.as_deref(), what);
        }
        if !log.view().segments().is_empty() || log.health().is_failed {
            // A failure shows in the log's health.
            let _ = self.on_stream(&log.stream, |host| {
                host.expire(log.name())?;
                Ok(host.commit()?)
            });
        }
    }
}
