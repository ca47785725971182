//! Reads a table that another process may be writing.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, bail};
use bsfg_base::random;
use bsfg_core::storage::{Geometry, Segments, Storage, StorageError};
use bsfg_core::table::{Damage, Mirror, Table};

use crate::copy::{ATTEMPTS_MAX, explain};
use crate::scratch::RECORDS;
use crate::table::{RowMap, media};
use crate::{Backend, Medium};

/// The rows of a table that another process may be writing, with any damage noted in them.
pub fn read_table(backend: &dyn Backend, name: &str) -> Result<RowMap> {
    let [medium, copy] = media(backend, name);
    for _ in 0..ATTEMPTS_MAX {
        let (segments, mut rows) = (medium.segments()?, RowMap::default());
        let table = || Table::new(ReadOnly::new(&medium), random().into());
        let scratch = &mut RECORDS.take();
        (Mirror::new(ReadOnly::new(&copy), random().into()))
            .load(&mut table(), &mut rows, scratch)
            // A mirror that cannot be read is made again, and costs nothing.
            .or_else(|_| table().recover(&mut rows, scratch))
            .map_err(explain(&medium))?;
        // A segment that is erased under the reader looks like damage.
        if Damage::of(&rows).is_none() || medium.segments()? == segments {
            return Ok(rows);
        }
    }
    bail!("{name} is rewritten faster than it can be read")
}

/// Lets a table recover from a medium that it may not write.
struct ReadOnly(Arc<dyn Medium>, Box<dyn Segments + Send>);

impl ReadOnly {
    fn new(medium: &Arc<dyn Medium>) -> Self {
        Self(medium.clone(), medium.clone().reader())
    }
}

impl Segments for ReadOnly {
    fn geometry(&self) -> Geometry {
        self.1.geometry()
    }

    fn read(&mut self, segment: u64, at: u32, buffer: &mut [u8]) -> Result<(), StorageError> {
        self.1.read(segment, at, buffer)
    }

    fn extent(&mut self, segment: u64) -> Result<u32, StorageError> {
        self.1.extent(segment)
    }
}

impl Storage for ReadOnly {
    fn mount(&mut self) -> Result<Range<u64>, StorageError> {
        self.0.segments().map_err(|_| StorageError::Failed)
    }

    fn create(&mut self, _: u64) -> Result<(), StorageError> {
        Err(StorageError::Failed)
    }

    fn write(&mut self, _: u64, _: u32, _: &[u8]) -> Result<(), StorageError> {
        Err(StorageError::Failed)
    }

    fn sync(&mut self) -> Result<(), StorageError> {
        Err(StorageError::Failed)
    }

    fn erase(&mut self, _: u64) -> Result<(), StorageError> {
        Err(StorageError::Failed)
    }
}
