//! Clean-up: removes the artifacts that no fact lists, and what is left of transfers.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use bsfg_base::clock::tick;
use bsfg_base::{AlertCode, Refusal};
use bsfg_core::fact::Digest;
use bsfg_store::artifact::inventory::{Entry, Orphan, Unreferenced};
use bsfg_store::artifact::storage_failed;
use bsfg_store::{Failure, SharedLog};
use serde_json::json;

use super::adopt::adopt;
use super::heal;
use crate::{Zone, audit};

const PAUSE: std::ops::Range<Duration> = Duration::from_secs(1)..Duration::from_secs(30);
/// A pause is this many times as long as the sweep before it, so a large store costs little CPU.
const PAUSE_RATIO: u32 = 100;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Need {
    Routine,
    /// Something does not fit, so whatever is kept only in case goes early.
    Room,
}

/// Runs until it is dropped. It writes only when something has changed, and reads no log in a zone
/// that has no artifacts.
pub async fn run_maintenance(zone: &Zone) {
    loop {
        let began = Instant::now();
        zone.blocking(move |zone| sweep(zone, Need::Routine, began))
            .await;
        match PAUSE_RATIO * began.elapsed() {
            pause if pause <= PAUSE.start => tick(PAUSE.start).await,
            pause => tokio::time::sleep(pause.min(PAUSE.end)).await,
        }
    }
}

/// Frees what no fact lists any more, after `trimmed` has made way or before any log has. It blocks.
pub fn reclaim(zone: &Zone, trimmed: Option<&SharedLog>) {
    let inventory = zone.artifacts.inventory.lock();
    if trimmed.map_or(!inventory.is_blank(), |log| inventory.is_listed_in(log)) {
        drop(inventory);
        sweep(zone, Need::Room, Instant::now());
    }
}

/// It blocks. A failure becomes an alert.
pub(super) fn sweep(zone: &Zone, need: Need, now: Instant) {
    let limits = zone.layout().config.artifacts.limits();
    let sweep = Sweep {
        zone,
        need,
        now,
        grace: limits.grace,
    };
    // Each step is tried whatever came of the others, since the room that it frees may mend them.
    let reviewed = review(zone, now).and_then(|()| adopt(zone));
    let is_reviewed = reviewed.is_ok();
    let outcomes = [
        reviewed,
        sweep.expire(),
        sweep.remove_unreferenced(is_reviewed),
        sweep.check_damaged(),
        sweep.save_rows(),
    ];
    let failure = outcomes.into_iter().find_map(Result::err);
    let damaged = {
        let mut inventory = zone.artifacts.inventory.lock();
        inventory.failure = failure.map(|refusal| refusal.to_string());
        inventory.count_totals(limits, now);
        inventory.damaged()
    };
    for digest in damaged.into_iter().filter(|_| need == Need::Routine) {
        heal::ask(zone, digest);
    }
}

/// Finds out which artifacts are listed just now, and starts the grace period of the others.
pub(super) fn review(zone: &Zone, now: Instant) -> Result<(), Refusal> {
    let store = &zone.artifacts;
    if store.inventory.lock().is_blank() && !store.catalog.was_damaged() {
        return Ok(());
    }
    let mut listing = zone.listing.lock();
    listing.catch_up(zone)?;
    let layout = zone.layout();
    let spare_through = layout
        .logs()
        .filter(|(_, log)| !log.view().segments().is_empty());
    let spare_through = spare_through.map(|(stream, log)| {
        (
            (log.stream.clone(), log.peer.clone()),
            zone.spare_through(stream, log),
        )
    });
    let spare_through = spare_through.collect();
    let mut inventory = store.inventory.lock();
    let is_absent = |digest: &Digest| !inventory.artifacts.contains_key(digest);
    let absent = listing.in_logs().filter(is_absent).collect();
    inventory.absent = absent;
    for (digest, entry) in &mut inventory.artifacts {
        if listing.lists(*digest) {
            entry.is_stale |= !entry.was_listed;
            (entry.was_listed, entry.unlisted_since) = (true, None);
        } else {
            entry.unlisted_since.get_or_insert(now);
        }
    }
    inventory.holdings = listing.holdings(&inventory, &spare_through);
    Ok(())
}

struct Sweep<'a> {
    zone: &'a Zone,
    need: Need,
    now: Instant,
    grace: Duration,
}

