//! The site of a random run, and its settings.

use bsfg_core::{
    log::{Policy, WhenFull},
    peer::Deferral,
    route::PeerKind,
    storage::Geometry,
};
use fastrand::Rng;

use super::{DEVICE, ZONES, pick};
use crate::{STREAMS, plan::Plan};

/// The least that other programs leave of a disk in the end. It holds the reserve, every log
/// when empty, and the largest fact.
const DISK_BYTES_MIN: u64 = 7000;
/// And this, for an empty siding to each peer.
const SIDING_BYTES: u64 = 1000;
/// And this, for the largest fact's manifest or proof.
const EVIDENCE_BYTES: u64 = 1000;

/// PlantA reaches the enterprise through the DMZ, or else through PlantB.
pub fn site(rng: &mut Rng, has_evidence: bool) -> Vec<Plan> {
    let [_, a, b, dmz, enterprise] = ZONES;
    let mut gateways = [
        (Plan::gateway(a).peer(dmz, &[enterprise]).peer(b, &[])).with(
            DEVICE,
            PeerKind::Device,
            &[],
        ),
        Plan::gateway(b)
            .peer(a, &[])
            .peer(dmz, &[])
            .peer(enterprise, &[]),
        Plan::gateway(dmz)
            .peer(a, &[])
            .peer(b, &[])
            .peer(enterprise, &[]),
        Plan::gateway(enterprise).peer(dmz, &[a]).peer(b, &[]),
    ];
    gateways[0].peers[2].accept_from = vec![enterprise, b];
    for (near, far) in [(0, enterprise), (3, a)]
        .into_iter()
        .filter(|_| has_evidence)
    {
        (gateways[near].signs_for, gateways[near].trusts) = (vec![far], vec![(far, 0)]);
    }
    let may_drop = rng.u8(..3) == 0;
    let streams = pick(rng, &[1, 1, STREAMS.len()]);
    let sidings = pick(rng, &[0, 1, 2, 3]);
    for plan in &mut gateways {
        (plan.streams, plan.sidings) = (streams, sidings);
        let peers = plan.peers.iter_mut().filter(|peer| peer.zone != DEVICE);
        peers.for_each(|peer| peer.streams = streams);
        (plan.inbox, plan.outbox) = (policy(rng, may_drop), policy(rng, may_drop));
        plan.pull.page_bytes_max = pick(rng, &[1, 300, 3000]);
        plan.pull.fetches = rng.u8(1..=4);
        plan.deferral = Some(Deferral {
            after_ms: pick(rng, &[0, 0, Deferral::GATEWAY.after_ms]),
            pause_ms: pick(rng, &[Deferral::GATEWAY.pause_ms, 15_000]),
            ..Deferral::GATEWAY
        });
        plan.limits.quarantine_facts_max = pick(rng, &[2, 100]);
        plan.applications = &["mes", "historian"][..rng.usize(1..=2)];
    }
    if let Some(plan) = gateways.get_mut(rng.usize(..10)) {
        plan.disk_bytes = Some(disk_bytes_min(plan) + pick(rng, &[0, 5000]));
        (plan.inbox.max_bytes, plan.outbox.max_bytes) = (1 << 20, 1 << 20);
    }
    let flash = Geometry::flash(pick(rng, &[1536, 2048]), rng.u32(2..=4), 1 << rng.u32(..6));
    let device = Plan::device(DEVICE, a, flash);
    [device].into_iter().chain(gateways).collect()
}

pub fn disk_bytes_min(plan: &Plan) -> u64 {
    DISK_BYTES_MIN
        + SIDING_BYTES * (usize::from(plan.sidings) * plan.streams) as u64
        + EVIDENCE_BYTES * plan.trusts.len() as u64
}

fn policy(rng: &mut Rng, may_drop: bool) -> Policy {
    use WhenFull::{DropConfirmed, DropOldest, Refuse};
    let choices = [Refuse, DropConfirmed, DropConfirmed, DropOldest];
    let when_full = pick(rng, &choices[..3 + usize::from(may_drop)]);
    // A log that refuses when full and keeps for ever is not meant to drain.
    let keeps = [Some(0), Some(8), None];
    Policy {
        keep_s: pick(rng, &keeps[..2 + usize::from(when_full != Refuse)]),
        max_bytes: pick(rng, &[900, 2500, 10_000]),
        when_full,
    }
}
