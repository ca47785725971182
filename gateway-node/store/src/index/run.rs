//! An immutable, sorted file of the fingerprints of one span of a log, behind a filter in RAM.
//!
//! It is never synced. Every part has a checksum instead, and a file that fails one is rebuilt.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bsfg_core::position::{Offset, Position};
use itertools::Either;
use memmap2::{MmapMut, MmapOptions};
use serde::{Deserialize, Serialize};

const VERSION: u8 = 1;
const ENTRY_BYTES: usize = 16;
const BLOCK_ENTRIES: usize = 128;
const BLOCK_BYTES: usize = BLOCK_ENTRIES * ENTRY_BYTES;
/// Two bytes a key, which lets about one absent key in 400 through.
const KEYS_PER_FILTER_WORD: usize = 8;
const MAPPED_BYTES_MIN: usize = 64 << 10;

/// A fingerprint, and the offset of its fact.
pub type Entry = (u64, Offset);

/// What a run covers, and under which key its fingerprints were taken.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Span {
    pub secret: [u8; 16],
    pub after: Offset,
    pub through: Position,
    /// It may lack the facts up to here.
    pub trimmed: Offset,
}

/// The file is its blocks, the filter, this summary, and the summary's length and checksum.
#[derive(Serialize, Deserialize)]
struct Summary {
    version: u8,
    span: Span,
    entries: usize,
    filter_bytes: usize,
    filter_crc: u32,
    /// Each block's first fingerprint, and its checksum.
    blocks: Vec<(u64, u32)>,
}

impl Summary {
    /// Whether it agrees with itself and with a file that has `block_bytes` before its filter.
    /// Look-ups index and allocate by these numbers, and a checksum does not make them true.
    fn describes(&self, block_bytes: u64) -> bool {
        self.version == VERSION
            && (self.entries as u64).checked_mul(ENTRY_BYTES as u64) == Some(block_bytes)
            && self.blocks.len() == self.entries.div_ceil(BLOCK_ENTRIES)
            && self.filter_bytes >= size_of::<u128>()
    }
}

pub struct Run {
    pub path: PathBuf,
    file: File,
    summary: Summary,
    filter: Buffer,
}

/// A large one is mapped, since the allocator would keep the filters of runs that have been merged.
type Buffer = Either<Vec<u8>, MmapMut>;

fn zeros(bytes: usize) -> io::Result<Buffer> {
    Ok(match bytes {
        ..MAPPED_BYTES_MIN => Either::Left(vec![0; bytes]),
        _ => Either::Right(MmapOptions::new().len(bytes).populate().map_anon()?),
    })
}

/// The bits that a fingerprint sets, all in one 16-byte word so that a probe misses the cache once.
pub fn filter_mask(fingerprint: u64) -> u128 {
    let bits = fingerprint.wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (1..=8).fold(0, |mask, step| mask | 1 << (bits >> (64 - 7 * step) & 127))
}

fn filter_word(filter: &[u8], fingerprint: u64) -> usize {
    ((u128::from(fingerprint) * (filter.len() / 16) as u128) >> 64) as usize
}

fn corrupt() -> io::Error {
    io::ErrorKind::InvalidData.into()
}

