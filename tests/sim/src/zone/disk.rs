//! The disk that a zone's logs share, with each other and with other programs.

use bsfg_core::{
    log::{Room, Spare},
    room::{self, Space, Volume},
};

use super::Zone;

const RESERVE_BYTES_MIN: u64 = 1000;
/// About what a record takes besides its fact.
const FRAMING_BYTES: u64 = 80;

/// One log's call for room.
struct Request<'a> {
    zone: &'a mut Zone,
    slot: usize,
    bytes: u64,
    /// A copy for a siding frees as much as it takes, so it need leave no margin.
    is_copy: bool,
}

impl Zone {
    fn space(&self) -> Option<Space> {
        Some(Space {
            total_bytes: self.plan.disk_bytes?,
            free_bytes: self.machine.free_bytes(),
            reserve_bytes_min: RESERVE_BYTES_MIN,
        })
    }

    /// Lets another program take every free byte, and keep it.
    pub fn fill_disk(&mut self) {
        if let Some(space) = self.space() {
            trace!("{}'s disk is filled", self.plan.name);
            self.foreign_bytes += space.free_bytes;
            self.share_disk();
        }
    }

    /// Has other programs give back as much as leaves `bytes` to the zone.
    pub fn clear_disk(&mut self, bytes: u64) {
        let most = self.plan.disk_bytes.unwrap_or(0).saturating_sub(bytes);
        self.foreign_bytes = self.foreign_bytes.min(most);
        self.share_disk();
    }

    pub(super) fn share_disk(&self) {
        if let Some(space) = self.space() {
            let ballast = if self.has_ballast {
                space.ballast_bytes()
            } else {
                0
            };
            let taken = self.foreign_bytes + ballast;
            self.machine
                .set_room(space.total_bytes.saturating_sub(taken));
        }
    }

    pub(super) fn tend_ballast(&mut self) {
        if let Some(space) = self.space() {
            self.has_ballast = space.keeps_ballast(self.has_ballast);
            self.share_disk();
        }
    }

    /// Makes room for a fact if there is any to be made.
    pub(super) fn room_for(&mut self, slot: usize, fact_bytes: usize, is_copy: bool) -> Room {
        let Some(space) = self.space() else {
            return Room::AMPLE;
        };
        let segment_bytes_max = space.segment_bytes_max(self.machine.used_bytes());
        let bytes = fact_bytes as u64 + FRAMING_BYTES;
        let is_granted = room::make_room(&mut Request {
            zone: self,
            slot,
            is_copy,
            bytes,
        });
        Room {
            is_granted,
            fits: self.space().is_some_and(|space| space.fits(bytes)),
            segment_bytes_max,
            artifact_bytes: 0,
        }
    }
}

impl Volume for Request<'_> {
    fn has_room(&mut self) -> bool {
        self.zone.tend_ballast();
        let held_bytes = self.zone.logs[self.slot].log.view().bytes();
        let held_bytes = if self.is_copy { 0 } else { held_bytes };
        (self.zone.space()).is_some_and(|space| space.grants(held_bytes, self.bytes))
    }

    fn logs(&self) -> usize {
        self.zone.logs.len()
    }

    fn spare(&mut self, log: usize) -> Option<Spare> {
        (self.zone).change(log, Room::AMPLE, |log, context| log.spare(context))
    }

    fn make_way(&mut self, log: usize) -> bool {
        let is_gone = (self.zone).change(log, Room::AMPLE, |log, context| log.make_way(context));
        self.zone.observe(log);
        is_gone
    }
}
