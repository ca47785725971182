//! Large buffers that are lent out and taken back, so that none is allocated for each request.
//!
//! They are mapped, so only the part that has been used takes memory, and one that is not kept goes
//! back to the system. The allocator would fill each with zeros, and keep it for the thread.

use std::ops::{Deref, DerefMut};

use bsfg_core::evidence::PROOF_BYTES_MAX;
use bsfg_core::fact::FACT_BYTES_MAX;
use bsfg_core::journal::scratch_bytes;
use bsfg_core::peer::message_bytes;
use bsfg_core::peer::page::PAGE_BYTES_MAX;
use memmap2::MmapMut;
use parking_lot::Mutex;

/// Holds any record: the largest fact, with its proof or with the key and value of its quarantine row.
pub static RECORDS: Pool = Pool::new(scratch_bytes(FACT_BYTES_MAX + PROOF_BYTES_MAX + 2), 16);
/// Holds any peer message, or an application's page.
pub static PAGES: Pool = Pool::new(message_bytes(PAGE_BYTES_MAX), 6);

pub struct Pool {
    pub bytes: usize,
    spares_max: usize,
    spares: Mutex<Vec<MmapMut>>,
}

impl Pool {
    const fn new(bytes: usize, spares_max: usize) -> Self {
        Self {
            bytes,
            spares_max,
            spares: Mutex::new(Vec::new()),
        }
    }

    pub fn take(&'static self) -> Scratch {
        let spare = self.spares.lock().pop();
        let map = || MmapMut::map_anon(self.bytes).expect("memory for a buffer");
        Scratch {
            buffer: Some(spare.unwrap_or_else(map)),
            pool: self,
        }
    }
}

pub struct Scratch {
    /// Absent once it has been given back.
    buffer: Option<MmapMut>,
    pool: &'static Pool,
}

impl Deref for Scratch {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.buffer.as_deref().unwrap_or_default()
    }
}

impl DerefMut for Scratch {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.buffer.as_deref_mut().unwrap_or_default()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let mut spares = self.pool.spares.lock();
        if spares.len() < self.pool.spares_max {
            spares.extend(self.buffer.take());
        }
    }
}
