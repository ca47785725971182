//! What a zone puts right after its table or a log has recovered, before it trims or serves.

use super::{
    Finding, Host, damage,
    holds::frozen_key,
    state::{Cursor, Key, Kind, Moved, Pulled, Rollbacks, delivered, delivered_key, encode},
    witness,
};
use crate::{
    journal::TornTail,
    log::{Standing, standing},
    position::{Offset, Position, Tag, field},
    route::LogName,
    storage::{Storage, StorageError},
    table::{DAMAGE_KEY, Damage, RowsMut, Table},
};

/// For a table that has just been loaded. A gateway stores its table before its first log, so if
/// it `has_logs` and no table, the table is lost.
pub fn expect_table<S: Storage>(table: &mut Table<S>, rows: &mut dyn RowsMut, has_logs: bool) {
    let view = table.journal().view();
    if has_logs && view.segments().is_empty() {
        // The logs may name the epochs of any number of earlier rollbacks, so the count starts at
        // random. The new table's id is that.
        let count = Rollbacks(u32::from_le_bytes(field(&view.log().0, 0)) >> 12);
        rows.set(Rollbacks::key().as_bytes(), &encode(&count));
        table.note_damage(Damage::Lossy, rows);
    }
}

/// Deals with a restore, and with any damage that the table has found in itself, at a start or
/// while running.
#[inline(never)]
pub fn table(host: &mut impl Host) -> Result<(), StorageError> {
    if host.limits().is_gateway && crate::backup::is_restored(host.rows()) {
        // The table may have been found damaged once, after it was copied and before the logs were.
        roll_back(host, 2)?;
        Key::new(Kind::Restored, "").remove(host)?;
        host.commit()?;
    }
    let Some(damage) = Damage::of(host.rows()) else {
        return Ok(());
    };
    host.report(Finding::TableDamaged(damage))?;
    // A device has one consumer and one source. Without the cursor it trims nothing anyway, and
    // the source's next fact releases the others.
    if damage == Damage::Lossy && host.limits().is_gateway {
        frozen_key().put(host, &true)?;
        roll_back(host, 1)?;
    }
    host.put(&DAMAGE_KEY, &[])?;
    host.commit()
}

/// Durably lets logs be trimmed again, once an operator has acknowledged the loss of rows.
pub fn thaw(host: &mut impl Host) -> Result<(), StorageError> {
    table(host)?;
    frozen_key().remove_all(host)?;
    host.commit()
}

/// Stages the rows for a zone that has been restored, or whose table has lost a change. Its
/// positions are then older than its logs, and facts past them would hold the very room that the
/// links need to catch up.
fn roll_back(host: &mut impl Host, times: u32) -> Result<(), StorageError> {
    let count = Rollbacks(Rollbacks::of(host.rows()).0.wrapping_add(times));
    Rollbacks::key().put(host, &count)?;
    let (links, mut key) = (Key::all(Kind::Pulled), Key::all(Kind::Pulled));
    while let Some(next) = links.next_under(host.rows(), &key) {
        if let Some(mut pulled) = next.get::<Pulled>(host.rows()) {
            // With no tag, the end of facts that the source moved could pass for the end of fewer,
            // which it moved after a restore of its own.
            if pulled.position.tag == Tag::UNKNOWN {
                pulled.position = Position::ORIGIN;
            }
            next.put(host, &pulled.released(count))?;
        }
        key = next;
    }
    Ok(())
}

/// Checks a log against the table, and reports what is wrong with it. `torn` is from its first
/// recovery: a later one finds only writes whose failure was reported at the time.
///
/// After an error the log may not be trimmed or served. `false` means that it may, but that what
/// was found could not be stored, so the check is due again.
#[inline(never)]
pub fn log(
    host: &mut impl Host,
    stream: &str,
    log: LogName<'_>,
    torn: Option<&TornTail>,
) -> Result<bool, StorageError> {
    reconcile(host, stream, log)?;
    // A zone that cannot write must still start, in order to drain.
    let stored = torn
        .map_or(Ok(()), |torn| host.report(Finding::TornTail(log, torn)))
        .and_then(|()| adopt(host, stream, log))
        .and_then(|()| damage::survey(host, stream, log));
    Ok(stored.is_ok())
}

/// Gives a log the rows that it lacks, when it comes from a backup or an earlier release.
fn adopt(host: &mut impl Host, stream: &str, log: LogName<'_>) -> Result<(), StorageError> {
    let (view, known) = (host.view(log)?, witness::of(host.rows(), stream, log));
    let is_foreign =
        |position: Position| position != Position::ORIGIN && position.log != view.log();
    let is_replaced = known.reach.is_some_and(|reach| is_foreign(reach.head))
        || known.front.is_some_and(|front| is_foreign(front.base));
    if !view.segments().is_empty() && (known.front.is_none() || is_replaced) {
        if host.limits().is_gateway {
            let is_new = known.reach.is_none() || is_replaced;
            damage::assume_sources(host, (stream, log), view.base().offset, is_new)?;
        }
        Key::of_log(Kind::Front, stream, log).put(host, &view.front())?;
    }
    if host.limits().is_gateway {
        witness::note(host, stream, log)?;
    }
    host.commit()
}

/// Sends every cursor that is not of the log's history back to its oldest fact.
///
/// Such a cursor is left when the log alone is replaced. In time it would pass for a confirmation
/// of facts that nobody has read.
fn reconcile(host: &mut impl Host, stream: &str, log: LogName<'_>) -> Result<(), StorageError> {
    let cursors = Key::of_log(Kind::Cursor, stream, log);
    let mut key = cursors.clone();
    while let Some(next) = cursors.next_under(host.rows(), &key) {
        let cursor: Cursor = next.get(host.rows()).unwrap_or_default();
        if is_foreign(host, log, cursor.position)? {
            host.report(Finding::CursorReset(log))?;
            let base = host.view(log)?.base();
            next.put(host, &Cursor::at(base))?;
            Key::of_log(Kind::Noted, stream, log).put(host, &Offset(0))?;
        }
        key = next;
    }
    if let Some(peer) = log.peer()
        && let moved = Moved::of(host.rows(), stream, peer)
        && is_foreign(host, log, moved.through)?
    {
        Moved::key(stream, peer).remove(host)?;
    }
    if let Some(peer) = log.peer().filter(|_| host.limits().is_gateway)
        && is_foreign(host, log, delivered(host.rows(), stream, peer))?
    {
        delivered_key(stream, peer).remove(host)?;
    }
    host.commit()
}

/// A position in a segment that cannot be read is taken on trust, so that the rest can be served.
fn is_foreign(
    host: &mut impl Host,
    log: LogName<'_>,
    position: Position,
) -> Result<bool, StorageError> {
    host.read(log, |reader| {
        Ok(standing(reader, position) == Ok(Standing::Foreign))
    })
}
