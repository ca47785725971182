//! Writes an artifact's bytes a segment at a time, so that a transfer can go on after a crash.

use std::sync::Arc;
use std::thread;

use bsfg_base::Refusal;
use bsfg_core::storage::{Storage, StorageError};
use sha2::{Digest as _, Sha256};

use super::read::{Fault, Reader};
use super::{SEGMENT_BYTES, storage_failed};
use crate::{Backend, Medium, Writer};

/// From this size, a write is hashed on another thread while this one waits for the disk.
const PARALLEL_BYTES_MIN: usize = 1 << 20;

/// A medium's writer, and all that it has written. Every whole segment is durable.
pub struct Progress {
    pub medium: Arc<dyn Medium>,
    pub writer: Writer,
    pub hasher: Sha256,
    pub size: u64,
    /// Segments past so many bytes leave the cache once they are durable.
    pub cached_bytes_max: u64,
}

impl Progress {
    /// Goes on after the segments that are sure to be whole: all but the newest.
    pub fn recover(backend: &dyn Backend, name: &str) -> Result<Self, Refusal> {
        let medium = backend.medium(name);
        let mut writer = medium.clone().writer();
        let segments = writer.mount();
        let segments = segments.map_err(|_| storage_failed(medium.last_error()))?;
        let size = segments.end.saturating_sub(1) * SEGMENT_BYTES;
        match Reader::new(medium.clone(), 0, size).hash(&|_| {}) {
            Ok(hasher) => Ok(Self {
                medium,
                writer,
                hasher,
                size,
                cached_bytes_max: u64::MAX,
            }),
            Err(Fault::Unreachable(cause)) => Err(storage_failed(cause)),
            Err(Fault::Damaged(_)) => {
                backend.remove(name).map_err(storage_failed)?;
                Self::recover(backend, name)
            }
        }
    }

    pub fn write(&mut self, chunks: &[&[u8]]) -> Result<(), StorageError> {
        let mut hasher = std::mem::take(&mut self.hasher);
        let mut hash = || chunks.iter().for_each(|chunk| hasher.update(chunk));
        let is_large = chunks.iter().map(|chunk| chunk.len()).sum::<usize>() >= PARALLEL_BYTES_MIN;
        let (stored, is_hashed) = thread::scope(|scope| {
            let is_hashed = is_large
                && thread::Builder::new()
                    .spawn_scoped(scope, &mut hash)
                    .is_ok();
            (
                chunks.iter().try_for_each(|chunk| self.store(chunk)),
                is_hashed,
            )
        });
        if !is_hashed {
            hash();
        }
        self.hasher = hasher;
        stored
    }

    fn store(&mut self, mut bytes: &[u8]) -> Result<(), StorageError> {
        while !bytes.is_empty() {
            let (segment, at) = (self.size / SEGMENT_BYTES, self.size % SEGMENT_BYTES);
            let part;
            (part, bytes) = bytes.split_at(bytes.len().min((SEGMENT_BYTES - at) as usize));
            if at == 0 {
                self.writer.create(segment)?;
            }
            self.writer.write(segment, at as u32, part)?;
            self.size += part.len() as u64;
            if self.size.is_multiple_of(SEGMENT_BYTES) {
                self.writer.sync()?;
                if self.size > self.cached_bytes_max {
                    self.medium.forget_cache(segment);
                }
            }
        }
        Ok(())
    }
}
