//! How a running zone is copied, so that the copy is one that could have been.

use crate::{
    table::Rows,
    zone::state::{Key, Kind, encode},
};

/// What a zone keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Table,
    Logs,
    Catalog,
    Artifacts,
}

/// Each part is copied before those that it refers to. So the copy never has a position or cursor
/// that is ahead of its logs, nor a fact without its artifacts.
pub const ORDER: [Part; 4] = [Part::Table, Part::Logs, Part::Catalog, Part::Artifacts];

/// The changes that finish the copy of a table, where an empty value removes a row. Logs are
/// trimmed while they are copied, which the fronts in the table would take for damage.
pub fn finish(rows: &dyn Rows, mut store: impl FnMut(&[u8], &[u8])) {
    rows.scan(&[Kind::Front as u8], &mut |key, _| store(key, &[]));
}

/// The change that a restore makes to the table. The zone's next start deals with it.
pub fn restored(mut store: impl FnMut(&[u8], &[u8])) {
    store(Key::new(Kind::Restored, "").as_bytes(), &encode(&true));
}

/// Whether the zone has been restored, and has yet to deal with that.
pub fn is_restored(rows: &dyn Rows) -> bool {
    Key::new(Kind::Restored, "").get::<bool>(rows).is_some()
}
