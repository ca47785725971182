//! The configuration of a simulated zone.

use std::{cell::RefCell, collections::BTreeMap};

use bsfg_core::{
    fact::{Digest, Draft},
    log::{Policy, WhenFull},
    peer::{Deferral, PullOptions},
    route::{LogName, Peer, PeerKind, Routes},
    storage::Geometry,
    zone::{Limits, siding},
};

use crate::{Name, STREAMS};

/// The largest fact that the simulator's buffers hold.
pub const FACT_BYTES_MAX: usize = 1500;

#[derive(Clone, Debug)]
pub struct Plan {
    pub name: Name,
    pub peers: Vec<Neighbour>,
    /// It has this many of [`STREAMS`].
    pub streams: usize,
    /// The size of the disk that its logs share, if that can fill.
    pub disk_bytes: Option<u64>,
    pub geometry: Geometry,
    pub inbox: Policy,
    pub outbox: Policy,
    pub limits: Limits,
    pub pull: PullOptions,
    /// Absent where every position is stored at once.
    pub deferral: Option<Deferral>,
    /// How many it has for each gateway. With none it is a gateway that cannot set flows aside.
    pub sidings: u8,
    /// The applications that read the inbox, each a consumer from the start.
    pub applications: &'static [Name],
    pub signs_for: Vec<Name>,
    /// Which of its keys it signs with.
    pub key: u8,
    /// Origins, each with one of its keys.
    pub trusts: Vec<(Name, u8)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Neighbour {
    pub zone: Name,
    pub kind: PeerKind,
    pub behind: Vec<Name>,
    pub accept_from: Vec<Name>,
    /// It carries this many of [`STREAMS`].
    pub streams: usize,
}

impl Plan {
    /// A gateway with roomy logs that keep confirmed facts for a week.
    pub fn gateway(name: Name) -> Self {
        let policy = Policy {
            keep_s: Some(7 * 86_400),
            max_bytes: 1 << 30,
            when_full: WhenFull::DropConfirmed,
        };
        Self {
            name,
            peers: Vec::new(),
            streams: 1,
            disk_bytes: None,
            geometry: Geometry::DISK,
            inbox: policy,
            outbox: policy,
            limits: Limits::GATEWAY,
            pull: PullOptions {
                page_bytes_max: 4096,
                ..PullOptions::GATEWAY
            },
            deferral: Some(Deferral::GATEWAY),
            sidings: 0,
            applications: &["app"],
            signs_for: Vec::new(),
            key: 0,
            trusts: Vec::new(),
        }
    }

    pub fn device(name: Name, gateway: Name, geometry: Geometry) -> Self {
        let mut plan = Self::gateway(name).with(gateway, PeerKind::Upstream, &[]);
        (plan.inbox, plan.outbox) = (Policy::DEVICE, Policy::DEVICE);
        (plan.geometry, plan.limits) = (geometry, Limits::DEVICE);
        (plan.pull.page_bytes_max, plan.pull.fetches) = (1024, 1);
        plan.deferral = None;
        plan
    }

    /// Adds a gateway as a peer, with the zones behind it.
    pub fn peer(self, zone: Name, behind: &[Name]) -> Self {
        self.with(zone, PeerKind::Gateway, behind)
    }

    pub fn with(mut self, zone: Name, kind: PeerKind, behind: &[Name]) -> Self {
        self.peers.push(Neighbour {
            zone,
            kind,
            behind: behind.into(),
            accept_from: Vec::new(),
            streams: 1,
        });
        self
    }

    /// Gives every log this policy.
    pub fn logs(mut self, keep_s: Option<u32>, max_bytes: u64, when_full: WhenFull) -> Self {
        self.inbox = Policy {
            keep_s,
            max_bytes,
            when_full,
        };
        self.outbox = self.inbox;
        self
    }

    /// Puts `zone` behind `peer`, and no other.
    pub fn route_through(&mut self, zone: Name, peer: Name) {
        for neighbour in &mut self.peers {
            neighbour.behind.retain(|&behind| behind != zone);
            neighbour
                .behind
                .extend((neighbour.zone == peer).then_some(zone));
        }
    }

    pub fn routes(&self, stream: usize) -> Routes<'_, Neighbour> {
        Routes {
            zone: self.name,
            stream: STREAMS[stream],
            peers: &self.peers,
        }
    }

    pub fn neighbour(&self, zone: &str) -> &Neighbour {
        let found = self.peers.iter().find(|peer| peer.zone == zone);
        found.expect("no such peer")
    }

    /// Whether `zone` is a peer in this stream.
    pub fn carries(&self, zone: &str, stream: usize) -> bool {
        let mut peers = self.peers.iter();
        peers.any(|peer| peer.zone == zone && stream < peer.streams)
    }

    /// The names of its outboxes to `peer`, sidings first.
    pub fn outboxes(&self, peer: &Neighbour) -> impl Iterator<Item = Name> + use<> {
        let (zone, is_gateway) = (peer.zone, peer.kind == PeerKind::Gateway);
        let slots = (0..self.sidings).filter(move |_| is_gateway);
        slots
            .map(move |slot| link_name(zone, Some(slot)))
            .chain([zone])
    }

    pub fn policy(&self, log: LogName<'_>) -> Policy {
        log.peer().map_or(self.inbox, |_| self.outbox)
    }
}

impl Peer for Neighbour {
    fn zone(&self) -> &str {
        self.zone
    }

    fn kind(&self) -> PeerKind {
        self.kind
    }

    fn behind(&self) -> impl Iterator<Item = &str> {
        self.behind.iter().copied()
    }

    fn accept_from(&self) -> impl Iterator<Item = &str> {
        self.accept_from.iter().copied()
    }

    fn carries(&self, stream: &str) -> bool {
        STREAMS[..self.streams].contains(&stream)
    }
}

/// The name of the link with `peer`, or with one of its sidings.
pub fn link_name(peer: Name, slot: Option<u8>) -> Name {
    thread_local!(static NAMES: RefCell<BTreeMap<(Name, u8), Name>> = RefCell::default());
    let Some(slot) = slot else { return peer };
    let new = || &*String::from(&*siding::name(peer, slot)).leak();
    NAMES.with_borrow_mut(|names| *names.entry((peer, slot)).or_insert_with(new))
}

/// What the other end of the link `name` calls it, where that is a link of `zone`.
pub fn far_end(zone: Name, name: Name) -> (Name, Name) {
    let (peer, slot) = siding::split(name);
    (peer, link_name(zone, slot))
}

/// An encoded fact.
pub fn fact(from: &str, to: &str, message_id: &str, object_json: &str) -> Vec<u8> {
    let mut draft = Draft::new(message_id, "s", "p", object_json);
    (draft.from_zone, draft.to_zone) = (Some(from), Some(to));
    encode(&draft)
}

/// An encoded fact that lists an artifact.
pub fn fact_with(from: &str, to: &str, message_id: &str, artifact: Digest) -> Vec<u8> {
    let (mut draft, artifacts) = (Draft::new(message_id, "s", "p", "1"), [artifact]);
    (draft.from_zone, draft.to_zone, draft.artifacts) = (Some(from), Some(to), &artifacts);
    encode(&draft)
}

pub fn encode(draft: &Draft<'_>) -> Vec<u8> {
    let mut out = [0; FACT_BYTES_MAX];
    let fact = draft.encode(&mut out, &mut []).expect("a valid draft");
    fact.as_bytes().into()
}
