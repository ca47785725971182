//! Which files have been read, and how far.
//!
//! A file is known by what it holds. It is one that we have read if it starts with all that we read
//! of that one, and has its name or its inode. So rotation repeats nothing, and an equal header
//! hides nothing.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::time::Duration;

use bsfg_base::os::open::FileExt;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use super::listing::{Listing, Stamp};
use crate::runtime::{Link, Trouble};

/// So many files are remembered after they have gone.
const GONE_MAX: usize = 10_000;
/// A file that comes under the name of one that has been gone for so long is another.
const GONE_TIME: Duration = Duration::from_secs(10);
/// So many earlier files of one name are tried.
const NAMESAKES_MAX: usize = 16;

/// The start of a file.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Prefix {
    pub bytes: u64,
    digest: [u8; 16],
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Entry {
    /// Empty once another file has the name, or we have removed it.
    pub name: OsString,
    /// What `{file}` is, whatever it is renamed to.
    pub first_name: String,
    /// How many files have had that first name, this one included.
    pub generation: u32,
    pub stamp: Stamp,
    pub prefix: Prefix,
    /// The last line whose fact is durable.
    pub line: u64,
    pub progress: Progress,
    /// How many lines were refused, and why the first was.
    pub refused: Option<(u64, String)>,
    /// Why it could not be read to its end.
    pub stop: Option<String>,
    /// A digest of the keys under which it was read.
    pub keys: u32,
}

/// How far the file has been read, as it was at its stamp.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Progress {
    #[default]
    Begun,
    /// All but what its writer may yet add to.
    Growing,
    Whole,
}

#[derive(Default)]
pub struct Ledger {
    entries: BTreeMap<u64, Entry>,
    by_name: HashMap<OsString, u64>,
    by_first_name: HashMap<String, Vec<u64>>,
    by_identity: HashMap<(u64, u64), u64>,
    gone_since: BTreeMap<u64, Instant>,
    unsaved: HashSet<u64>,
}

impl Entry {
    pub fn trouble(&self) -> Option<String> {
        let refused = self
            .refused
            .as_ref()
            .map(|(count, first)| format!("{count} lines refused, first {first}"));
        self.stop.clone().or(refused)
    }
}

impl Ledger {
    pub async fn load(link: &Link<'_>) -> Result<Self, Trouble> {
        let mut ledger = Self::default();
        for (key, entry) in link.marks::<Entry>().await? {
            ledger.put(key.parse().unwrap_or_default(), entry);
        }
        ledger.unsaved = HashSet::new();
        Ok(ledger)
    }

    pub async fn save(&mut self, link: &Link<'_>) -> Result<(), Trouble> {
        const MARKS_MAX: usize = 2000;
        for ids in Vec::from_iter(self.unsaved.drain()).chunks(MARKS_MAX) {
            link.set_marks(
                ids.iter()
                    .map(|id| (format!("{id:012}"), self.entries.get(id))),
            )
            .await?;
        }
        Ok(())
    }

    pub fn named(&self, name: &OsStr) -> Option<(u64, &Entry)> {
        self.by_name.get(name).map(|id| (*id, &self.entries[id]))
    }

    /// Whether the file with this inode has been read before, under any name.
    pub fn has_read(&self, stamp: Stamp) -> bool {
        self.by_identity.contains_key(&stamp.identity)
    }

    pub fn put(&mut self, id: u64, entry: Entry) {
        match self.entries.get(&id) {
            Some(old) => {
                self.by_name.remove(&old.name);
                self.by_identity.remove(&old.stamp.identity);
            }
            None => self
                .by_first_name
                .entry(entry.first_name.clone())
                .or_default()
                .push(id),
        }
        if !entry.name.is_empty()
            && let Some(displaced) = self.by_name.insert(entry.name.clone(), id)
        {
            self.entries
                .entry(displaced)
                .and_modify(|it| it.name.clear());
            self.unsaved.insert(displaced);
        }
        self.by_identity.insert(entry.stamp.identity, id);
        self.gone_since.remove(&id);
        self.entries.insert(id, entry);
        self.unsaved.insert(id);
    }

    /// An id and an entry for a file that is none of those before.
    pub fn new_entry(&self, first_name: String) -> (u64, Entry) {
        let last = self
            .by_first_name
            .get(&first_name)
            .and_then(|ids| ids.last());
        let entry = Entry {
            generation: last.map_or(0, |id| self.entries[id].generation) + 1,
            first_name,
            ..Entry::default()
        };
        (
            self.entries.last_key_value().map_or(0, |(id, _)| id + 1),
            entry,
        )
    }

