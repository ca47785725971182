//! All that one log has ever held, which the log itself must agree with.

use std::{cell::Cell, collections::BTreeSet, rc::Rc};

use bsfg_core::{
    Offset, Refusal,
    journal::{Item, Reader, View},
    log::{Appended, Arrival},
    position::{Gap, GapReason},
    storage::StorageError,
};

use crate::Name;

/// What stays the same of a fact when it is retried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FactId {
    pub key: usize,
    pub content: usize,
}

#[derive(Debug)]
pub struct Entry {
    pub fact: FactId,
    pub bytes: Vec<u8>,
    pub arrival: Arrival,
    /// If it was pulled: its source, and its offset in that zone's outbox, whichever siding it took.
    pub rank: Option<(Name, Offset)>,
    /// Orders the entries of all logs.
    pub serial: u64,
    /// Its peer's operator was told that it will not arrive.
    pub is_reported: Cell<bool>,
    /// A device would not take it.
    pub is_returned: Cell<bool>,
    /// Its zone's operator was told that it has expired.
    pub is_expired: Cell<bool>,
    /// A bit for each application that got it, or a gap in its place.
    pub seen_by: Cell<u8>,
}

/// What a log's consumers had confirmed when it was damaged.
#[derive(Clone, Debug)]
pub struct Wound {
    pub confirmed: Offset,
    /// Facts that had already been given cause to be sent again.
    pub disturbed: BTreeSet<FactId>,
}

/// Clones share their entries, since what was once reported stays reported after a restore.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// From offset 1, trimmed and staged entries included.
    pub entries: Vec<Rc<Entry>>,
    /// Staged entries that a recovery did not find, with their offsets.
    pub torn: Vec<(u64, Rc<Entry>)>,
    /// The last offset that readers could see.
    pub shown: Offset,
    pub trimmed: Offset,
    /// The run that took another route, whose copies here are no longer duplicates.
    pub moved: bsfg_core::zone::state::Moved,
    /// How many records may be damaged, and those that are.
    pub flips: usize,
    pub damaged: Vec<Offset>,
    /// The damage that healing must make good.
    pub wound: Option<Wound>,
}

impl History {
    pub fn at(&self, offset: Offset) -> &Entry {
        let entry = self.entries.get(offset.previous().0 as usize);
        entry.unwrap_or_else(|| panic!("offset {offset} was never appended"))
    }

    pub fn within(&self, gap: Gap) -> impl Iterator<Item = &Entry> {
        (gap.first.0..=gap.last.0).map(|offset| self.at(Offset(offset)))
    }

    pub fn has(&self, fact: FactId) -> bool {
        self.entries.iter().any(|entry| entry.fact == fact)
    }

    pub fn is_retained(&self, offset: Offset) -> bool {
        offset > self.trimmed && !self.damaged.contains(&offset)
    }

    /// The facts that damage took before they were confirmed, with their offsets.
    pub fn lost(&self) -> impl Iterator<Item = (Offset, &Entry)> {
        let is_owed = |offset: &&Offset| {
            (self.wound.as_ref()).is_some_and(|wound| **offset > wound.confirmed)
        };
        self.damaged
            .iter()
            .filter(is_owed)
            .map(|&offset| (offset, self.at(offset)))
    }

    pub fn observe(&mut self, view: &View) {
        self.shown = self.shown.max(view.head().offset);
        self.trimmed = self.trimmed.max(view.base().offset);
    }

    /// Append is idempotent for as long as the first copy is retained.
    pub fn check_answer(&self, fact: FactId, arrival: Arrival, answer: &Result<Appended, Refusal>) {
        let retained = (self.trimmed.0 + 1..=self.entries.len() as u64)
            .map(Offset)
            .filter(|offset| self.moved.skips(offset.previous()).is_none())
            .filter(|&offset| {
                !matches!(arrival, Arrival::SetAside(_)) || self.at(offset).fact == fact
            })
            .find(|&offset| self.at(offset).fact.key == fact.key && self.is_retained(offset));
        let (first, is_same) = match *answer {
            Ok(Appended { offset, duplicate }) if !duplicate => {
                let next = self.entries.len() as u64 + 1;
                assert_eq!(offset.0, next, "an offset was skipped or given twice");
                let is_new = retained.is_none() || matches!(arrival, Arrival::Moved);
                return assert!(is_new, "a retained fact was appended again");
            }
            Ok(Appended { offset, .. }) => (offset, true),
            Err(Refusal::ConflictingDuplicate { first }) => (first, false),
            Err(_) => return,
        };
        let stored = self.at(first).fact;
        assert_eq!((stored.key, stored == fact), (fact.key, is_same));
        let is_first = retained.is_none_or(|retained| first <= retained);
        assert!(is_first, "a duplicate was not given its first offset");
    }

    /// A recovered log has all that it ever showed, unchanged, and nothing that it was not given.
    pub fn check_recovered(&mut self, reader: &mut Reader<'_>) -> Result<(), StorageError> {
        let head = reader.view().head().offset;
        assert!(head >= self.shown, "facts that were shown are gone");
        let kept = self.entries.len().min(head.0 as usize);
        (self.torn).extend((head.0 + 1..).zip(self.entries.drain(kept..)));
        self.trimmed = self.trimmed.max(reader.view().base().offset);
        reader.seek(self.trimmed);
        while let Some(item) = reader.next_item()? {
            let offset = item.end().offset;
            match item {
                Item::Record(record) => {
                    if offset > self.shown && self.wound.is_some() {
                        self.revive(offset, record.payload);
                    }
                    assert_eq!(record.payload, self.at(offset).bytes);
                }
                Item::Gap(gap, _) => {
                    assert_eq!(gap.reason, GapReason::Damaged);
                    for offset in (gap.first.0..=gap.last.0).map(Offset) {
                        if self.is_retained(offset) {
                            self.damaged.push(offset);
                        }
                    }
                }
            }
        }
        assert_eq!(head.0, self.entries.len() as u64, "a torn fact came back");
        assert!(self.damaged.len() <= self.flips, "damage without a cause");
        self.shown = head;
        Ok(())
    }

    /// An unfinished segment can pass for a finished one when the one before it is lost. That brings
    /// back a fact that was never acknowledged, at an offset that was never shown.
    fn revive(&mut self, offset: Offset, bytes: &[u8]) {
        let index = offset.previous().0 as usize;
        let is_it = |(at, entry): &&(u64, Rc<Entry>)| *at == offset.0 && entry.bytes == bytes;
        if (self.entries.get(index)).is_none_or(|entry| entry.bytes != bytes)
            && let Some((_, entry)) = self.torn.iter().rfind(is_it)
        {
            self.entries.truncate(index);
            self.entries.push(entry.clone());
        }
    }
}
