//! The fingerprints that are in no run yet.

use hashbrown::HashTable;

use super::run::Entry;

/// So many stay in the processor's cache.
const NEWEST_MAX: usize = 768;

/// Each write to a large table misses the cache. Made together, they wait for memory side by side.
#[derive(Default)]
pub struct Recent {
    newest: HashTable<Entry>,
    older: HashTable<Entry>,
}

impl Recent {
    pub fn insert(&mut self, entry: Entry) {
        if self.newest.len() == NEWEST_MAX {
            for entry in self.newest.drain() {
                self.older.insert_unique(entry.0, entry, |it| it.0);
            }
        }
        self.newest.insert_unique(entry.0, entry, |it| it.0);
    }

    pub fn find(&self, fingerprint: u64) -> impl Iterator<Item = &Entry> {
        let alike = (self.older.iter_hash(fingerprint)).chain(self.newest.iter_hash(fingerprint));
        alike.filter(move |entry| entry.0 == fingerprint)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.older.iter().chain(&self.newest)
    }

    pub fn clear(&mut self) {
        self.older.clear();
        self.newest.clear();
    }
}
