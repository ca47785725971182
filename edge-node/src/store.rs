//! A device as a [`Host`] of the zone's rules: one stream, one peer, two logs and the table.

use core::cell::RefCell;

use bsfg_core::Refusal;
use bsfg_core::fact::Fact;
use bsfg_core::journal::{Identity, Reader, View};
use bsfg_core::log::{Appended, Arrival, Context, Log, Policy, Room};
use bsfg_core::route::{LogName, Peer, PeerKind, Routes};
use bsfg_core::storage::StorageError;
use bsfg_core::table::{Rows, Table};
use bsfg_core::zone::holds::LogHolds;
use bsfg_core::zone::{Alert, Artifacts, Event, Finding, Host, Limits, start, witness};
use embedded_storage::nor_flash::NorFlash;

use crate::flash::{Layout, Ring};
use crate::{index::Filters, rows::FixedRows};

// These names are only keys in the table. The gateway knows the stream's real name, and may be
// renamed without stranding the outbox.
pub const STREAM: &str = "s";
pub const GATEWAY: &str = "g";
pub const CONSUMER: &str = "i";
pub const OUTBOX: LogName<'static> = LogName::Outbox(GATEWAY);

/// The inbox and the table move to a new sector early once less than this share of one is left.
const RESERVE_SHARE: usize = 8;

pub struct Gateway;

impl Peer for Gateway {
    fn zone(&self) -> &str {
        GATEWAY
    }

    fn kind(&self) -> PeerKind {
        PeerKind::Upstream
    }
}

pub fn routes(zone: &str) -> Routes<'_, Gateway> {
    Routes {
        zone,
        stream: STREAM,
        peers: &[Gateway],
    }
}

pub struct Store<'a, F> {
    /// The inbox, then the outbox.
    logs: [Log<Ring<'a, F>, Filters<'a>>; 2],
    table: Table<Ring<'a, F>>,
    rows: FixedRows,
    /// Free for any use between operations.
    pub scratch: &'a mut [u8],
    /// Which logs, and whether the table, have changes to commit. One that has failed holds up
    /// no other.
    is_staged: [bool; 2],
    is_table_staged: bool,
    /// Which logs have been checked since they last recovered.
    is_started: [bool; 2],
    /// Whether the latest recovery succeeded. Until one does, the rows and logs may be half loaded.
    pub is_recovered: bool,
    pub layout: Layout,
    pub unix_ms: Option<u64>,
    /// The code of the latest alert since the start. The gateway keeps those of the link.
    pub alert: Option<&'static str>,
}

impl<'a, F: NorFlash> Store<'a, F> {
    /// A store that has yet to [`recover`](Self::recover). Its buffers are `(scratch, index)`.
    pub fn new(
        flash: &'a RefCell<F>,
        layout: Layout,
        (scratch, index): (&'a mut [u8], &'a mut [u8]),
        [inbox_id, outbox_id, table_id]: [Identity; 3],
    ) -> Self {
        let Layout {
            inbox,
            outbox,
            table,
        } = layout;
        // Facts mostly leave a device, so the outbox gets twice its share of the index.
        let inbox_share = index.len() as u64 * inbox.bytes() / (inbox.bytes() + 2 * outbox.bytes());
        let (inbox_index, outbox_index) = index.split_at_mut(inbox_share as usize);
        Self {
            logs: [
                Log::new(
                    Ring::new(flash, inbox),
                    Filters::new(inbox_index, inbox.sectors),
                    inbox_id,
                ),
                Log::new(
                    Ring::new(flash, outbox),
                    Filters::new(outbox_index, outbox.sectors),
                    outbox_id,
                ),
            ],
            table: Table::new(Ring::new(flash, table), table_id),
            rows: FixedRows::default(),
            scratch,
            is_staged: [false; 2],
            is_table_staged: false,
            is_started: [false; 2],
            is_recovered: false,
            layout,
            unix_ms: None,
            alert: None,
        }
    }

