//! A simulated zone: the production logs and table on simulated drives, watched by the model.

mod chores;
mod disk;
mod host;
mod keys;

use std::{cell::RefCell, collections::BTreeSet, rc::Rc};

use bsfg_core::{
    fact::Digest,
    journal::{Identity, View, scratch_bytes},
    log::{Context, Log, Room},
    route::LogName,
    storage::StorageError,
    table::{Mirror, Table},
    zone::{Alert, Finding, holds::LogHolds, start, witness},
};

use crate::{
    STREAMS,
    index::Index,
    media::{Drive, Image, Machine},
    model::Model,
    plan::{FACT_BYTES_MAX, Neighbour, Plan},
    rows::RowMap,
};

/// A quarantined fact comes with its key, and a proven one with its proof.
const SCRATCH_BYTES: usize = scratch_bytes(FACT_BYTES_MAX + 600);

/// One for each stream.
pub(crate) type Models = Rc<[RefCell<Model>; STREAMS.len()]>;

pub struct Zone {
    pub plan: Rc<Plan>,
    pub machine: Machine,
    /// Every alert that was ever made durable.
    pub alerts: Vec<Alert<'static>>,
    /// The same, of the zone's own storage. Torn tails are left out.
    pub findings: Vec<Finding<'static>>,
    /// What the wall clock would have said when the world began.
    pub epoch_unix_ms: u64,
    /// The stream that it is the host of just now.
    pub(crate) stream: usize,
    pub(crate) now_ms: u64,
    pub(crate) uptime_ms: u64,
    pub(crate) logs: Vec<Slot>,
    pub(crate) table_drive: Drive,
    pub(crate) mirror_drive: Drive,
    /// The peers whose outboxes are known to follow their routes.
    pub(crate) routed_for: Vec<Neighbour>,
    /// Whether facts may be waiting in an outbox that the routes no longer give them.
    pub(crate) must_reroute: bool,
    pub(crate) artifacts: BTreeSet<Digest>,
    /// The artifact that the page at hand waits for, and those that its source has lost.
    pub(crate) wanted: Option<Digest>,
    pub(crate) unobtainable: Vec<Digest>,
    pub has_no_room_for_artifacts: bool,
    /// What other programs have put on its disk.
    foreign_bytes: u64,
    has_ballast: bool,
    table: Table<Drive>,
    mirror: Mirror<Drive>,
    pub(crate) rows: RowMap,
    chains: RowMap,
    is_table_staged: bool,
    staged_alerts: Vec<(usize, Alert<'static>)>,
    staged_findings: Vec<Finding<'static>>,
    models: Models,
    scratch: Vec<u8>,
}

pub(crate) struct Slot {
    pub stream: usize,
    pub name: LogName<'static>,
    pub drive: Drive,
    pub index: Index,
    pub log: Log<Drive, Index>,
    is_staged: bool,
    /// Whether the model and the start-up rules have seen the log since it last failed.
    is_checked: bool,
}

fn identity(machine: &Machine) -> Identity {
    let mut random = [0; 20];
    machine.rng().fill(&mut random);
    random.into()
}

impl Slot {
    fn new(machine: &Machine, drive: Drive, stream: usize, name: LogName<'static>) -> Self {
        let index = Index::default();
        Self {
            stream,
            name,
            log: Log::new(drive.clone(), index.clone(), identity(machine)),
            drive,
            index,
            is_staged: false,
            is_checked: false,
        }
    }
}

impl Zone {
    /// A zone with blank drives, not yet started. It has an outbox for every peer of `founding`.
    pub(crate) fn new(plan: Rc<Plan>, founding: &Plan, machine: Machine, models: Models) -> Self {
        let mut logs = Vec::new();
        for stream in 0..plan.streams {
            let peers = founding.peers.iter().filter(|peer| stream < peer.streams);
            let outboxes = peers
                .flat_map(|peer| plan.outboxes(peer))
                .map(LogName::Outbox);
            for name in [LogName::Inbox].into_iter().chain(outboxes) {
                models[stream].borrow_mut().enrol(&plan, name);
                let drive = Drive::new(&machine, plan.geometry);
                logs.push(Slot::new(&machine, drive, stream, name));
            }
        }
        let mirror_drive = Drive::set_aside(&machine, Image::new());
        let table_drive = match plan.geometry.in_order {
            true => Drive::new(&machine, plan.geometry),
            false => Drive::set_aside(&machine, Image::new()),
        };
        let zone = Self {
            logs,
            table: Table::new(table_drive.clone(), Identity::default()),
            mirror: Mirror::new(mirror_drive.clone(), Identity::default()),
            table_drive,
            mirror_drive,
            routed_for: plan.peers.clone(),
            plan,
            machine,
            alerts: Vec::new(),
            findings: Vec::new(),
            epoch_unix_ms: 0,
            stream: 0,
            now_ms: 0,
            uptime_ms: 0,
            must_reroute: false,
            artifacts: BTreeSet::new(),
            wanted: None,
            unobtainable: Vec::new(),
            has_no_room_for_artifacts: false,
            foreign_bytes: 0,
            has_ballast: false,
            rows: RowMap::default(),
            chains: RowMap::default(),
            is_table_staged: false,
            staged_alerts: Vec::new(),
            staged_findings: Vec::new(),
            models,
            scratch: vec![0; SCRATCH_BYTES],
        };
        zone.share_disk();
        zone
    }

    /// A log of the stream at hand.
    pub fn view(&self, log: LogName<'_>) -> View {
        self.logs[self.slot(self.stream, log)].log.view()
    }

