//! Whether what a destination says of signed facts is true. Nobody lies in these histories.
//!
//! | Alarm | It is true, or excused, if |
//! |---|---|
//! | a fact is missing | it is not in the destination's history; or a copy of it lies in a link's gap; or that zone's table was damaged; or it was sent twice, and its first copy has been trimmed |
//! | the same, of a fact that a crash kept from being written | the origin has since been restored or damaged, or a gap may have swallowed its word of that |
//! | a fact is unproven | a gap, damage or a quarantine has parted it from its manifest; or routes, a rewind or a restore have had it sent without that |

use std::collections::{BTreeMap, VecDeque};

use bsfg_core::{
    Offset,
    evidence::{Ledger, Manifest, Point},
    fact::Fact,
};

use super::{FactId, Model};
use crate::Name;

#[derive(Default)]
pub(super) struct Signed {
    /// Each with the serial of its entry in the origin's outbox. An epoch is of one flow.
    facts: BTreeMap<Point, (FactId, u64)>,
    /// The numbers of the facts that are to follow the last manifest.
    listed: VecDeque<Point>,
    /// Whether any fact or manifest has been lost, or kept back, between two zones.
    pub has_losses: bool,
}

impl Model {
    /// Takes a manifest, or a fact that it lists, just before that is [appended](Self::appended).
    pub fn signed(&mut self, fact: &Fact<'_>, is_staged: bool) {
        if let Some(manifest) = Manifest::of(fact) {
            self.signed.listed = manifest.entries().map(|(point, ..)| point).collect();
        } else {
            let point = self.signed.listed.pop_front().expect("a listed fact");
            let entry = (self.identify(fact), self.serial + u64::from(is_staged));
            let is_new = self.signed.facts.insert(point, entry).is_none();
            assert!(is_new || self.has_impostor, "a number was given out twice");
        }
    }

    pub(super) fn check_unproven(&self, zone: Name) {
        let is_excused = self.signed.has_losses
            || (self.zones.values()).any(|zone| zone.is_muddled || zone.is_harmed());
        assert!(is_excused, "{zone} takes an honest fact for a forged one");
    }

    /// Whether a link has reported a copy of it as lost, or an operator has dropped one.
    fn is_given_up(&self, fact: FactId) -> bool {
        let logs = self.zones.values().flat_map(|zone| zone.logs.values());
        let mut entries = logs.flat_map(|log| &log.entries);
        self.discarded.contains(&fact) || entries.any(|it| it.fact == fact && it.is_reported.get())
    }

    pub fn audit_ledger(&self, [origin, zone]: [Name; 2], ledger: &Ledger) {
        let (source, record) = (&self.zones[origin], &self.zones[zone]);
        let is_lossy = self.signed.has_losses || self.zones.values().any(|it| it.is_harmed());
        for span in ledger.owed_spans().filter(|_| !record.is_damaged) {
            for count in span.after + 1..=span.through {
                let epoch = span.epoch;
                let signed = self.signed.facts.get(&Point { epoch, count });
                let is_written = signed.is_some_and(|&(_, serial)| {
                    let mut entries = source.logs.values().flat_map(|log| &log.entries);
                    entries.any(|entry| entry.serial == serial)
                });
                assert!(is_written || is_lossy, "{zone} misses what never was");
                let Some(&(fact, _)) = signed.filter(|(fact, _)| !self.is_given_up(*fact)) else {
                    continue;
                };
                for log in record.logs.values() {
                    let Some(at) = log.entries.iter().position(|entry| entry.fact == fact) else {
                        continue;
                    };
                    let is_gone = !log.is_retained(Offset(at as u64 + 1));
                    let is_excused = self.disturbed.contains(&fact) && (is_gone || is_lossy);
                    assert!(is_excused, "{zone} misses {count} of {epoch}, which it has");
                }
            }
        }
    }
}
