//! Reads an artifact's bytes, and tells damage from storage that is only out of reach.

use std::sync::Arc;
use std::time::Instant;

use bsfg_core::fact::Digest;
use bsfg_core::storage::{Segments, StorageError};
use sha2::{Digest as _, Sha256};

use super::inventory::Pinned;
use super::{CHUNK_BYTES, SEGMENT_BYTES, Store};
use crate::Medium;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// The bytes are not to be had from this copy, now or later.
    #[error("{0}")]
    Damaged(String),
    #[error("{0}")]
    Unreachable(String),
}

/// Reads a range of a medium in order. Every method may block.
pub struct Reader {
    medium: Arc<dyn Medium>,
    source: Box<dyn Segments + Send>,
    at: u64,
    end: u64,
    /// The segment that is known to be long enough. Past its end it would read as zeros.
    measured: Option<u64>,
}

impl Reader {
    pub fn new(medium: Arc<dyn Medium>, at: u64, end: u64) -> Self {
        Self {
            source: medium.clone().reader(),
            medium,
            at: at.min(end),
            end,
            measured: None,
        }
    }

    /// The most that the next read may take. It is zero at the end.
    pub fn chunk_bytes(&self) -> usize {
        let in_segment = SEGMENT_BYTES - self.at % SEGMENT_BYTES;
        (self.end - self.at).min(in_segment).min(CHUNK_BYTES as u64) as usize
    }

    pub fn read(&mut self, buffer: &mut [u8]) -> Result<(), Fault> {
        let is_there = match self.attempt(buffer) {
            Ok(is_there) => is_there,
            // If the medium answers and these bytes still do not, waiting would hold up the stream for good.
            Err(_) => {
                let unreachable = |error| Fault::Unreachable(format!("{error:#}"));
                self.medium.segments().map_err(unreachable)?;
                let again = self.attempt(buffer);
                self.medium.segments().map_err(unreachable)?;
                again.map_err(|_| Fault::Damaged(self.medium.last_error()))?
            }
        };
        if !is_there {
            return Err(Fault::Damaged("some of its bytes are gone".into()));
        }
        self.at += buffer.len() as u64;
        Ok(())
    }

    fn attempt(&mut self, buffer: &mut [u8]) -> Result<bool, StorageError> {
        let (segment, at) = (self.at / SEGMENT_BYTES, self.at % SEGMENT_BYTES);
        if self.measured != Some(segment) {
            let needed = SEGMENT_BYTES.min(self.end - segment * SEGMENT_BYTES);
            if u64::from(self.source.extent(segment)?) < needed {
                return Ok(false);
            }
            self.measured = Some(segment);
        }
        self.source.read(segment, at as u32, buffer)?;
        Ok(true)
    }

    /// Hashes all that is left, and reports bytes as they go.
    pub fn hash(mut self, progress: &dyn Fn(u64)) -> Result<Sha256, Fault> {
        let (mut hasher, mut buffer) = (Sha256::new(), vec![0; self.chunk_bytes()]);
        while let bytes @ 1.. = self.chunk_bytes().min(buffer.len()) {
            self.read(&mut buffer[..bytes])?;
            hasher.update(&buffer[..bytes]);
            progress(bytes as u64);
        }
        Ok(hasher)
    }
}

pub fn digest_of(hasher: &Sha256) -> Digest {
    Digest(hasher.clone().finalize().into())
}

pub fn compare(hasher: &Sha256, digest: Digest) -> Result<(), Fault> {
    if digest_of(hasher) == digest {
        Ok(())
    } else {
        Err(Fault::Damaged("its bytes do not match its digest".into()))
    }
}

/// One of a running zone's artifacts being read. Damage that turns up is noted in the store.
pub struct Download {
    store: Arc<Store>,
    pub pinned: Pinned,
    reader: Reader,
    hasher: Option<Sha256>,
}

impl Download {
    /// For a reader that checks the digest itself.
    pub fn unchecked(store: &Arc<Store>, pinned: Pinned, from: u64) -> Self {
        Self {
            store: store.clone(),
            reader: Reader::new(store.backend.medium(&pinned.medium), from, pinned.size),
            pinned,
            hasher: None,
        }
    }

    /// From the start. The last bytes are given only if all match the digest.
    pub fn checked(store: &Arc<Store>, pinned: Pinned) -> Self {
        Self {
            hasher: Some(Sha256::new()),
            ..Self::unchecked(store, pinned, 0)
        }
    }

    pub fn at(&self) -> u64 {
        self.reader.at
    }

    pub fn is_done(&self) -> bool {
        self.reader.chunk_bytes() == 0
    }

    /// Gives `prefix`, followed by up to `bytes_max` further bytes. It blocks.
    pub fn next(&mut self, prefix: &[u8], bytes_max: usize) -> Result<Vec<u8>, Fault> {
        let mut chunk = vec![0; prefix.len() + self.reader.chunk_bytes().min(bytes_max)];
        let (head, bytes) = chunk.split_at_mut(prefix.len());
        head.copy_from_slice(prefix);
        self.fill(bytes).inspect_err(|fault| {
            if let Fault::Unreachable(cause) = fault {
                self.store.inventory.lock().unreachable = Some((Instant::now(), cause.clone()));
            } else if self
                .store
                .inventory
                .lock()
                .note_check(&self.pinned, false, Instant::now())
            {
                tracing::error!(digest = %self.pinned.digest, "an artifact is damaged: {fault}");
            }
        })?;
        Ok(chunk)
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<(), Fault> {
        if !bytes.is_empty() {
            self.reader.read(bytes)?;
        }
        let is_done = self.is_done();
        if let Some(hasher) = &mut self.hasher {
            hasher.update(bytes);
            if is_done {
                compare(hasher, self.pinned.digest)?;
            }
        }
        Ok(())
    }

    /// Reads on to byte `until`, or to the end, only to check. It blocks.
    pub fn skip_to(&mut self, until: u64) -> Result<(), Fault> {
        while !self.is_done() && self.at() < until {
            self.next(&[], CHUNK_BYTES)?;
        }
        Ok(())
    }
}
