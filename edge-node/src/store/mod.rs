//! What a device keeps: one stream with one peer, in two logs and a table.

mod host;
mod ledger;
mod own;
mod rows;
mod upkeep;

use core::cell::RefCell;

use bsfg_core::Refusal;
use bsfg_core::checksum::crc32;
use bsfg_core::journal::{Identity, Item, View};
use bsfg_core::link::clock::{Clock, Dating, UNIX_MS_MIN};
use bsfg_core::log::{Context, Log, Policy, Room};
use bsfg_core::route::{LogName, Peer, PeerKind, Routes};
use bsfg_core::storage::StorageError;
use bsfg_core::table::Table;
use bsfg_core::zone::consumer::{Consumer, Receipt};
use bsfg_core::zone::holds::LogHolds;
use bsfg_core::zone::state::Pulled;
use bsfg_core::zone::{Host, start, witness};
use embedded_storage::nor_flash::NorFlash;

use crate::flash::{Layout, Ring};
use crate::{Board, MountError, Offset, index::Index};
use ledger::Ledger;
use rows::FixedRows;

// These names are only keys in the table. The gateway knows the stream's real name, and may be
// renamed without stranding the outbox.
pub const STREAM: &str = "s";
pub const GATEWAY: &str = "g";
pub const CONSUMER: &str = "i";
pub const OUTBOX: LogName<'static> = LogName::Outbox(GATEWAY);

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

/// The inbox's one consumer, which the instrument and the firmware share.
pub fn consumer() -> Result<Consumer<'static>, Refusal> {
    Consumer::new(STREAM, LogName::Inbox, CONSUMER)
}

/// What each log's id opens with, which ties the flash to the device of this name.
pub fn owner(zone: &str) -> [u8; 4] {
    crc32(zone.as_bytes()).to_le_bytes()
}

pub struct Store<'a, F> {
    /// The inbox, then the outbox.
    logs: [Log<Ring<'a, F>, Index<'a>>; 2],
    table: Table<Ring<'a, F>>,
    rows: FixedRows,
    layout: Layout,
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
    /// Whether anything has been written since the upkeep last found nothing to do.
    needs_upkeep: bool,
    pub clock: Clock,
    /// The board's tick and its time of day, as of the latest [`tick`](Self::tick).
    pub now_ms: u64,
    pub board_unix_ms: Option<u64>,
    pub ledger: Ledger,
    /// The code of the latest alert since the start. The gateway keeps those of the link.
    pub alert: Option<&'static str>,
}

impl<'a, F: NorFlash> Store<'a, F> {
    /// A store that has yet to [`mount`](Self::mount). Its buffers are `(scratch, index)`.
    pub fn new(
        flash: &'a RefCell<F>,
        layout: Layout,
        (scratch, index): (&'a mut [u8], &'a mut [u8]),
        [inbox_id, outbox_id, table_id]: [Identity; 3],
    ) -> Self {
        let [inbox_index, outbox_index] = Index::both(index, &layout);
        Self {
            logs: [
                Log::new(Ring::new(flash, layout.inbox), inbox_index, inbox_id),
                Log::new(Ring::new(flash, layout.outbox), outbox_index, outbox_id),
            ],
            table: Table::new(Ring::new(flash, layout.table), table_id),
            rows: FixedRows::default(),
            layout,
            scratch,
            is_staged: [false; 2],
            is_table_staged: false,
            is_started: [false; 2],
            is_recovered: false,
            needs_upkeep: true,
            clock: Clock::new(0, Offset(0), Dating::default()),
            now_ms: 0,
            board_unix_ms: None,
            ledger: Ledger::default(),
            alert: None,
        }
    }

    /// Loads what the flash holds, if that is `owner`'s and in this layout.
    pub fn mount(&mut self, flash: &RefCell<F>, owner: [u8; 4]) -> Result<(), MountError> {
        // Recovery may write, which must wait until the layout is known to be right.
        self.table.journal().storage().is_read_only = true;
        (self.table.recover(&mut self.rows, self.scratch)).map_err(MountError::Storage)?;
        let is_same = self.has_recorded_layout();
        if !is_same.unwrap_or_else(|| self.layout.explains(flash, owner)) {
            return Err(MountError::OtherLayout);
        }
        self.table.journal().storage().is_read_only = false;

        self.recover().map_err(MountError::Storage)?;
        for log in [LogName::Inbox, OUTBOX] {
            if !self.committed(log).log().0.starts_with(&owner) {
                return Err(MountError::OtherDevice);
            }
        }
        self.load_own_rows();
        self.skip_doubtful_commands().map_err(MountError::Storage)
    }

    /// A table that has been wiped cannot say which commands were carried out. As on a replacement
    /// board none is given again, and the gateway reports them as skipped.
    fn skip_doubtful_commands(&mut self) -> Result<(), StorageError> {
        let Ok(consumer) = consumer() else {
            return Ok(());
        };
        let has_pulled = Pulled::key(STREAM, GATEWAY).get::<Pulled>(&self.rows);
        if has_pulled.is_some() || consumer.cursor(&self.rows).is_some() {
            return Ok(());
        }
        // The link has its row before it brings its first fact.
        let is_wiped = self.read(LogName::Inbox, |reader| {
            while let Some(item) = reader.next_item()? {
                if matches!(item, Item::Record(record) if record.stamp.via.is_some()) {
                    return Ok(true);
                }
            }
            Ok(false)
        })?;
        if is_wiped {
            let head = self.committed(LogName::Inbox).head().offset;
            (consumer.confirm(self, Receipt::Offset(head))).map_err(|_| StorageError::Failed)?;
            self.alert = Some("state_damaged");
        }
        Ok(())
    }

    /// Reads the board's clocks, and returns its tick.
    pub fn tick(&mut self, board: &mut impl Board) -> u64 {
        self.now_ms = board.now_ms();
        self.board_unix_ms = board.unix_ms().filter(|&unix_ms| unix_ms >= UNIX_MS_MIN);
        self.now_ms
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
        self.record_layout();
        self.is_recovered = true;
        Ok(())
    }

    pub fn committed(&self, log: LogName<'_>) -> View {
        self.logs[slot(log)].view()
    }

    fn change<R>(
        &mut self,
        log: LogName<'_>,
        change: impl FnOnce(&mut Log<Ring<'a, F>, Index<'a>>, &mut Context<'_>) -> R,
    ) -> R {
        let mut context = Context {
            policy: Policy::DEVICE,
            // The reading may be only an uptime, which `Dating` turns into a time when it can.
            unix_ms: match log {
                LogName::Inbox => None,
                _ => Some(self.clock.reading(self.now_ms)),
            },
            holds: &mut LogHolds {
                table: &mut (&mut self.table, &mut self.rows),
                stream: STREAM,
                log,
            },
            room: Room::AMPLE,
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
