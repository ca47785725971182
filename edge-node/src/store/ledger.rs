//! Counts what a device has lost, until its gateway has noted that.

use bsfg_core::link::report::{Loss, Losses};
use bsfg_core::position::Gap;

use crate::Offset;

/// The counts go to flash this seldom, so that an instrument that never pauses cannot wear it out.
const STORE_EVERY_MS: u64 = 60_000;

#[derive(Default)]
pub struct Ledger {
    pub losses: Losses,
    stored: Losses,
    next_store_ms: u64,
    /// A fact is shown as expired until it is confirmed, and is counted the first time.
    expired_through: Offset,
}

impl Ledger {
    pub fn resume(stored: Losses) -> Self {
        Self {
            losses: stored,
            stored,
            ..Self::default()
        }
    }

    pub fn note_expired(&mut self, gap: Gap) {
        let count = (gap.last).since(self.expired_through.max(gap.first.previous()));
        self.losses.add(Loss::Expired, count as u32);
        self.expired_through = self.expired_through.max(gap.last);
    }

    /// When the counts are to be stored, if they have changed.
    pub fn due_ms(&self) -> Option<u64> {
        (self.losses != self.stored).then_some(self.next_store_ms)
    }

    pub fn note_attempt(&mut self, now_ms: u64, is_stored: bool) {
        self.next_store_ms = now_ms.saturating_add(STORE_EVERY_MS);
        if is_stored {
            self.stored = self.losses;
        }
    }
}
