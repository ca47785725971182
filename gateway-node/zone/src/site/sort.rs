//! Sorts what a zone has seen and heard: what concerns itself, and what each neighbour is told.

use std::collections::BTreeMap;

use bsfg_base::names::DEFAULT_STREAM;
use bsfg_core::evidence::Manifest;
use bsfg_core::fact::Fact;
use bsfg_core::report::HOPS_MAX;
use bsfg_core::route::{LogName, Routes, lies_in};
use itertools::Itertools;

use super::observe::{Observed, route};
use super::report::{Cause, Greeting, Head, Misroute, Report, Summary, Trouble};
use crate::{Layout, Neighbour};

#[derive(Default)]
pub(super) struct Sorted {
    /// By neighbour.
    pub reports: BTreeMap<String, Report>,
    /// The zones that have greeted this one.
    pub greeted_by: BTreeMap<String, Option<Summary>>,
    /// Of the flows that begin or end here.
    pub troubles: Vec<Trouble>,
    /// Of the flows that end here, unchecked.
    pub heads: Vec<Vec<u8>>,
}

struct Sorter<'a> {
    layout: &'a Layout,
    routes: Routes<'a, Neighbour>,
    observed: &'a Observed,
    sorted: Sorted,
}

pub(super) fn sort(
    layout: &Layout,
    observed: &Observed,
    heard: &BTreeMap<String, Report>,
) -> Sorted {
    let mut sorter = Sorter {
        layout,
        routes: layout.routes_in(DEFAULT_STREAM),
        observed,
        sorted: Sorted::default(),
    };
    for (peer, stops) in &observed.stops {
        sorter.report_to(peer).stops = stops.clone();
    }
    for (peer, sidings) in &observed.sidings {
        sorter.report_to(peer).sidings = sidings.clone();
    }
    for (trouble, sender) in &observed.troubles {
        sorter.pass_own_trouble(trouble, sender.as_deref());
    }
    sorter.greet();
    for (sender, greeting) in in_turns(heard, |report| &report.greetings) {
        sorter.pass_greeting(sender, greeting);
    }
    for (sender, trouble) in in_turns(heard, |report| &report.troubles) {
        sorter.pass_trouble(sender, trouble);
    }
    for fact in &observed.heads {
        sorter.pass_head(None, fact, 0);
    }
    for (sender, head) in in_turns(heard, |report| &report.heads) {
        sorter.pass_head(Some(sender), &head.fact, head.hops + 1);
    }
    sorter.sorted
}

