//! Looks for proofs, and for the facts that they list, in a destination's log.

use super::{
    FACTS_MAX, Ledger, Manifest, Point, Proof,
    manifest::{leaf, salt},
};
use crate::{
    Offset, Refusal,
    fact::{Draft, Fact, ID_BYTES_MAX},
    journal::{Item, Reader},
    log::{Appended, Arrival, stored_fact},
    route::{Peer, Routes},
    storage::StorageError,
    zone::{Host, siding::Flow},
};

/// How many of a log's oldest records are searched for a flow.
const SEARCHED_FACTS_MAX: usize = 20_000;

/// Shows `visit` each stored proof that could be that of the record at `offset`, the likeliest last.
pub fn proofs_before(
    reader: &mut Reader<'_>,
    offset: Offset,
    mut visit: impl FnMut(Proof<'_>),
) -> Result<(), StorageError> {
    let mut reached = Offset(offset.0.saturating_sub(FACTS_MAX as u64));
    reader.seek(reached);
    while reached < offset
        && let Some(item) = reader.next_item()?
    {
        reached = item.end().offset;
        if let Item::Record(record) = item
            && let Some(proof) = Proof::parse(record.proof)
        {
            visit(proof);
        }
    }
    Ok(())
}

/// A number from which on the log still has every fact of `flow` that has come in its turn.
pub(super) fn oldest_proven(
    reader: &mut Reader<'_>,
    flow: Flow<'_>,
) -> Result<Option<Point>, StorageError> {
    if reader.view().base().offset == Offset(0) {
        return Ok(Some(Point::default()));
    }
    for _ in 0..SEARCHED_FACTS_MAX {
        let Some(item) = reader.next_item()? else {
            break;
        };
        if let Item::Record(record) = item
            && !record.stamp.marks.is_late()
            && let Some(proof) =
                Proof::parse(record.proof).filter(|it| it.statement.header.flow == flow)
            && let Some(index) = Fact::decode_stored(record.payload)
                .ok()
                .and_then(|it| proof.position(&it))
        {
            let Point { epoch, count } = proof.statement.header.after;
            let count = count.saturating_add(index as u64 + 1);
            return Ok(Some(Point { epoch, count }));
        }
    }
    Ok(None)
}

/// Counts a listed fact as arrived if the log has its content, and says whether any was. An origin
/// that has lost a fact signs its retry anew, and a relay that still has the first absorbs that.
pub(super) fn find_retried(
    host: &mut impl Host,
    routes: &Routes<'_, impl Peer>,
    manifest: &Manifest<'_>,
    ledger: &mut Ledger,
) -> Result<bool, StorageError> {
    let ((from, to), proof, mut has_any) = (manifest.header().flow, manifest.proof, false);
    let Ok(log) = routes.log_of((from, to)) else {
        return Ok(false);
    };
    for ((point, id, envelope), wanted) in manifest.entries().zip(proof.statement.leaves) {
        let (mut probe, mut bytes) = (Draft::new(id, "-", "-", "0"), [0; 2 * ID_BYTES_MAX]);
        (probe.from_zone, probe.to_zone) = (Some(from), Some(to));
        let probe = ledger
            .is_owed(point)
            .then(|| probe.encode(&mut bytes, &mut []));
        let Some(Ok(probe)) = probe else { continue };
        let offset = match host.append(log, &probe, Arrival::Repeated) {
            Ok(Appended { offset, .. }) | Err(Refusal::ConflictingDuplicate { first: offset }) => {
                offset
            }
            Err(Refusal::StorageFailed) => return Err(StorageError::Failed),
            Err(_) => continue,
        };
        // It may have come in this very page.
        host.commit()?;
        let is_same = host.read(log, |reader| {
            reader.seek(offset.previous());
            let stored = reader.next_item()?.as_ref().and_then(stored_fact);
            let content = stored.map(|stored| stored.envelope_and_content().1);
            Ok(content.is_some_and(|it| leaf(&salt(proof.seed, id), [envelope, it]) == *wanted))
        })?;
        if is_same {
            ledger.fill(point);
            has_any = true;
        }
    }
    Ok(has_any)
}