    /// The entries that a file may be, if it starts with their prefixes.
    pub fn candidates(
        &self,
        (name, base): (&OsStr, &str),
        stamp: Stamp,
        listing: &Listing,
    ) -> Vec<(u64, Entry)> {
        let namesakes = self
            .by_first_name
            .get(base)
            .into_iter()
            .flatten()
            .rev()
            .take(NAMESAKES_MAX);
        let ids: HashSet<_> = namesakes
            .chain(self.by_name.get(name))
            .chain(self.by_identity.get(&stamp.identity))
            .collect();
        let may_be = |(id, entry): &(u64, &Entry)| {
            let is_elsewhere = entry.name != name
                && listing
                    .get(&entry.name)
                    .is_some_and(|it| it.stamp == entry.stamp);
            let is_untouched =
                (entry.stamp.modified, entry.stamp.size) == (stamp.modified, stamp.size);
            let is_recent = self
                .gone_since
                .get(id)
                .is_none_or(|since| since.elapsed() < GONE_TIME);
            let has_rows = entry.line > 0 || entry.name == name;
            let is_same =
                entry.stamp.identity == stamp.identity || is_untouched || (is_recent && has_rows);
            is_same
                && !is_elsewhere
                && entry.stamp != Stamp::default()
                && entry.prefix.bytes <= stamp.size
        };
        let all = ids.into_iter().map(|id| (*id, &self.entries[id]));
        all.filter(may_be)
            .map(|(id, entry)| (id, entry.clone()))
            .collect()
    }

    /// Notes which files have gone, and forgets the oldest of too many.
    pub fn review(&mut self, listing: &Listing) {
        for (id, entry) in &self.entries {
            match listing.contains_key(&entry.name) {
                true => _ = self.gone_since.remove(id),
                false => _ = self.gone_since.entry(*id).or_insert_with(Instant::now),
            }
        }
        // An empty folder may be a share that is not mounted, but what we have removed is gone.
        let is_gone = |id: &&u64| !listing.is_empty() || self.entries[id].name.is_empty();
        let surplus = self.gone_since.len().saturating_sub(GONE_MAX);
        for id in Vec::from_iter(
            self.gone_since
                .keys()
                .filter(is_gone)
                .take(surplus)
                .copied(),
        ) {
            let entry = self.entries.remove(&id).expect("it was listed");
            self.gone_since.remove(&id);
            self.by_name.remove(&entry.name);
            if self.by_identity.get(&entry.stamp.identity) == Some(&id) {
                self.by_identity.remove(&entry.stamp.identity);
            }
            let mut namesakes = self
                .by_first_name
                .remove(&entry.first_name)
                .unwrap_or_default();
            namesakes.retain(|it| *it != id);
            self.by_first_name
                .extend((!namesakes.is_empty()).then_some((entry.first_name, namesakes)));
            self.unsaved.insert(id);
        }
    }
}

/// Gives the candidate with the longest prefix that the file has, and the file's own prefix: all of
/// its `size`, or only its whole lines while it `is_growing`. A copy may fill in the rest later.
pub fn identify(
    (file, size): (&File, u64),
    is_growing: bool,
    mut candidates: Vec<(u64, Entry)>,
) -> io::Result<(Option<(u64, Entry)>, Prefix)> {
    let (mut buffer, mut end) = (vec![0; size.min(256 << 10) as usize], size);
    while is_growing && end > 0 {
        let start = end.saturating_sub(buffer.len() as u64);
        let piece = &mut buffer[..(end - start) as usize];
        file.read_exact_at(piece, start)?;
        let at = piece.iter().rposition(|byte| b"\r\n".contains(byte));
        end = start + at.map_or(0, |at| at as u64 + 1);
        if at.is_some() {
            break;
        }
    }
    // A file of one unended line would otherwise be the start of every other.
    let end = if end == 0 { size } else { end };
    // A last line that was stored, and has since gone on, is not the line that it was.
    candidates.retain(|(_, entry)| match entry.prefix.bytes {
        bytes if bytes < size && entry.line > 0 => is_between_lines(file, bytes),
        bytes => bytes <= size,
    });
    let lengths = candidates.iter().map(|(_, entry)| entry.prefix.bytes);
    let (mut hasher, mut position, mut prefixes) = (Sha256::new(), 0, HashMap::new());
    for bytes in BTreeSet::from_iter(lengths.chain([end])) {
        while position < bytes {
            let length = (bytes - position).min(buffer.len() as u64) as usize;
            file.read_exact_at(&mut buffer[..length], position)?;
            hasher.update(&buffer[..length]);
            position += length as u64;
        }
        let digest = *hasher.clone().finalize().first_chunk().expect("32 bytes");
        prefixes.insert(bytes, Prefix { bytes, digest });
    }
    let found = (candidates.into_iter())
        .filter(|(_, entry)| prefixes[&entry.prefix.bytes] == entry.prefix)
        .max_by_key(|(id, entry)| (entry.prefix.bytes, *id));
    let end = found
        .as_ref()
        .map_or(end, |(_, it)| end.max(it.prefix.bytes));
    Ok((found, prefixes[&end]))
}

/// Whether a line ends just before this place or starts its end there, also in UTF-16.
fn is_between_lines(file: &File, at: u64) -> bool {
    let (mut around, start) = ([0; 4], at.saturating_sub(2));
    _ = file.read_at(&mut around, start);
    let (before, after) = around.split_at((at - start) as usize);
    let is_text = |byte: &&u8| **byte != 0;
    let neighbours = [before.iter().rfind(is_text), after.iter().find(is_text)];
    neighbours
        .into_iter()
        .flatten()
        .any(|byte| b"\r\n".contains(byte))
}
