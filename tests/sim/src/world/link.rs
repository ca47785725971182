//! One direction of flow between two zones: a source's server, a receiver's puller, and the
//! messages between them. Those arrive whole and in order, or not at all.

use std::{cell::Cell, collections::VecDeque};

use bsfg_core::{
    fact::Digest,
    peer::{
        Deferral, Handled, Message, PullOptions, Puller, Server,
        message::{Body, Reply},
        page::{Entries, Entry},
    },
    route::{LogName, PeerKind},
    zone::{Host, state::Cursor},
};
use fastrand::Rng;

use super::{Site, World};
use crate::{
    Name, STREAMS,
    model::has_expired,
    plan::{Neighbour, link_name},
};

const ARTIFACT_MS_MAX: u64 = 300;

/// The way from one zone to another.
#[derive(Clone, Copy, Debug)]
pub struct Line {
    pub delay_ms_max: u64,
    pub bytes_per_s: u64,
    /// At 100 the line is a black hole.
    pub loss_percent: u8,
}

impl Line {
    pub const GOOD: Self = Self {
        delay_ms_max: 5,
        bytes_per_s: 1 << 30,
        loss_percent: 0,
    };
    pub const DEAD: Self = Self {
        loss_percent: 100,
        ..Self::GOOD
    };
}

pub(super) struct Wire {
    pub line: Line,
    /// With the times at which they arrive.
    messages: VecDeque<(u64, Vec<u8>)>,
}

impl Wire {
    fn send(&mut self, rng: &mut Rng, now_ms: u64, message: &[u8]) {
        if rng.u8(..100) >= self.line.loss_percent {
            let free_ms = self.messages.back().map_or(0, |&(at_ms, _)| at_ms);
            let first_ms = free_ms.max(now_ms + rng.u64(1..=self.line.delay_ms_max));
            let takes_ms = message.len() as u64 * 1000 / self.line.bytes_per_s;
            self.messages
                .push_back((first_ms + takes_ms, message.into()));
        }
    }

    fn due_ms(&self) -> u64 {
        self.messages.front().map_or(u64::MAX, |&(at_ms, _)| at_ms)
    }

    fn receive(&mut self, now_ms: u64) -> Option<Vec<u8>> {
        let arrived = self.messages.pop_front_if(|(at_ms, _)| *at_ms <= now_ms);
        arrived.map(|(_, message)| message)
    }
}

pub(super) struct Link {
    pub source: usize,
    pub receiver: usize,
    pub stream: usize,
    /// Which of the source's sidings it pulls, if any.
    pub siding: Option<u8>,
    /// Whether the source has ever had a fact for it. Until then nobody pulls a siding.
    was_used: Cell<bool>,
    /// The source's slot for it.
    pub outbox: usize,
    /// Whether each end has the other as a peer in this stream.
    is_agreed: bool,
    options: PullOptions,
    deferral: Option<Deferral>,
    /// The artifacts of the page at hand that the source has lost.
    unobtainable: Vec<Digest>,
    pub puller: Puller,
    server: Server,
    pub requests: Wire,
    pub replies: Wire,
}

impl Link {
    pub fn new(
        sites: &[Site],
        [source, receiver]: [usize; 2],
        stream: usize,
        siding: Option<u8>,
    ) -> Self {
        let (from, to) = (&sites[source].zone, &sites[receiver].zone);
        let options = PullOptions {
            can_replay: from.plan.limits.is_gateway,
            can_hold: from.plan.sidings > 0 && to.plan.sidings > 0,
            ..to.plan.pull
        };
        let deferral = to.plan.deferral.filter(|_| siding.is_none());
        let wire = || Wire {
            line: Line::GOOD,
            messages: VecDeque::new(),
        };
        Self {
            source,
            receiver,
            stream,
            siding,
            was_used: siding.is_none().into(),
            outbox: from.slot(stream, LogName::Outbox(link_name(to.plan.name, siding))),
            is_agreed: true,
            options,
            unobtainable: Vec::new(),
            deferral,
            puller: puller(options, deferral),
            server: Server::default(),
            requests: wire(),
            replies: wire(),
        }
    }

    pub fn reconnect(&mut self, sites: &[Site]) {
        let (from, to) = (
            &sites[self.source].zone.plan,
            &sites[self.receiver].zone.plan,
        );
        self.is_agreed = from.carries(to.name, self.stream) && to.carries(from.name, self.stream);
        (self.puller, self.server) = (puller(self.options, self.deferral), Server::default());
        self.unobtainable.clear();
        self.requests.messages.clear();
        self.replies.messages.clear();
    }
}

impl World {
    pub(super) fn is_used(&self, link: &Link) -> bool {
        let outbox = &self.sites[link.source].zone.logs[link.outbox].log;
        link.was_used
            .update(|was| was || !outbox.view().segments().is_empty());
        link.was_used.get()
    }

    /// When each end of a link next has something to do: the source, and the receiver.
    pub(super) fn link_due_ms(&self, link: &Link) -> [u64; 2] {
        let (source, receiver) = (&self.sites[link.source], &self.sites[link.receiver]);
        if !source.is_up || !receiver.is_up || !link.is_agreed || !self.is_used(link) {
            return [u64::MAX; 2];
        }
        let outbox = source.zone.logs[link.outbox].log.view();
        let page_ms = link.server.due_ms(outbox.head().offset);
        [
            link.requests.due_ms().min(page_ms.unwrap_or(u64::MAX)),
            (link.replies.due_ms().min(link.puller.due_ms()))
                .min(link.puller.store_due_ms().unwrap_or(u64::MAX)),
        ]
    }

