//! An artifact on its way in: written a segment at a time, within the zone's limits, and then
//! entered in the catalog.

use std::sync::Arc;
use std::time::Instant;

use bsfg_base::{Code, Refusal, random};
use bsfg_core::fact::Digest;
use bsfg_core::storage::{Storage, StorageError};
use bsfg_store::artifact::catalog::{Name, Row};
use bsfg_store::artifact::download::Download;
use bsfg_store::artifact::inventory::{Pinned, Unreferenced};
use bsfg_store::artifact::read::{Fault, digest_of};
use bsfg_store::artifact::write::Progress;
use bsfg_store::artifact::{COUNT_MAX, storage_failed};
use bsfg_store::table::encode;
use bsfg_store::{ARTIFACTS, SharedLog};
use bytesize::ByteSize;
use sha2::{Digest as _, Sha256};

use crate::Zone;

/// A pulled artifact may not be read for long. The rest of a large one uses the same memory again
/// and again, which is quicker, and does not push the logs out of the cache.
const PULL_CACHED_BYTES_MAX: u64 = 32 << 20;

/// Every method may block. A refusal leaves it fit only to be discarded or dropped; a pull that
/// is dropped can be resumed.
pub struct Upload {
    zone: Arc<Zone>,
    /// `None` once the medium is an artifact's, or gone.
    medium: Option<String>,
    /// `None` after a failure, when only the medium knows what it holds.
    progress: Option<Progress>,
    /// The artifact whose row may lead to the medium, after a commit that failed.
    row: Option<Digest>,
    is_pull: bool,
    reserved: Option<u64>,
}

impl Upload {
    pub fn start(zone: &Zone) -> Result<Self, Refusal> {
        let medium = format!("{ARTIFACTS}put-{}", hex::encode(random::<16>()));
        Ok(Self::open(zone, medium, false)?.expect("nobody has a random name"))
    }

    /// Starts or resumes the pull of `digest` in one stream from one peer, so that no other link
    /// can hold it up or spoil it. `None` while an earlier attempt is still at work.
    pub fn pull(
        zone: &Zone,
        (stream, peer): (&str, &str),
        digest: Digest,
    ) -> Result<Option<Self>, Refusal> {
        let inventory = zone.artifacts.inventory.lock();
        // A copy that is to be replaced must keep its own medium until then.
        let damaged = inventory.artifacts.get(&digest);
        let damaged = damaged.map(|entry| &entry.stored.medium);
        let id = Sha256::digest(encode(&(stream, peer, digest.0, damaged)));
        drop(inventory);
        let medium = format!("{ARTIFACTS}pull-{}", hex::encode(&id[..16]));
        Self::open(zone, medium, true)
    }

    fn open(zone: &Zone, medium: String, is_pull: bool) -> Result<Option<Self>, Refusal> {
        let Some(spare) = zone.artifacts.inventory.lock().take(&medium) else {
            return Ok(None);
        };
        let mut upload = Self {
            zone: zone.shared(),
            medium: Some(medium),
            progress: spare.progress,
            row: spare.row,
            is_pull,
            reserved: None,
        };
        if upload.progress.is_none() {
            let mut progress = Progress::recover(&*zone.backend, upload.medium())?;
            if is_pull {
                progress.cached_bytes_max = PULL_CACHED_BYTES_MAX;
            }
            upload.progress = Some(progress);
        }
        Ok(Some(upload))
    }

    fn medium(&self) -> &str {
        self.medium.as_deref().expect("only the end takes it")
    }

    fn progress(&self) -> &Progress {
        self.progress.as_ref().expect("not used after a failure")
    }

    pub fn size(&self) -> u64 {
        self.progress().size
    }

    /// Of the bytes so far.
    pub fn digest(&self) -> Digest {
        digest_of(&self.progress().hasher)
    }

    /// Makes sure of room for `size` bytes in all, if need be by clearing out what is spare.
    pub fn reserve(&mut self, size: u64) -> Result<(), Refusal> {
        if self.reserved >= Some(size) {
            return Ok(());
        }
        let layout = self.zone.layout();
        let limits = layout.config.artifacts;
        if size > limits.max_bytes {
            let why = format!(
                "the artifact exceeds the limit of {} bytes (max_bytes under [artifacts])",
                limits.max_bytes
            );
            return Err(Refusal::new(Code::TooLarge, why));
        }
        let (zone, quota) = (self.zone.clone(), limits.quota_bytes);
        self.check_disk(size.saturating_sub(self.size()))?;
        let mut charged = self.charge(quota, size);
        if charged.is_err() && size <= quota {
            let droppable = zone.droppable();
            let inventory = || zone.artifacts.inventory.lock();
            let kept_bytes =
                (inventory().bytes_besides(self.medium())).saturating_sub(droppable.artifact_bytes);
            // Facts are given up only while that frees artifacts, and can free enough.
            let may_help =
                |log: &SharedLog| kept_bytes + size <= quota && inventory().is_listed_in(log);
            zone.make_room(None, may_help, || {
                charged = self.charge(quota, size);
                charged.is_ok() || inventory().failure.is_some()
            });
        }
        charged
    }

