//! The keys of one span of a log, at four bytes each.
//!
//! A hash's first bits choose a bucket. An entry is its next 18 bits, then a block's number. The
//! file is a header's length and checksum, the header, and each bucket's sorted entries. It is
//! never synced, since every part has a checksum.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use bsfg_core::Offset;
use bsfg_core::log::stored_fact;
use bsfg_core::position::Position;
use bsfg_core::storage::StorageError;
use bsfg_store::SharedLog;
use serde::{Deserialize, Serialize};

use super::{Key, Span};

/// A look-up reads this many facts for each one that it wants.
pub const BLOCK_FACTS: u64 = 16;
const BLOCK_BITS: u32 = 14;
const FINGERPRINT_BITS: u32 = u32::BITS - BLOCK_BITS;
const BUCKET_FACTS: u64 = 64;
const VERSION: u8 = 2;
const PREFIX_BYTES: usize = 8;
const HEADER_BYTES_MAX: u32 = 64 << 10;

#[derive(Serialize, Deserialize)]
struct Header {
    version: u8,
    span: Span,
    /// Ties the file to one history of the log.
    through: Position,
    /// Where each bucket's entries end, and their checksum.
    buckets: Vec<(u32, u32)>,
}

impl Header {
    /// Whether it is for `span`, and agrees with a file that has `entry_bytes` after it. Look-ups
    /// index and allocate by these numbers, and a checksum does not make them true.
    fn describes(&self, span: Span, entry_bytes: u64) -> bool {
        let ends = || self.buckets.iter().map(|&(end, _)| u64::from(end));
        (self.version, self.span) == (VERSION, span)
            && self.buckets.len() == 1 << bucket_bits(span)
            && ends().is_sorted()
            && ends().next_back() == Some(entry_bytes)
    }
}

enum Entries {
    Built(Vec<u8>),
    /// A file, and where in it they start.
    Stored(File, u64),
}

pub struct Chunk {
    header: Header,
    entries: Entries,
}

impl Chunk {
    pub fn build(log: &SharedLog, span: Span) -> Result<Self, StorageError> {
        let (mut keys, through) = log.read(|reader| {
            let (mut keys, mut reached) = (Vec::with_capacity(5 * span.facts as usize), span.after);
            reader.seek(Offset(reached));
            while reached < span.last().0
                && let Some(item) = reader.next_item()?
            {
                let block = (reached - span.after) / BLOCK_FACTS;
                if let Some(fact) = stored_fact(&item) {
                    Key::hashes_of(&fact, |hash| {
                        keys.push(shorten(span, hash) << BLOCK_BITS | block)
                    });
                }
                reached = item.end().offset.0;
            }
            Ok((keys, reader.position_at(span.last())?))
        })?;
        keys.sort_unstable();
        keys.dedup();

        let (mut entries, mut rest) = (Vec::with_capacity(4 * keys.len()), &keys[..]);
        let buckets = (0..1 << bucket_bits(span)).map(|bucket| {
            let (own, start) = (
                rest.partition_point(|key| key >> u32::BITS == bucket),
                entries.len(),
            );
            entries.extend(
                rest[..own]
                    .iter()
                    .flat_map(|&key| (key as u32).to_le_bytes()),
            );
            rest = &rest[own..];
            (entries.len() as u32, crc32fast::hash(&entries[start..]))
        });
        let header = Header {
            version: VERSION,
            span,
            through,
            buckets: buckets.collect(),
        };
        Ok(Self {
            header,
            entries: Entries::Built(entries),
        })
    }

    /// The stored chunk for `span`, if there is one and it was made from this history of the log.
    pub fn open(folder: &Path, log: &SharedLog, span: Span) -> Option<Self> {
        let chunk = Self::load(File::open(span.path(folder)).ok()?, span)?;
        let through = log.read(|reader| reader.position_at(span.last())).ok()?;
        (chunk.header.through == through).then_some(chunk)
    }

