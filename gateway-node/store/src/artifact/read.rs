//! Reads an artifact's bytes, and tells damage from storage that is only out of reach.

use std::sync::Arc;

use bsfg_core::fact::Digest;
use bsfg_core::storage::{Segments, StorageError};
use sha2::{Digest as _, Sha256};

use super::{CHUNK_BYTES, SEGMENT_BYTES};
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
    pub(super) at: u64,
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
