//! The reckoning once all has drained. If every fact has made each hop, or is accounted for where
//! it did not, then every acknowledged fact has arrived or is accounted for.

use std::collections::{BTreeMap, BTreeSet};

use bsfg_core::{
    Offset,
    evidence::Manifest,
    fact::Fact,
    log::Arrival,
    route::{LogName, lies_in},
    zone::siding::peer_of,
};

use super::{History, Model, Record, history::Entry};
use crate::{Name, plan::Plan};

impl Model {
    pub fn audit(&self, plan: &Plan) {
        let zone = &self.zones[plan.name];
        for (log, history) in &zone.logs {
            self.audit_order(history);
            if self.is_plain(plan.name) && !zone.drops_oldest.contains(log) {
                self.audit_healing(plan.name, *log, history);
            }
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
        let arrived: BTreeSet<_> = self.zones[peer_of(peer)].facts().collect();
        for (offset, entry) in (1..=outbox.shown.0).map(Offset).zip(&outbox.entries) {
            // A siding that has the fact already takes no second copy.
            let is_its_copy = |other: &Entry| {
                peer == peer_of(peer) && matches!(other.arrival, Arrival::SetAside(_))
            };
            let has_moved = || {
                let mut all = source.logs.values().flat_map(|log| &log.entries);
                all.any(|later| {
                    matches!(later.arrival, Arrival::Moved | Arrival::SetAside(_))
                        && later.fact == entry.fact
                        && (later.serial > entry.serial || is_its_copy(later))
                })
            };
            // A device keeps no quarantine, so then only its gateway held the fact.
            let died_on_return =
                entry.is_returned.get() && (source.is_harmed() || !outbox.is_retained(offset));
            // A manifest takes no place in the zone that it is for.
            let is_absorbed = show(entry).is_some_and(|fact| {
                Manifest::of(&fact).is_some() && lies_in(fact.to_zone(), peer_of(peer))
            });
            let is_accounted_for = arrived.contains(&entry.fact)
                || is_absorbed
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

    /// A lost fact comes again, if it came from a gateway that still has it.
    fn audit_healing(&self, name: Name, log: LogName<'_>, history: &History) {
        for (offset, entry) in history.lost() {
            let Arrival::Pulled(via) = entry.arrival else {
                continue;
            };
            let (source, outbox) = self.source_of(name, via.link);
            let is_owed = ![name, source].iter().any(|zone| zone.contains('/'))
                && outbox.is_retained(via.offset)
                && show(entry).is_some_and(|fact| fact.artifacts().len() == 0);
            let others = history
                .entries
                .iter()
                .filter(|other| other.fact.key == entry.fact.key);
            let has_left = |peer| self.zones[peer].facts().any(|fact| fact == entry.fact);
            let is_made_good = others.count() > 1
                || log.peer().is_some_and(has_left)
                || self.discarded.contains(&entry.fact)
                || entry.is_returned.get();
            assert!(
                !is_owed || is_made_good,
                "{name} never healed offset {offset} of {log:?}: {:?}",
                show(entry)
            );
        }
    }

    /// Facts arrive in the order of the log that they were pulled from, and those of one flow in
    /// the order of its source's outbox, whether or not they were set aside.
    fn audit_order(&self, history: &History) {
        let (mut last, mut last_of_flow) = (BTreeMap::new(), BTreeMap::new());
        for entry in &history.entries {
            if let Arrival::Pulled(via) = entry.arrival
                && !self.disturbed.contains(&entry.fact)
            {
                let before = last.insert(via.link, via.offset);
                assert!(before < Some(via.offset), "{:?} came late", show(entry));
                if let Some(((source, rank), fact)) = entry.rank.zip(show(entry)) {
                    let before =
                        last_of_flow.insert((source, fact.from_zone(), fact.to_zone()), rank);
                    assert!(before < Some(rank), "{fact:?} was overtaken in its flow");
                }
            }
        }
    }
}

fn show(entry: &Entry) -> Option<Fact<'_>> {
    Fact::decode(&entry.bytes).ok()
}
