//! What a zone can see for itself of the flows that pass through it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use bsfg_core::fact::Fact;
use bsfg_core::log::stored_fact;
use bsfg_core::route::{LogName, Routes, lies_in};
use bsfg_core::zone::siding::{self, sendable_after};
use bsfg_core::zone::state::waiting_after;
use bsfg_core::{Offset, Refusal};
use bsfg_store::SharedLog;
use itertools::Itertools;

use super::report::{Cause, ENTRIES_MAX, Misroute, Report, Siding, Stop, Summary, Trouble};
use crate::incident::LinkGap;
use crate::quarantine::each_kept;
use crate::{Layout, Neighbour, Zone};

/// How much of its stuck outboxes a zone reads in one review. It goes on from there in the next.
const READ_BYTES_MAX: usize = 16 << 20;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Observed {
    pub summary: Summary,
    /// The neighbours whose links are down.
    pub down: BTreeSet<String>,
    /// The streams with open gaps that could be any flow's, by neighbour.
    pub gaps: BTreeMap<String, BTreeSet<String>>,
    /// By neighbour.
    pub stops: BTreeMap<String, Vec<Stop>>,
    /// By neighbour.
    pub sidings: BTreeMap<String, Vec<Siding>>,
    /// Each with the neighbour that delivered its facts, where the origin's name may not lead there.
    pub troubles: Vec<(Trouble, Option<String>)>,
    /// Of the flows that this zone signs.
    pub heads: Vec<Vec<u8>>,
}

/// By stream and peer, for the outboxes that are stuck.
pub(super) type Tallies = HashMap<(String, String), Tally>;

/// How many facts each flow has waiting in one outbox.
#[derive(Default)]
pub(super) struct Tally {
    after: Offset,
    through: Offset,
    /// By origin, and then destination.
    flows: BTreeMap<String, BTreeMap<String, u64>>,
    flow_count: usize,
}

impl Tally {
    /// Counts the facts that have come since, as far as `budget` goes.
    fn update(&mut self, log: &SharedLog, after: Offset, budget: &mut usize) {
        if self.after != after || self.through < after {
            *self = Self {
                after,
                through: after,
                ..Self::default()
            };
        }
        // A log that cannot be read has an alert of its own.
        let _ = log.read(|reader| {
            reader.seek(self.through);
            while *budget > 0
                && let Some(item) = reader.next_item()?
            {
                self.through = item.end().offset;
                if let Some(fact) = stored_fact(&item) {
                    *budget = budget.saturating_sub(fact.as_bytes().len());
                    self.count(&fact);
                }
            }
            Ok(())
        });
    }

    fn count(&mut self, fact: &Fact<'_>) {
        let (from, to) = (fact.from_zone(), fact.to_zone());
        if let Some(count) = self.flows.get_mut(from).and_then(|flows| flows.get_mut(to)) {
            *count += 1;
        } else if self.flow_count < ENTRIES_MAX {
            let flows = self.flows.entry(from.into()).or_default();
            flows.insert(to.into(), 1);
            self.flow_count += 1;
        }
    }
}

