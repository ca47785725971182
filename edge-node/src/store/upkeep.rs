//! Erases ahead of need, and sums up the state of the flash.

use bsfg_core::route::LogName;
use bsfg_core::storage::Segments;
use embedded_storage::nor_flash::NorFlash;

use super::{OUTBOX, Store, slot};
use crate::{FACT_BYTES_MAX, Ring};

/// The inbox and the table move on to a new sector once less than this share of one is left,
/// which lets a page or two arrive with no erase.
const RESERVE_SHARE: usize = 8;
const RESERVE_BYTES_MAX: usize = 4 * FACT_BYTES_MAX;
/// The outbox needs room for only one fact, and gives up no more than this share for it.
const OUTBOX_RESERVE_SHARE: usize = 32;

/// How the flash is doing.
#[derive(Clone, Copy, Default)]
pub struct Wear {
    pub erase_cycles: u32,
    pub retired_sectors: u32,
    pub is_failing: bool,
}

impl<'a, F: NorFlash> Store<'a, F> {
    /// Moves one ring on to its next sector if it will soon need to, and says whether one did, or
    /// gave up a sector. A failure here is met again, and reported, by whatever needs the room.
    pub fn erase_ahead(&mut self) -> bool {
        if !core::mem::take(&mut self.needs_upkeep) || self.recover().is_err() {
            return false;
        }
        let before = self.progress();
        // The table goes first, since a log that moves on writes to it.
        self.needs_upkeep = [None, Some(OUTBOX), Some(LogName::Inbox)]
            .into_iter()
            .any(|ring| {
                self.reserve(ring);
                self.progress() != before
            });
        self.needs_upkeep
    }

    /// Makes room in a log, or else in the table.
    fn reserve(&mut self, log: Option<LogName<'_>>) {
        let share = |bytes: u32| RESERVE_BYTES_MAX.min(bytes as usize / RESERVE_SHARE);
        let Some(log) = log else {
            let bytes = share(self.layout.table.sector_bytes);
            if !self.table.journal().fits(bytes) {
                _ = self.table.compact(&mut self.rows, self.scratch);
            }
            return;
        };
        let bytes = match log {
            LogName::Inbox => share(self.layout.inbox.sector_bytes),
            _ => {
                FACT_BYTES_MAX.min(self.layout.outbox.sector_bytes as usize / OUTBOX_RESERVE_SHARE)
            }
        };
        _ = self.change(log, |log, context| log.reserve(bytes, context));
    }

    /// It changes whenever a ring begins a segment, or sets a sector aside.
    fn progress(&mut self) -> [(u64, u64); 3] {
        (self.rings()).map(|ring| (ring.segments_end(), ring.geometry().segments_max))
    }

    pub fn wear(&mut self) -> Wear {
        let mut wear = Wear {
            is_failing: !self.is_recovered,
            ..Wear::default()
        };
        for ring in self.rings() {
            wear.erase_cycles = wear.erase_cycles.max(ring.erase_cycles());
            wear.retired_sectors += ring.retired_sectors();
            wear.is_failing |= ring.is_failing;
        }
        wear
    }

    /// Whether another attempt to append would only stall the board with erases that fail.
    pub fn is_outbox_stuck(&mut self) -> bool {
        self.logs[slot(OUTBOX)].storage().is_stuck()
    }

    fn rings(&mut self) -> [&mut Ring<'a, F>; 3] {
        let [inbox, outbox] = &mut self.logs;
        let table = self.table.journal().storage();
        [inbox.storage(), outbox.storage(), table]
    }
}