impl Sweep<'_> {
    fn is_due(&self, entry: &Entry) -> bool {
        let may_go_early = self.need == Need::Room && entry.was_listed && !entry.is_promised;
        let time = entry.unlisted_for(self.now);
        !entry.is_pinned() && time.is_some_and(|time| may_go_early || time >= self.grace)
    }

    /// Takes the artifacts that are due out of the inventory, and makes their media spare.
    fn expire(&self) -> Result<(), Refusal> {
        let (zone, inventory) = (self.zone, &self.zone.artifacts.inventory);
        let mark = {
            let mut inventory = inventory.lock();
            if !inventory.artifacts.values().any(|entry| self.is_due(entry)) {
                return Ok(());
            }
            inventory.mark()
        };
        // Any fact that claimed an artifact before the mark is now either in its log or gone for
        // good, and the second review finds it. Any that claims one later leaves a trace.
        for (_, log) in zone.layout().logs() {
            if let Some(failure) = log.failure().filter(Failure::is_hung) {
                return Err(storage_failed(format!("{log} {failure}")));
            }
            log.flush()
                .map_err(|_| storage_failed(log.medium.last_error()))?;
        }
        review(zone, self.now)?;
        let expired: Vec<_> = {
            let artifacts = &mut inventory.lock().artifacts;
            let may_go = |entry: &Entry| self.is_due(entry) && !entry.was_pinned_since(mark);
            artifacts.extract_if(|_, entry| may_go(entry)).collect()
        };
        for (digest, entry) in expired {
            let spare = Unreferenced {
                row: Some(digest),
                ..Unreferenced::default()
            };
            let mut locked = inventory.lock();
            locked
                .unreferenced
                .insert(entry.stored.medium.clone(), spare);
            if entry.was_listed {
                let spare_bytes = &mut locked.holdings.spare_bytes;
                *spare_bytes = spare_bytes.saturating_sub(entry.stored.size);
            }
            drop(locked);
            if !entry.was_listed {
                self.report_expiry(digest, entry.stored.size);
            }
        }
        Ok(())
    }

    fn report_expiry(&self, digest: Digest, size: u64) {
        let object = json!({ "digest": digest.to_string(), "size": size });
        let _ = audit::Change::new("artifact_expired", "clean-up", &object).store(&self.zone.table);
        if self.need == Need::Routine {
            self.zone.record_changes();
        }
        let what = "artifacts that no fact ever listed were removed; the audit stream names them";
        self.zone
            .report(AlertCode::ArtifactExpired, "", None, what.into());
    }

    /// Rows go before bytes, so that a crash leaves no row that promises what is gone.
    fn remove_unreferenced(&self, is_reviewed: bool) -> Result<(), Refusal> {
        let inventory = &self.zone.artifacts.inventory;
        let is_awaited = |since| self.need == Need::Routine && self.now - since < self.grace;
        let due: Vec<_> = {
            let mut inventory = inventory.lock();
            // A medium without a row may be all that is left of what a fact lists.
            let keeps_orphans = !is_reviewed || !inventory.absent.is_empty();
            let is_kept = |orphan: Option<Orphan>| keeps_orphans && orphan.is_some();
            let due = inventory.unreferenced.extract_if(|_, spare| {
                !is_kept(spare.orphan) && !spare.since.is_some_and(is_awaited)
            });
            due.map(|(medium, spare)| (medium, spare.row)).collect()
        };
        let saved = self.save(due.iter().filter_map(|(_, row)| *row).collect());
        let mut outcome = saved.clone();
        for (medium, row) in due {
            let removed = match row {
                Some(_) if saved.is_err() => saved.clone(),
                _ => self.zone.backend.remove(&medium).map_err(storage_failed),
            };
            if removed.is_ok() {
                inventory.lock().release(&medium);
            } else {
                let spare = Unreferenced {
                    row,
                    ..Unreferenced::default()
                };
                inventory.lock().unreferenced.insert(medium, spare);
                outcome = removed;
            }
        }
        outcome
    }

    /// A damaged artifact may be sound again: its files were put back, or its disk has recovered.
    fn check_damaged(&self) -> Result<(), Refusal> {
        if self.need == Need::Room {
            return Ok(());
        }
        let store = &self.zone.artifacts;
        let due: Vec<_> = {
            let inventory = store.inventory.lock();
            let damaged = inventory.artifacts.values().filter(|it| it.is_damaged);
            let due = damaged.filter(|entry| !entry.was_checked_lately(self.now));
            due.map(|entry| entry.stored.clone()).collect()
        };
        due.iter()
            .try_for_each(|pinned| store.check(pinned, self.now).map(drop))
    }

    fn save_rows(&self) -> Result<(), Refusal> {
        let inventory = self.zone.artifacts.inventory.lock();
        let stale = inventory.artifacts.iter().filter(|(_, it)| it.is_stale);
        let stale = stale.map(|(digest, _)| *digest).collect();
        drop(inventory);
        self.save(stale)
    }

    /// Makes the catalog say of these artifacts what the inventory does.
    fn save(&self, digests: HashSet<Digest>) -> Result<(), Refusal> {
        let store = &self.zone.artifacts;
        if digests.is_empty() {
            return Ok(());
        }
        let (mut change, mut gone) = (store.catalog.change(), HashSet::new());
        for &digest in &digests {
            match store.inventory.lock().artifacts.get_mut(&digest) {
                Some(entry) => {
                    change.set(digest, &entry.row());
                    entry.is_stale = false;
                }
                None => _ = gone.insert(digest),
            }
        }
        change.remove(&gone);
        change.commit().inspect_err(|_| {
            for (digest, entry) in &mut store.inventory.lock().artifacts {
                entry.is_stale |= digests.contains(digest);
            }
        })
    }
}
