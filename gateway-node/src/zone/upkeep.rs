//! What a zone does by itself: retention, recovery after a failure, and announcing alerts.

use std::time::Duration;

use bsfg_core::storage::Storage;
use bsfg_core::zone::Host;
use tokio::time::MissedTickBehavior;

use super::{SharedLog, Zone};

const INTERVAL: Duration = Duration::from_secs(1);
const PROBE_MEDIUM: &str = "probe";
const PROBE_BYTES: usize = 1 << 20;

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
                zone.probe_storage();
            })
            .await;
        }
    }

    /// Clears failures once storage takes a write again. Waiting for the next append would not do:
    /// nobody sends any to a zone that says it is unhealthy.
    fn probe_storage(&self) {
        let layout = self.layout();
        let failed: Vec<_> = layout
            .logs()
            .filter(|(_, log)| log.health().is_failed)
            .collect();
        if failed.is_empty() && self.table.failure().is_none() {
            return;
        }
        let mut probe = self.backend.medium(PROBE_MEDIUM).writer();
        let written = probe
            .mount()
            .and_then(|_| probe.create(0))
            .and_then(|()| probe.write(0, 0, &vec![1; PROBE_BYTES]))
            .and_then(|()| probe.sync());
        if self.backend.remove(PROBE_MEDIUM).is_ok() && written.is_ok() {
            failed.iter().for_each(|(_, log)| log.forget_failure());
            self.table.forget_failure();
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
