//! Files that travel with facts, stored once by digest.
//!
//! Three orderings keep a fact from ever being without its artifacts. Bytes are durable before
//! their row in the catalog. That row is durable before a fact can claim it. And a claim lasts until
//! the fact is committed, from when on clean-up finds it in the logs.

pub mod catalog;
mod copy;
pub mod download;
pub mod inventory;
pub mod read;
pub mod write;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use bsfg_base::{Alert, Code, Refusal};
use bsfg_core::fact::{Digest, Fact};
use bsfg_core::zone::Artifacts;
use parking_lot::Mutex;

use self::catalog::Catalog;
pub use self::copy::CopiedAhead;
use self::inventory::{Inventory, Limits, Pinned};
use self::read::Fault;
use crate::{ARTIFACTS, Backend, SharedLog};

/// Every segment of an artifact but the last holds exactly this much. It is part of the stored format.
pub const SEGMENT_BYTES: u64 = 4 << 20;
/// How much is read, or sent in one message, at a time.
pub const CHUNK_BYTES: usize = 256 << 10;
/// The most artifacts in a zone, and the most names. The catalog is held in memory.
pub const COUNT_MAX: usize = 250_000;

/// A change to the catalog may lock the inventory, which is never held during I/O.
pub struct Store {
    zone: String,
    backend: Arc<dyn Backend>,
    pub catalog: Catalog,

    pub inventory: Mutex<Inventory>,
}

/// What one append or page holds on to until it has committed, and knows to be lost at its source.
#[derive(Default)]
pub struct Claims {
    pub pinned: HashMap<Digest, Pinned>,
    pub lost: HashSet<Digest>,
    /// The artifacts of the last fact that lacked any.
    pub wanted: Vec<Digest>,
    /// Whether there was no room for those, and that fact's flow is to make way for others.
    pub has_no_room: bool,
}

impl Claims {
    /// The size of the artifacts that `fact` lists, and that no earlier fact has brought into a log.
    pub fn new_bytes_of(&self, fact: &Fact<'_>) -> u64 {
        let new = self
            .of(fact)
            .filter(|pinned| !pinned.is_in_log.load(Relaxed));
        new.map(|pinned| pinned.size).sum()
    }

    pub fn note_appended(&self, fact: &Fact<'_>) {
        self.of(fact)
            .for_each(|pinned| pinned.is_in_log.store(true, Relaxed));
    }

    fn of(&self, fact: &Fact<'_>) -> impl Iterator<Item = &Pinned> {
        fact.artifacts()
            .filter_map(|digest| self.pinned.get(&digest))
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub count: u64,
    /// What counts against the quota, transfers under way included.
    pub bytes: u64,
    /// How many no retained fact lists.
    pub unlisted: u64,
    pub damaged: u64,
}

impl Store {
    /// `names` are those of all the zone's media.
    pub fn open(
        zone: &str,
        limits: Limits,
        backend: &Arc<dyn Backend>,
        names: &[String],
    ) -> anyhow::Result<Self> {
        let catalog = Catalog::open(&**backend)?;
        let mut media: HashSet<_> = names.iter().cloned().collect();
        media.retain(|name| name.starts_with(ARTIFACTS));
        let mut inventory = Inventory::new(limits);
        for (digest, mut row) in catalog::artifacts(catalog.rows()) {
            row.is_damaged |= !media.remove(&row.medium) && row.size > 0;
            inventory.insert(digest, row);
        }
        for name in media {
            let bytes = backend.medium(&name).segments()?.end * SEGMENT_BYTES;
            inventory.found_orphan(name, bytes);
        }
        Ok(Self {
            zone: zone.into(),
            backend: backend.clone(),
            catalog,

            inventory: Mutex::new(inventory),
        })
    }

    /// For a fact that lists artifacts. Those that are here stay for as long as `claims` does.
    /// It blocks for a fact from another zone, whose source can still replace a copy that has rotted.
    pub fn claim(&self, fact: &Fact<'_>, claims: &mut Claims) -> Artifacts {
        let (is_foreign, mut outcome) = (fact.from_zone() != self.zone, Artifacts::Present);
        for digest in fact.artifacts() {
            let is_in_doubt = is_foreign && !claims.pinned.contains_key(&digest);
            let is_usable = !is_in_doubt || self.has_sound(digest).unwrap_or(false);
            let pinned = self.inventory.lock().claim(digest);
            if let Some(pinned) = pinned.filter(|_| is_usable) {
                claims.pinned.insert(digest, pinned);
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
        let mut alerts = self.inventory.lock().alerts();
        alerts.extend(self.catalog.alert());
        alerts
    }

    /// It does not block.
    pub fn usage(&self) -> Usage {
        self.inventory.lock().usage()
    }

    /// About how much could make way, with the facts that list it. It does not block.
    pub fn spare_bytes(&self) -> u64 {
        self.inventory.lock().spare_bytes()
    }

    /// About how much one log holds on to, or all that cannot make way. It does not block.
    pub fn held_bytes(&self, log: Option<&SharedLog>) -> u64 {
        self.inventory.lock().held_bytes(log)
    }

    pub fn pin(&self, digest: Digest) -> Option<Pinned> {
        self.inventory.lock().pin(digest)
    }

    /// Whether there is a copy that has lately matched its digest, or does now. It blocks.
    pub fn has_sound(&self, digest: Digest) -> Result<bool, Refusal> {
        let (Some(pinned), now) = (self.pin(digest), Instant::now()) else {
            return Ok(false);
        };
        let inventory = self.inventory.lock();
        let entry = inventory.artifacts.get(&digest);
        let is_known = entry.is_some_and(|entry| entry.was_checked_lately(now));
        drop(inventory);
        Ok(is_known || self.check(&pinned, now)?)
    }

    /// Hashes a copy, and notes whether it is sound. It blocks.
    pub fn check(&self, pinned: &Pinned, now: Instant) -> Result<bool, Refusal> {
        let reader = read::Reader::new(self.backend.medium(&pinned.medium), 0, pinned.size);
        let (hashed, digest) = (reader.hash(&|_| {}), pinned.digest);
        match hashed.and_then(|hasher| read::compare(&hasher, digest)) {
            Ok(()) => {
                if self.inventory.lock().note_check(pinned, true, now) {
                    tracing::info!(%digest, "a damaged artifact is sound again");
                }
                Ok(true)
            }
            Err(Fault::Damaged(cause)) => {
                if self.inventory.lock().note_check(pinned, false, now) {
                    tracing::error!(%digest, "an artifact is damaged: {cause}");
                }
                Ok(false)
            }
            Err(Fault::Unreachable(cause)) => Err(storage_failed(cause)),
        }
    }
}

pub fn storage_failed(cause: impl std::fmt::Display) -> Refusal {
    Refusal::new(
        Code::StorageFailed,
        format!("artifact storage failed; it is safe to try again ({cause:#})"),
    )
}
