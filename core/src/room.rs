//! How a zone's logs share one disk.
//!
//! As the disk runs short, whatever `when_full` lets go makes way, oldest first. After that a log
//! may grow only while it leaves a margin free, and the more it holds, the larger its margin. So
//! the largest holders are refused first, and one absent peer cannot take a healthy one's room.

use crate::log::Spare;

/// A holder leaves this fraction of what it holds free for smaller ones.
const MARGIN_SHARE: u64 = 8;
const MARGIN_BYTES_MAX: u64 = 1 << 30;
const RESERVE_SHARE: u64 = 20;
const RESERVE_BYTES_MAX: u64 = 256 << 20;
/// The disk is low with less than this fraction left, which is more than any margin.
const LOW_SHARE: u64 = 5;
const LOW_BYTES_MAX: u64 = 2 * MARGIN_BYTES_MAX;
/// A segment is at most this fraction of the zone's room, so that making way frees a little at a time.
const SEGMENT_SHARE: u64 = 32;

/// A disk at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Space {
    pub total_bytes: u64,
    pub free_bytes: u64,
    /// The least that the host needs in order to trim, confirm, alert and restart.
    pub reserve_bytes_min: u64,
}

impl Space {
    /// What no fact may take.
    pub fn reserve_bytes(&self) -> u64 {
        let share = (self.total_bytes / RESERVE_SHARE).min(RESERVE_BYTES_MAX);
        share.max(self.reserve_bytes_min)
    }

    /// What facts could still take, given the `spare_bytes` that would make way.
    pub fn available_bytes(&self, spare_bytes: u64) -> u64 {
        (self.free_bytes.saturating_add(spare_bytes)).saturating_sub(self.reserve_bytes())
    }

    /// Whether a holder of `held_bytes` may take `bytes` more, with nothing making way.
    pub fn grants(&self, held_bytes: u64, bytes: u64) -> bool {
        let margin = (held_bytes / MARGIN_SHARE).min(MARGIN_BYTES_MAX);
        bytes.saturating_add(margin) <= self.available_bytes(0)
    }

    /// Whether `bytes` more would leave enough to trim and confirm, though they took the reserve.
    pub fn fits(&self, bytes: u64) -> bool {
        bytes.saturating_add(self.ballast_bytes() / 2) <= self.free_bytes
    }

    /// How much more a holder of `held_bytes` can take before it is refused.
    pub fn room_bytes(&self, held_bytes: u64, spare_bytes: u64) -> u64 {
        let available = self.available_bytes(spare_bytes);
        let margin =
            (held_bytes.saturating_add(available) / (MARGIN_SHARE + 1)).min(MARGIN_BYTES_MAX);
        available.saturating_sub(margin)
    }

    /// Whether refusals are near, even once `spare_bytes` have made way.
    pub fn is_low(&self, spare_bytes: u64) -> bool {
        self.available_bytes(spare_bytes) < (self.total_bytes / LOW_SHARE).min(LOW_BYTES_MAX)
    }

    /// The size of the ballast: a file that holds part of the reserve against other programs.
    pub fn ballast_bytes(&self) -> u64 {
        self.reserve_bytes_min / 2
    }

    /// Whether to have the ballast. It goes when the disk has no room left to trim or confirm.
    pub fn keeps_ballast(&self, has_ballast: bool) -> bool {
        let needed = if has_ballast {
            self.ballast_bytes() / 2
        } else {
            self.reserve_bytes_min
        };
        self.free_bytes >= needed
    }

    /// For a zone that has `used_bytes` on this disk.
    pub fn segment_bytes_max(&self, used_bytes: u64) -> u64 {
        let least = self.reserve_bytes_min / SEGMENT_SHARE;
        (self.available_bytes(used_bytes) / SEGMENT_SHARE).max(least)
    }
}

/// The logs that share a cap, which is the disk or the quota of artifacts, as seen by one who needs room.
pub trait Volume {
    /// Whether there is room enough now.
    fn has_room(&mut self) -> bool;

    fn logs(&self) -> usize;

    /// Calls [`Log::spare`](crate::log::Log::spare).
    fn spare(&mut self, log: usize) -> Option<Spare>;

    /// Calls [`Log::make_way`](crate::log::Log::make_way), and removes the artifacts that only
    /// the erased facts listed.
    fn make_way(&mut self, log: usize) -> bool;
}

/// Erases spare segments, oldest first, until there is room. Says whether there is.
pub fn make_room(volume: &mut impl Volume) -> bool {
    // The last segment that would not go. Those before it in the order have been tried too.
    let mut stuck = None;
    while !volume.has_room() {
        let spares = (0..volume.logs()).filter_map(|log| Some((volume.spare(log)?, log)));
        let untried = spares.filter(|spare| stuck.is_none_or(|stuck| *spare < stuck));
        let Some((spare, log)) = untried.max() else {
            return false;
        };
        if !volume.make_way(log) {
            stuck = Some((spare, log));
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    fn space(total_bytes: u64, used_bytes: u64) -> Space {
        Space {
            total_bytes,
            free_bytes: total_bytes - used_bytes,
            reserve_bytes_min: 2 << 20,
        }
    }

    #[test]
    fn the_disk_is_low_before_its_largest_holder_is_refused_and_a_small_one_still_has_room() {
        for total in [16 << 20, 40 << 20, 8 << 30, 4 << 40] {
            let (step, mut held) = (total / 100_000, 0);
            let promised = space(total, 0).room_bytes(0, 0);
            while space(total, held).grants(held, step) {
                held += step;
            }
            assert!(space(total, held - step).is_low(0), "{total}");
            assert!(space(total, held).grants(0, 256 << 10), "{total}");
            assert!(held.abs_diff(promised) <= 2 * step, "{total}");
        }
    }
}
