//! Checks a zone's artifacts without writing, even while its gateway runs.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, bail};
use bsfg_core::fact::Digest;
use bsfg_core::storage::{Geometry, Segments, Storage, StorageError};
use bsfg_core::table::Table;

use super::catalog::{self, Row};
use super::listing::Trail;
use super::read::{Fault, Reader, compare};
use crate::store::copy::explain;
use crate::store::scratch::RECORDS;
use crate::store::{Backend, CATALOG, LOGS, Medium, random};
use crate::zone::table::RowMap;

/// Checks that every artifact matches its digest, and that none that a fact lists is absent.
/// Returns a line on each that fails.
pub fn verify(backend: &dyn Backend, progress: &dyn Fn(u64)) -> Result<Vec<String>> {
    // Logs come first: an artifact is in the catalog before any fact lists it.
    let mut absent = BTreeMap::new();
    for log in backend.names()? {
        if log.starts_with(LOGS) {
            for (digest, offset) in Trail::of_medium(backend, &log)?.listed {
                absent.insert(digest, (log.clone(), offset));
            }
        }
    }
    let mut damaged = Vec::new();
    for (digest, row) in read_catalog(backend)? {
        absent.remove(&digest);
        let hasher = Reader::new(backend.medium(&row.medium), 0, row.size).hash(progress);
        match hasher.and_then(|hasher| compare(&hasher, digest)) {
            Ok(()) => {}
            Err(Fault::Damaged(cause)) => damaged.push((digest, row.medium, cause)),
            Err(Fault::Unreachable(cause)) => bail!("cannot read {digest}: {cause}"),
        }
    }
    // One that was cleaned up while it was being read is not damaged.
    let rows = read_catalog(backend)?;
    damaged.retain(|(digest, medium, _)| rows.get(digest).is_some_and(|row| row.medium == *medium));

    let damaged = damaged.iter().map(|(digest, medium, cause)| {
        format!("artifact {digest} in {medium} is damaged: {cause}; put its file again")
    });
    let absent = absent.iter().map(|(digest, (log, offset))| {
        format!("artifact {digest} is absent, though offset {offset} of {log} lists it; put its file again")
    });
    Ok(damaged.chain(absent).collect())
}

fn read_catalog(backend: &dyn Backend) -> Result<BTreeMap<Digest, Row>> {
    let (medium, mut rows) = (backend.medium(CATALOG), RowMap::default());
    Table::new(ReadOnly::new(&medium)?, random().into())
        .recover(&mut rows, &mut RECORDS.take())
        .map_err(explain(&medium))?;
    Ok(catalog::artifacts(&rows).into_iter().collect())
}

/// Lets a table recover from a medium that another process may be writing.
struct ReadOnly(Box<dyn Segments + Send>, Range<u64>);

impl ReadOnly {
    fn new(medium: &Arc<dyn Medium>) -> Result<Self> {
        Ok(Self(medium.clone().reader(), medium.segments()?))
    }
}

impl Segments for ReadOnly {
    fn geometry(&self) -> Geometry {
        self.0.geometry()
    }

    fn read(&mut self, segment: u64, at: u32, buffer: &mut [u8]) -> Result<(), StorageError> {
        self.0.read(segment, at, buffer)
    }

    fn extent(&mut self, segment: u64) -> Result<u32, StorageError> {
        self.0.extent(segment)
    }
}

impl Storage for ReadOnly {
    fn mount(&mut self) -> Result<Range<u64>, StorageError> {
        Ok(self.1.clone())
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
