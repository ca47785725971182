//! Gives back its row to an artifact that the catalog has lost, by hashing the media that have none.

use std::collections::HashSet;

use bsfg_base::{AlertCode, Refusal};
use bsfg_core::fact::Digest;
use bsfg_store::artifact::catalog::Row;
use bsfg_store::artifact::inventory::{Orphan, Unreferenced};
use bsfg_store::artifact::read::{Fault, Reader, digest_of};
use bsfg_store::artifact::{CHUNK_BYTES, SEGMENT_BYTES, storage_failed};
use sha2::{Digest as _, Sha256};

use super::upload::Upload;
use crate::Zone;

/// Follows a review. It blocks, but reads a medium only once, and only while a listed artifact is absent.
pub(super) fn adopt(zone: &Zone) -> Result<(), Refusal> {
    let store = &zone.artifacts;
    // The empty artifact has no medium to be found in.
    let empty = digest_of(&Sha256::new());
    if store.inventory.lock().absent.contains(&empty) {
        Upload::start(zone)?.commit(None)?;
    }
    let (wanted, unread) = {
        let (listing, inventory) = (zone.listing.lock(), store.inventory.lock());
        let mut wanted: HashSet<_> = listing.in_quarantine().collect();
        wanted.retain(|digest| !inventory.artifacts.contains_key(digest));
        wanted.extend(&inventory.absent);
        let unreferenced = inventory.unreferenced.iter();
        let unread = unreferenced.filter(|(_, spare)| spare.orphan == Some(Orphan::Unread));
        let unread: Vec<_> = unread.map(|(medium, _)| medium.clone()).collect();
        (wanted, unread)
    };
    if wanted.is_empty() {
        return Ok(());
    }
    let mut outcome = Ok(());
    for medium in unread {
        let Some(mut spare) = store.inventory.lock().unreferenced.remove(&medium) else {
            continue;
        };
        match enter(zone, &medium, &mut spare, &wanted) {
            Ok(true) => {
                let what = "the catalog had lost artifacts that facts list; their bytes were found, but not their keys";
                zone.report(AlertCode::StateDamaged, "", None, what.into());
                continue;
            }
            Ok(false) => spare.orphan = Some(Orphan::Unmatched),
            Err(refusal) => outcome = Err(refusal),
        }
        store.inventory.lock().unreferenced.insert(medium, spare);
    }
    outcome
}

/// Says whether the medium has become an artifact's.
fn enter(
    zone: &Zone,
    medium: &str,
    spare: &mut Unreferenced,
    wanted: &HashSet<Digest>,
) -> Result<bool, Refusal> {
    let (digest, size) = match identify(zone, medium, wanted) {
        Ok(Some(found)) => found,
        Ok(None) | Err(Fault::Damaged(_)) => return Ok(false),
        Err(Fault::Unreachable(cause)) => return Err(storage_failed(cause)),
    };
    let store = &zone.artifacts;
    let mut change = store.catalog.change();
    if store.inventory.lock().artifacts.contains_key(&digest) {
        return Ok(false);
    }
    let row = Row {
        medium: medium.into(),
        size,
        was_listed: true,
        is_damaged: false,
    };
    change.set(digest, &row);
    change.commit().inspect_err(|_| spare.row = Some(digest))?;
    store.inventory.lock().insert(digest, row);
    Ok(true)
}

/// The digest and size of what the medium holds, if that is wanted.
fn identify(
    zone: &Zone,
    name: &str,
    wanted: &HashSet<Digest>,
) -> Result<Option<(Digest, u64)>, Fault> {
    let medium = zone.backend.medium(name);
    let segments = medium.segments();
    let segments = segments.map_err(|error| Fault::Unreachable(format!("{error:#}")))?;
    let Some(last) = segments.end.checked_sub(1) else {
        return Ok(None);
    };
    let (mut source, start) = (medium.clone().reader(), last * SEGMENT_BYTES);
    let failed = |_| Fault::Unreachable(medium.last_error());
    let extent = u64::from(source.extent(last).map_err(failed)?);
    let mut tail = vec![0; extent.min(SEGMENT_BYTES) as usize];
    let mut hasher = Reader::new(medium.clone(), 0, start).hash(&|_| {})?;
    let mut reader = Reader::new(medium.clone(), start, start + tail.len() as u64);
    for chunk in tail.chunks_mut(CHUNK_BYTES) {
        reader.read(chunk)?;
    }
    // The size was lost with the row, and any of the zeros at the end may be padding.
    let filled = tail
        .iter()
        .rposition(|byte| *byte != 0)
        .map_or(0, |at| at + 1);
    hasher.update(&tail[..filled]);
    for bytes in filled..=tail.len() {
        let digest = digest_of(&hasher);
        if wanted.contains(&digest) {
            return Ok(Some((digest, start + bytes as u64)));
        }
        hasher.update([0u8]);
    }
    Ok(None)
}
