//! What operators do.

use std::rc::Rc;

use bsfg_core::{
    Offset, Refusal,
    fact::Fact,
    log::Appended,
    peer::{Pause, PullState},
    position::Position,
    route::LogName,
    zone::{
        Host,
        consumer::Consumer,
        holds,
        quarantine::{Held, Outcome, Quarantine},
        siding, start,
        state::Kind,
    },
};

use super::World;
use crate::{
    Name, STREAMS,
    plan::{Plan, link_name},
};

/// A fact that a quarantine keeps.
#[derive(Clone, Debug)]
pub struct Kept {
    pub peer: Name,
    pub position: Position,
    pub held: Held,
    pub fact: Vec<u8>,
}

impl World {
    pub fn tidy(&mut self, name: Name) {
        self.act(name, |zone| zone.tidy());
    }

    /// Edits a zone's configuration, whatever that leaves without a route.
    pub fn reconfigure(&mut self, name: Name, change: impl FnOnce(&mut Plan)) {
        let mut plan = Plan::clone(&self.zone(name).plan);
        change(&mut plan);
        self.take_on(name, plan);
        self.tidy(name);
    }

    /// Changes a running zone's configuration as a command does, and says whether it was let through.
    pub fn command(&mut self, name: Name, force: bool, change: impl FnOnce(&mut Plan)) -> bool {
        let old = self.zone(name).plan.clone();
        let mut plan = Plan::clone(&old);
        change(&mut plan);
        let losses = self.act(name, |zone| zone.losses(&plan));
        if !matches!(losses, Some(Ok(losses)) if force || losses == 0) {
            return false;
        }
        if force && plan.peers.len() < old.peers.len() {
            self.tell_models(|model| model.forced(name));
        }
        self.take_on(name, plan);
        let forced_from = if force { &old.peers[..] } else { &[] };
        self.act(name, |zone| zone.reroute(forced_from));
        true
    }

    /// The configuration that a zone began with.
    pub fn founding(&self, name: Name) -> Rc<Plan> {
        self.sites[self.site(name)].founding.clone()
    }

    fn take_on(&mut self, name: Name, plan: Plan) {
        trace!("{name} is reconfigured: {:?}", plan.peers);
        let links = |plan: &Plan| -> Vec<_> {
            plan.peers
                .iter()
                .map(|peer| (peer.zone, peer.streams))
                .collect()
        };
        let zone = self.zone(name);
        let has_other_links = links(&zone.plan) != links(&plan);
        (zone.plan, zone.must_reroute) = (plan.into(), true);
        self.tell_models(|model| model.routes_changed(name));
        if has_other_links {
            // What a departed peer delivered may be trimmed before its position is stored.
            self.tell_models(|model| model.disturb(name));
            self.reconnect(name);
        }
    }

    /// Acknowledges the loss of a zone's rows, once its applications are consumers again.
    pub fn acknowledge(&mut self, name: Name) {
        if holds::is_frozen(self.zone(name).rows()) && self.add_applications(name) {
            self.tell_models(|model| model.set_frozen(name, false));
            self.act(name, start::thaw);
        }
    }

    /// Sends a peer's cursor back.
    pub fn rewind(&mut self, name: Name, peer: Name, to: Offset) {
        trace!("{name} rewinds {peer} to {to}");
        let consumer = Consumer::peer(STREAMS[self.stream], peer);
        self.act(name, |zone| consumer.rewind(zone, to));
    }

    /// The sidings of a zone, in the stream at hand, whose next fact the peer has no route for.
    pub fn misrouted(&self, name: Name) -> Vec<Name> {
        let here = (self.site(name), self.stream);
        let links = self.links.iter().filter(|link| {
            (link.source, link.stream) == here
                && link.siding.is_some()
                && link.puller.state() == PullState::Paused(Pause::Misrouted)
        });
        let peer = |site: usize| self.sites[site].zone.plan.name;
        links
            .map(|link| link_name(peer(link.receiver), link.siding))
            .collect()
    }

    /// Gives up what waits in a siding.
    pub fn discard_held(&mut self, name: Name, siding: Name) {
        trace!("{name} discards {siding}");
        self.model().allow_gaps(name, LogName::Outbox(siding));
        let stream = STREAMS[self.stream];
        self.act(name, |zone| siding::discard(zone, stream, siding));
    }

    pub fn quarantined(&mut self, name: Name) -> Vec<Kept> {
        let (site, mut kept) = (&self.sites[self.site(name)], Vec::new());
        for peer in site.founding.peers.iter().map(|peer| peer.zone) {
            self.quarantine(peer).each(
                site.zone.rows(),
                Kind::Quarantine,
                |position, held, fact| {
                    kept.extend((held.outcome == Outcome::Kept).then(|| Kept {
                        peer,
                        position,
                        held,
                        fact: fact.into(),
                    }));
                },
            );
        }
        kept
    }

    pub fn retry(&mut self, name: Name, kept: &Kept) -> Result<Appended, Refusal> {
        let quarantine = self.quarantine(kept.peer);
        let retried = self.act(name, |zone| {
            let (plan, row) = (zone.plan.clone(), (kept.position, kept.held));
            quarantine.retry(zone, &plan.routes(zone.stream), row, &kept.fact)
        });
        self.retell(name);
        retried.unwrap_or(Err(Refusal::StorageFailed))
    }

    pub fn discard(&mut self, name: Name, kept: &Kept) {
        let quarantine = self.quarantine(kept.peer);
        self.write_off(kept);
        self.act(name, |zone| {
            quarantine.discard(zone, (kept.position, kept.held))?;
            zone.commit()
        });
        self.retell(name);
    }

    pub(super) fn write_off(&mut self, kept: &Kept) {
        let mut model = self.model();
        let id = Fact::decode(&kept.fact).map(|fact| model.identify(&fact));
        model.discarded.extend(id);
    }

    fn retell(&mut self, name: Name) {
        let site = self.site(name);
        let links = self.links.iter_mut().filter(|link| link.receiver == site);
        links.for_each(|link| link.puller.retell());
    }

    fn quarantine(&self, peer: Name) -> Quarantine<'static> {
        Quarantine {
            stream: STREAMS[self.stream],
            peer,
        }
    }
}
