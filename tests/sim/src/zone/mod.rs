//! A simulated zone: the production logs and table on simulated drives, watched by the model.

mod host;

use std::{cell::RefCell, rc::Rc};

use bsfg_core::{
    Refusal,
    journal::{Identity, View, scratch_bytes},
    log::{Context, Log},
    route::LogName,
    storage::StorageError,
    table::Table,
    zone::{
        Alert, Host,
        consumer::reconcile,
        reroute::reroute,
        state::{LogHolds, restored},
    },
};

use crate::{
    STREAM,
    index::Index,
    media::{Drive, Machine},
    model::Model,
    plan::{FACT_BYTES_MAX, Plan},
    rows::RowMap,
};

/// A quarantined fact comes with its key.
const SCRATCH_BYTES: usize = scratch_bytes(FACT_BYTES_MAX + 200);

pub struct Zone {
    pub plan: Rc<Plan>,
    pub machine: Machine,
    /// Every alert that was ever made durable.
    pub alerts: Vec<Alert<'static>>,
    /// What the wall clock would have said when the world began.
    pub epoch_unix_ms: u64,
    pub(crate) now_ms: u64,
    pub(crate) uptime_ms: u64,
    pub(crate) logs: Vec<Slot>,
    pub(crate) table_drive: Drive,
    /// Whether facts may be waiting in an outbox that the routes no longer give them.
    pub(crate) must_reroute: bool,
    /// Its drives have just come from a backup.
    pub(crate) is_restored: bool,
    is_table_damaged: bool,
    table: Table<Drive>,
    rows: RowMap,
    is_table_staged: bool,
    staged_alerts: Vec<Alert<'static>>,
    model: Rc<RefCell<Model>>,
    scratch: Vec<u8>,
}

pub(crate) struct Slot {
    pub name: LogName<'static>,
    pub drive: Drive,
    pub index: Index,
    log: Log<Drive, Index>,
    is_staged: bool,
    /// Whether the model has seen the log since it last failed.
    is_checked: bool,
}

fn identity(machine: &Machine) -> Identity {
    let mut random = [0; 20];
    machine.rng().fill(&mut random);
    random.into()
}

impl Zone {
    /// A zone with blank drives, not yet started.
    pub(crate) fn new(plan: Rc<Plan>, machine: Machine, model: Rc<RefCell<Model>>) -> Self {
        let outboxes = plan.peers.iter().map(|peer| LogName::Outbox(peer.zone));
        let logs = [LogName::Inbox].into_iter().chain(outboxes).map(|name| {
            model.borrow_mut().enrol(&plan, name);
            let (drive, index) = (Drive::new(&machine, plan.geometry), Index::default());
            Slot {
                name,
                log: Log::new(drive.clone(), index.clone(), Identity::default()),
                drive,
                index,
                is_staged: false,
                is_checked: false,
            }
        });
        let table_drive = Drive::new(&machine, plan.geometry);
        Self {
            logs: logs.collect(),
            table: Table::new(table_drive.clone(), Identity::default()),
            table_drive,
            plan,
            machine,
            alerts: Vec::new(),
            epoch_unix_ms: 0,
            now_ms: 0,
            uptime_ms: 0,
            must_reroute: false,
            is_restored: false,
            is_table_damaged: false,
            rows: RowMap::default(),
            is_table_staged: false,
            staged_alerts: Vec::new(),
            model,
            scratch: vec![0; SCRATCH_BYTES],
        }
    }

    pub fn view(&self, log: LogName<'_>) -> View {
        self.logs[self.slot(log)].log.view()
    }

    pub fn index(&mut self, log: LogName<'_>) -> &mut Index {
        let slot = self.slot(log);
        &mut self.logs[slot].index
    }

    fn slot(&self, log: LogName<'_>) -> usize {
        let slot = self.logs.iter().position(|slot| slot.name == log);
        slot.expect("no such log")
    }

