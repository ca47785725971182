//! A core table that many threads share: its rows in a map, its changes under group commit.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bsfg_base::random;
use bsfg_core::storage::{Storage, StorageError};
use bsfg_core::table::{Mirror, Rows, RowsMut, Table};
use bsfg_core::zone::holds::Notes;
use bsfg_core::zone::{start, witness};
use parking_lot::{Mutex, RwLock};
use serde::Serialize;

use crate::copy::explain;
use crate::group::{Group, Member, Round};
use crate::health::quiet_at;
use crate::scratch::RECORDS;
use crate::watch::Stopwatch;
use crate::{Backend, Failure, MIRRORS, Medium, Writer};

/// A table that is never quiet is mirrored this often all the same.
const MIRROR_INTERVAL: Duration = Duration::from_secs(10);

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
    mirror_medium: Arc<dyn Medium>,
    rows: RowMap,
    group: Group<TableWriter>,
    health: Arc<Mutex<Health>>,
    stopwatch: Stopwatch,
}

#[derive(Default)]
struct Health {
    /// A write has failed, and none has been committed since.
    is_failed: bool,
    /// When the first and the last change were committed that the mirror lacks.
    unmirrored: Option<(Instant, Instant)>,
    /// The last attempt to bring the mirror up to date failed.
    is_mirror_failed: bool,
}

struct TableWriter {
    table: Table<Writer>,
    mirror: Mirror<Writer>,
    rows: RowMap,
    /// What [`SharedTable::update`] has staged, which the rows do not show yet.
    updated: HashMap<Vec<u8>, Vec<u8>>,
    health: Arc<Mutex<Health>>,
}

/// The media of a table and of its mirror.
pub fn media(backend: &dyn Backend, name: &str) -> [Arc<dyn Medium>; 2] {
    [name, &format!("{MIRRORS}{name}")].map(|name| backend.medium(name))
}

impl SharedTable {
    /// `has_logs` says that the table must exist. Any damage is noted in the rows.
    pub fn open(backend: &dyn Backend, name: &str, has_logs: bool) -> anyhow::Result<Self> {
        let ([medium, copy], stopwatch) = (media(backend, name), Stopwatch::default());
        let mut rows = RowMap::default();
        let writer = |medium: &Arc<dyn Medium>| stopwatch.watch(medium.clone().writer());
        let (mut table, mirror) = loop {
            let mut table = Table::new(writer(&medium), random().into());
            let mut mirror = Mirror::new(writer(&copy), random().into());
            if mirror
                .load(&mut table, &mut rows, &mut RECORDS.take())
                .is_ok()
            {
                break (table, mirror);
            }
            if mend(&copy, &medium)? || mend(&medium, &copy)? {
                continue;
            }
            // The table can do without its mirror, under an alert.
            let mut table = Table::new(writer(&medium), random().into());
            (table.recover(&mut rows, &mut RECORDS.take())).map_err(explain(&medium))?;
            break (table, Mirror::new(writer(&copy), random().into()));
        };
        start::expect_table(&mut table, &mut rows, has_logs);
        let now = Instant::now();
        let health = Arc::new(Mutex::new(Health {
            unmirrored: (!mirror.is_current(&table)).then_some((now, now)),
            ..Health::default()
        }));
        let group = Group::new(TableWriter {
            table,
            mirror,
            rows: rows.clone(),
            updated: HashMap::new(),
            health: health.clone(),
        });
        Ok(Self {
            medium,
            mirror_medium: copy,
            rows,
            group,
            health,
            stopwatch,
        })
    }

    /// Gives the table its two segments now. From then on it frees one before it makes another,
    /// and so needs no more of a disk that has filled up.
    pub fn reserve(&self) {
        let writer = &mut *self.group.enter();
        while writer.table.journal().view().segments().count() < 2 && writer.compact() {}
    }

    pub fn rows(&self) -> &dyn Rows {
        &self.rows
    }