impl Run {
    /// Writes at most `count` entries, which come sorted.
    pub fn write(
        folder: &Path,
        span: Span,
        count: usize,
        entries: impl Iterator<Item = io::Result<Entry>>,
    ) -> io::Result<Self> {
        let mut out = BufWriter::with_capacity(64 << 10, tempfile::NamedTempFile::new_in(folder)?);
        let mut filter = zeros(16 * (count / KEYS_PER_FILTER_WORD + 1))?;
        let (mut blocks, mut block, mut written) = (Vec::new(), Vec::new(), 0);
        let mut entries = entries.peekable();
        while let Some(entry) = entries.next() {
            let (fingerprint, offset) = entry?;
            let word = filter_word(&filter, fingerprint);
            let word: &mut [u8; 16] = &mut filter.as_chunks_mut().0[word];
            *word = (u128::from_le_bytes(*word) | filter_mask(fingerprint)).to_le_bytes();
            block.extend(fingerprint.to_le_bytes());
            block.extend(offset.0.to_le_bytes());
            written += 1;
            if block.len() == BLOCK_BYTES || entries.peek().is_none() {
                blocks.push((
                    decode(&block).next().unwrap_or_default().0,
                    crc32fast::hash(&block),
                ));
                out.write_all(&block)?;
                block.clear();
            }
        }
        let (filter_bytes, filter_crc) = (filter.len(), crc32fast::hash(&filter));
        let summary = Summary {
            version: VERSION,
            span,
            entries: written,
            filter_bytes,
            filter_crc,
            blocks,
        };
        let encoded = postcard::to_stdvec(&summary).map_err(io::Error::other)?;
        let footer = [encoded.len() as u32, crc32fast::hash(&encoded)].map(u32::to_le_bytes);
        for part in [&*filter, &encoded, footer.as_flattened()] {
            out.write_all(part)?;
        }
        let path = folder.join(format!("{}-{}.ids", span.after, span.through.offset));
        let file = out.into_inner()?.persist(&path)?;
        Ok(Self {
            path,
            file,
            summary,
            filter,
        })
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let mut end = file.metadata()?.len();
        let mut read_back = |bytes: usize| {
            end = end.checked_sub(bytes as u64).ok_or_else(corrupt)?;
            let mut part = zeros(bytes)?;
            file.read_exact_at(&mut part, end).map(|()| part)
        };
        let footer = read_back(8)?;
        let [bytes, crc] = [0, 1].map(|field| u32::from_le_bytes(footer.as_chunks().0[field]));
        let encoded = checked(read_back(bytes as usize)?, crc)?;
        let summary: Summary = postcard::from_bytes(&encoded).map_err(|_| corrupt())?;
        let filter = checked(read_back(summary.filter_bytes)?, summary.filter_crc)?;
        if !summary.describes(end) {
            return Err(corrupt());
        }
        Ok(Self {
            path: path.into(),
            file,
            summary,
            filter,
        })
    }

    pub fn span(&self) -> Span {
        self.summary.span
    }

    pub fn count(&self) -> usize {
        self.summary.entries
    }

    pub fn may_hold(&self, fingerprint: u64, mask: u128) -> bool {
        let word = self.filter.as_chunks().0[filter_word(&self.filter, fingerprint)];
        u128::from_le_bytes(word) & mask == mask
    }

    pub fn find(&self, fingerprint: u64, mut visit: impl FnMut(Offset)) -> io::Result<()> {
        let blocks = &self.summary.blocks;
        let first = blocks
            .partition_point(|block| block.0 < fingerprint)
            .saturating_sub(1);
        for block in (first..blocks.len()).take_while(|&block| blocks[block].0 <= fingerprint) {
            let entries = self.read_blocks(block, 1)?;
            decode(&entries)
                .filter(|entry| entry.0 == fingerprint)
                .for_each(|entry| visit(entry.1));
        }
        Ok(())
    }

    pub fn entries(&self) -> impl Iterator<Item = io::Result<Entry>> {
        const BLOCKS_A_READ: usize = 64;
        (0..self.summary.blocks.len())
            .step_by(BLOCKS_A_READ)
            .flat_map(|first| match self.read_blocks(first, BLOCKS_A_READ) {
                Ok(bytes) => decode(&bytes).map(Ok).collect(),
                Err(error) => vec![Err(error)],
            })
    }

    /// Whatever is left behind is cleared away at the next start.
    pub fn delete(&self) {
        let _ = fs::remove_file(&self.path);
    }

    fn read_blocks(&self, first: usize, count: usize) -> io::Result<Vec<u8>> {
        let at = first * BLOCK_BYTES;
        let mut bytes = vec![0; (count * BLOCK_BYTES).min(self.count() * ENTRY_BYTES - at)];
        self.file.read_exact_at(&mut bytes, at as u64)?;
        let mut blocks = bytes.chunks(BLOCK_BYTES).zip(&self.summary.blocks[first..]);
        let is_intact = blocks.all(|(block, (_, crc))| crc32fast::hash(block) == *crc);
        if is_intact { Ok(bytes) } else { Err(corrupt()) }
    }
}

fn checked(bytes: Buffer, crc: u32) -> io::Result<Buffer> {
    if crc32fast::hash(&bytes) == crc {
        Ok(bytes)
    } else {
        Err(corrupt())
    }
}

fn decode(block: &[u8]) -> impl Iterator<Item = Entry> {
    let entries = block
        .as_chunks::<ENTRY_BYTES>()
        .0
        .iter()
        .map(|entry| u128::from_le_bytes(*entry));
    entries.map(|entry| (entry as u64, Offset((entry >> 64) as u64)))
}
