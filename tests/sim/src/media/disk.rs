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
    /// What it counts against its machine's room. A table's room is set aside, and does not count.
    charged: Option<u64>,
    /// The file being written was deleted or cut, which the writer is yet to notice.
    is_cut: bool,
}

impl Disk {
    pub fn new(machine: Machine, image: Image, is_charged: bool) -> Self {
        let mut disk = Self {
            machine,
            segments: image.into_iter().collect(),
            unsynced: Vec::new(),
            created: Vec::new(),
            erased: Image::new(),
            charged: is_charged.then_some(0),
            is_cut: false,
        };
        disk.recharge();
        disk
    }

    fn recharge(&mut self) {
        if let Some(before) = self.charged {
            let now = self.segments.values().map(|bytes| bytes.len() as u64).sum();
            self.machine.recharge(before, now);
            self.charged = Some(now);
        }
    }

    /// A segment that has gone missing reads as blank.
    fn stored(&self, segment: u64) -> Result<&[u8], StorageError> {
        self.machine.read()?;
        Ok(self.segments.get(&segment).map_or(&[], Vec::as_slice))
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
        drop(rng);
        self.recharge();
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        self.segments.clear();
        self.recharge();
    }
}

impl Medium for Disk {
    fn lose_power(&mut self) {
        self.lose_unsynced();
        let machine = self.machine.clone();
        let mut rng = machine.rng();
        while rng.bool()
            && let Some((segment, mut bytes)) = self.erased.pop()
        {
            if rng.u8(..4) == 0 {
                bytes.truncate(rng.usize(..=bytes.len()));
            }
            // Once its room has been used again, it is gone for good.
            if self.charged.is_some() && bytes.len() as u64 > machine.free_bytes() {
                break;
            }
            self.segments.insert(segment, bytes);
            self.recharge();
        }
        self.erased.clear();
    }

    fn replace(&mut self, segment: u64, bytes: Option<Vec<u8>>) {
        let is_newest = segment + 1 == self.live().end;
        let before = self.segments.remove(&segment).map(|bytes| bytes.len());
        self.is_cut |= is_newest && bytes.as_ref().map(Vec::len) < before;
        self.segments.extend(bytes.map(|bytes| (segment, bytes)));
        self.unsynced.retain(|(written, _)| *written != segment);
        self.erased.clear();
        self.recharge();
    }

    fn image(&self) -> Image {
        self.segments.clone().into_iter().collect()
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
        let stored = self.stored(segment)?.get(at as usize..).unwrap_or_default();
        let (written, blank) = buffer.split_at_mut(stored.len().min(buffer.len()));
        written.copy_from_slice(&stored[..written.len()]);
        blank.fill(0);
        Ok(())
    }

    fn extent(&mut self, segment: u64) -> Result<u32, StorageError> {
        Ok(self.stored(segment)?.len() as u32)
    }
}

impl Storage for Disk {
    fn mount(&mut self) -> Result<Range<u64>, StorageError> {
        self.machine.read()?;
        self.unsynced.clear();
        self.created.clear();
        self.erased.clear();
        self.is_cut = false;
        Ok(self.live())
    }

    fn create(&mut self, segment: u64) -> Result<(), StorageError> {
        if self.is_cut {
            return Err(StorageError::Failed);
        }
        let step = self.machine.step(true)?;
        if step == Step::Whole || self.machine.one_in(2) {
            self.unsynced.retain(|(written, _)| *written != segment);
            let replaced = self.segments.insert(segment, Vec::new());
            self.created.push((segment, replaced));
            self.recharge();
        }
        step.outcome()
    }

    fn write(&mut self, segment: u64, at: u32, bytes: &[u8]) -> Result<(), StorageError> {
        if self.is_cut {
            return Err(StorageError::Failed);
        }
        let (mut step, at) = (self.machine.step(true)?, at as usize);
        let mut bytes = match step {
            Step::Whole => bytes,
            Step::Part => &bytes[..self.machine.rng().usize(..=bytes.len())],
        };
        if self.charged.is_some() && bytes.len() as u64 > self.machine.free_bytes() {
            (step, bytes) = (Step::Part, &bytes[..self.machine.free_bytes() as usize]);
        }
        let (stored, range) = (self.bytes(segment), at..at + bytes.len());
        let is_blank = stored.iter().skip(at).all(|&byte| byte == 0);
        assert!(is_blank, "segment {segment} was overwritten at {at}");
        stored.resize(stored.len().max(range.end), 0);
        stored[range.clone()].copy_from_slice(bytes);
        self.unsynced.push((segment, range));
        self.recharge();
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
        self.recharge();
        step.outcome()
    }
}