/// One entry from each neighbour in turn, so that where a list is cut, none has crowded out another.
fn in_turns<'a, T: 'a>(
    heard: &'a BTreeMap<String, Report>,
    list: impl Fn(&'a Report) -> &'a Vec<T>,
) -> impl Iterator<Item = (&'a str, &'a T)> {
    let numbered = heard.iter().flat_map(|(sender, report)| {
        let entries = list(report).iter().enumerate();
        entries.map(move |(turn, entry)| (turn, (&**sender, entry)))
    });
    let sorted = numbered.sorted_by_key(|&(turn, _)| turn);
    sorted.map(|(_, entry)| entry)
}

impl<'a> Sorter<'a> {
    fn report_to(&mut self, peer: &str) -> &mut Report {
        self.sorted.reports.entry(peer.into()).or_default()
    }

    fn side_of(&self, zone: &str) -> Option<&'a str> {
        self.routes.side_of(zone).map(|peer| &*peer.name)
    }

    /// Greets every zone that this one has a route to.
    fn greet(&mut self) {
        let config = &self.layout.config;
        for peer in self.routes.peers {
            let is_on_its_side = |zone: &&String| self.side_of(zone) == Some(&peer.name);
            let to = peer
                .claims()
                .chain(config.alerts_to.iter().filter(is_on_its_side));
            let to = to
                .unique()
                .map(|zone| (zone.clone(), config.alerts_to.contains(zone)));
            let greeting = Greeting {
                zone: config.zone.clone(),
                to: to.collect(),
                summary: Some(self.observed.summary.clone()),
                hops: 0,
            };
            self.send_greeting(None, &peer.name, greeting);
        }
    }

    fn pass_greeting(&mut self, sender: &str, greeting: &Greeting) {
        let (here, from) = (self.routes.zone, &*greeting.zone);
        let mut onward = BTreeMap::<_, Vec<_>>::new();
        for (addressee, sees_summary) in &greeting.to {
            for to in self.zones_in(addressee, from, sender) {
                match route(&self.routes, (from, to), Some(sender)) {
                    // A greeting is of no one stream.
                    Ok(_) | Err(Misroute::NotCarried) if to == here => {
                        let known = self.sorted.greeted_by.entry(from.into()).or_default();
                        if *sees_summary && addressee == here {
                            known.clone_from(&greeting.summary);
                        }
                    }
                    Ok(_) | Err(Misroute::NotCarried) => {
                        let entry = (to.into(), *sees_summary && addressee == to);
                        onward.entry(self.side_of(to)).or_default().push(entry);
                    }
                    Err(why) => {
                        self.answer(Some(sender), ("", from, to), sender, Cause::Misrouted(why))
                    }
                }
            }
        }
        for (peer, to) in onward.into_iter().filter(|_| greeting.hops < HOPS_MAX) {
            let greeting = Greeting {
                zone: from.into(),
                to,
                summary: greeting.summary.clone(),
                hops: greeting.hops + 1,
            };
            self.send_greeting(Some(sender), peer.unwrap_or_default(), greeting);
        }
    }

    /// The gateways that a greeting to `name` is for. The answers tell its zone their names, so a
    /// name stands for others only where that zone may send to them, and is not one of them itself.
    fn zones_in<'n>(&self, name: &'n str, from: &str, sender: &str) -> Vec<&'n str>
    where
        'a: 'n,
    {
        let others = (self.routes.peers.iter()).filter(|it| !it.is_device && it.name != sender);
        let claims = others.flat_map(Neighbour::claims).map(String::as_str);
        let known = [self.routes.zone].into_iter().chain(claims);
        let is_one_of_them = lies_in(from, name);
        let may_know = |zone| {
            let routed = route(&self.routes, (from, zone), Some(sender));
            !is_one_of_them && matches!(routed, Ok(_) | Err(Misroute::NotCarried))
        };
        let is_meant = |zone: &&'n str| {
            lies_in(zone, name) && (*zone == name || *zone == self.routes.zone || may_know(*zone))
        };
        let mut zones: Vec<_> = known.filter(is_meant).collect();
        if zones.is_empty() && (!is_one_of_them || self.side_of(name).is_some()) {
            zones.push(name);
        }
        zones
    }

    /// Sends it on to `peer`, and tells its zone of what is wrong with that link.
    fn send_greeting(&mut self, sender: Option<&str>, peer: &str, mut greeting: Greeting) {
        let (observed, from) = (self.observed, &greeting.zone);
        for (to, _) in &greeting.to {
            if observed.down.contains(peer) {
                self.answer(sender, ("", from, to), peer, Cause::LinkDown);
            }
            for stream in observed.gaps.get(peer).into_iter().flatten() {
                self.answer(sender, (stream, from, to), peer, Cause::Lost);
            }
        }
        if !greeting.to.iter().any(|&(_, sees_summary)| sees_summary) {
            greeting.summary = None;
        }
        self.report_to(peer).greetings.push(greeting);
    }

    /// Tells the origin alone what its facts would meet here.
    fn answer(&mut self, sender: Option<&str>, flow: (&str, &str, &str), peer: &str, cause: Cause) {
        let trouble = Trouble::here(self.layout, flow, peer, cause);
        match sender {
            Some(sender) => self.report_to(sender).troubles.push(trouble),
            None => self.sorted.troubles.push(trouble),
        }
    }

    fn pass_own_trouble(&mut self, trouble: &Trouble, sender: Option<&str>) {
        let origins_side = sender.or(self.side_of(&trouble.from));
        // A zone that may not be sent to is not to be bothered with the attempts either.
        let is_barred = matches!(
            trouble.cause,
            Cause::Misrouted(Misroute::NotAllowed | Misroute::NotAccepted | Misroute::FalseOrigin)
        );
        let destinations_side = self.side_of(&trouble.to).filter(|_| !is_barred);
        self.tell([origins_side, destinations_side], trouble.clone());
    }

    fn pass_trouble(&mut self, sender: &str, trouble: &Trouble) {
        let ends = [&*trouble.from, &*trouble.to];
        if !self.routes.believes(sender, &trouble.at, ends) {
            return;
        }
        let is_barred = matches!(
            route(&self.routes, ends.into(), Some(sender)),
            Err(Misroute::NotAllowed | Misroute::NotAccepted)
        );
        let goes_on = |side: &&str| *side != sender && trouble.hops < HOPS_MAX && !is_barred;
        let trouble = Trouble {
            hops: trouble.hops + 1,
            ..trouble.clone()
        };
        self.tell(ends.map(|end| self.side_of(end).filter(goes_on)), trouble);
    }

    /// A head goes the way of its flow's facts.
    fn pass_head(&mut self, sender: Option<&str>, bytes: &[u8], hops: u8) {
        let Some(manifest) = Fact::decode_stored(bytes)
            .ok()
            .as_ref()
            .and_then(Manifest::of)
        else {
            return;
        };
        let (routes, fact) = (
            self.layout.routes_in(manifest.header().stream),
            bytes.into(),
        );
        match route(&routes, manifest.header().flow, sender) {
            Ok(log) if routes.ends_in(log) => self.sorted.heads.push(fact),
            Ok(LogName::Outbox(peer)) if hops <= HOPS_MAX => {
                self.report_to(peer).heads.push(Head { fact, hops })
            }
            _ => {}
        }
    }

    fn tell(&mut self, sides: [Option<&str>; 2], trouble: Trouble) {
        for peer in sides.into_iter().flatten().dedup() {
            self.report_to(peer).troubles.push(trouble.clone());
        }
        if trouble.far_end(&self.routes).is_some() {
            self.sorted.troubles.push(trouble);
        }
    }
}

impl Trouble {
    /// The flow's other end, if one is this zone or one of its devices.
    pub(super) fn far_end(&self, routes: &Routes<'_, Neighbour>) -> Option<&str> {
        let is_here = |zone: &str| {
            zone == routes.zone || routes.side_of(zone).is_some_and(|peer| peer.is_device)
        };
        if is_here(&self.from) {
            Some(&self.to)
        } else {
            is_here(&self.to).then_some(&self.from)
        }
    }
}
