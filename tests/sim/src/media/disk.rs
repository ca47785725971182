//! A disk behind a cache. What was not synced may be lost, torn, reordered, zeroed or garbled.

use std::{collections::BTreeMap, mem::take, ops::Range};

use bsfg_core::storage::{Geometry, Segments, Storage, StorageError};

use super::{Image, Machine, Medium, machine::Step};

pub(super) struct Disk {
    machine: Machine,
    segments: BTreeMap<u64, Vec<u8>>,
    unsynced: Vec<(u64, Range<usize>)>,
    /// Unsynced creations, each with the segment that it replaced.
    created: Vec<(u64, Option<Vec<u8>>)>,
    /// What a power cut can still bring back, oldest first.
    erased: Image,
}

impl Disk {
    pub fn new(machine: Machine, image: Image) -> Self {
        Self {
            machine,
            segments: image.into_iter().collect(),
            unsynced: Vec::new(),
            created: Vec::new(),
            erased: Image::new(),
        }
    }

    fn lose_unsynced(&mut self) {
        let is_all_lost = self.machine.one_in(3);
        let mut rng = self.machine.rng();
        for (segment, range) in take(&mut self.unsynced).into_iter().rev() {
            let Some(bytes) = self.segments.get_mut(&segment) else {
                continue;
            };
            let middle = rng.usize(range.start..=range.end);
            match if is_all_lost { 0 } else { rng.u8(..8) } {
                0 if range.end == bytes.len() => bytes.truncate(range.start),
                0 | 1 => bytes[range].fill(0),
                2 => bytes[middle..range.end].fill(0),
                3 => bytes[range.start..middle].fill(0),
                4 => rng.fill(&mut bytes[middle..range.end]),
                _ => {}
            }
        }
        while rng.bool()
            && let Some((segment, replaced)) = self.created.pop()
        {
            self.segments.remove(&segment);
            self.segments.extend(replaced.map(|bytes| (segment, bytes)));
        }
        self.created.clear();
    }
}

impl Medium for Disk {
    fn lose_power(&mut self) {
        self.lose_unsynced();
        let mut rng = self.machine.rng();
        while rng.bool()
            && let Some((segment, mut bytes)) = self.erased.pop()
        {
            if rng.u8(..4) == 0 {
                bytes.truncate(rng.usize(..=bytes.len()));
            }
            self.segments.insert(segment, bytes);
        }
        self.erased.clear();
    }

    fn bytes(&mut self, segment: u64) -> &mut Vec<u8> {
        self.segments.get_mut(&segment).expect("no such segment")
    }

    fn live(&self) -> Range<u64> {
        let (first, last) = (self.segments.keys().next(), self.segments.keys().last());
        first.zip(last).map_or(0..0, |(&a, &b)| a..b + 1)
    }
}

impl Segments for Disk {
    fn geometry(&self) -> Geometry {
        Geometry::DISK
    }

    fn read(&mut self, segment: u64, at: u32, buffer: &mut [u8]) -> Result<(), StorageError> {
        self.machine.read()?;
        let stored = self.segments.get(&segment).ok_or(StorageError::Failed)?;
        let stored = stored.get(at as usize..).unwrap_or_default();
        let (written, blank) = buffer.split_at_mut(stored.len().min(buffer.len()));
        written.copy_from_slice(&stored[..written.len()]);
        blank.fill(0);
        Ok(())
    }

    fn extent(&mut self, segment: u64) -> Result<u32, StorageError> {
        self.machine.read()?;
        let stored = self.segments.get(&segment).ok_or(StorageError::Failed)?;
        Ok(stored.len() as u32)
    }
}

impl Storage for Disk {
    fn mount(&mut self) -> Result<Range<u64>, StorageError> {
        self.machine.read()?;
        self.unsynced.clear();
        self.created.clear();
        self.erased.clear();
        Ok(self.live())
    }

    fn create(&mut self, segment: u64) -> Result<(), StorageError> {
        let step = self.machine.step(true)?;
        if step == Step::Whole || self.machine.one_in(2) {
            self.unsynced.retain(|(written, _)| *written != segment);
            let replaced = self.segments.insert(segment, Vec::new());
            self.created.push((segment, replaced));
        }
        step.outcome()
    }

    fn write(&mut self, segment: u64, at: u32, bytes: &[u8]) -> Result<(), StorageError> {
        let (step, at) = (self.machine.step(true)?, at as usize);
        let bytes = match step {
            Step::Whole => bytes,
            Step::Part => &bytes[..self.machine.rng().usize(..=bytes.len())],
        };
        let (stored, range) = (self.bytes(segment), at..at + bytes.len());
        let is_blank = stored.iter().skip(at).all(|&byte| byte == 0);
        assert!(is_blank, "segment {segment} was overwritten at {at}");
        stored.resize(stored.len().max(range.end), 0);
        stored[range.clone()].copy_from_slice(bytes);
        self.unsynced.push((segment, range));
        step.outcome()
    }

    fn sync(&mut self) -> Result<(), StorageError> {
        let step = self.machine.step(false)?;
        if step == Step::Part {
            self.lose_unsynced();
        }
        self.unsynced.clear();
        self.created.clear();
        step.outcome()
    }

    fn erase(&mut self, segment: u64) -> Result<(), StorageError> {
        let step = self.machine.step(false)?;
        if step == Step::Whole {
            let bytes = self.segments.remove(&segment);
            self.erased.extend(bytes.map(|bytes| (segment, bytes)));
        } else if self.machine.one_in(2) {
            self.segments.remove(&segment);
            self.erased.clear();
        }
        step.outcome()
    }
}