    pub fn index(&mut self, log: LogName<'_>) -> &mut Index {
        let slot = self.slot(self.stream, log);
        &mut self.logs[slot].index
    }

    pub(crate) fn find_slot(&self, stream: usize, log: LogName<'_>) -> Option<usize> {
        let mut slots = self.logs.iter();
        slots.position(|slot| slot.stream == stream && slot.name == log)
    }

    pub(crate) fn slot(&self, stream: usize, log: LogName<'_>) -> usize {
        self.find_slot(stream, log).expect("no such log")
    }

    /// Forgets all that was in memory, and recovers.
    pub(crate) fn start(&mut self) -> Result<(), StorageError> {
        self.table = Table::new(self.table_drive.clone(), identity(&self.machine));
        self.mirror = Mirror::new(self.mirror_drive.clone(), identity(&self.machine));
        for slot in &mut self.logs {
            let fresh = identity(&self.machine);
            slot.log = Log::new(slot.drive.clone(), slot.index.clone(), fresh);
        }
        self.chains = RowMap::default();
        self.tend_ballast();
        if self.plan.limits.is_gateway {
            (self.mirror).load(&mut self.table, &mut self.rows, &mut self.scratch)?;
            let has_logs = self.logs.iter().any(|slot| !slot.drive.is_empty());
            start::expect_table(&mut self.table, &mut self.rows, has_logs);
            if !has_logs || self.table.journal().view().segments().is_empty() {
                self.compact()?;
            }
        }
        self.recover()
    }

    /// Recovers whatever has failed, and gives up what was staged.
    pub(crate) fn recover(&mut self) -> Result<(), StorageError> {
        self.forget_staged();
        let is_sound = |slot: &Slot| slot.is_checked && !slot.log.is_failed();
        if !self.table.is_failed() && self.logs.iter().all(is_sound) {
            return Ok(());
        }
        self.chains = RowMap::default();
        self.tend_ballast();
        for slot in 0..self.logs.len() {
            if self.table.is_failed() {
                self.table.recover(&mut self.rows, &mut self.scratch)?;
            }
            if !is_sound(&self.logs[slot]) {
                self.on_log(slot, |zone| zone.recover_log(slot))?;
                self.forget_staged();
            }
        }
        let _ = start::table(self);
        self.forget_staged();
        Ok(())
    }

    fn forget_staged(&mut self) {
        self.staged_alerts.clear();
        self.staged_findings.clear();
        self.is_table_staged = false;
        self.logs.iter_mut().for_each(|slot| slot.is_staged = false);
    }

    fn recover_log(&mut self, slot: usize) -> Result<(), StorageError> {
        let Slot {
            name,
            log,
            is_checked,
            ..
        } = &mut self.logs[slot];
        let (stream, name) = (STREAMS[self.stream], *name);
        *is_checked = false;
        let torn = log.recover(witness::of(&self.rows, stream, name), &mut self.scratch)?;
        let view = log.view();
        trace!(
            "{} {stream} {name:?} recovers {} to {} in segments {:?}",
            self.plan.name,
            view.base().offset,
            view.head().offset,
            view.segments()
        );
        let mut model = self.models[self.stream].borrow_mut();
        let history = model.history(self.plan.name, name);
        log.read(&mut self.scratch, |reader| history.check_recovered(reader))?;
        drop(model);
        start::log(self, stream, name, torn.as_ref())?;
        self.logs[slot].is_checked = true;
        Ok(())
    }

    /// Has the model look at a running log that has just been damaged.
    pub(crate) fn inspect(&mut self, slot: usize) {
        let Slot {
            stream, name, log, ..
        } = &mut self.logs[slot];
        let mut model = self.models[*stream].borrow_mut();
        let history = model.history(self.plan.name, *name);
        // A move that was refused room leaves its first copies staged.
        let staged = (history.entries).split_off(log.view().head().offset.0 as usize);
        let checked = log.read(&mut self.scratch, |reader| history.check_recovered(reader));
        checked.expect("the drive is steady");
        history.entries.extend(staged);
    }

    pub(crate) fn lose_power(&self) {
        trace!("{} loses power", self.plan.name);
        self.table_drive.lose_power();
        self.mirror_drive.lose_power();
        self.logs.iter().for_each(|slot| slot.drive.lose_power());
    }

    /// Works as the host of the stream that a log is in.
    fn on_log<R>(&mut self, slot: usize, work: impl FnOnce(&mut Self) -> R) -> R {
        let before = std::mem::replace(&mut self.stream, self.logs[slot].stream);
        let outcome = work(self);
        self.stream = before;
        outcome
    }

    fn change<R>(
        &mut self,
        slot: usize,
        room: Room,
        change: impl FnOnce(&mut Log<Drive, Index>, &mut Context<'_>) -> R,
    ) -> R {
        let Slot {
            stream, name, log, ..
        } = &mut self.logs[slot];
        let mut context = Context {
            policy: self.plan.policy(*name),
            holds: &mut LogHolds {
                table: &mut (&mut self.table, &mut self.rows),
                stream: STREAMS[*stream],
                log: *name,
            },
            room,
            unix_ms: Some(self.epoch_unix_ms + self.now_ms),
            uptime_s: (self.uptime_ms / 1000) as u32,
            scratch: &mut self.scratch,
        };
        change(log, &mut context)
    }

    /// Tells the model what a reader of the log could now see.
    fn observe(&self, slot: usize) {
        let slot = &self.logs[slot];
        let mut model = self.models[slot.stream].borrow_mut();
        model.observe((self.plan.name, slot.name), &slot.log.view());
    }
}
