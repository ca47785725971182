//! Has a zone's table remember how far each log has reached.
//!
//! That is stored along with cursors and positions, at each new segment, at a clean stop, and once
//! when a log falls quiet. So it adds no sync to an append, and no write to an idle zone.

use super::{
    Host,
    state::{Key, Kind},
};
use crate::{
    journal::{Reach, Witness},
    position::Offset,
    route::LogName,
    storage::StorageError,
    table::Rows,
};

/// What to recover a log with.
pub fn of(rows: &dyn Rows, stream: &str, log: LogName<'_>) -> Witness {
    Witness {
        front: Key::of_log(Kind::Front, stream, log).get(rows),
        reach: Key::of_log(Kind::Reach, stream, log).get(rows),
    }
}

/// Whether a journal that has got to `now` needs a write of its own to be witnessed. A device
/// never counts a log as quiet, to spare its flash.
pub fn is_due(stored: Option<Reach>, now: Reach, is_quiet: bool) -> bool {
    let stored = stored.unwrap_or_default();
    now.head != stored.head && (is_quiet || now.segments_end != stored.segments_end)
}

/// Durably notes how far a log has reached, if that [is due](is_due).
pub fn keep(
    host: &mut impl Host,
    (stream, log): (&str, LogName<'_>),
    is_quiet: bool,
) -> Result<(), StorageError> {
    let stored = Key::of_log(Kind::Reach, stream, log).get(host.rows());
    if is_due(stored, host.view(log)?.reach(), is_quiet) {
        note(host, stream, log)?;
        host.commit()?;
    }
    Ok(())
}

/// Stages how far a log has reached, and returns its head.
pub(crate) fn note(
    host: &mut impl Host,
    stream: &str,
    log: LogName<'_>,
) -> Result<Offset, StorageError> {
    let (key, reach) = (
        Key::of_log(Kind::Reach, stream, log),
        host.view(log)?.reach(),
    );
    if is_due(key.get(host.rows()), reach, true) {
        key.put(host, &reach)?;
    }
    Ok(reach.head.offset)
}