    /// The chunk in `file`, if that is a sound one for `span` in any history.
    pub fn load(file: File, span: Span) -> Option<Self> {
        let prefix = read(&file, 0, PREFIX_BYTES).ok()?;
        let [bytes, crc] = [0, 1].map(|field| u32::from_le_bytes(prefix.as_chunks().0[field]));
        let encoded = read(
            &file,
            PREFIX_BYTES as u64,
            bytes.min(HEADER_BYTES_MAX) as usize,
        )
        .ok()?;
        let header: Header = (crc32fast::hash(&encoded) == crc)
            .then(|| postcard::from_bytes(&encoded))?
            .ok()?;
        let at = (PREFIX_BYTES + encoded.len()) as u64;
        let entry_bytes = file.metadata().ok()?.len().checked_sub(at)?;
        header.describes(span, entry_bytes).then(|| Self {
            header,
            entries: Entries::Stored(file, at),
        })
    }

    /// Moves the entries from RAM to a file. On a failure they stay where they are.
    pub fn store(&mut self, folder: &Path) -> io::Result<()> {
        let Entries::Built(entries) = &self.entries else {
            return Ok(());
        };
        let header = postcard::to_stdvec(&self.header).map_err(io::Error::other)?;
        let prefix = [header.len() as u32, crc32fast::hash(&header)].map(u32::to_le_bytes);
        fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        for part in [prefix.as_flattened(), &header, entries] {
            file.write_all(part)?;
        }
        let file = file.persist(self.span().path(folder))?;
        self.entries = Entries::Stored(file, (PREFIX_BYTES + header.len()) as u64);
        Ok(())
    }

    pub fn span(&self) -> Span {
        self.header.span
    }

    /// Adds the offset before each block that may hold one of `hashes`, which are sorted.
    pub fn find(&self, hashes: &[u64], blocks: &mut Vec<u64>) -> io::Result<()> {
        let span = self.span();
        let bucket_of = |hash| (shorten(span, hash) >> FINGERPRINT_BITS) as usize;
        for hashes in hashes.chunk_by(|&a, &b| bucket_of(a) == bucket_of(b)) {
            let bucket = self.bucket(bucket_of(hashes[0]))?;
            let entries = bucket.as_chunks().0;
            for &hash in hashes {
                let least = (shorten(span, hash) << BLOCK_BITS) as u32;
                let first = entries.partition_point(|&entry| u32::from_le_bytes(entry) < least);
                let numbers = entries[first..]
                    .iter()
                    .map(|&entry| u32::from_le_bytes(entry) - least);
                let numbers = numbers.take_while(|number| number >> BLOCK_BITS == 0);
                blocks.extend(numbers.map(|number| span.after + u64::from(number) * BLOCK_FACTS));
            }
        }
        Ok(())
    }

    fn bucket(&self, number: usize) -> io::Result<Cow<'_, [u8]>> {
        let buckets = &self.header.buckets;
        let start = number.checked_sub(1).map_or(0, |before| buckets[before].0);
        let (end, crc) = buckets[number];
        match &self.entries {
            Entries::Built(entries) => Ok(entries[start as usize..end as usize].into()),
            Entries::Stored(file, at) => {
                let entries = read(file, at + u64::from(start), (end - start) as usize)?;
                let is_intact = crc32fast::hash(&entries) == crc;
                is_intact
                    .then_some(entries.into())
                    .ok_or(io::ErrorKind::InvalidData.into())
            }
        }
    }
}

fn bucket_bits(span: Span) -> u32 {
    (span.facts / BUCKET_FACTS).max(1).ilog2()
}

/// The part of a hash that is kept: its bucket and its fingerprint.
fn shorten(span: Span, hash: u64) -> u64 {
    hash >> (u64::BITS - bucket_bits(span) - FINGERPRINT_BITS)
}

fn read(file: &File, at: u64, bytes: usize) -> io::Result<Vec<u8>> {
    let mut part = vec![0; bytes];
    file.read_exact_at(&mut part, at).map(|()| part)
}