    /// Goes back to what is really stored wherever a write has failed. It is called between
    /// operations, so that no later commit can vouch for what the failure lost.
    pub fn recover(&mut self) -> Result<(), StorageError> {
        (self.is_staged, self.is_table_staged) = ([false; 2], false);
        self.is_recovered = false;
        if self.table.is_failed() {
            self.table.recover(&mut self.rows, self.scratch)?;
        }
        // A device that cannot write must still be read.
        if start::table(self).is_err() {
            self.is_table_staged = false;
        }
        for name in [LogName::Inbox, OUTBOX] {
            let log = &mut self.logs[slot(name)];
            if log.is_failed() {
                self.is_started[slot(name)] = false;
                log.recover(witness::of(&self.rows, STREAM, name), self.scratch)?;
                _ = log.close_tail();
            }
            if !self.is_started[slot(name)] {
                start::log(self, STREAM, name, None)?;
                self.is_started[slot(name)] = true;
            }
            // A new sector is witnessed before the next operation, which need not fail with that.
            _ = witness::keep(self, (STREAM, name), false);
            self.is_table_staged = false;
        }
        self.is_recovered = true;
        Ok(())
    }

    /// Does now the erasing that the gateway's facts would soon need. A failure here is met
    /// again, and reported, by whatever needs the room.
    pub fn erase_ahead(&mut self) {
        if self.recover().is_err() {
            return;
        }
        let reserve = |segment_bytes: u32| segment_bytes as usize / RESERVE_SHARE;
        let bytes = reserve(self.layout.inbox.sector_bytes);
        _ = self.change(LogName::Inbox, |inbox, context| {
            inbox.reserve(bytes, context)
        });
        let journal = self.table.journal();
        if !journal.fits(reserve(journal.geometry().segment_bytes)) {
            _ = self.table.compact(&mut self.rows, self.scratch);
        }
    }

    pub fn view(&self, log: LogName<'_>) -> View {
        self.logs[slot(log)].view()
    }

    fn change<R>(
        &mut self,
        log: LogName<'_>,
        change: impl FnOnce(&mut Log<Ring<'a, F>, Filters<'a>>, &mut Context<'_>) -> R,
    ) -> R {
        let mut context = Context {
            policy: Policy::DEVICE,
            holds: &mut LogHolds {
                table: &mut (&mut self.table, &mut self.rows),
                stream: STREAM,
                log,
            },
            room: Room::AMPLE,
            unix_ms: self.unix_ms,
            // Nothing on a device goes by age.
            uptime_s: 0,
            scratch: self.scratch,
        };
        change(&mut self.logs[slot(log)], &mut context)
    }
}

fn slot(log: LogName<'_>) -> usize {
    usize::from(log != LogName::Inbox)
}

impl<F: NorFlash> Host for Store<'_, F> {
    fn rows(&self) -> &dyn Rows {
        &self.rows
    }

    fn read<R>(
        &mut self,
        log: LogName<'_>,
        read: impl FnMut(&mut Reader<'_>) -> Result<R, StorageError>,
    ) -> Result<R, StorageError> {
        self.logs[slot(log)].read(self.scratch, read)
    }

    fn append(
        &mut self,
        log: LogName<'_>,
        fact: &Fact<'_>,
        arrival: Arrival,
    ) -> Result<Appended, Refusal> {
        if fact.as_bytes().len() > crate::FACT_BYTES_MAX {
            return Err(Refusal::TooLargeForDevice {
                bytes_max: crate::FACT_BYTES_MAX,
            });
        }
        let appended = self.change(log, |log, context| log.append(fact, arrival, context))?;
        self.is_staged[slot(log)] = true;
        Ok(appended)
    }

    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<(), StorageError> {
        self.is_table_staged = true;
        self.table.put(key, value, &mut self.rows, self.scratch)
    }

    fn raise(&mut self, alert: Alert<'_>) -> Result<(), StorageError> {
        self.alert = Some(match alert.event {
            Event::Gap(_) => "gap",
            Event::HistoryMismatch(_) => "history_mismatch",
            Event::Quarantined(..) => "quarantined",
        });
        Ok(())
    }

    fn report(&mut self, finding: Finding<'_>) -> Result<(), StorageError> {
        self.alert = Some(finding.code());
        Ok(())
    }

    fn commit(&mut self) -> Result<(), StorageError> {
        for (log, is_staged) in self.logs.iter_mut().zip(self.is_staged) {
            if is_staged {
                log.commit()?;
            }
        }
        if self.is_table_staged {
            self.table.commit(&mut self.rows, self.scratch)?;
        }
        (self.is_staged, self.is_table_staged) = ([false; 2], false);
        Ok(())
    }

    /// A file could never follow its fact over the link.
    fn artifacts(&mut self, fact: &Fact<'_>) -> Artifacts {
        if fact.artifacts().len() == 0 {
            Artifacts::Present
        } else {
            Artifacts::Lost
        }
    }

    fn limits(&self) -> Limits {
        Limits::DEVICE
    }
}
