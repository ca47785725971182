//! Writes an artifact's bytes a segment at a time, so that a transfer can go on after a crash.

use std::sync::Arc;

use bsfg_base::Refusal;
use bsfg_core::storage::{Storage, StorageError};
use sha2::{Digest as _, Sha256};

use super::read::{Fault, Reader};
use super::{SEGMENT_BYTES, storage_failed};
use crate::{Backend, Medium, Writer};

/// A medium's writer, and all that it has written. Every whole segment is durable.
pub struct Progress {
    pub medium: Arc<dyn Medium>,
    pub writer: Writer,
    pub hasher: Sha256,
    pub size: u64,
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
            }),
            Err(Fault::Unreachable(cause)) => Err(storage_failed(cause)),
            Err(Fault::Damaged(_)) => {
                backend.remove(name).map_err(storage_failed)?;
                Self::recover(backend, name)
            }
        }
    }

    pub fn write(&mut self, mut bytes: &[u8]) -> Result<(), StorageError> {
        while !bytes.is_empty() {
            let (segment, at) = (self.size / SEGMENT_BYTES, self.size % SEGMENT_BYTES);
            let part;
            (part, bytes) = bytes.split_at(bytes.len().min((SEGMENT_BYTES - at) as usize));
            if at == 0 {
                self.writer.create(segment)?;
            }
            self.writer.write(segment, at as u32, part)?;
            self.hasher.update(part);
            self.size += part.len() as u64;
            if self.size.is_multiple_of(SEGMENT_BYTES) {
                self.writer.sync()?;
            }
        }
        Ok(())
    }
}
