//! What a running zone does by itself, and when its configuration changes.

use std::collections::BTreeSet;

use bsfg_core::{
    Refusal,
    evidence::{chain, kept::Kept},
    log::Room,
    storage::StorageError,
    zone::{
        Host, damage,
        quarantine::Quarantine,
        reconfigure::{Change, Outboxes},
        siding::peer_of,
        start, witness,
    },
};

use super::{SCRATCH_BYTES, Slot, Zone};
use crate::{
    STREAMS,
    media::Drive,
    plan::{FACT_BYTES_MAX, Neighbour, Plan},
};

impl Zone {
    /// Trims what has expired, and follows changed routes.
    pub(crate) fn tidy(&mut self) -> Result<(), Refusal> {
        self.tend_ballast();
        start::table(self)?;
        self.keep_evidence(false);
        for slot in 0..self.logs.len() {
            let expired = self.change(slot, Room::AMPLE, |log, context| log.expire(context));
            self.observe(slot);
            expired?;
        }
        for slot in &mut self.logs {
            // That can wait for room.
            let _ = slot.log.close_tail();
        }
        if self.must_reroute {
            self.reroute(&[])?;
        }
        Ok(())
    }

    /// What a gateway does when it falls quiet, or is stopped cleanly.
    pub(crate) fn fall_quiet(&mut self) -> Result<(), StorageError> {
        if !self.plan.limits.is_gateway {
            return Ok(());
        }
        start::table(self)?;
        self.keep_evidence(true);
        for slot in 0..self.logs.len() {
            while self.change(slot, Room::AMPLE, |log, context| {
                log.note_confirmed(true, context)
            })? {}
            let (stream, log) = (STREAMS[self.logs[slot].stream], self.logs[slot].name);
            self.on_log(slot, |zone| {
                witness::keep(zone, (stream, log), true)?;
                damage::forget_trimmed(zone, stream, log)
            })?;
        }
        let buffers = [&mut self.scratch[..], &mut [0; SCRATCH_BYTES]];
        self.mirror.follow(&mut self.table, &mut self.rows, buffers)
    }

    /// What fails is tried again at the next turn.
    fn keep_evidence(&mut self, is_quiet: bool) {
        let plan = self.plan.clone();
        for slot in 0..self.logs.len() {
            let Slot { stream, name, .. } = self.logs[slot];
            let (routes, stream) = (plan.routes(stream), STREAMS[stream]);
            self.on_log(slot, |zone| {
                let _ = chain::keep(zone, &routes, name, is_quiet);
                if let Some(peer) = name.peer().filter(|_| !plan.trusts.is_empty()) {
                    let spare = &mut [0; FACT_BYTES_MAX];
                    let _ = Quarantine { stream, peer }.release_proven(zone, &routes, spare);
                } else if name.peer().is_none() {
                    let mut flows = BTreeSet::new();
                    Kept::each(zone.rows(), stream, |(from, to)| {
                        flows.insert([from, to].map(String::from));
                    });
                    for [from, to] in &flows {
                        let flow = (&**from, &**to);
                        let _ = Kept { stream, flow }.recount(zone, &routes);
                    }
                }
            });
        }
    }

    pub(crate) fn compact(&mut self) -> Result<(), StorageError> {
        self.table.compact(&mut self.rows, &mut self.scratch)
    }

    /// How many waiting facts would lose their route under `new`.
    pub(crate) fn losses(&mut self, new: &Plan) -> Result<u64, StorageError> {
        let (old, routed_for) = (self.plan.clone(), self.routed_for.clone());
        let change = Change {
            routed_for: &routed_for,
            forced_from: &[],
        };
        let mut losses = 0;
        for slot in 0..self.logs.len() {
            let Slot { stream, name, .. } = self.logs[slot];
            if let Some(peer) = name.peer() {
                let routes = [&old.routes(stream), &new.routes(stream)];
                losses += self.on_log(slot, |zone| change.losses(zone, routes, peer))?;
            }
        }
        Ok(losses)
    }

    /// Moves what waits to where the plan routes it.
    pub(crate) fn reroute(&mut self, forced_from: &[Neighbour]) -> Result<(), Refusal> {
        let (plan, routed_for) = (self.plan.clone(), std::mem::take(&mut self.routed_for));
        let change = Change {
            routed_for: &routed_for,
            forced_from,
        };
        let (mut sorted, buffer) = (plan.peers.clone(), &mut [0; 2 * FACT_BYTES_MAX]);
        for slot in 0..self.logs.len() {
            let Slot { stream, name, .. } = self.logs[slot];
            let Some(peer) = name.peer() else { continue };
            self.models[stream].borrow_mut().is_rerouting = true;
            let outcome = self.on_log(slot, |zone| {
                change.apply(zone, &plan.routes(stream), peer, buffer)
            });
            self.models[stream].borrow_mut().is_rerouting = false;
            if outcome?.stranded > 0 {
                sorted.retain(|sorted| sorted.zone != peer_of(peer));
            }
        }
        (self.routed_for, self.must_reroute) = (sorted, false);
        Ok(())
    }
}

impl Outboxes for Zone {
    fn erase(&mut self, peer: &str) -> Result<(), StorageError> {
        let slot = self.slot(self.stream, Some(peer).into());
        let name = self.logs[slot].name;
        (self.models[self.stream].borrow_mut()).erased(&self.plan, name);
        let drive = Drive::new(&self.machine, self.plan.geometry);
        self.logs[slot] = Slot::new(&self.machine, drive, self.stream, name);
        self.recover_log(slot)
    }
}
