//! Memory that never fails, for the gateway's logs, index and table.

use std::collections::{BTreeMap, HashMap};
use std::ops::{Range, RangeInclusive};

use bsfg_core::Offset;
use bsfg_core::log::{IdIndex, IndexCorrupt};
use bsfg_core::storage::{Geometry, Segments, Storage, StorageError};
use bsfg_core::table::Rows;

#[derive(Default)]
pub struct Disk(Vec<Vec<u8>>);

impl Segments for Disk {
    fn geometry(&self) -> Geometry {
        Geometry::DISK
    }

    fn read(&mut self, segment: u64, at: u32, buffer: &mut [u8]) -> Result<(), StorageError> {
        let stored = self.0[segment as usize]
            .get(at as usize..)
            .unwrap_or_default();
        let len = stored.len().min(buffer.len());
        buffer[..len].copy_from_slice(&stored[..len]);
        buffer[len..].fill(0);
        Ok(())
    }

    fn extent(&mut self, segment: u64) -> Result<u32, StorageError> {
        Ok(self.0[segment as usize].len() as u32)
    }
}

impl Storage for Disk {
    fn mount(&mut self) -> Result<Range<u64>, StorageError> {
        Ok(0..self.0.len() as u64)
    }

    fn create(&mut self, _: u64) -> Result<(), StorageError> {
        self.0.push(Vec::new());
        Ok(())
    }

    fn write(&mut self, segment: u64, at: u32, bytes: &[u8]) -> Result<(), StorageError> {
        self.0[segment as usize].resize(at as usize, 0);
        self.0[segment as usize].extend(bytes);
        Ok(())
    }

    fn sync(&mut self) -> Result<(), StorageError> {
        Ok(())
    }

    fn erase(&mut self, _: u64) -> Result<(), StorageError> {
        unreachable!("this gateway keeps everything")
    }
}

#[derive(Default)]
pub struct Map(pub BTreeMap<Vec<u8>, Vec<u8>>);

impl Rows for Map {
    fn scan(&self, prefix: &[u8], visit: &mut dyn FnMut(&[u8], &[u8])) {
        self.0
            .iter()
            .filter(|(key, _)| key.starts_with(prefix))
            .for_each(|(key, value)| visit(key, value));
    }
}

#[derive(Default)]
pub struct Index(HashMap<Vec<u8>, Offset>);

impl IdIndex for Index {
    fn clear(&mut self) {
        self.0.clear();
    }

    fn insert(&mut self, key: &[u8], offset: Offset, _: u64) {
        self.0.insert(key.to_vec(), offset);
    }

    fn candidates(
        &mut self,
        key: &[u8],
        visit: &mut dyn FnMut(RangeInclusive<Offset>),
    ) -> Result<(), IndexCorrupt> {
        self.0
            .get(key)
            .into_iter()
            .for_each(|&offset| visit(offset..=offset));
        Ok(())
    }
}
