//! NOR flash. A power cut leaves a write unit half programmed, so that its bits read differently
//! each time, or a sector half erased. No unit may be programmed twice between erases.

use std::{collections::BTreeMap, ops::Range};

use bsfg_core::storage::{Geometry, Segments, Storage, StorageError};

use super::{Image, Machine, Medium, machine::Step};

const BLANK: u8 = 0xFF;
/// How often an extent looks at a half-programmed byte.
const READS: usize = 8;

pub(super) struct Flash {
    machine: Machine,
    geometry: Geometry,
    sectors: BTreeMap<u64, Sector>,
    /// Earlier segments were given up, but stay in their sectors until those are needed.
    first_live: u64,
}

struct Sector {
    bytes: Vec<u8>,
    /// The bits that read at random, by address.
    weak: BTreeMap<usize, u8>,
    programmed_end: usize,
}

impl Flash {
    pub fn new(machine: Machine, geometry: Geometry) -> Self {
        Self {
            machine,
            geometry,
            sectors: BTreeMap::new(),
            first_live: 0,
        }
    }

    /// Whatever is in the sector that `segment` belongs in, unless that is erased.
    fn sector_of(&self, segment: u64) -> Option<&Sector> {
        let mut sectors = self.sectors.iter();
        let same =
            sectors.find(|(other, _)| other.abs_diff(segment) % self.geometry.segments_max == 0);
        same.map(|(_, sector)| sector)
    }

    fn half_erase(&self, mut sector: Sector) -> Sector {
        let mut rng = self.machine.rng();
        let odds = 1 << rng.u32(..10);
        for (at, byte) in sector.bytes.iter_mut().enumerate() {
            if rng.u32(..odds) == 0 {
                if rng.u8(..16) == 0 {
                    sector.weak.insert(at, !*byte);
                }
                *byte |= rng.u8(..);
            }
        }
        sector.programmed_end = sector.bytes.len();
        sector
    }
}

impl Medium for Flash {
    fn lose_power(&mut self) {}

    fn replace(&mut self, segment: u64, bytes: Option<Vec<u8>>) {
        let stored = self.bytes(segment);
        let length = stored.len();
        *stored = bytes.unwrap_or_default();
        stored.resize(length, BLANK);
    }

    fn image(&self) -> Image {
        let live = self.sectors.range(self.first_live..);
        live.map(|(&at, sector)| (at, sector.bytes.clone()))
            .collect()
    }

    fn bytes(&mut self, segment: u64) -> &mut Vec<u8> {
        let sector = self.sectors.get_mut(&segment);
        &mut sector.expect("no such segment").bytes
    }

    fn live(&self) -> Range<u64> {
        let mut live = self.sectors.range(self.first_live..).map(|(&at, _)| at);
        let (first, last) = (live.clone().next(), live.next_back());
        first.zip(last).map_or(0..0, |(a, b)| a..b + 1)
    }
}

impl Segments for Flash {
    fn geometry(&self) -> Geometry {
        self.geometry
    }

    fn read(&mut self, segment: u64, at: u32, buffer: &mut [u8]) -> Result<(), StorageError> {
        self.machine.read()?;
        let Some(sector) = self.sector_of(segment) else {
            buffer.fill(BLANK);
            return Ok(());
        };
        let range = at as usize..at as usize + buffer.len();
        buffer.copy_from_slice(&sector.bytes[range.clone()]);
        for (weak, bits) in sector.weak.range(range) {
            buffer[weak - at as usize] &= !(bits & self.machine.rng().u8(..));
        }
        Ok(())
    }

    fn extent(&mut self, segment: u64) -> Result<u32, StorageError> {
        self.machine.read()?;
        let Some(sector) = self.sector_of(segment) else {
            return Ok(0);
        };
        let firm = sector.bytes.iter().rposition(|&byte| byte != BLANK);
        let mut rng = self.machine.rng();
        let mut weak = sector.weak.iter();
        let weak = weak.rfind(|&(_, bits)| (0..READS).any(|_| bits & rng.u8(..) != 0));
        let last = firm.max(weak.map(|(&at, _)| at));
        Ok(last.map_or(0, |last| last as u32 + 1))
    }
}

impl Storage for Flash {
    fn mount(&mut self) -> Result<Range<u64>, StorageError> {
        self.machine.read()?;
        self.first_live = 0;
        Ok(self.live())
    }

    fn create(&mut self, segment: u64) -> Result<(), StorageError> {
        let step = self.machine.step(false)?;
        let earlier = segment.checked_sub(self.geometry.segments_max);
        let occupant = earlier.filter(|earlier| self.sectors.contains_key(earlier));
        let is_free = occupant.is_none_or(|occupant| occupant < self.first_live);
        assert!(is_free, "segment {segment} has no free sector");
        let occupant = occupant.unwrap_or(segment);
        let old = self.sectors.remove(&occupant);
        if step == Step::Whole {
            let sector = Sector {
                bytes: vec![BLANK; self.geometry.segment_bytes as usize],
                weak: BTreeMap::new(),
                programmed_end: 0,
            };
            self.sectors.insert(segment, sector);
        } else if let Some(old) = old.filter(|_| !self.machine.one_in(4)) {
            // The remains can pass for either segment.
            let name = [occupant, segment][self.machine.rng().usize(..2)];
            self.sectors.insert(name, self.half_erase(old));
        }
        step.outcome()
    }

    fn write(&mut self, segment: u64, at: u32, bytes: &[u8]) -> Result<(), StorageError> {
        let (at, unit) = (at as usize, self.geometry.write_unit as usize);
        let is_aligned = at.is_multiple_of(unit) && bytes.len().is_multiple_of(unit);
        assert!(is_aligned, "a write of {} bytes at {at}", bytes.len());
        let sector = self.sectors.get_mut(&segment).expect("no such segment");
        assert!(at >= sector.programmed_end, "{at} was programmed twice");
        for (at, bytes) in (at..).step_by(unit).zip(bytes.chunks(unit)) {
            let step = self.machine.step(false)?;
            if step == Step::Whole {
                for (stored, byte) in sector.bytes[at..at + unit].iter_mut().zip(bytes) {
                    *stored &= byte;
                }
            } else if self.machine.one_in(4) {
                return step.outcome();
            } else {
                sector.weak.extend((at..).zip(bytes.iter().map(|b| !b)));
            }
            sector.programmed_end = at + unit;
            step.outcome()?;
        }
        Ok(())
    }

    fn sync(&mut self) -> Result<(), StorageError> {
        self.machine.read()
    }

    fn erase(&mut self, segment: u64) -> Result<(), StorageError> {
        self.machine.read()?;
        self.first_live = segment + 1;
        Ok(())
    }
}
