//! The fingerprints that are in no run yet.

use std::io;

use bsfg_core::Offset;
use hashbrown::HashTable;
use memmap2::MmapMut;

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

    /// Sorts them in mapped memory. The allocator would keep as much for every thread that has done so.
    pub fn sorted(&self) -> io::Result<impl ExactSizeIterator<Item = Entry> + use<>> {
        let count = self.older.len() + self.newest.len();
        let mut map = MmapMut::map_anon(count * size_of::<u128>())?;
        let words = map.as_chunks_mut().0;
        for (word, entry) in words.iter_mut().zip(self.older.iter().chain(&self.newest)) {
            *word = (u128::from(entry.0) << 64 | u128::from(entry.1.0)).to_ne_bytes();
        }
        words.sort_unstable_by_key(|word| u128::from_ne_bytes(*word));
        Ok((0..count).map(move |index| {
            let word = u128::from_ne_bytes(map.as_chunks().0[index]);
            ((word >> 64) as u64, Offset(word as u64))
        }))
    }

    pub fn clear(&mut self) {
        self.older.clear();
        self.newest.clear();
    }
}