    fn ends(&self, link: usize) -> (Name, Name) {
        let name = |site: usize| self.sites[site].zone.plan.name;
        let link = &self.links[link];
        (name(link.source), name(link.receiver))
    }

    pub(super) fn serve(&mut self, index: usize) {
        let (now_ms, (_, receiver)) = (self.now_ms, self.ends(index));
        let (link, out) = (&mut self.links[index], &mut self.buffer);
        let zone = self.sites[link.source].wake(now_ms, link.stream);
        let stream = STREAMS[link.stream];
        let plan = zone.plan.clone();
        let (kind, receiver) = (
            plan.neighbour(receiver).kind,
            link_name(receiver, link.siding),
        );
        let peer = Neighbour {
            zone: receiver,
            kind,
            behind: Vec::new(),
            accept_from: Vec::new(),
            streams: 0,
        };
        let peer = (stream, &peer);
        if Cursor::of_peer(zone.rows(), stream, receiver).is_rewound {
            self.models[link.stream].borrow_mut().disturb(plan.name);
        }
        let reply = match link.requests.receive(now_ms) {
            Some(request) => link.server.handle(zone, peer, now_ms, &request, out),
            None => Ok(link.server.poll(zone, peer, now_ms, out)),
        };
        if let Some(bytes) = reply.expect("a puller's request is well formed") {
            trace!(
                "{now_ms} {} to {receiver}, {stream}: {:?}",
                plan.name,
                body(&out[..bytes])
            );
            if kind == PeerKind::Device {
                assert_valid(&out[..bytes], zone.epoch_unix_ms + now_ms);
            }
            link.replies.send(&mut self.rng, now_ms, &out[..bytes]);
        }
        self.after_work(self.links[index].source);
    }

    pub(super) fn pull(&mut self, index: usize) {
        let (now_ms, (source, _)) = (self.now_ms, self.ends(index));
        let (link, out) = (&mut self.links[index], &mut self.buffer);
        let zone = self.sites[link.receiver].wake(now_ms, link.stream);
        let stream = STREAMS[link.stream];
        let plan = zone.plan.clone();
        let (source, mut wanted) = (link_name(source, link.siding), None);
        if let Some(reply) = link.replies.receive(now_ms) {
            zone.unobtainable = std::mem::take(&mut link.unobtainable);
            let routes = plan.routes(link.stream);
            let handled = (link.puller).handle(zone, (&routes, source), now_ms, &reply);
            let unobtainable = std::mem::take(&mut zone.unobtainable);
            if handled.expect("a server's reply is well formed") == Handled::AwaitingArtifacts {
                let arrival_ms = now_ms + self.rng.u64(1..ARTIFACT_MS_MAX);
                link.replies.messages.push_front((arrival_ms, reply));
                (link.unobtainable, wanted) = (unobtainable, zone.wanted);
            }
        }
        if (link.puller.store_due_ms()).is_some_and(|due_ms| due_ms <= now_ms) {
            (link.puller).store(zone, (&plan.routes(link.stream), source), now_ms);
        }
        while let Some(bytes) = link.puller.poll(zone, (stream, source), now_ms, out) {
            trace!(
                "{now_ms} {} to {source}, {stream}: {:?}",
                plan.name,
                body(&out[..bytes])
            );
            link.requests.send(&mut self.rng, now_ms, &out[..bytes]);
        }
        assert!(link.puller.due_ms() > now_ms, "the puller spins");
        if let Some(digest) = wanted {
            if self.sites[link.source].zone.artifacts.contains(&digest) {
                self.sites[link.receiver].zone.artifacts.insert(digest);
            } else {
                link.unobtainable.push(digest);
            }
        }
        self.after_work(self.links[index].receiver);
    }

    /// Has a zone store the positions that wait, as it does when its links pause or end.
    pub fn store_positions(&mut self, name: Name) {
        let (now_ms, site) = (self.now_ms, self.site(name));
        for index in 0..self.links.len() {
            let (source, _) = self.ends(index);
            let link = &mut self.links[index];
            if link.receiver == site && link.puller.store_due_ms().is_some() {
                let zone = self.sites[site].wake(now_ms, link.stream);
                let plan = zone.plan.clone();
                (link.puller).store(zone, (&plan.routes(link.stream), source), now_ms);
                self.after_work(site);
            }
        }
    }
}

fn puller(options: PullOptions, deferral: Option<Deferral>) -> Puller {
    let puller = Puller::new(options);
    match deferral {
        Some(deferral) => puller.deferring(deferral),
        None => puller,
    }
}

fn body(message: &[u8]) -> Body {
    Message::decode(message).expect("a message").0.body
}

fn assert_valid(reply: &[u8], now_unix_ms: u64) {
    let (message, entries) = Message::decode(reply).expect("a message");
    if matches!(message.body, Body::Reply(Reply::Page { .. })) {
        let mut facts = Entries::<Entry<'_>>::new(entries)
            .flatten()
            .filter_map(|it| it.fact());
        let is_late = facts.any(|fact| has_expired(fact, now_unix_ms));
        assert!(!is_late, "a device was handed an expired fact");
    }
}
