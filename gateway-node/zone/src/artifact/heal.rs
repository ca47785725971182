//! Has a damaged artifact pulled again, from the gateway that sent a fact which lists it.

use std::time::{Duration, Instant};

use bsfg_core::fact::Digest;
use bsfg_core::zone::damage::{self, Replay};
use bsfg_core::zone::state::Key;
use bsfg_store::artifact::inventory::Asked;

use crate::{StreamHost, Zone};

/// The next zone is kept waiting this long for the new copy. Then it quarantines the fact.
const WAIT_MAX: Duration = Duration::from_mins(5);

/// Asks for an artifact, once in each run. Says whether a new copy is worth waiting for. It blocks.
pub(super) fn ask(zone: &Zone, digest: Digest) -> bool {
    let store = &zone.artifacts;
    let is_asked = store.inventory.lock().asked.contains_key(&digest);
    if !is_asked {
        let mut listing = zone.listing.lock();
        if listing.catch_up(zone).is_err() {
            return false;
        }
        let (layout, mut rows) = (zone.layout(), Vec::new());
        for ((stream, peer), offset) in listing.places(digest) {
            let Ok(stream) = layout.stream(&stream) else {
                continue;
            };
            let log = (&*stream.name, peer.as_deref().into());
            match damage::replay_artifacts(&mut StreamHost::new(zone, &layout, stream), log, offset)
            {
                Ok(row) => rows.extend(row),
                Err(_) => return false,
            }
        }
        let at = Instant::now();
        store
            .inventory
            .lock()
            .asked
            .insert(digest, Asked { rows, at });
        zone.links.verdicts.send_replace(());
    }
    let is_pending = |row: &Key| row.get::<Replay>(zone.table.rows()).is_some();
    // One that is no longer asked for has just arrived.
    (store.inventory.lock().asked.get(&digest))
        .is_none_or(|asked| asked.at.elapsed() < WAIT_MAX && asked.rows.iter().any(is_pending))
}
