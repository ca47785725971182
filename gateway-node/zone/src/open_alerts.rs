//! The alerts whose end has yet to be announced. The table keeps them, so that a zone in `alerts_to`
//! also hears of one that ended with a restart.

use std::collections::HashMap;

use bsfg_base::Alert;
use bsfg_core::table::Rows;
use bsfg_store::table::{SharedTable, encode};

use crate::rows::RowKind;

/// Keeps a row small, however many causes an alert lists.
const MESSAGE_BYTES_MAX: usize = 1024;

/// By id.
pub(crate) type OpenAlerts = HashMap<String, Alert>;

/// What is kept of an alert, and announced at its end.
pub(crate) fn brief(alert: &Alert) -> Alert {
    let end = alert.message.floor_char_boundary(MESSAGE_BYTES_MAX);
    Alert {
        message: alert.message[..end].into(),
        ranges: Vec::new(),
        ..alert.clone()
    }
}

pub(crate) fn load(rows: &dyn Rows) -> OpenAlerts {
    let mut open = OpenAlerts::new();
    rows.scan(&encode(&RowKind::OpenAlert), &mut |_, value| {
        let alert = serde_json::from_slice::<Alert>(value).ok();
        open.extend(alert.map(|alert| (alert.id.clone(), alert)));
    });
    open
}

/// Writes only what has changed. What cannot be written is left for the next call.
pub(crate) fn store(table: &SharedTable, open: &OpenAlerts) {
    let stored = load(table.rows());
    let key = |id: &str| encode(&(RowKind::OpenAlert, id));
    for (id, alert) in open {
        if stored.get(id) != Some(alert) {
            let _ = table.store(&key(id), &serde_json::to_vec(alert).expect("plain data"));
        }
    }
    for id in stored.keys().filter(|id| !open.contains_key(*id)) {
        let _ = table.store(&key(id), &[]);
    }
}
