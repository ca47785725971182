//! Reads one of a running zone's artifacts, and notes any damage that turns up.

use std::sync::Arc;
use std::time::Instant;

use sha2::{Digest as _, Sha256};

use super::inventory::Pinned;
use super::read::{Fault, Reader, compare};
use super::{CHUNK_BYTES, Store};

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
