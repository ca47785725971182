//! Large buffers that are lent out and taken back, so that none is allocated for each request.

use std::ops::{Deref, DerefMut};

use bsfg_core::evidence::PROOF_BYTES_MAX;
use bsfg_core::fact::FACT_BYTES_MAX;
use bsfg_core::journal::scratch_bytes;
use bsfg_core::peer::message_bytes;
use bsfg_core::peer::page::PAGE_BYTES_MAX;
use parking_lot::Mutex;

/// Holds any record: the largest fact, with its proof or with the key and value of its quarantine row.
pub static RECORDS: Pool = Pool::new(scratch_bytes(FACT_BYTES_MAX + PROOF_BYTES_MAX + 2), 16);
/// Holds any peer message, or an application's page.
pub static PAGES: Pool = Pool::new(message_bytes(PAGE_BYTES_MAX), 6);

pub struct Pool {
    pub bytes: usize,
    spares_max: usize,
    spares: Mutex<Vec<Vec<u8>>>,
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
        Scratch {
            buffer: spare.unwrap_or_else(|| vec![0; self.bytes]),
            pool: self,
        }
    }
}

pub struct Scratch {
    buffer: Vec<u8>,
    pool: &'static Pool,
}

impl Deref for Scratch {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.buffer
    }
}

impl DerefMut for Scratch {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.buffer
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let mut spares = self.pool.spares.lock();
        if spares.len() < self.pool.spares_max {
            spares.push(std::mem::take(&mut self.buffer));
        }
    }
}
