//! The reckoning once all has drained. If every fact has made each hop, or is accounted for where
//! it did not, then every acknowledged fact has arrived or is accounted for.

use std::collections::{BTreeMap, BTreeSet};

use bsfg_core::{Offset, fact::Fact, log::Arrival, route::LogName};

use super::{History, Model, Record, history::Entry};
use crate::{Name, plan::Plan};

impl Model {
    pub fn audit(&self, plan: &Plan) {
        let zone = &self.zones[plan.name];
        for (log, history) in &zone.logs {
            self.audit_order(history);
            let Some(peer) = log.peer() else { continue };
            self.audit_hop(plan.name, zone, peer);
        }
        let everyone = (1 << plan.applications.len()) - 1;
        for entry in &zone.logs[&LogName::Inbox].entries {
            let is_seen = entry.seen_by.get() == everyone;
            assert!(is_seen, "{} never gave out {:?}", plan.name, show(entry));
        }
    }

    fn audit_hop(&self, name: Name, source: &Record, peer: Name) {
        let outbox = &source.logs[&LogName::Outbox(peer)];
        let arrived: BTreeSet<_> = self.zones[peer].facts().collect();
        for (offset, entry) in (1..).map(Offset).zip(&outbox.entries) {
            let has_moved = || {
                let mut all = source.logs.values().flat_map(|log| &log.entries);
                all.any(|later| {
                    matches!(later.arrival, Arrival::Moved)
                        && later.fact == entry.fact
                        && later.serial > entry.serial
                })
            };
            // A device keeps no quarantine, so then only its gateway held the fact.
            let died_on_return =
                entry.is_returned.get() && (source.is_harmed() || !outbox.is_retained(offset));
            let is_accounted_for = arrived.contains(&entry.fact)
                || entry.is_reported.get()
                || self.discarded.contains(&entry.fact)
                || died_on_return
                || has_moved();
            assert!(
                is_accounted_for,
                "offset {offset} from {name} to {peer} was lost in silence: {:?}",
                show(entry)
            );
        }
    }

    /// Facts arrive in the order of the log that they were pulled from.
    fn audit_order(&self, history: &History) {
        let mut last = BTreeMap::new();
        for entry in &history.entries {
            if let Arrival::Pulled(via) = entry.arrival
                && !self.disturbed.contains(&entry.fact)
            {
                let before = last.insert(via.link, via.offset);
                assert!(before < Some(via.offset), "{:?} came late", show(entry));
            }
        }
    }
}

fn show(entry: &Entry) -> Option<Fact<'_>> {
    Fact::decode(&entry.bytes).ok()
}
