//! Finds the facts that may have some keys, in every log and in the quarantine.

use std::collections::HashMap;
use std::ops::{ControlFlow, Range};
use std::path::PathBuf;
use std::sync::Arc;

use bsfg_core::Offset;
use bsfg_core::fact::Fact;
use bsfg_core::journal::{Item, Record, Stamp};
use bsfg_core::log::stored_fact;
use bsfg_core::position::Position;
use bsfg_core::storage::StorageError;
use bsfg_store::SharedLog;
use bsfg_zone::{Quarantined, Zone};
use itertools::Itertools;

use super::index::{BLOCK_FACTS, Chunk, Key, Span, folder_of};
use super::index_folder;

/// Where a copy of a fact is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Log {
        log: usize,
        position: Position,
        stamp: Stamp,
    },
    Quarantine(usize),
}

impl Place {
    pub fn of(log: usize, record: &Record<'_>) -> Self {
        Self::Log {
            log,
            position: record.position,
            stamp: record.stamp,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    OldestFirst,
    NewestFirst,
}

/// The zone as it was when the search was opened.
pub struct Search {
    logs: Vec<IndexedLog>,
    quarantine: Vec<Quarantined>,
    quarantine_keys: HashMap<u64, Vec<usize>>,
}

impl Search {
    /// Indexes whatever the index has not reached, so that every answer is complete.
    pub fn open(zone: &Zone) -> Result<Self, StorageError> {
        // A released fact is appended before it leaves the quarantine, so this order misses none.
        let quarantine = zone.quarantined();
        let mut quarantine_keys = HashMap::<_, Vec<_>>::new();
        for (index, kept) in quarantine.iter().enumerate() {
            if let Ok(fact) = Fact::decode(&kept.bytes) {
                Key::hashes_of(&fact, |hash| {
                    quarantine_keys.entry(hash).or_default().push(index)
                });
            }
        }
        let open = |log: &Arc<SharedLog>| {
            IndexedLog::open(folder_of(&index_folder(zone), log), log.clone())
        };
        let logs = zone
            .layout()
            .logs()
            .map(|(_, log)| open(log))
            .try_collect()?;
        Ok(Self {
            logs,
            quarantine,
            quarantine_keys,
        })
    }

    pub fn log(&self, index: usize) -> &SharedLog {
        &self.logs[index].log
    }

    pub fn log_count(&self) -> usize {
        self.logs.len()
    }

    /// Visits the facts of one log in a range, in order: those in blocks that may have one of the
    /// keys, or else all of them.
    pub fn scan(
        &mut self,
        (index, offsets): (usize, Range<Offset>),
        hashes: Option<Vec<u64>>,
        mut visit: impl FnMut(Fact<'_>, &Record<'_>) -> ControlFlow<()>,
    ) -> Result<(), StorageError> {
        let log = &mut self.logs[index];
        let runs = match hashes {
            None => vec![offsets.clone()],
            Some(mut hashes) => {
                hashes.sort_unstable();
                let blocks = log.blocks_with(&hashes)?.into_iter();
                blocks
                    .map(|after| Offset(after)..Offset(after + BLOCK_FACTS))
                    .collect()
            }
        };
        // A read starts over if the log is trimmed under it.
        let (mut reached, end) = (offsets.start, offsets.end.min(log.head));
        log.log.read(|reader| {
            for run in &runs {
                reached = reached.max(run.start);
                reader.seek(reached);
                while reached < run.end.min(end)
                    && let Some(item) = reader.next_item()?
                {
                    reached = item.end().offset;
                    if let (Item::Record(record), Some(fact)) = (&item, stored_fact(&item))
                        && visit(fact, record).is_break()
                    {
                        return Ok(());
                    }
                }
            }
            Ok(())
        })
    }

    pub fn quarantined(&self, index: usize) -> &Quarantined {
        &self.quarantine[index]
    }

    /// Visits every fact that has one of the keys, and others besides, with its stream and place.
    pub fn find(
        &mut self,
        hashes: impl Iterator<Item = u64>,
        direction: Direction,
        mut visit: impl FnMut(Fact<'_>, &str, Place) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>, StorageError> {
        let hashes: Vec<_> = hashes.sorted_unstable().dedup().collect();
        for &index in hashes
            .iter()
            .filter_map(|hash| self.quarantine_keys.get(hash))
            .flatten()
        {
            let kept = &self.quarantine[index];
            let fact = Fact::decode_stored(&kept.bytes).expect("it was decoded for its keys");
            if visit(fact, &kept.stream, Place::Quarantine(index)).is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        for (index, log) in self.logs.iter_mut().enumerate() {
            let mut blocks = log.blocks_with(&hashes)?;
            direction.arrange(&mut blocks);
            for block in blocks {
                let mut records = log.read_block(index, block)?;
                direction.arrange(&mut records);
                for (place, bytes) in records {
                    if Fact::decode_stored(&bytes)
                        .is_ok_and(|fact| visit(fact, &log.log.stream, place).is_break())
                    {
                        return Ok(ControlFlow::Break(()));
                    }
                }
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}

impl Direction {
    fn arrange<T>(self, oldest_first: &mut [T]) {
        if self == Self::NewestFirst {
            oldest_first.reverse();
        }
    }
}

struct IndexedLog {
    log: Arc<SharedLog>,
    folder: PathBuf,
    head: Offset,
    chunks: Vec<Chunk>,
}

impl IndexedLog {
    fn open(folder: PathBuf, log: Arc<SharedLog>) -> Result<Self, StorageError> {
        let view = log.view();
        let spans = Span::cover(&view, |span| span.path(&folder).exists());
        let mut indexed = Self {
            log,
            folder,
            head: view.head().offset,
            chunks: Vec::new(),
        };
        for span in spans {
            let stored = Chunk::open(&indexed.folder, &indexed.log, span);
            indexed
                .chunks
                .push(stored.map_or_else(|| indexed.build(span), Ok)?);
        }
        Ok(indexed)
    }

    fn build(&self, span: Span) -> Result<Chunk, StorageError> {
        let mut chunk = Chunk::build(&self.log, span)?;
        if !span.is_tail() {
            // Where the disk is full, it serves this trace from RAM.
            let _ = chunk.store(&self.folder);
        }
        Ok(chunk)
    }

    fn blocks_with(&mut self, hashes: &[u64]) -> Result<Vec<u64>, StorageError> {
        let mut blocks = Vec::new();
        for index in 0..self.chunks.len() {
            if self.chunks[index].find(hashes, &mut blocks).is_err() {
                self.chunks[index] = self.build(self.chunks[index].span())?;
                self.chunks[index]
                    .find(hashes, &mut blocks)
                    .map_err(|_| StorageError::Failed)?;
            }
        }
        blocks.sort_unstable();
        blocks.dedup();
        Ok(blocks)
    }

    fn read_block(&self, index: usize, after: u64) -> Result<Vec<(Place, Vec<u8>)>, StorageError> {
        let last = self.head.min(Offset(after + BLOCK_FACTS));
        self.log.read(|reader| {
            let (mut records, mut reached) = (Vec::new(), Offset(after));
            reader.seek(reached);
            while reached < last
                && let Some(item) = reader.next_item()?
            {
                reached = item.end().offset;
                if let Item::Record(record) = item {
                    records.push((Place::of(index, &record), record.payload.to_vec()));
                }
            }
            Ok(records)
        })
    }
}
