//! Whether facts are moving.

use bsfg_base::AlertCode;
use bsfg_zone::Zone;

/// No acknowledgement hides this.
pub fn storage_failure(zone: &Zone) -> Option<String> {
    let has_failed = (zone.conditions().iter()).any(|alert| alert.code == AlertCode::StorageFailed);
    has_failed.then(|| "storage_failed: the zone cannot read or write; see `bsfg status`".into())
}

/// What keeps facts from moving. Anybody may ask, so it names no path and no cause.
pub fn health_problems(zone: &Zone) -> Vec<String> {
    let alerts = zone
        .alerts()
        .into_iter()
        .filter(|alert| alert.code.stops_facts());
    let alerts =
        alerts.map(|alert| format!("{}: see alert {} in `bsfg status`", alert.code, alert.id));
    storage_failure(zone).into_iter().chain(alerts).collect()
}