impl Zone {
    pub(super) fn observe(
        &self,
        layout: &Layout,
        heard: &BTreeMap<String, Report>,
        tallies: &mut Tallies,
    ) -> Observed {
        let (alerts, mut down, mut stops) = (self.alerts(), BTreeSet::new(), BTreeMap::new());
        for Neighbour { name, .. } in &layout.neighbours {
            if !self.is_linked(name) {
                down.insert(name.clone());
            } else {
                stops.insert(name.clone(), self.stops(layout, name));
            }
        }
        let (mut troubles, mut sidings) = (self.quarantined_flows(layout), BTreeMap::new());
        let mut gaps = BTreeMap::<_, BTreeSet<_>>::new();
        for LinkGap {
            stream,
            peer,
            flows,
        } in self.link_gaps()
        {
            for (from, to) in flows.iter().flatten() {
                let lost = Trouble::here(layout, (&stream, from, to), &peer, Cause::LostWhileHeld);
                troubles.push((lost, None));
            }
            if flows.is_none() {
                gaps.entry(peer).or_default().insert(stream);
            }
        }

        for [stream, from, to] in self.expired_flows() {
            let expired = Trouble::here(layout, (&stream, &from, &to), "", Cause::Expired);
            troubles.push((expired, None));
        }

        let (mut before, mut budget, mut backlog) = (std::mem::take(tallies), READ_BYTES_MAX, 0);
        for (_, log) in layout.logs() {
            let (Some(peer), head) = (&log.peer, log.view().head().offset) else {
                continue;
            };
            if head == Offset(0) {
                continue;
            }
            let after = sendable_after(self.rows(), &log.stream, peer);
            backlog += head.since(after);
            let (name, (peer, slot)) = (peer, siding::split(peer));
            if let Some(slot) = slot {
                let sidings: &mut Vec<_> = sidings.entry(peer.into()).or_default();
                sidings.push(Siding {
                    stream: log.stream.clone(),
                    slot,
                    is_in_use: head > waiting_after(self.rows(), &log.stream, name)
                        || !self.held_flows(&log.stream, name).is_empty(),
                });
            }
            let stop = heard.get(peer).and_then(|it| it.stop(&log.stream, slot));
            let (is_down, is_siding) = (down.contains(peer), slot.is_some());
            if head <= after || !(stop.is_some() || is_down || self.trends.is_unasked(log)) {
                continue;
            }
            let cause = |from, to| match stop {
                Some(stop) => stop.cause_for(from, to),
                None if !is_down => Cause::Unasked { is_siding },
                None if log.health().full.is_some() => Cause::Full,
                None if is_siding => Cause::LinkDownWhileHeld,
                None => Cause::LinkDown,
            };
            let key = (log.stream.clone(), name.clone());
            let mut tally = before.remove(&key).unwrap_or_default();
            tally.update(log, after, &mut budget);
            for (from, flows) in &tally.flows {
                troubles.extend(flows.iter().map(|(to, &facts)| {
                    let trouble =
                        Trouble::here(layout, (&log.stream, from, to), peer, cause(from, to));
                    (Trouble { facts, ..trouble }, None)
                }));
            }
            tallies.insert(key, tally);
        }
        troubles.retain(|(trouble, _)| trouble.is_valid());

        let links = layout.neighbours.len() as u32;
        let codes = alerts.iter().map(|alert| alert.code);
        let summary = Summary {
            version: env!("CARGO_PKG_VERSION").into(),
            links,
            links_up: links - down.len() as u32,
            backlog,
            alerts: codes.unique_by(|&code| <&str>::from(code)).collect(),
        };
        Observed {
            summary,
            down,
            gaps,
            stops,
            sidings,
            troubles,
            heads: self.evidence.own_heads(),
        }
    }

    fn quarantined_flows(&self, layout: &Layout) -> Vec<(Trouble, Option<String>)> {
        let mut flows = BTreeMap::new();
        each_kept(self.rows(), |_, (stream, peer, _), held, bytes| {
            if let Ok(fact) = Fact::decode_stored(bytes) {
                let key = [stream, peer, fact.from_zone(), fact.to_zone()].map(String::from);
                flows.entry(key).or_insert((held, 0)).1 += 1;
            }
        });
        let troubles = flows.into_iter().map(|(key, (held, facts))| {
            let [stream, peer, from, to] = key;
            // A fact that a device has returned did not come from there.
            let sender = (!held.is_outbound).then_some(&*peer);
            let routes = layout.routes_in(&stream);
            let cause = sender.and_then(|_| route(&routes, (&from, &to), sender).err());
            let cause = cause.map_or(Cause::Quarantined(held.reason), Cause::Misrouted);
            let trouble = Trouble::here(layout, (&stream, &from, &to), &peer, cause);
            (Trouble { facts, ..trouble }, sender.map(String::from))
        });
        troubles.collect()
    }
}

/// The log for a flow that `sender` delivers, or that begins here if there is none.
pub(super) fn route<'a>(
    routes: &Routes<'a, Neighbour>,
    (from, to): (&str, &str),
    sender: Option<&str>,
) -> Result<LogName<'a>, Misroute> {
    let is_claimed = routes.side_of(from).is_some() || lies_in(from, routes.zone);
    routes
        .route_flow((from, to), sender)
        .map_err(|refusal| match refusal {
            Refusal::ForeignOrigin if is_claimed => Misroute::FalseOrigin,
            Refusal::ForeignOrigin => Misroute::UnknownOrigin,
            Refusal::NoRoute => Misroute::NoRoute,
            Refusal::RoutingLoop => Misroute::Loop,
            Refusal::StreamNotCarried => Misroute::NotCarried,
            Refusal::OriginNotAccepted => Misroute::NotAccepted,
            _ => Misroute::NotAllowed,
        })
}

impl Trouble {
    pub(super) fn here(
        layout: &Layout,
        (stream, from, to): (&str, &str, &str),
        peer: &str,
        cause: Cause,
    ) -> Self {
        Self {
            stream: stream.into(),
            from: from.into(),
            to: to.into(),
            at: layout.config.zone.clone(),
            peer: peer.into(),
            cause,
            facts: 0,
            hops: 0,
        }
    }
}
