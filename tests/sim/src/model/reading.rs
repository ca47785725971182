//! What applications and devices may be given, and what may be kept from them.

use bsfg_core::{
    Offset,
    fact::Fact,
    position::{Gap, GapReason},
    route::LogName,
};

use super::{Model, history::Entry};
use crate::Name;

/// Worked out apart from the core's rule.
pub fn has_expired(bytes: &[u8], now_unix_ms: u64) -> bool {
    let fact = Fact::decode_stored(bytes).expect("a fact");
    let age_ms = fact
        .produced_at_unix_ms()
        .map(|at| now_unix_ms.saturating_sub(at));
    fact.valid_for_ms().is_some() && age_ms > fact.valid_for_ms()
}

impl Entry {
    fn see(&self, reader: usize) {
        self.seen_by.update(|seen| seen | 1 << reader);
    }
}

impl Model {
    /// Notes that application number `reader` was given the fact at `offset` of the inbox.
    pub fn read_fact(&mut self, zone: Name, reader: usize, offset: Offset, bytes: &[u8]) {
        let entry = self.history(zone, LogName::Inbox).at(offset);
        assert_eq!(entry.bytes, bytes, "a replay gave another fact");
        entry.see(reader);
    }

    /// Notes a page through `last`, whose reader wants only some facts.
    pub fn read_past(&mut self, zone: Name, reader: usize, last: Offset, wants: fn(&[u8]) -> bool) {
        let entries = &self.history(zone, LogName::Inbox).entries[..last.0 as usize];
        let unseen = entries
            .iter()
            .filter(|entry| entry.seen_by.get() & 1 << reader == 0);
        unseen
            .filter(|entry| !wants(&entry.bytes))
            .for_each(|entry| entry.see(reader));
    }

    /// A new consumer is owed nothing that has been trimmed.
    pub fn consumer_added(&mut self, zone: Name, reader: usize) {
        let inbox = self.history(zone, LogName::Inbox);
        let trimmed = inbox.entries.iter().take(inbox.trimmed.0 as usize);
        trimmed.for_each(|entry| entry.see(reader));
    }

    pub fn read_gap(&mut self, zone: Name, reader: usize, gap: Gap, now_unix_ms: Option<u64>) {
        let record = &self.zones[zone];
        let is_lossy = record.is_harmed() || record.drops_oldest.contains(&LogName::Inbox);
        for entry in record.logs[&LogName::Inbox].within(gap) {
            let has_cause = match gap.reason {
                GapReason::Expired => now_unix_ms.is_some_and(|now| has_expired(&entry.bytes, now)),
                _ => is_lossy,
            };
            assert!(
                has_cause,
                "a gap without a cause in {zone}'s inbox: {gap:?}"
            );
            entry.see(reader);
        }
    }

    /// Takes a zone's report of facts that it has withheld.
    pub fn expired(&mut self, (zone, log): (Name, LogName<'static>), gap: Gap, now_unix_ms: u64) {
        for entry in self.history(zone, log).within(gap) {
            assert!(
                has_expired(&entry.bytes, now_unix_ms),
                "{zone} withheld a valid fact"
            );
            entry.is_expired.set(true);
        }
    }
}