    /// One committed row.
    pub fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.rows.0.read().get(key).cloned()
    }

    pub fn shared_rows(&self) -> RowMap {
        self.rows.clone()
    }

    /// Stages a row, or its removal if `value` is empty.
    pub fn put(&self, key: &[u8], value: &[u8]) -> Result<Round, StorageError> {
        let mut turn = self.group.enter();
        let TableWriter { table, rows, .. } = &mut *turn;
        table.put(key, value, rows, &mut RECORDS.take())?;
        Ok(turn.round())
    }

    /// Stages what `change` makes of a row's latest value, which may itself be only staged.
    pub fn update(
        &self,
        key: &[u8],
        change: impl FnOnce(Option<&[u8]>) -> Vec<u8>,
    ) -> Result<Round, StorageError> {
        let mut turn = self.group.enter();
        let TableWriter {
            table,
            rows,
            updated,
            ..
        } = &mut *turn;
        let latest = (updated.get(key).cloned()).or_else(|| rows.0.read().get(key).cloned());
        let value = change(latest.as_deref());
        if latest.as_ref() != Some(&value) {
            table.put(key, &value, rows, &mut RECORDS.take())?;
            updated.insert(key.into(), value);
        }
        Ok(turn.round())
    }

    pub fn commit(&self, round: &Round) -> Result<(), StorageError> {
        self.group.commit(round)
    }

    /// Durably sets one row.
    pub fn store(&self, key: &[u8], value: &[u8]) -> Result<(), StorageError> {
        self.commit(&self.put(key, value)?)
    }

    /// Writes the rows afresh. That leaves damaged segments behind, and shows that the table can
    /// be written again.
    pub fn rewrite(&self) {
        self.group.enter().compact();
    }

    /// Why changes cannot be stored, if they cannot. It does not block.
    pub fn failure(&self) -> Option<Failure> {
        let health = self.health.lock();
        Failure::of(&*self.medium, &self.stopwatch, health.is_failed).or_else(|| {
            let cause = health
                .is_mirror_failed
                .then(|| self.mirror_medium.last_error())?;
            (!cause.is_empty()).then_some(Failure::Unwritable(cause))
        })
    }

    /// Whether a write has taken so long that it is an alert.
    pub fn is_hung(&self) -> bool {
        self.stopwatch.is_hung()
    }

    /// When it will have fallen quiet, unless it has.
    pub fn quiet_at(&self) -> Option<Instant> {
        quiet_at(self.health.lock().unmirrored.map(|(_, last)| last))
    }

    /// Tries a table that has failed again, and brings the mirror up to date if that is due.
    pub fn maintain(&self, is_quiet: bool) {
        self.medium.retry_reads();
        if self.health.lock().is_failed {
            self.rewrite();
        }
        let Some((first, _)) = self.health.lock().unmirrored else {
            return;
        };
        let TableWriter {
            table,
            mirror,
            rows,
            ..
        } = &mut *self.group.enter();
        let is_due = is_quiet
            || first.elapsed() > MIRROR_INTERVAL
            || witness::is_due(mirror.copied(), table.journal().reach(), false);
        if is_due {
            let copied = mirror.follow(table, rows, [&mut RECORDS.take(), &mut RECORDS.take()]);
            let mut health = self.health.lock();
            health.is_mirror_failed = copied.is_err();
            health.unmirrored = health.unmirrored.filter(|_| copied.is_err());
        }
    }

    /// Makes the last seal durable too, and has the mirror witness it.
    pub fn close(&self) {
        self.maintain(true);
        let _ = self.group.enter().table.journal().storage().sync();
    }
}

/// Deals with a file of a table or its mirror that cannot be read, and says whether it could.
fn mend(medium: &Arc<dyn Medium>, stand_in: &Arc<dyn Medium>) -> anyhow::Result<bool> {
    Ok(match medium.unreadable().pop() {
        Some(file) if file.is_denied => medium.reset_mode(file.segment),
        Some(file) if is_readable(stand_in) => {
            let aside = medium.set_aside(file.segment)?;
            tracing::warn!(
                cause = file.cause,
                aside,
                "set aside a file that cannot be read"
            );
            true
        }
        _ => false,
    })
}

/// Whether a medium has segments, and the newest of them can be read.
fn is_readable(medium: &Arc<dyn Medium>) -> bool {
    let newest = medium.segments().ok().and_then(|mut all| all.next_back());
    newest.is_some_and(|newest| medium.clone().reader().read(newest, 0, &mut [0]).is_ok())
}

impl TableWriter {
    fn compact(&mut self) -> bool {
        self.write(|table, rows, scratch| table.compact(rows, scratch))
            .is_ok()
    }

    fn write(
        &mut self,
        write: impl FnOnce(&mut Table<Writer>, &mut RowMap, &mut [u8]) -> Result<(), StorageError>,
    ) -> Result<(), StorageError> {
        let before = self.table.journal().reach();
        let outcome = write(&mut self.table, &mut self.rows, &mut RECORDS.take());
        self.updated.clear();
        let (mut health, now) = (self.health.lock(), Instant::now());
        if self.table.journal().reach() != before {
            health.is_failed = false;
            health.unmirrored = Some((health.unmirrored.map_or(now, |(first, _)| first), now));
        }
        outcome
    }
}

impl Member for TableWriter {
    fn commit(&mut self) -> Result<(), StorageError> {
        self.write(|table, rows, scratch| table.commit(rows, scratch))
    }

    fn is_failed(&self) -> bool {
        self.table.is_failed()
    }

    fn recover(&mut self) -> Result<(), StorageError> {
        self.updated.clear();
        self.table.recover(&mut self.rows, &mut RECORDS.take())
    }

    fn publish(&mut self) {
        self.health.lock().is_failed |= self.table.is_failed();
    }
}

/// One thread's changes to a table, which it must see committed.
pub struct Staged<'a> {
    pub table: &'a SharedTable,
    rounds: Vec<Round>,
}

impl<'a> Staged<'a> {
    pub fn new(table: &'a SharedTable) -> Self {
        Self {
            table,
            rounds: Vec::new(),
        }
    }

    pub fn add(&mut self, round: Round) {
        if self.rounds.last() != Some(&round) {
            self.rounds.push(round);
        }
    }
}

impl Notes for Staged<'_> {
    fn rows(&self) -> &dyn Rows {
        self.table.rows()
    }

    fn put(&mut self, key: &[u8], value: &[u8], _: &mut [u8]) -> Result<(), StorageError> {
        self.table.put(key, value).map(|round| self.add(round))
    }

    /// Every round is seen through, so that none is left staged after another's failure.
    fn commit(&mut self, _: &mut [u8]) -> Result<(), StorageError> {
        let outcomes = self.rounds.drain(..).map(|round| self.table.commit(&round));
        outcomes.fold(Ok(()), Result::and)
    }
}
