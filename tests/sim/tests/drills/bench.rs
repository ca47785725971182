//! One log on one drive, with no zone around it.

use std::collections::BTreeMap;

use bsfg_core::{
    Offset, Refusal,
    fact::{Draft, Fact},
    journal::{Item, PulledFrom, TornTail, Witness, scratch_bytes},
    log::{Appended, Arrival, Context, Holds, Log, Policy, Room, stored_fact},
    storage::{Geometry, StorageError},
};
use bsfg_sim::{
    index::Index,
    media::{Drive, Machine},
};

pub const SCRATCH_BYTES: usize = scratch_bytes(256);

/// A disk, and flash with the smallest, a common and the largest write unit.
pub const GEOMETRIES: [Geometry; 4] = [
    Geometry::DISK,
    Geometry::flash(640, 3, 1),
    Geometry::flash(768, 2, 8),
    Geometry::flash(1024, 4, 32),
];

pub struct Bench {
    pub machine: Machine,
    pub drive: Drive,
    pub log: Log<Drive, Index>,
    pub policy: Policy,
    pub confirmed: Offset,
    pub uptime_s: u32,
    pub witness: Witness,
}

struct Confirmed(Offset);

impl Holds for Confirmed {
    fn confirmed(&self) -> Offset {
        self.0
    }

    fn has_passed(&self, _: PulledFrom) -> bool {
        true
    }
}

pub fn fact(id: u64) -> Vec<u8> {
    let (id, object) = (id.to_string(), "7".repeat(1 + id as usize * 7 % 30));
    let mut draft = Draft::new(&id, "s", "p", &object);
    (draft.from_zone, draft.to_zone) = (Some("A"), Some("B"));
    let mut out = [0; 256];
    draft.encode(&mut out, &mut []).unwrap().as_bytes().into()
}

impl Bench {
    pub fn new(seed: u64, geometry: Geometry, max_bytes: u64) -> Self {
        let machine = Machine::new(seed);
        let drive = Drive::new(&machine, geometry);
        let mut bench = Self {
            log: Log::new(drive.clone(), Index::default(), [1; 20].into()),
            machine,
            drive,
            policy: Policy {
                max_bytes,
                ..Policy::DEVICE
            },
            confirmed: Offset(0),
            uptime_s: 0,
            witness: Witness::NONE,
        };
        bench.restart().unwrap();
        bench
    }

    pub fn restart(&mut self) -> Result<Option<TornTail>, StorageError> {
        let mut identity = [0; 20];
        self.machine.rng().fill(&mut identity);
        self.log = Log::new(self.drive.clone(), Index::default(), identity.into());
        let torn = self.log.recover(self.witness, &mut [0; SCRATCH_BYTES])?;
        let _ = self.log.close_tail();
        Ok(torn)
    }

    pub fn cycle_power(&mut self) {
        self.drive.lose_power();
        self.machine.switch_on();
    }

    pub fn stage(&mut self, id: u64) -> Result<Appended, Refusal> {
        let mut context = Context {
            policy: self.policy,
            holds: &mut Confirmed(self.confirmed),
            room: Room::AMPLE,
            unix_ms: None,
            uptime_s: self.uptime_s,
            scratch: &mut [0; SCRATCH_BYTES],
        };
        let fact = fact(id);
        let fact = Fact::decode(&fact).unwrap();
        self.log.append(&fact, Arrival::Local, &mut context)
    }

    pub fn append(&mut self, id: u64) -> Result<Appended, Refusal> {
        let appended = self.stage(id)?;
        self.log.commit()?;
        Ok(appended)
    }

    /// The id at each offset after `after`, or `None` where that is in a gap.
    pub fn read(&mut self, after: Offset) -> BTreeMap<u64, Option<u64>> {
        let mut found = BTreeMap::new();
        self.log.read(&mut [0; SCRATCH_BYTES], |reader| {
            reader.seek(after);
            while let Some(item) = reader.next_item().unwrap() {
                if let Item::Gap(gap, _) = item {
                    found.extend((gap.first.0..=gap.last.0).map(|offset| (offset, None)));
                } else {
                    let stored = stored_fact(&item).unwrap();
                    let id = stored.message_id().parse().unwrap();
                    assert_eq!(stored.as_bytes(), fact(id));
                    found.insert(item.end().offset.0, Some(id));
                }
            }
        });
        found
    }
}
