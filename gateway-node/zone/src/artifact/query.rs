//! Finding and reading a zone's artifacts, for applications and for peers.

use std::collections::HashSet;
use std::time::Instant;

use bsfg_base::Refusal;
use bsfg_core::Offset;
use bsfg_core::fact::Digest;
use bsfg_core::log::stored_fact;
use bsfg_core::route::LogName;
use bsfg_core::zone::state::Moved;
use bsfg_store::artifact::Usage;
use bsfg_store::artifact::catalog::{self, Name};
use bsfg_store::artifact::download::Download;
use bsfg_store::artifact::inventory::Pinned;

use super::{heal, sweep};
use crate::{LogRef, Zone};

/// Few enough for one message, however long their names are.
const PAGE_OBJECTS_MAX: usize = 2000;

/// A line of `bsfg object list`.
pub struct Listed {
    pub name: Name,
    pub digest: Digest,
    pub size: u64,
    /// Whether a retained fact lists it.
    pub is_listed: bool,
}

/// What a peer gets when it asks for an artifact.
pub enum ForPeer {
    Found(Pinned),
    /// There is no sound copy here.
    Lost,
    /// No fact at that offset of the peer's outbox lists it. The peer is not told whether it is here.
    NotListed,
}

impl Zone {
    pub fn artifact_usage(&self) -> Usage {
        self.artifacts.usage()
    }

    pub fn artifact_named(&self, name: &Name) -> Option<Digest> {
        self.artifacts.catalog.resolve(name)
    }

    /// Durably lets a remote client reach an artifact that it has put. It blocks.
    pub fn note_put(&self, artifact: &Pinned, client: &str) -> Result<(), Refusal> {
        let catalog = &self.artifacts.catalog;
        if catalog.was_put_by(artifact.digest, client) {
            return Ok(());
        }
        let mut change = catalog.change();
        change.note_put(artifact.digest, client);
        change.commit()
    }

    pub fn was_put_by(&self, digest: Digest, client: &str) -> bool {
        self.artifacts.catalog.was_put_by(digest, client)
    }

    /// The logs in which a retained fact lists an artifact. It blocks.
    pub fn logs_listing(&self, digest: Digest) -> Vec<LogRef> {
        let mut listing = self.listing.lock();
        // A log that cannot be read has an alert of its own, and the others still count.
        let _ = listing.catch_up(self);
        let places = listing.places(digest).into_iter();
        places
            .map(|((stream, outbox), _)| LogRef { stream, outbox })
            .collect()
    }

    /// Keeps clean-up away from an artifact, unless it is absent or known to be damaged.
    pub fn pin_artifact(&self, digest: Digest) -> Option<Pinned> {
        self.artifacts.pin(digest)
    }

    /// Whether there is a copy that matches its digest. It blocks.
    pub fn has_sound_artifact(&self, digest: Digest) -> Result<bool, Refusal> {
        self.artifacts.has_sound(digest)
    }

    /// Asks a damaged artifact's sources for it. Says whether it is worth waiting for. It blocks.
    pub fn ask_for_artifact(&self, digest: Digest) -> bool {
        heal::ask(self, digest)
    }

    pub fn download(&self, artifact: Pinned, from: u64) -> Download {
        Download::unchecked(&self.artifacts, artifact, from)
    }

    pub fn checked_download(&self, artifact: Pinned) -> Download {
        Download::checked(&self.artifacts, artifact)
    }

    /// It blocks.
    pub fn artifact_for_peer(
        &self,
        stream: &str,
        peer: &str,
        offset: Offset,
        digest: Digest,
    ) -> Result<ForPeer, Refusal> {
        let (layout, before) = (self.layout(), offset.previous());
        let is_moved = || {
            Moved::of(self.table.rows(), stream, peer)
                .skips(before)
                .is_some()
        };
        if layout.neighbour(stream, peer).is_none() || is_moved() {
            return Ok(ForPeer::NotListed);
        }
        // Held first: were the fact trimmed in between, the artifact would pass for lost.
        let pinned = self.artifacts.pin(digest);
        let is_listed = layout.log(stream, LogName::Outbox(peer))?.read(|reader| {
            reader.seek(before);
            let item = reader.next_item()?;
            let item = item.filter(|item| item.end().offset == offset);
            let fact = item.as_ref().and_then(stored_fact);
            Ok(fact.is_some_and(|fact| fact.artifacts().any(|listed| listed == digest)))
        })?;
        Ok(match pinned {
            _ if !is_listed => ForPeer::NotListed,
            Some(pinned) => ForPeer::Found(pinned),
            None => ForPeer::Lost,
        })
    }

    /// A page of names in order, and then of the artifacts that have none; and the `after` of the
    /// next page, which is empty at the end. It blocks.
    pub fn list_artifacts(
        &self,
        bucket: &str,
        after: &[u8],
    ) -> Result<(Vec<Listed>, Vec<u8>), Refusal> {
        sweep::review(self, Instant::now())?;

        let (rows, mut named, mut page) =
            (self.artifacts.catalog.rows(), HashSet::new(), Vec::new());
        let mut offer = |key: &[u8], digest| {
            if *key > *after && page.len() < PAGE_OBJECTS_MAX {
                page.push((key.to_vec(), digest));
            }
        };
        catalog::each_name(rows, bucket, |key, digest| {
            named.insert(digest);
            offer(key, digest);
        });
        if bucket.is_empty() {
            let all = catalog::artifacts(rows).into_iter();
            all.filter(|(digest, _)| !named.contains(digest))
                .for_each(|(digest, _)| offer(&catalog::artifact_key(digest), digest));
        }

        let inventory = self.artifacts.inventory.lock();
        let objects = page.iter().filter_map(|(key, digest)| {
            let entry = inventory.artifacts.get(digest)?;
            Some(Listed {
                name: Name::of_row(key).unwrap_or_default(),
                digest: *digest,
                size: entry.stored.size,
                is_listed: entry.was_listed && entry.unlisted_since.is_none(),
            })
        });
        let next = page.get(PAGE_OBJECTS_MAX - 1).map(|(key, _)| key.clone());
        Ok((objects.collect(), next.unwrap_or_default()))
    }
}