    /// Makes way for `bytes` on the disk. What waits to leave this zone counts against an upload,
    /// but not against a pull: two zones that are full of files for each other would both stop.
    fn check_disk(&self, bytes: u64) -> Result<(), Refusal> {
        let zone = &self.zone;
        let pinned = || {
            if self.is_pull {
                0
            } else {
                zone.artifacts.held_bytes(None)
            }
        };
        let has_room = || {
            zone.measure_disk()
                .is_none_or(|disk| disk.grants(pinned(), bytes))
        };
        if has_room() {
            return Ok(());
        }
        // Nothing is given up for a file that could not fit even then.
        let droppable = zone.droppable();
        let could_fit = zone.measure_disk().is_some_and(|mut disk| {
            disk.free_bytes += droppable.log_bytes + droppable.artifact_bytes;
            disk.grants(pinned().saturating_sub(droppable.artifact_bytes), bytes)
        });
        if could_fit && zone.make_room(None, |_| true, has_room) {
            return Ok(());
        }
        let why = format!(
            "the disk is too full for {} more of artifacts; let peers catch up, or free disk space",
            ByteSize(bytes)
        );
        Err(Refusal::new(Code::StreamFull, why))
    }

    fn charge(&mut self, quota: u64, size: u64) -> Result<(), Refusal> {
        let mut inventory = self.zone.artifacts.inventory.lock();
        let used = inventory.bytes_besides(self.medium());
        let full = if used.saturating_add(size) > quota {
            let [size, used, quota] = [size, used, quota].map(ByteSize);
            format!(
                "{size} do not fit beside the {used} in the artifacts' quota of {quota}; raise quota_bytes, or"
            )
        } else if inventory.artifacts.len() >= COUNT_MAX {
            format!("a zone has at most {COUNT_MAX} artifacts;")
        } else {
            inventory.charge(self.medium(), size);
            self.reserved = Some(size);
            return Ok(());
        };
        let why =
            format!("{full} let peers catch up, or shorten the keep of the inboxes that list them");
        Err(Refusal::new(Code::StreamFull, why))
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<(), Refusal> {
        self.write_all(&[bytes])
    }

    pub fn write_all(&mut self, chunks: &[&[u8]]) -> Result<(), Refusal> {
        let bytes: usize = chunks.iter().map(|chunk| chunk.len()).sum();
        self.reserve(self.size() + bytes as u64)?;
        self.attempt(|progress| progress.write(chunks))
    }

    fn attempt(
        &mut self,
        act: impl FnOnce(&mut Progress) -> Result<(), StorageError>,
    ) -> Result<(), Refusal> {
        let mut progress = self.progress.take().expect("not used after a failure");
        act(&mut progress).map_err(|_| storage_failed(progress.medium.last_error()))?;
        self.progress = Some(progress);
        Ok(())
    }

    /// Makes the bytes a durable artifact, unless the zone has a sound copy, and binds `name` to it.
    pub fn commit(&mut self, name: Option<&Name>) -> Result<Pinned, Refusal> {
        let (zone, digest, size) = (self.zone.clone(), self.digest(), self.size());
        let store = &zone.artifacts;
        // Putting a file again is how a damaged copy is repaired. A sound one stays where it is,
        // since a backup under way may count on that.
        if let Some(pinned) = store.pin(digest)
            && let Err(Fault::Unreachable(cause)) =
                Download::checked(&zone.artifacts, pinned).skip_to(size)
        {
            return Err(storage_failed(cause));
        }
        self.attempt(|progress| progress.writer.sync())?;

        let mut change = store.catalog.change();
        let (sound, was_listed) = {
            let mut inventory = store.inventory.lock();
            let known = inventory.artifacts.get(&digest);
            let was_listed = self.is_pull || known.is_some_and(|entry| entry.was_listed);
            (inventory.pin(digest), was_listed)
        };
        let row = Row {
            medium: self.medium().into(),
            size,
            was_listed,
            is_damaged: false,
        };
        if sound.is_none() {
            change.set(digest, &row);
        }
        if let Some(name) = name {
            check_mutable(&zone, name, digest)?;
            change.bind(name, digest)?;
        }
        change.commit().inspect_err(|_| self.row = Some(digest))?;

        let mut inventory = store.inventory.lock();
        let pinned = sound.unwrap_or_else(|| {
            self.medium = None;
            inventory.insert(digest, row)
        });
        inventory.renew(digest, !self.is_pull);
        Ok(pinned)
    }

    /// Removes the bytes, unless they have become an artifact. What cannot go now is left to clean-up.
    pub fn discard(mut self) {
        self.progress = None;
        self.is_pull = false;
        if let Some(medium) = &self.medium
            && self.row.is_none()
            && self.zone.backend.remove(medium).is_ok()
        {
            self.zone.artifacts.inventory.lock().release(medium);
            self.medium = None;
        }
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(medium) = self.medium.take() {
            let spare = Unreferenced {
                since: self.is_pull.then(Instant::now),
                progress: self.progress.take().filter(|_| self.is_pull),
                row: self.row,
                orphan: None,
            };
            let mut inventory = self.zone.artifacts.inventory.lock();
            inventory.unreferenced.insert(medium, spare);
        }
    }
}

fn check_mutable(zone: &Zone, name: &Name, digest: Digest) -> Result<(), Refusal> {
    let store = &zone.artifacts;
    let Some(bound) = store.catalog.resolve(name).filter(|bound| *bound != digest) else {
        return Ok(());
    };
    let mut listing = zone.listing.lock();
    listing.catch_up(zone)?;
    if listing.lists(bound) {
        let why = format!("{name} holds {bound}, which a retained fact lists; use another key");
        return Err(Refusal::new(Code::ArtifactImmutable, why));
    }
    Ok(())
}
