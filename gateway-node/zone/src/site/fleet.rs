//! What the reports mean for this zone: its view of the others, and its alerts.

use std::collections::BTreeMap;

use bsfg_base::{Alert, AlertCode};
use bsfg_core::route::{Routes, lies_in};
use itertools::Itertools;

use super::observe::Observed;
use super::report::{Cause, ENTRIES_MAX, Summary, Trouble, Why};
use super::sort::Sorted;
use crate::Neighbour;

/// Zones can invent flows, and every alert becomes an audit fact.
const ALERTS_MAX: usize = 256;
const STOPS_MAX: usize = 8;

/// Another zone, as this one sees it.
#[derive(Clone, Debug, Default)]
pub struct FarZone {
    /// The neighbour that the route to it leads through.
    pub via: Option<String>,
    /// Unknown if it has no route to this zone, or a gateway on the way is too old to report.
    pub is_reachable: Option<bool>,
    /// When it was last found to be reachable.
    pub heard_unix_ms: Option<u64>,
    /// Facts between it and this zone that are known to be held on the way.
    pub waiting: u64,
    /// What is wrong, and what mends it.
    pub trouble: Option<String>,
    /// The cause comes before the holds that it has led to.
    pub stops: Vec<Stoppage>,
    /// Only if this zone is in its `alerts_to`.
    pub summary: Option<Summary>,
}

/// A zone, `at`, that a flow does not get past.
#[derive(Clone, Debug)]
pub struct Stoppage {
    pub stream: Option<String>,
    pub from: String,
    pub to: String,
    pub at: String,
    pub next: Option<String>,
    pub facts: u64,
    pub is_link_down: bool,
}

pub type Fleet = BTreeMap<String, FarZone>;

/// The zones that this one has routes to, or flows in trouble with. One that was heard `before`
/// stays, though it is silent now.
pub(super) fn fleet(
    routes: &Routes<'_, Neighbour>,
    (observed, sorted): (&Observed, &Sorted),
    before: &Fleet,
) -> Fleet {
    let heard_before = before.iter().filter(|(_, far)| far.heard_unix_ms.is_some());
    let far_ends = sorted.troubles.iter().filter_map(|it| it.far_end(routes));
    let learnt = (heard_before.map(|(zone, _)| &**zone))
        .chain(sorted.greeted_by.keys().map(String::as_str))
        .filter(|zone| routes.side_of(zone).is_some())
        .chain(far_ends);
    let configured = routes.peers.iter().flat_map(Neighbour::claims);
    let zones = configured
        .map(String::as_str)
        .chain(learnt.unique().take(ENTRIES_MAX));
    let far_zone = |zone: &str| {
        let summary = sorted.greeted_by.get(zone);
        let is_neighbour = routes.peers.iter().any(|peer| peer.name == zone);
        let is_heard = summary.is_some() || (is_neighbour && !observed.down.contains(zone));
        FarZone {
            via: routes.side_of(zone).map(|peer| peer.name.clone()),
            is_reachable: is_heard.then_some(true),
            heard_unix_ms: before.get(zone).and_then(|far| far.heard_unix_ms),
            summary: summary.cloned().flatten(),
            ..FarZone::default()
        }
    };
    let mut fleet: Fleet = zones.map(|zone| (zone.into(), far_zone(zone))).collect();

    for trouble in sorted.troubles.iter().sorted_by_key(|it| it.rank()) {
        let Some(far) = trouble.far_end(routes).and_then(|end| fleet.get_mut(end)) else {
            continue;
        };
        far.waiting = far.waiting.saturating_add(trouble.facts);
        far.trouble.get_or_insert_with(|| trouble.to_string());
        if far.stops.len() < STOPS_MAX {
            far.stops.extend(trouble.stoppage());
        }
        if trouble.stream.is_empty() {
            far.is_reachable = Some(false);
        }
    }
    // A name such as `Plants` may be no zone, and only cover some.
    let names: Vec<_> = fleet.keys().cloned().collect();
    fleet.retain(|zone, far| {
        far.is_reachable.is_some()
            || far.heard_unix_ms.is_some()
            || !names
                .iter()
                .any(|inner| inner != zone && lies_in(inner, zone))
    });
    fleet
}

pub(super) fn alerts(routes: &Routes<'_, Neighbour>, troubles: &[Trouble]) -> Vec<Alert> {
    let alerts = troubles.iter().sorted_by_key(|it| it.rank());
    let alerts = alerts.filter_map(|trouble| {
        let code = trouble.alert_code(routes.zone)?;
        let stream = match code {
            AlertCode::Unreachable => "",
            _ => &trouble.stream,
        };
        let far = trouble.far_end(routes);
        Some(Alert::condition(code, stream, far, trouble.message()))
    });
    let alerts = alerts.unique_by(|alert| alert.id.clone());
    alerts.take(ALERTS_MAX).collect()
}

impl Trouble {
    /// Of several on one flow, the least is shown: the cause, before the holds that it has led to.
    fn rank(&self) -> (bool, bool) {
        let is_an_effect = matches!(self.cause, Cause::NotTaken(Why::LogFull | Why::Behind));
        (self.facts == 0, is_an_effect)
    }

    /// `None` if it tells of facts that are gone, and stops no others.
    fn stoppage(&self) -> Option<Stoppage> {
        let next = match self.cause {
            Cause::Lost | Cause::LostWhileHeld | Cause::Expired => return None,
            // Here the peer is the one that delivered the facts.
            Cause::Misrouted(_) | Cause::Quarantined(_) => "",
            _ => &self.peer,
        };
        Some(Stoppage {
            stream: Some(self.stream.clone()).filter(|it| !it.is_empty()),
            from: self.from.clone(),
            to: self.to.clone(),
            at: self.at.clone(),
            next: (!next.is_empty()).then(|| next.into()),
            facts: self.facts,
            is_link_down: matches!(self.cause, Cause::LinkDown | Cause::LinkDownWhileHeld),
        })
    }

    /// `None` where the zone `here` has an alert of its own for it, or no fact has met it.
    fn alert_code(&self, here: &str) -> Option<AlertCode> {
        match self.cause {
            Cause::NotTaken(_) if self.peer == here => None,
            Cause::NotTaken(_) | Cause::LinkDownWhileHeld => Some(AlertCode::FlowHeld),
            _ if self.at == here => None,
            Cause::LinkDown => Some(AlertCode::Unreachable),
            Cause::Expired => Some(AlertCode::Expired),
            Cause::Lost | Cause::Quarantined(_) if self.peer == here => None,
            Cause::Lost | Cause::LostWhileHeld => Some(AlertCode::Gap),
            _ if self.facts == 0 => None,
            Cause::Quarantined(_) => Some(AlertCode::QuarantinedByPeer),
            _ => Some(AlertCode::FlowHeld),
        }
    }
}
