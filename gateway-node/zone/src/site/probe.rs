//! What a zone would do with a fact of some flow, asked hop by hop. It stores nothing.

use bsfg_base::names::{StreamName, ZoneName};
use bsfg_core::peer::Malformed;
use bsfg_core::report::HOPS_MAX;
use serde::{Deserialize, Serialize};

use super::observe::route;
use super::report::{Cause, Misroute, Stop, Trouble, Why, is_zone};
use crate::Zone;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Probe {
    pub stream: StreamName,
    pub from: ZoneName,
    pub to: ZoneName,
    /// How many zones it has passed.
    pub hops: u8,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hop {
    pub zone: String,
    pub verdict: Verdict,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Verdict {
    Arrives,
    /// To the gateway of this name.
    Forwards(String),
    /// To the device of this name, which is connected.
    Delivers(String),
    Stops(Trouble),
    /// The zone's gateway is too old to be asked.
    TooOld,
    Silent,
}

impl Hop {
    /// A peer's answer to a probe: its own hop, and those beyond it.
    pub fn decode_all(bytes: &[u8]) -> Result<Vec<Self>, Malformed> {
        let is_valid = |hop: &Self| {
            is_zone(&hop.zone)
                && match &hop.verdict {
                    Verdict::Forwards(zone) | Verdict::Delivers(zone) => is_zone(zone),
                    Verdict::Stops(trouble) => trouble.is_valid(),
                    Verdict::Arrives | Verdict::TooOld | Verdict::Silent => true,
                }
        };
        let hops: Vec<Self> = postcard::from_bytes(bytes).map_err(|_| Malformed)?;
        let is_bounded = (1..=usize::from(HOPS_MAX) + 1).contains(&hops.len());
        (is_bounded && hops.iter().all(is_valid))
            .then_some(hops)
            .ok_or(Malformed)
    }
}

impl Zone {
    /// This zone's verdict on a fact that `sender` delivers, or that begins here. It does not block.
    pub fn judge(&self, probe: &Probe, sender: Option<&str>) -> Verdict {
        let layout = self.layout();
        let flow @ (stream, from, to) = (&*probe.stream, &*probe.from, &*probe.to);
        let stops = |peer: Option<&str>, cause| {
            let peer = peer.unwrap_or_default();
            Verdict::Stops(Trouble::here(&layout, flow, peer, cause))
        };
        if sender.is_some_and(|sender| layout.neighbour(stream, sender).is_none()) {
            return stops(sender, Cause::Misrouted(Misroute::NotCarried));
        }
        let name = match route(&layout.routes_in(stream), (from, to), sender) {
            Ok(_) if probe.hops >= HOPS_MAX => {
                return stops(sender, Cause::Misrouted(Misroute::Loop));
            }
            Ok(name) => name,
            Err(why) => return stops(sender, Cause::Misrouted(why)),
        };
        let Ok(log) = layout.log(stream, name) else {
            return stops(sender, Cause::Misrouted(Misroute::NotCarried));
        };
        if log.failure().is_some() {
            return stops(None, Cause::StorageFailed);
        } else if log.health().full.is_some() {
            return stops(name.peer(), Cause::Full);
        }
        let is_in_the_way = |stop: &&Stop| {
            stop.stream == stream
                && (stop.siding.is_none() || stop.flow == (from.into(), to.into()))
        };
        if let Some(sender) = sender
            && let Some(stop) = self.stops(&layout, sender).iter().find(is_in_the_way)
        {
            let trouble =
                Trouble::here(&layout, flow, &layout.config.zone, stop.cause_for(from, to));
            return Verdict::Stops(Trouble {
                at: sender.into(),
                ..trouble
            });
        }
        match name.peer().and_then(|peer| layout.neighbour(stream, peer)) {
            None => Verdict::Arrives,
            Some(peer) if !self.is_linked(&peer.name) => stops(name.peer(), Cause::LinkDown),
            Some(peer) if self.is_behind_another(flow, &peer.name) => {
                stops(name.peer(), Cause::NotTaken(Why::Behind))
            }
            Some(peer) if peer.is_device => Verdict::Delivers(peer.name.clone()),
            Some(peer) => Verdict::Forwards(peer.name.clone()),
        }
    }
}
