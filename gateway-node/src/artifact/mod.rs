//! Files that travel with facts, stored once by digest.
//!
//! Three orderings keep a fact from ever being without its artifacts. Bytes are durable before
//! their row in the catalog. That row is durable before a fact can claim it. And a claim lasts until
//! the fact is committed, from when on clean-up finds it in the logs.

pub mod api;
mod catalog;
mod draft;
mod inventory;
mod listing;
mod pull;
mod read;
mod serve;
mod sweep;
#[cfg(test)]
mod tests;
mod verify;
mod wire;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bsfg_core::fact::{Digest, Fact};
use bsfg_core::zone::Artifacts;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub use self::api::list;
use self::catalog::Catalog;
use self::inventory::{Held, Inventory};
use self::listing::Listing;
pub use self::pull::pull;
pub use self::serve::serve;
pub use self::sweep::keep_up;
pub use self::verify::verify;
use crate::config::Config;
use crate::store::{ARTIFACTS, Backend};
use crate::zone::{Alert, Refusal};

/// Every segment of an artifact but the last holds exactly this much. It is part of the stored format.
const SEGMENT_BYTES: u64 = 4 << 20;
/// How much is read, or sent in one message, at a time.
pub const CHUNK_BYTES: usize = 256 << 10;
/// The most artifacts in a zone, and the most names. The catalog is held in memory.
const COUNT_MAX: usize = 250_000;

/// Locks nest in the order of these fields. Only `inventory` is never held during I/O.
pub struct Store {
    catalog: Catalog,
    listing: Mutex<Listing>,
    inventory: Mutex<Inventory>,
}

/// What one append or page holds on to until it has committed, and knows to be lost at its source.
#[derive(Default)]
pub struct Claims {
    held: HashMap<Digest, Held>,
    lost: HashSet<Digest>,
    /// The artifacts of the last fact that lacked any.
    wanted: Vec<Digest>,
    waiting: Option<pull::Waiting>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    pub count: u64,
    /// What counts against the quota, transfers under way included.
    pub bytes: u64,
    /// How many no retained fact lists.
    pub unlisted: u64,
    pub damaged: u64,
}

impl Store {
    pub fn open(config: &Config, backend: &Arc<dyn Backend>) -> anyhow::Result<Self> {
        let catalog = Catalog::open(&**backend)?;
        let mut media: HashSet<_> = backend.names()?.into_iter().collect();
        media.retain(|name| name.starts_with(ARTIFACTS));
        let mut inventory = Inventory::new(config.artifacts);
        for (digest, mut row) in catalog::artifacts(catalog.rows()) {
            row.is_damaged |= !media.remove(&row.medium) && row.size > 0;
            inventory.insert(digest, row);
        }
        for name in media {
            let bytes = backend.medium(&name).segments()?.end * SEGMENT_BYTES;
            inventory.found_spare(name, bytes);
        }
        Ok(Self {
            catalog,
            listing: Mutex::default(),
            inventory: Mutex::new(inventory),
        })
    }

    /// For a fact that lists artifacts. Those that are here stay for as long as `claims` does.
    pub fn claim(&self, fact: &Fact<'_>, claims: &mut Claims) -> Artifacts {
        let (mut inventory, mut outcome) = (self.inventory.lock(), Artifacts::Present);
        for digest in fact.artifacts() {
            if let Some(held) = inventory.claim(digest) {
                claims.held.insert(digest, held);
            } else if !claims.lost.contains(&digest) {
                outcome = Artifacts::Absent;
            } else if outcome == Artifacts::Present {
                outcome = Artifacts::Lost;
            }
        }
        if outcome == Artifacts::Absent {
            claims.wanted = fact.artifacts().collect();
        }
        outcome
    }

    /// It does not block.
    pub fn alerts(&self) -> Vec<Alert> {
        self.inventory.lock().alerts()
    }

    /// It does not block.
    pub fn usage(&self) -> Usage {
        self.inventory.lock().usage()
    }

    fn hold(&self, digest: Digest) -> Option<Held> {
        self.inventory.lock().hold(digest)
    }
}

fn storage_failed(cause: impl std::fmt::Display) -> Refusal {
    Refusal::new(
        "storage_failed",
        format!("artifact storage failed; it is safe to try again ({cause:#})"),
    )
}
