//! One direction of flow between two zones: a source's server, a receiver's puller, and the
//! messages between them. Those arrive whole and in order, or not at all.

use std::collections::VecDeque;

use bsfg_core::{
    peer::{Handled, Message, PullOptions, Puller, Server, message::Body},
    route::LogName,
    zone::{Host, state::Cursor},
};
use fastrand::Rng;

use super::World;
use crate::{Name, STREAM};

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
    pub puller: Puller,
    server: Server,
    pub requests: Wire,
    pub replies: Wire,
}

impl Link {
    pub fn new(source: usize, receiver: usize, options: PullOptions) -> Self {
        let wire = || Wire {
            line: Line::GOOD,
            messages: VecDeque::new(),
        };
        Self {
            source,
            receiver,
            puller: Puller::new(options),
            server: Server::default(),
            requests: wire(),
            replies: wire(),
        }
    }

    pub fn reconnect(&mut self, options: PullOptions) {
        (self.puller, self.server) = (Puller::new(options), Server::default());
        self.requests.messages.clear();
        self.replies.messages.clear();
    }
}

impl World {
    /// When each end of a link next has something to do: the source, and the receiver.
    pub(super) fn link_due_ms(&self, link: &Link) -> [u64; 2] {
        let (source, receiver) = (&self.sites[link.source], &self.sites[link.receiver]);
        if !source.is_up || !receiver.is_up {
            return [u64::MAX; 2];
        }
        let outbox = source.zone.view(LogName::Outbox(receiver.zone.plan.name));
        let page_ms = link.server.due_ms(outbox.head().offset);
        [
            link.requests.due_ms().min(page_ms.unwrap_or(u64::MAX)),
            link.replies.due_ms().min(link.puller.due_ms()),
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
        let zone = self.sites[link.source].wake(now_ms);
        let plan = zone.plan.clone();
        let peer = (STREAM, plan.neighbour(receiver));
        if Cursor::of_peer(zone.rows(), STREAM, receiver).is_rewound {
            self.model.borrow_mut().disturb(plan.name);
        }
        let reply = match link.requests.receive(now_ms) {
            Some(request) => link.server.handle(zone, peer, now_ms, &request, out),
            None => Ok(link.server.poll(zone, peer, now_ms, out)),
        };
        if let Some(bytes) = reply.expect("a puller's request is well formed") {
            trace!(
                "{now_ms} {} to {receiver}: {:?}",
                plan.name,
                body(&out[..bytes])
            );
            link.replies.send(&mut self.rng, now_ms, &out[..bytes]);
        }
        self.after_work(self.links[index].source);
    }

    pub(super) fn pull(&mut self, index: usize) {
        let (now_ms, (source, _)) = (self.now_ms, self.ends(index));
        let (link, out) = (&mut self.links[index], &mut self.buffer);
        let zone = self.sites[link.receiver].wake(now_ms);
        let plan = zone.plan.clone();
        if let Some(reply) = link.replies.receive(now_ms) {
            let handled = (link.puller).handle(zone, (&plan.routes(), source), now_ms, &reply);
            assert_eq!(handled, Ok(Handled::Done));
        }
        while let Some(bytes) = link.puller.poll(zone, (STREAM, source), now_ms, out) {
            trace!(
                "{now_ms} {} to {source}: {:?}",
                plan.name,
                body(&out[..bytes])
            );
            link.requests.send(&mut self.rng, now_ms, &out[..bytes]);
        }
        assert!(link.puller.due_ms() > now_ms, "the puller spins");
        self.after_work(self.links[index].receiver);
    }
}

fn body(message: &[u8]) -> Body {
    Message::decode(message).expect("a message").0.body
}
