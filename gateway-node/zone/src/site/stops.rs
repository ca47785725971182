//! Where a zone has stopped pulling from a peer, and what that means for the flows that wait there.

use bsfg_base::{Alert, AlertCode};
use bsfg_core::peer::{Pause, PullState};
use bsfg_core::zone::siding::{self, Sidings};
use bsfg_store::SharedLog;

use super::observe::route;
use super::report::{Cause, Stop, Trouble, Why};
use crate::{Layout, Zone};

impl Zone {
    /// The outbox and the sidings of `peer` that this zone has stopped pulling.
    pub(super) fn stops(&self, layout: &Layout, peer: &str) -> Vec<Stop> {
        if self.is_link_well(peer) {
            return Vec::new();
        }
        let pulls = self.link(peer).pulls.into_iter();
        let stops = pulls.filter_map(|((stream, siding), pull)| {
            let flow = pull.stuck_flow?;
            let why = match pull.state {
                PullState::Paused(Pause::LogFull) => Why::LogFull,
                PullState::Paused(Pause::QuarantineFull) => Why::QuarantineFull,
                PullState::Paused(Pause::StorageFailed) => Why::StorageFailed,
                PullState::Paused(Pause::Misrouted) => {
                    let routed = route(&layout.routes_in(&stream), (&flow.0, &flow.1), Some(peer));
                    Why::Misrouted(routed.err()?)
                }
                PullState::Paused(Pause::NoRoomForArtifacts) => Why::AwaitingArtifacts,
                _ if self.awaits_artifacts(&stream, peer, siding) => Why::AwaitingArtifacts,
                _ => return None,
            };
            Some(Stop {
                stream,
                siding,
                flow,
                why,
            })
        });
        stops.filter(Stop::is_valid).collect()
    }

    /// The alerts of the zone that does not take a flow, whether or not it is one of its ends.
    pub(super) fn stop_alerts(&self, layout: &Layout, peer: &str, stops: &[Stop]) -> Vec<Alert> {
        let is_of_a_flow =
            |stop: &&Stop| stop.siding.is_some() || matches!(stop.why, Why::Misrouted(_));
        let alerts = stops.iter().filter(is_of_a_flow).map(|stop| {
            let flow = (&*stop.stream, &*stop.flow.0, &*stop.flow.1);
            let trouble = Trouble {
                at: peer.into(),
                ..Trouble::here(layout, flow, &layout.config.zone, Cause::NotTaken(stop.why))
            };
            Alert::condition(
                AlertCode::FlowHeld,
                &stop.stream,
                Some(peer),
                trouble.message(),
            )
        });
        alerts.collect()
    }

    /// Whether a flow waits in a siding behind another, which `peer` does not take.
    pub(super) fn is_behind_another(
        &self,
        (stream, from, to): (&str, &str, &str),
        peer: &str,
    ) -> bool {
        let heard = self.site.heard.lock().clone();
        let hold = Sidings { stream, peer }.hold_of(self.rows(), (from, to));
        let stop = hold.and_then(|hold| heard.get(peer)?.stop(stream, Some(hold.slot)));
        stop.is_some_and(|stop| stop.cause_for(from, to) == Cause::NotTaken(Why::Behind))
    }

    /// Why the peer does not take what waits in a siding, if that is known.
    pub fn why_held(&self, log: &SharedLog) -> Option<String> {
        let (peer, slot) = siding::split(log.peer.as_deref()?);
        let (heard, stream) = (self.site.heard.lock().clone(), &*log.stream);
        let (flow, cause) = match heard.get(peer).and_then(|it| it.stop(stream, slot)) {
            Some(Stop { flow, why, .. }) => ((stream, &*flow.0, &*flow.1), Cause::NotTaken(*why)),
            None if !self.is_linked(peer) => ((stream, "", ""), Cause::LinkDown),
            None => return None,
        };
        Some(Trouble::here(&self.layout(), flow, peer, cause).to_string())
    }
}

impl Stop {
    /// What it is to a flow that waits in the same log.
    pub(super) fn cause_for(&self, from: &str, to: &str) -> Cause {
        let is_first = (from, to) == (&self.flow.0, &self.flow.1);
        Cause::NotTaken(if is_first { self.why } else { Why::Behind })
    }
}
