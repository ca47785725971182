//! Whether facts are moving.

use crate::zone::Zone;

/// The alerts that mean that facts are not moving.
const BLOCKING_ALERTS: [&str; 6] = [
    "storage_failed",
    "stream_full",
    "stalled",
    "paused",
    "no_progress",
    "artifacts_waiting",
];

/// No acknowledgement hides this.
pub fn storage_failure(zone: &Zone) -> Option<String> {
    let has_failed = (zone.conditions().iter()).any(|alert| alert.code == "storage_failed");
    has_failed.then(|| "storage_failed: the zone cannot read or write; see `bsfg status`".into())
}

/// What keeps facts from moving. Anybody may ask, so it names no path and no cause.
pub fn hindrances(zone: &Zone) -> Vec<String> {
    let alerts = zone
        .alerts()
        .into_iter()
        .filter(|alert| BLOCKING_ALERTS.contains(&&*alert.code));
    let alerts =
        alerts.map(|alert| format!("{}: see alert {} in `bsfg status`", alert.code, alert.id));
    storage_failure(zone).into_iter().chain(alerts).collect()
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use bsfg_core::fact::{Draft, FACT_BYTES_MAX};

    use super::*;
    use crate::config::Config;
    use crate::store::{self, Access};
    use crate::zone::Batch;

    #[tokio::test]
    async fn only_a_connected_peer_that_takes_nothing_for_five_minutes_is_a_hindrance() {
        let dir = tempfile::tempdir().unwrap();
        let settings = "zone = 'A'\n[[peers]]\nname = 'B'\ncerts = 'b.crt'";
        let config = Config::parse(dir.path(), settings).unwrap();
        let backend = store::open(&config, Access::Write).unwrap();
        let (zone, start) = (Zone::open(config, backend).unwrap(), Instant::now());
        let connect = |is_up: bool| zone.links.set("B", is_up.then(|| "quic".into()), None);
        let is_stuck_at = |seconds| {
            let now = start + Duration::from_secs(seconds);
            zone.counters.trends.sample(&zone, now);
            let found = hindrances(&zone);
            found.iter().any(|line| line.starts_with("no_progress"))
        };

        connect(true);
        let source = bsfg_core::zone::Role::Source;
        let _channel = zone.links.take("operational", "B", source).await;
        assert_eq!([0, 1000].map(is_stuck_at), [false; 2], "nothing waits");

        let (mut draft, mut batch) = (Draft::new("m", "s", "p", "1"), Batch::default());
        (draft.from_zone, draft.to_zone) = (Some("A"), Some("B"));
        batch.push(&draft.encode(&mut vec![0; FACT_BYTES_MAX], &mut []).unwrap());
        zone.append("operational", batch, false).await.unwrap();
        assert_eq!([2000, 2300, 2301].map(is_stuck_at), [false, false, true]);

        zone.counters.trends.note_transfer("operational", "B");
        assert_eq!([2302, 2603].map(is_stuck_at), [false, true]);

        connect(false);
        assert_eq!([2604, 3000].map(is_stuck_at), [false; 2], "it is cut off");
    }
}
