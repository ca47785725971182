//! The rows that a device keeps for itself: its layout, its losses, and its clock's corrections.

use bsfg_core::link::clock::{Clock, Dating};
use bsfg_core::table::{Rows, encode};
use bsfg_core::zone::Host;
use embedded_storage::nor_flash::NorFlash;
use serde::de::DeserializeOwned;

use super::{Ledger, OUTBOX, Store};
use crate::Offset;

const LAYOUT: u8 = 128;
const LOSSES: u8 = 129;
/// The first of a run, with one key for each correction.
const CORRECTIONS: u8 = 130;
pub const OWN_ROWS_MAX: usize = (CORRECTIONS - LAYOUT) as usize + Dating::CORRECTIONS;

impl<F: NorFlash> Store<'_, F> {
    /// Whether the layout on record is this one, if there is a record.
    pub(super) fn has_recorded_layout(&self) -> Option<bool> {
        let recorded: [u8; 4] = self.get(LAYOUT)?;
        Some(recorded == self.layout.checksum::<F>())
    }

    /// It waits for the table's first other row, so that a blank flash stays blank.
    pub(super) fn record_layout(&mut self) {
        let is_in_use = !self.table.journal().view().segments().is_empty();
        if is_in_use && self.has_recorded_layout().is_none() {
            self.set(LAYOUT, &self.layout.checksum::<F>());
        }
    }

    pub(super) fn load_own_rows(&mut self) {
        let corrections = |place| self.get(CORRECTIONS + place as u8).unwrap_or_default();
        let dating = Dating(core::array::from_fn(corrections));
        let head = self.committed(OUTBOX).head().offset;
        self.clock = Clock::new(self.now_ms, head, dating);
        for place in 0..Dating::CORRECTIONS {
            if self.clock.dating.0[place].end_at(head) {
                self.store_correction(place);
            }
        }
        self.ledger = Ledger::resume(self.get(LOSSES).unwrap_or_default());
    }

    /// Takes the gateway's word that it was `unix_ms` at the tick `at_ms`. It has the outbox
    /// through `taken`.
    pub fn set_clock(&mut self, at_ms: u64, unix_ms: u64, taken: Offset) {
        let waiting = (taken, self.committed(OUTBOX).head().offset);
        if let Some(place) = self.clock.set(at_ms, unix_ms, waiting) {
            self.store_correction(place);
        }
    }

    fn store_correction(&mut self, place: usize) {
        let correction = encode(&self.clock.dating.0[place]);
        self.set(CORRECTIONS + place as u8, &correction);
    }

    /// Stores the counts of losses, if that is due.
    pub fn keep_ledger(&mut self) {
        if (self.ledger.due_ms()).is_some_and(|due_ms| due_ms <= self.now_ms) {
            let losses = encode(&self.ledger.losses);
            let is_stored = self.recover().is_ok() && self.set(LOSSES, &losses);
            self.ledger.note_attempt(self.now_ms, is_stored);
        }
    }

    fn get<V: DeserializeOwned>(&self, key: u8) -> Option<V> {
        let mut found = None;
        self.rows.scan(&[key], &mut |_, value| {
            found = postcard::from_bytes(value).ok();
        });
        found
    }

    /// Says whether the row is durable. If not, the device goes on with what it has in RAM.
    fn set(&mut self, key: u8, value: &[u8]) -> bool {
        let stored = self.put(&[key], value).and_then(|()| self.commit());
        self.is_table_staged = false;
        stored.is_ok()
    }
}
