//! Finds the offsets at which a key may be. The log checks every answer against the record.

use core::ops::RangeInclusive;

use crate::position::{Offset, Position};

/// The index has lost track, and must be rebuilt from the log.
#[derive(Clone, Copy, Debug)]
pub struct IndexCorrupt;

/// A rebuildable map from fact keys to offsets. It may say "maybe" wrongly, but never "no".
pub trait IdIndex {
    /// Forgets whatever came after its last kept checkpoint, and returns that checkpoint.
    /// An index that has forgotten any fact after `base`, which a restore can bring back, is cleared.
    fn resume(&mut self, _base: Offset) -> Position {
        self.clear();
        Position::ORIGIN
    }

    fn clear(&mut self);

    /// Offsets, and the segments that they are in, only ever rise.
    fn insert(&mut self, key: &[u8], offset: Offset, segment: u64);

    /// Visits runs of offsets that between them hold every record with this key.
    fn candidates(
        &mut self,
        key: &[u8],
        visit: &mut dyn FnMut(RangeInclusive<Offset>),
    ) -> Result<(), IndexCorrupt>;

    /// A bit for each of up to 32 keys, set only if no record has it. Many look-ups can wait for
    /// memory side by side.
    fn lacks(&self, _keys: &[&[u8]]) -> u32 {
        0
    }

    /// How many of the newest segments it is rebuilt from. An index that sets a limit bounds the
    /// work of a restart, and may say "no" of a fact that lies before them.
    fn window_segments(&self) -> u64 {
        u64::MAX
    }

    /// Everything inserted so far is durable in the log, and ends at `through`.
    fn checkpoint(&mut self, _through: Position) {}

    /// The log no longer has any record up to `through`.
    fn trim(&mut self, _through: Offset) {}
}
