//! Which artifacts the retained facts list, learnt by reading the logs behind their writers.
//!
//! Nothing of this is stored, so no crash or restore can leave it wrong.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use bsfg_base::Refusal;
use bsfg_core::Offset;
use bsfg_core::fact::{Digest, Fact};
use bsfg_core::journal::Reader;
use bsfg_core::log::stored_fact;
use bsfg_core::position::Position;
use bsfg_core::storage::StorageError;
use bsfg_store::artifact::inventory::{Holdings, Inventory, LogKey};
use bsfg_store::artifact::storage_failed;
use bsfg_store::copy::{examine, explain};
use bsfg_store::scratch::RECORDS;
use bsfg_store::{Backend, LOGS, log_medium};

use crate::{Layout, Zone};

#[derive(Default)]
pub struct Listing {
    logs: HashMap<LogKey, LogScan>,
    quarantined: HashSet<Digest>,
    /// In the logs of streams that are kept, but no longer configured.
    unserved: HashSet<Digest>,
    layout: Weak<Layout>,
}

/// How far one log has been read.
#[derive(Default)]
pub(super) struct LogScan {
    base: Position,
    through: Offset,
    /// The last fact that lists each.
    pub listed: HashMap<Digest, Offset>,
}

impl Listing {
    /// As of the last [`Self::catch_up`], if that succeeded.
    pub fn lists(&self, digest: Digest) -> bool {
        let is_in = |scan: &LogScan| scan.listed.contains_key(&digest);
        self.logs.values().any(is_in)
            || self.quarantined.contains(&digest)
            || self.unserved.contains(&digest)
    }

    /// What the logs list, with repeats. Unlike the quarantine, they take no fact without its artifacts.
    pub fn in_logs(&self) -> impl Iterator<Item = Digest> {
        let served = self.logs.values().flat_map(|scan| scan.listed.keys());
        served.chain(&self.unserved).copied()
    }

    pub fn in_quarantine(&self) -> impl Iterator<Item = Digest> {
        self.quarantined.iter().copied()
    }

    /// Takes in every fact that was committed before the call. It blocks, the first time for as
    /// long as it takes to read all logs.
    pub fn catch_up(&mut self, zone: &Zone) -> Result<(), Refusal> {
        // A fact that is rerouted could slip from a log yet to be read into one that has been. It
        // leaves the first only by trimming, or with its whole outbox, so then all are read on.
        while self.advance(zone, &zone.layout())?
            || !self.layout.ptr_eq(&Arc::downgrade(&zone.layout()))
        {}
        self.quarantined.clear();
        for kept in zone.quarantined() {
            let listed = Fact::decode(&kept.bytes).map(|fact| fact.artifacts());
            self.quarantined.extend(listed.into_iter().flatten());
        }
        Ok(())
    }

    /// The last fact in each log that lists an artifact.
    pub fn places(&self, digest: Digest) -> Vec<(LogKey, Offset)> {
        let place =
            |(log, scan): (&LogKey, &LogScan)| Some((log.clone(), *scan.listed.get(&digest)?));
        self.logs.iter().filter_map(place).collect()
    }

    /// `spare_through` gives the offset through which a log's facts would make way.
    pub fn holdings(
        &self,
        inventory: &Inventory,
        spare_through: &HashMap<LogKey, Offset>,
    ) -> Holdings {
        let size = |digest: &Digest| {
            inventory
                .artifacts
                .get(digest)
                .map_or(0, |entry| entry.stored.size)
        };
        let (mut holdings, mut pinned) = (Holdings::default(), &self.quarantined | &self.unserved);
        for (log, scan) in self.logs.iter().filter(|(_, scan)| !scan.listed.is_empty()) {
            let kept = scan
                .listed
                .iter()
                .filter(|(_, offset)| Some(*offset) > spare_through.get(log));
            let kept = kept.map(|(digest, _)| digest);
            holdings
                .by_log
                .insert(log.clone(), kept.clone().map(size).sum());
            pinned.extend(kept);
        }
        let entries = inventory.artifacts.iter();
        let spare = entries.filter(|(digest, entry)| {
            entry.was_listed && !entry.is_promised && !pinned.contains(digest)
        });
        holdings.spare_bytes = spare.map(|(digest, _)| size(digest)).sum();
        holdings
    }

    /// Says whether any log had been trimmed since it was last read.
    fn advance(&mut self, zone: &Zone, layout: &Arc<Layout>) -> Result<bool, Refusal> {
        let (mut is_trimmed, mut outcome) = (false, Ok(()));
        if !self.layout.ptr_eq(&Arc::downgrade(layout)) {
            self.unserved = unserved(&*zone.backend, layout).map_err(storage_failed)?;
            self.logs
                .retain(|(stream, peer), _| layout.log(stream, peer.as_deref().into()).is_ok());
            self.layout = Arc::downgrade(layout);
        }
        for (_, log) in layout.logs() {
            let name = (log.stream.clone(), log.peer.clone());
            let (scan, view) = (self.logs.entry(name).or_default(), log.view());
            if (scan.base, scan.through) != (view.base(), view.head().offset) {
                let before = scan.base;
                let read = log.read(|reader| scan.follow(reader));
                outcome = outcome.and(read.map_err(|_| storage_failed(log.medium.last_error())));
                is_trimmed |= scan.base != before;
            }
        }
        outcome.map(|()| is_trimmed)
    }
}

fn unserved(backend: &dyn Backend, layout: &Layout) -> anyhow::Result<HashSet<Digest>> {
    let logs = layout.logs();
    let served: HashSet<_> = logs
        .map(|(_, log)| log_medium(&log.stream, log.name()))
        .collect();
    let mut listed = HashSet::new();
    for name in backend.names()? {
        if name.starts_with(LOGS) && !served.contains(&name) {
            listed.extend(LogScan::of_medium(backend, &name)?.listed.into_keys());
        }
    }
    Ok(listed)
}

impl LogScan {
    /// Reads a log that this process does not write, though another may.
    pub fn of_medium(backend: &dyn Backend, name: &str) -> anyhow::Result<Self> {
        let (medium, mut scan) = (backend.medium(name), Self::default());
        let view = examine(&medium)?.view;
        let (mut source, mut window) = (medium.clone().reader(), RECORDS.take());
        scan.follow(&mut Reader::new(&view, &mut *source, &mut window))
            .map_err(explain(&medium))?;
        Ok(scan)
    }

    fn follow(&mut self, reader: &mut Reader<'_>) -> Result<(), StorageError> {
        let base = reader.view().base();
        if base.log != self.base.log {
            *self = Self::default();
        }
        if base != self.base {
            self.listed.retain(|_, offset| *offset > base.offset);
            (self.base, self.through) = (base, self.through.max(base.offset));
        }
        reader.seek(self.through);
        while let Some(item) = reader.next_item()? {
            self.through = item.end().offset;
            if let Some(fact) = stored_fact(&item) {
                let listed = fact.artifacts().map(|digest| (digest, self.through));
                self.listed.extend(listed);
            }
        }
        Ok(())
    }
}
