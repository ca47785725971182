//! The bench gateway's zone: two logs and a table, in memory.

use bsfg_core::journal::{self, PulledFrom, Reader, Witness};
use bsfg_core::log::{Appended, Arrival, Context, Holds, Log, Policy, Room};
use bsfg_core::route::LogName;
use bsfg_core::storage::StorageError;
use bsfg_core::table::Rows;
use bsfg_core::zone::{self, Alert, Finding, Host, Limits};
use bsfg_edge::{Fact, Offset, Refusal};

use super::disk::{Disk, Index, Map};

pub struct Zone {
    pub logs: [Log<Disk, Index>; 2],
    rows: Map,
    scratch: Vec<u8>,
    pub alerts: Vec<zone::Event>,
    /// How many facts arrived that the inbox already had.
    pub resent: usize,
    pub is_inbox_full: bool,
}

impl Zone {
    pub fn new() -> Self {
        Self {
            logs: [1, 2].map(log),
            rows: Map::default(),
            scratch: vec![0; journal::scratch_bytes(2048)],
            alerts: Vec::new(),
            resent: 0,
            is_inbox_full: false,
        }
    }
}

fn log(id: u8) -> Log<Disk, Index> {
    let mut log = Log::new(Disk::default(), Index::default(), [id; 20].into());
    log.recover(Witness::NONE, &mut [0; 256]).unwrap();
    log
}

struct KeepAll;

impl Holds for KeepAll {
    fn confirmed(&self) -> Offset {
        Offset(0)
    }

    fn has_passed(&self, _: PulledFrom) -> bool {
        true
    }
}

impl Host for Zone {
    fn rows(&self) -> &dyn Rows {
        &self.rows
    }

    fn read<R>(
        &mut self,
        log: LogName<'_>,
        read: impl FnMut(&mut Reader<'_>) -> Result<R, StorageError>,
    ) -> Result<R, StorageError> {
        self.logs[usize::from(log != LogName::Inbox)].read(&mut self.scratch, read)
    }

    fn append(
        &mut self,
        log: LogName<'_>,
        fact: &Fact<'_>,
        arrival: Arrival,
    ) -> Result<Appended, Refusal> {
        if self.is_inbox_full && log == LogName::Inbox {
            return Err(Refusal::StreamFull(bsfg_core::Fullness::Unconfirmed));
        }
        let mut context = Context {
            policy: Policy::DEVICE,
            holds: &mut KeepAll,
            room: Room::AMPLE,
            unix_ms: None,
            uptime_s: 0,
            scratch: &mut self.scratch,
        };
        let appended =
            self.logs[usize::from(log != LogName::Inbox)].append(fact, arrival, &mut context)?;
        self.resent += usize::from(appended.duplicate);
        Ok(appended)
    }

    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<(), StorageError> {
        match value {
            [] => self.rows.0.remove(key),
            _ => self.rows.0.insert(key.to_vec(), value.to_vec()),
        };
        Ok(())
    }

    fn raise(&mut self, alert: Alert<'_>) -> Result<(), StorageError> {
        self.alerts.push(alert.event);
        Ok(())
    }

    fn report(&mut self, finding: Finding<'_>) -> Result<(), StorageError> {
        panic!("memory is never damaged: {finding:?}")
    }

    fn commit(&mut self) -> Result<(), StorageError> {
        self.logs.iter_mut().try_for_each(Log::commit)
    }

    fn limits(&self) -> Limits {
        Limits::GATEWAY
    }
}
