//! Gathers a medium's writes, so that a sync is one statement.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};
use bsfg_core::storage::{Geometry, Segments, Storage, StorageError};

use super::Rows;

/// More than this is committed before its sync, as a disk may write early.
const PENDING_BYTES_MAX: usize = 4 << 20;
/// What an idle medium keeps of its buffer.
const IDLE_BYTES_MAX: usize = 64 << 10;
/// A seal is not worth a transaction, so it goes with the next. Recovery keeps whole records
/// that lack one, and a transaction is never torn.
const SEAL_BYTES: usize = 16;

pub(super) struct RowWriter {
    rows: Arc<Rows>,
    segment: u64,
    /// The address of `pending`, which is the segment's extent.
    at: u32,
    pending: Vec<u8>,
    is_failed: bool,
}

impl RowWriter {
    pub fn new(rows: Arc<Rows>) -> Self {
        Self {
            rows,
            segment: 0,
            at: 0,
            pending: Vec::new(),
            is_failed: false,
        }
    }

    fn attempt(
        &mut self,
        change: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<(), StorageError> {
        if self.is_failed {
            return Err(StorageError::Failed);
        }
        let outcome = change(self);
        self.is_failed = outcome.is_err();
        self.rows.check(outcome)
    }

    fn commit(&mut self) -> Result<()> {
        if !self.pending.is_empty() {
            self.rows.extend(self.segment, &self.pending)?;
            self.at += self.pending.len() as u32;
            self.pending.clear();
            self.pending.shrink_to(IDLE_BYTES_MAX);
        }
        Ok(())
    }

    fn pending_in(&self, segment: u64) -> Option<Range<usize>> {
        let at = self.at as usize;
        (segment == self.segment && !self.pending.is_empty()).then(|| at..at + self.pending.len())
    }
}

impl Segments for RowWriter {
    fn geometry(&self) -> Geometry {
        Geometry::DISK
    }

    fn read(&mut self, segment: u64, at: u32, buffer: &mut [u8]) -> Result<(), StorageError> {
        self.rows.check(self.rows.read(segment, at, buffer))?;
        if let Some(pending) = self.pending_in(segment) {
            let at = at as usize;
            let (start, end) = (pending.start.max(at), pending.end.min(at + buffer.len()));
            if start < end {
                let bytes = &self.pending[start - pending.start..end - pending.start];
                buffer[start - at..end - at].copy_from_slice(bytes);
            }
        }
        Ok(())
    }

    fn extent(&mut self, segment: u64) -> Result<u32, StorageError> {
        match self.pending_in(segment) {
            Some(pending) => Ok(pending.end as u32),
            None => self.rows.check(self.rows.extent(segment)),
        }
    }
}

impl Storage for RowWriter {
    /// A write of unknown outcome closes the pool, so this succeeds only if there has been none
    /// since the lease was taken, and taking it settled all before.
    fn mount(&mut self) -> Result<Range<u64>, StorageError> {
        let segments = self.rows.check(self.rows.load())?;
        *self = Self::new(self.rows.clone());
        Ok(segments)
    }

    fn create(&mut self, segment: u64) -> Result<(), StorageError> {
        self.attempt(|this| {
            this.commit()?;
            this.rows.create(segment)
        })
    }

    fn write(&mut self, segment: u64, at: u32, bytes: &[u8]) -> Result<(), StorageError> {
        self.attempt(|this| {
            if segment != this.segment || this.pending.len() >= PENDING_BYTES_MAX {
                this.commit()?;
            }
            if this.pending.is_empty() {
                (this.segment, this.at) = (segment, this.rows.extent(segment)?);
            }
            let is_beyond = at as usize >= this.at as usize + this.pending.len();
            ensure!(is_beyond, "segment {segment} is already written at {at}");
            this.pending
                .resize((at - this.at) as usize, Geometry::DISK.blank);
            this.pending.extend_from_slice(bytes);
            Ok(())
        })
    }

    fn sync(&mut self) -> Result<(), StorageError> {
        self.attempt(Self::commit)
    }

    fn flush(&mut self) -> Result<(), StorageError> {
        if self.pending.len() <= SEAL_BYTES {
            return Ok(());
        }
        self.sync()
    }

    fn erase(&mut self, segment: u64) -> Result<(), StorageError> {
        self.rows.check(self.rows.erase(segment))
    }
}
