//! One medium's rows: which segments it has, and reading and changing them.

mod writer;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bsfg_base::random;
use bsfg_core::storage::{Geometry, Segments, StorageError};
use parking_lot::Mutex;

use self::writer::RowWriter;
use super::cache::BLOCK_BYTES;
use super::{Store, sql};
use crate::{Medium, Writer};

pub(super) struct Rows {
    store: Arc<Store>,
    name: String,
    /// `None` until it is needed. Under the lease it follows every change; otherwise it is as of
    /// the last [`Medium::segments`].
    known: Mutex<Option<Known>>,
    last_error: Mutex<String>,
}

struct Known {
    segments: BTreeMap<u64, Segment>,
    /// This process has erased the segments before this one.
    floor: u64,
}

/// Its rows cover every address below `extent`.
#[derive(Clone, Copy)]
pub(super) struct Segment {
    id: i64,
    pub extent: u32,
}

impl Known {
    fn range(&self) -> Range<u64> {
        let oldest = self.segments.keys().next().copied().unwrap_or(0);
        oldest
            ..self
                .segments
                .keys()
                .next_back()
                .map_or(0, |newest| newest + 1)
    }
}

impl Rows {
    pub fn new(store: Arc<Store>, name: &str) -> Self {
        Self {
            store,
            name: name.into(),
            known: Mutex::new(None),
            last_error: Mutex::default(),
        }
    }

    /// Asks the database afresh which segments there are.
    pub fn load(&self) -> Result<Range<u64>> {
        let mut known = self.known.lock();
        Ok(known.insert(self.list()?).range())
    }

    fn list(&self) -> Result<Known> {
        let mut segments = BTreeMap::new();
        for row in self.store.pool.query(sql::SEGMENTS, &[&self.name])? {
            let (number, id, extent): (i64, _, i32) =
                (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?);
            let extent = extent.try_into()?;
            segments.insert(number.try_into()?, Segment { id, extent });
        }
        Ok(Known { segments, floor: 0 })
    }

    fn with_known<T>(&self, act: impl FnOnce(&mut Known) -> T) -> Result<T> {
        let mut known = self.known.lock();
        Ok(act(match &mut *known {
            Some(known) => known,
            None => known.insert(self.list()?),
        }))
    }

    /// A segment that has gone missing reads as blank, and so as damage.
    pub fn segment(&self, number: u64) -> Result<Option<Segment>> {
        self.with_known(|known| {
            ensure!(number >= known.floor, "the segment has been trimmed");
            Ok(known.segments.get(&number).copied())
        })?
    }

    pub fn extent(&self, number: u64) -> Result<u32> {
        Ok(self.segment(number)?.map_or(0, |segment| segment.extent))
    }

    pub fn read(&self, number: u64, at: u32, buffer: &mut [u8]) -> Result<()> {
        let segment = self.segment(number)?;
        let stored = segment.map_or(0, |segment| segment.extent.saturating_sub(at));
        let (buffer, blank) = buffer.split_at_mut(buffer.len().min(stored as usize));
        blank.fill(Geometry::DISK.blank);
        let Some(segment) = segment else {
            return Ok(());
        };
        let cached = self.store.cache.read(segment.id, at as usize, buffer);
        if cached < buffer.len() {
            let wanted = at as usize + cached..at as usize + buffer.len();
            let start = wanted.start - wanted.start % BLOCK_BYTES;
            let end = wanted
                .end
                .next_multiple_of(BLOCK_BYTES)
                .min(segment.extent as usize);
            let blocks = self.fetch(segment.id, start..end)?;
            buffer[cached..].copy_from_slice(&blocks[wanted.start - start..wanted.end - start]);
            // It may have been erased meanwhile, which must not pass for damage.
            self.segment(number)?;
        }
        Ok(())
    }

    fn fetch(&self, id: i64, range: Range<usize>) -> Result<Vec<u8>> {
        let (after, before) = (range.start as i32 - sql::CHUNK_BYTES, range.end as i32);
        let (mut bytes, mut found) = (vec![Geometry::DISK.blank; range.len()], 0);
        for row in self.store.pool.query(sql::READ, &[&id, &after, &before])? {
            let (at, chunk): (i32, &[u8]) = (row.try_get(0)?, row.try_get(1)?);
            let at = usize::try_from(at)?;
            let (start, end) = (range.start.max(at), range.end.min(at + chunk.len()));
            if start < end {
                bytes[start - range.start..end - range.start]
                    .copy_from_slice(&chunk[start - at..end - at]);
                found += end - start;
            }
        }
        if found == bytes.len() {
            self.store.cache.keep(id, range.start, &bytes);
        }
        Ok(bytes)
    }

    pub fn create(&self, number: u64) -> Result<()> {
        let id = i64::from_le_bytes(random());
        self.store
            .change(sql::CREATE, &[&self.name, &i64::try_from(number)?, &id])?;
        self.with_known(|known| {
            known.floor = known.floor.min(number);
            known.segments.insert(number, Segment { id, extent: 0 });
        })
    }

    /// Commits `bytes` at the segment's extent.
    pub fn extend(&self, number: u64, bytes: &[u8]) -> Result<()> {
        let Segment { id, extent } = self
            .segment(number)?
            .context("the segment does not exist")?;
        let at = i32::try_from(extent)?;
        self.store
            .change(sql::WRITE, &[&id, &at, &bytes, &sql::CHUNK_BYTES])?;
        self.store.cache.keep(id, extent as usize, bytes);
        let extent = extent + bytes.len() as u32;
        self.with_known(|known| _ = known.segments.insert(number, Segment { id, extent }))
    }

    pub fn erase(&self, number: u64) -> Result<()> {
        let erased = self.with_known(|known| {
            known.floor = number + 1;
            known.segments.get(&number).copied()
        })?;
        if let Some(segment) = erased {
            self.store.change(sql::ERASE, &[&segment.id])?;
            let erased = &self.store.erased_bytes;
            erased.send_modify(|bytes| *bytes += u64::from(segment.extent));
        }
        self.with_known(|known| _ = known.segments.remove(&number))
    }

    /// Keeps the cause of a failure, which the core has no room for.
    pub fn check<T>(&self, outcome: Result<T>) -> Result<T, StorageError> {
        outcome.map_err(|error| {
            *self.last_error.lock() = format!("{error:#}");
            StorageError::Failed
        })
    }
}

impl Medium for Rows {
    fn writer(self: Arc<Self>) -> Writer {
        Writer(Box::new(RowWriter::new(self)))
    }

    fn reader(self: Arc<Self>) -> Box<dyn Segments + Send> {
        Box::new(RowReader(self))
    }

    fn segments(&self) -> Result<Range<u64>> {
        match self.store.lease {
            Some(_) => self.with_known(|known| known.range()),
            None => self.load(),
        }
    }

    fn last_error(&self) -> String {
        self.last_error.lock().clone()
    }
}

struct RowReader(Arc<Rows>);

impl Segments for RowReader {
    fn geometry(&self) -> Geometry {
        Geometry::DISK
    }

    fn read(&mut self, segment: u64, at: u32, buffer: &mut [u8]) -> Result<(), StorageError> {
        self.0.check(self.0.read(segment, at, buffer))
    }

    fn extent(&mut self, segment: u64) -> Result<u32, StorageError> {
        self.0.check(self.0.extent(segment))
    }
}