    /// Forgets all that was in memory, and recovers.
    pub(crate) fn start(&mut self) -> Result<(), StorageError> {
        self.table = Table::new(self.table_drive.clone(), identity(&self.machine));
        for slot in &mut self.logs {
            let fresh = identity(&self.machine);
            slot.log = Log::new(slot.drive.clone(), slot.index.clone(), fresh);
        }
        self.recover()?;
        // A device has no room for the count, and its one source's next fact releases the others.
        let has_lost_a_change = self.is_table_damaged && !self.plan.geometry.in_order;
        if self.is_restored || has_lost_a_change {
            let mut rows = Vec::new();
            restored(&self.rows, |key, value| {
                rows.push((key.to_vec(), value.to_vec()))
            });
            rows.iter()
                .try_for_each(|(key, value)| self.put(key, value))?;
            self.commit()?;
            self.is_restored = false;
        }
        if has_lost_a_change {
            self.compact()?;
        }
        for slot in 0..self.logs.len() {
            let reset = reconcile(self, STREAM, self.logs[slot].name)?;
            let is_harmed = self.model.borrow().is_harmed(self.plan.name);
            assert!(reset == 0 || is_harmed, "a cursor has left its history");
        }
        Ok(())
    }

    /// Recovers whatever has failed, and gives up what was staged.
    pub(crate) fn recover(&mut self) -> Result<(), StorageError> {
        self.staged_alerts.clear();
        self.is_table_staged = false;
        if self.table.is_failed() {
            let mut rows = RowMap::default();
            let is_damaged = self.table.recover(&mut rows, &mut self.scratch)?;
            let is_harmed = self.model.borrow().is_harmed(self.plan.name);
            assert!(!is_damaged || is_harmed, "table damage without a cause");
            (self.rows, self.is_table_damaged) = (rows, is_damaged);
        }
        for slot in &mut self.logs {
            slot.is_staged = false;
            if slot.log.is_failed() || !slot.is_checked {
                slot.is_checked = false;
                slot.log.recover(&mut self.scratch)?;
                let (view, name) = (slot.log.view(), self.plan.name);
                let (base, head) = (view.base().offset, view.head().offset);
                trace!(
                    "{name} {:?} recovers {base} to {head} in segments {:?}",
                    slot.name,
                    view.segments()
                );
                let mut model = self.model.borrow_mut();
                let history = model.history(self.plan.name, slot.name);
                let scratch = &mut self.scratch;
                slot.log.read(scratch, |log| history.check_recovered(log))?;
                slot.is_checked = true;
            }
        }
        Ok(())
    }

    pub(crate) fn lose_power(&self) {
        trace!("{} loses power", self.plan.name);
        self.table_drive.lose_power();
        self.logs.iter().for_each(|slot| slot.drive.lose_power());
    }

    /// The chores of a running zone: trims what has expired, and follows changed routes.
    pub(crate) fn tidy(&mut self) -> Result<(), Refusal> {
        for slot in 0..self.logs.len() {
            let expired = self.change(slot, |log, context| log.expire(context));
            self.observe(slot);
            expired?;
        }
        if self.must_reroute {
            let (plan, buffer) = (self.plan.clone(), &mut [0; 2 * FACT_BYTES_MAX]);
            self.model.borrow_mut().is_rerouting = true;
            let moved = (plan.peers.iter())
                .try_for_each(|peer| reroute(self, &plan.routes(), peer.zone, buffer).map(drop));
            self.model.borrow_mut().is_rerouting = false;
            self.must_reroute = moved.is_err();
        }
        Ok(())
    }

    pub(crate) fn compact(&mut self) -> Result<(), StorageError> {
        self.table.compact(&mut self.rows, &mut self.scratch)
    }

    fn change<R>(
        &mut self,
        slot: usize,
        change: impl FnOnce(&mut Log<Drive, Index>, &mut Context<'_>) -> R,
    ) -> R {
        let Slot { name, log, .. } = &mut self.logs[slot];
        let holds = LogHolds {
            rows: &self.rows,
            stream: STREAM,
            log: *name,
        };
        let mut context = Context {
            policy: self.plan.policy(*name),
            holds: &holds,
            unix_ms: Some(self.epoch_unix_ms + self.now_ms),
            uptime_s: (self.uptime_ms / 1000) as u32,
            scratch: &mut self.scratch,
        };
        change(log, &mut context)
    }

    /// Tells the model what a reader of the log could now see.
    fn observe(&self, slot: usize) {
        let (slot, mut model) = (&self.logs[slot], self.model.borrow_mut());
        let history = model.history(self.plan.name, slot.name);
        history.observe(&slot.log.view());
    }
}
