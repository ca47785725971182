//! A core table that many threads share: its rows in a map, its changes under group commit.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bsfg_core::storage::{Storage, StorageError};
use bsfg_core::table::{Rows, RowsMut, Table};
use bsfg_core::zone::state::restored;
use parking_lot::RwLock;
use serde::Serialize;

use crate::store::copy::explain;
use crate::store::group::{Group, Member, Round};
use crate::store::scratch::RECORDS;
use crate::store::{Medium, Writer, random};

/// The first byte of the rows that only a gateway has. The core's own come before.
#[derive(Clone, Copy, Serialize)]
#[serde(into = "u8")]
pub enum RowKind {
    Layout = 128,
    Incident,
}

impl From<RowKind> for u8 {
    fn from(kind: RowKind) -> Self {
        kind as Self
    }
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("rows are plain data")
}

/// The committed rows. Clones share them.
#[derive(Clone, Default)]
pub struct RowMap(Arc<RwLock<BTreeMap<Vec<u8>, Vec<u8>>>>);

impl Rows for RowMap {
    fn scan(&self, prefix: &[u8], visit: &mut dyn FnMut(&[u8], &[u8])) {
        let rows = self.0.read();
        let from_prefix = rows.range::<[u8], _>((Bound::Included(prefix), Bound::Unbounded));
        from_prefix
            .take_while(|(key, _)| key.starts_with(prefix))
            .for_each(|(key, value)| visit(key, value));
    }
}

impl RowsMut for RowMap {
    fn set(&mut self, key: &[u8], value: &[u8]) {
        match value {
            [] => self.0.write().remove(key),
            _ => self.0.write().insert(key.into(), value.into()),
        };
    }

    fn clear(&mut self) {
        self.0.write().clear();
    }
}

pub struct SharedTable {
    pub medium: Arc<dyn Medium>,
    rows: RowMap,
    group: Group<TableWriter>,
    is_failed: Arc<AtomicBool>,
    /// Whether a change had been lost to damage when the table was opened.
    pub was_damaged: bool,
}

struct TableWriter {
    table: Table<Writer>,
    rows: RowMap,
    is_failed: Arc<AtomicBool>,
}

impl SharedTable {
    pub fn open(medium: Arc<dyn Medium>) -> anyhow::Result<Self> {
        let mut table = Table::new(medium.clone().writer(), random().into());
        let (mut rows, is_failed) = (RowMap::default(), Arc::<AtomicBool>::default());
        let was_damaged = table
            .recover(&mut rows, &mut RECORDS.take())
            .map_err(explain(&medium))?;

        let group = Group::new(TableWriter {
            table,
            rows: rows.clone(),
            is_failed: is_failed.clone(),
        });
        Ok(Self {
            medium,
            rows,
            group,
            is_failed,
            was_damaged,
        })
    }

    /// Gives the table its two segments now. From then on it frees one before it makes another,
    /// and so needs no more of a disk that has filled up.
    pub(super) fn reserve(&self) {
        let TableWriter { table, rows, .. } = &mut *self.group.enter();
        while table.journal().view().segments().count() < 2
            && table.compact(rows, &mut RECORDS.take()).is_ok()
        {}
    }

    pub fn rows(&self) -> &dyn Rows {
        &self.rows
    }

    /// Stages a row, or its removal if `value` is empty.
    pub fn put(&self, key: &[u8], value: &[u8]) -> Result<Round, StorageError> {
        let mut turn = self.group.enter();
        let TableWriter { table, rows, .. } = &mut *turn;
        table.put(key, value, rows, &mut RECORDS.take())?;
        Ok(turn.round())
    }

    pub fn commit(&self, round: &Round) -> Result<(), StorageError> {
        self.group.commit(round)
    }

    /// Durably sets one row.
    pub fn store(&self, key: &[u8], value: &[u8]) -> Result<(), StorageError> {
        self.commit(&self.put(key, value)?)
    }

    /// Writes the rows afresh, after which damage is no longer found. Should that fail, it is
    /// reported again at the next start.
    pub fn mend(&self) {
        let TableWriter { table, rows, .. } = &mut *self.group.enter();
        let _ = table.compact(rows, &mut RECORDS.take());
    }

    /// Durably notes that the zone's rows are older than its logs.
    pub fn mark_rollback(&self) -> Result<(), StorageError> {
        let mut changes = Vec::new();
        restored(&self.rows, |key, value| {
            changes.push((key.to_vec(), value.to_vec()))
        });
        changes
            .iter()
            .try_for_each(|(key, value)| self.store(key, value))
    }

    /// Why the last change could not be stored, until one can.
    pub fn failure(&self) -> Option<String> {
        self.is_failed
            .load(Ordering::Relaxed)
            .then(|| self.medium.last_error())
    }

    /// It is back at the end of this turn, if the table cannot recover.
    pub(super) fn forget_failure(&self) {
        let _turn = self.group.enter();
        self.is_failed.store(false, Ordering::Relaxed);
    }

    /// Makes the last seal durable too.
    pub fn close(&self) {
        let _ = self.group.enter().table.journal().storage().sync();
    }
}

impl Member for TableWriter {
    fn commit(&mut self) -> Result<(), StorageError> {
        self.table.commit(&mut self.rows, &mut RECORDS.take())?;
        self.is_failed.store(false, Ordering::Relaxed);
        Ok(())
    }

    fn is_failed(&self) -> bool {
        self.table.is_failed()
    }

    fn recover(&mut self) -> Result<(), StorageError> {
        // Readers must never see a part of the rows: a missing cursor would let its facts go.
        let mut loaded = RowMap::default();
        self.table.recover(&mut loaded, &mut RECORDS.take())?;
        std::mem::swap(&mut *self.rows.0.write(), &mut *loaded.0.write());
        Ok(())
    }

    fn publish(&mut self) {
        self.is_failed
            .fetch_or(self.table.is_failed(), Ordering::Relaxed);
    }
}
