//! A power cut at every step of a log's and a table's life, and again during recovery.

use std::collections::BTreeMap;

use bsfg_core::{
    Offset, Refusal,
    storage::{Geometry, StorageError, check_conformance},
    table::{Damage, RowsMut, Table},
};
use bsfg_sim::{
    media::{Drive, Machine, Trouble},
    rows::RowMap,
};

use crate::bench::{Bench, GEOMETRIES, SCRATCH_BYTES};

#[test]
fn simulated_media_conform() {
    for geometry in GEOMETRIES {
        check_conformance(&mut Drive::new(&Machine::new(0), geometry)).unwrap();
    }
}

/// Calls `trial` with a seed and each step at which to cut, until it outlasts the cut.
fn at_every_step(geometry: Geometry, mut trial: impl FnMut(u64, u32) -> bool) {
    // A disk has few steps, and many ways to end up after each.
    let outcomes = if geometry.in_order { 2 } else { 40 };
    for outcome in 0..outcomes {
        let cut = |&step: &u32| trial(outcome << 32 | u64::from(step), step);
        assert!((0..).take_while(cut).count() > 50, "the trial is too short");
    }
}

/// A log, and every fact that it has acknowledged or shown.
struct Witness {
    bench: Bench,
    seen: BTreeMap<u64, u64>,
    next_id: u64,
}

impl Witness {
    /// Appends in commits of one to three facts, and confirms all but the last.
    fn work(&mut self, commits: u64) -> Result<(), Refusal> {
        for commit in 0..commits {
            let head = self.bench.log.view().head().offset;
            self.bench.confirmed = self.bench.confirmed.max(head.previous());
            let mut staged = Vec::new();
            for _ in 0..=commit % 3 {
                self.next_id += 1;
                match self.bench.stage(self.next_id) {
                    Err(Refusal::StreamFull(_)) => self.bench.confirmed = head,
                    appended => staged.push((appended?.offset.0, self.next_id)),
                }
            }
            self.bench.log.commit()?;
            for (offset, id) in staged {
                assert_eq!(self.seen.insert(offset, id), None, "{offset} given twice");
            }
        }
        Ok(())
    }

    fn check(&mut self) {
        let found = self.bench.read(self.bench.confirmed);
        for (offset, id) in self.seen.range(self.bench.confirmed.0 + 1..) {
            assert_eq!(found.get(offset), Some(&Some(*id)), "offset {offset}");
        }
        for (offset, id) in found {
            let id = id.expect("a power cut makes no gap");
            self.seen.insert(offset, id);
            let again = self.bench.stage(id).unwrap();
            assert_eq!((again.offset, again.duplicate), (Offset(offset), true));
        }
    }
}

#[test]
fn a_log_keeps_what_it_acknowledged_through_any_power_cut() {
    for geometry in GEOMETRIES {
        at_every_step(geometry, |seed, step| {
            let mut log = Witness {
                bench: Bench::new(seed, geometry, 3000),
                seen: BTreeMap::new(),
                next_id: 0,
            };
            log.bench.machine.cut_after(step);
            if log.work(14).is_ok() {
                return false;
            }
            for steps_max in [3, 20, 120] {
                log.bench.cycle_power();
                let steps = log.bench.machine.rng().u32(..steps_max);
                log.bench.machine.cut_after(steps);
                if log.bench.restart().is_ok() && !log.bench.machine.is_off() {
                    log.check();
                    let _ = log.work(3);
                }
            }
            for _ in 0..2 {
                log.bench.cycle_power();
                log.bench.restart().unwrap();
                log.check();
                log.work(3).unwrap();
                log.check();
            }
            true
        });
    }
}

/// A table, and each state that it may be found in: the last committed, and those staged since.
struct Ledger {
    machine: Machine,
    drive: Drive,
    states: Vec<RowMap>,
}

impl Ledger {
    fn restart_and_work(&mut self, changes: u8) -> Result<(), StorageError> {
        let (scratch, mut rows) = (&mut [0; SCRATCH_BYTES], RowMap::default());
        let mut table = Table::new(self.drive.clone(), [self.machine.rng().u8(..); 20].into());
        table.recover(&mut rows, scratch)?;
        assert_eq!(Damage::of(&rows), None, "a cut is no damage");
        assert!(self.states.contains(&rows), "{rows:?}");
        self.states = vec![rows.clone()];
        for change in 0..changes {
            let key = [self.machine.rng().u8(..3)];
            let value = vec![self.machine.rng().u8(..); usize::from(change % 5) * 4];
            let mut next = self.states.last().unwrap().clone();
            next.set(&key, &value);
            self.states.push(next.clone());
            table.put(&key, &value, &mut rows, scratch)?;
            if change % 8 == 7 {
                table.compact(&mut rows, scratch)?;
            } else if change % 3 == 0 {
                table.commit(&mut rows, scratch)?;
            } else {
                continue;
            }
            assert_eq!(rows, next);
            self.states = vec![next];
        }
        Ok(())
    }
}

#[test]
fn a_table_keeps_what_it_committed_through_any_power_cut() {
    for geometry in GEOMETRIES {
        at_every_step(geometry, |seed, step| {
            let machine = Machine::new(seed);
            let mut table = Ledger {
                drive: Drive::new(&machine, geometry),
                machine: machine.clone(),
                states: vec![RowMap::default()],
            };
            machine.cut_after(step);
            if table.restart_and_work(26).is_ok() {
                return false;
            }
            for steps_max in [Some(3), Some(20), Some(300), None, None] {
                table.drive.lose_power();
                machine.switch_on();
                if let Some(steps_max) = steps_max {
                    let steps = machine.rng().u32(..steps_max);
                    machine.cut_after(steps);
                }
                assert!(table.restart_and_work(4).is_ok() || machine.is_off());
            }
            true
        });
    }
}

/// A failed sync can take the only seal of a new segment, which must then not be left to stand alone.
#[test]
fn a_table_keeps_its_rows_through_a_failed_sync_and_then_a_power_cut() {
    for seed in 0..10_000 {
        let (machine, scratch) = (Machine::new(seed), &mut [0; SCRATCH_BYTES]);
        let (drive, mut rows) = (Drive::new(&machine, Geometry::DISK), RowMap::default());
        let mut table = Table::new(drive.clone(), [1; 20].into());
        table.recover(&mut rows, scratch).unwrap();
        table.put(b"kept", &[1], &mut rows, scratch).unwrap();
        table.compact(&mut rows, scratch).unwrap();
        table.put(b"later", &[1], &mut rows, scratch).unwrap();
        machine.set_trouble(Some(Trouble::Io));
        if table.commit(&mut rows, scratch).is_ok() {
            continue;
        }
        machine.set_trouble(None);
        table.recover(&mut rows, scratch).unwrap();
        machine.cut_after(seed as u32 % 6);
        let _ = table.compact(&mut rows, scratch);
        drive.lose_power();
        machine.switch_on();

        let (mut table, mut rows) = (Table::new(drive, [2; 20].into()), RowMap::default());
        table.recover(&mut rows, scratch).unwrap();
        assert_eq!(Damage::of(&rows), None, "seed {seed}");
        assert!(rows.get(b"kept").is_some(), "seed {seed}");
    }
}
