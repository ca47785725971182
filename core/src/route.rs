//! Which log a fact belongs in, and what a peer may deliver.

use crate::{Refusal, evidence, fact::Fact};

/// The largest fact that a device takes or sends.
pub const DEVICE_FACT_BYTES_MAX: usize = 1024;

/// One of a stream's logs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LogName<'a> {
    Inbox,
    /// The outbox to the peer of this name.
    Outbox(&'a str),
}

impl<'a> LogName<'a> {
    pub fn peer(self) -> Option<&'a str> {
        match self {
            Self::Inbox => None,
            Self::Outbox(peer) => Some(peer),
        }
    }
}

impl<'a> From<Option<&'a str>> for LogName<'a> {
    fn from(peer: Option<&'a str>) -> Self {
        peer.map_or(Self::Inbox, Self::Outbox)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeerKind {
    Gateway,
    Device,
    /// A device's gateway, whose side is every other zone.
    Upstream,
}

/// What the configuration says of one peer.
pub trait Peer {
    fn zone(&self) -> &str;

    fn kind(&self) -> PeerKind;

    /// The further zones on its side.
    fn behind(&self) -> impl Iterator<Item = &str> {
        core::iter::empty()
    }

    /// For a device: the origins that it takes facts from, besides its gateway's own zone.
    fn accept_from(&self) -> impl Iterator<Item = &str> {
        core::iter::empty()
    }

    /// Whether its facts may be passed on to `zone`.
    fn may_send_to(&self, _zone: &str) -> bool {
        true
    }

    fn carries(&self, _stream: &str) -> bool {
        true
    }
}

/// The routes of one stream in one zone.
pub struct Routes<'a, P> {
    pub zone: &'a str,
    pub stream: &'a str,
    pub peers: &'a [P],
}

/// Whether `zone` is `outer`, or nests in it.
pub fn lies_in(zone: &str, outer: &str) -> bool {
    zone.strip_prefix(outer)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

impl<'a, P: Peer> Routes<'a, P> {
    /// The log for a fact that `sender` delivers, or that is appended here if there is none.
    pub fn route(&self, fact: &Fact<'_>, sender: Option<&str>) -> Result<LogName<'a>, Refusal> {
        self.admit((fact.from_zone(), fact.to_zone()), sender)?;
        self.destination(fact)
    }

    /// As [`route`](Self::route), for any fact from one zone to another that a device could hold.
    pub fn route_flow(
        &self,
        flow: (&str, &str),
        sender: Option<&str>,
    ) -> Result<LogName<'a>, Refusal> {
        self.admit(flow, sender)?;
        self.log_of(flow)
    }

    /// The log for a flow whose origin has been accepted.
    pub fn log_of(&self, flow: (&str, &str)) -> Result<LogName<'a>, Refusal> {
        Ok(self.next_hop(flow)?.map(P::zone).into())
    }

    /// Whether no other gateway gets what `log` holds.
    pub fn ends_in(&self, log: LogName<'_>) -> bool {
        let is_device = |name| {
            (self.peers.iter()).any(|peer| peer.kind() == PeerKind::Device && peer.zone() == name)
        };
        log.peer().is_none_or(is_device)
    }

    fn admit(&self, (from, to): (&str, &str), sender: Option<&str>) -> Result<(), Refusal> {
        let side = sender.and_then(|_| self.side_of(from));
        if side.map(P::zone) != sender || (sender.is_none() && from != self.zone) {
            Err(Refusal::ForeignOrigin)
        } else if side.is_some_and(|peer| to != self.zone && !peer.may_send_to(to)) {
            Err(Refusal::DestinationNotAllowed)
        } else {
            Ok(())
        }
    }

    /// The log for a fact whose origin has been accepted.
    pub fn destination(&self, fact: &Fact<'_>) -> Result<LogName<'a>, Refusal> {
        let peer = self.next_hop((fact.from_zone(), fact.to_zone()))?;
        if peer.is_some_and(|peer| peer.kind() == PeerKind::Device) {
            // A gateway deals with evidence for its devices.
            if evidence::is_hidden(fact) {
                return Ok(LogName::Inbox);
            }
            if fact.artifacts().next().is_some() {
                return Err(Refusal::ArtifactsToDevice);
            }
            if fact.as_bytes().len() > DEVICE_FACT_BYTES_MAX {
                return Err(Refusal::TooLargeForDevice {
                    bytes_max: DEVICE_FACT_BYTES_MAX,
                });
            }
        }
        Ok(peer.map(P::zone).into())
    }

    /// The peer that a flow goes on to, unless it ends here.
    fn next_hop(&self, (origin, to): (&str, &str)) -> Result<Option<&'a P>, Refusal> {
        if to == self.zone {
            return Ok(None);
        }
        let peer = self.side_of(to).ok_or(Refusal::NoRoute)?;
        if self
            .side_of(origin)
            .is_some_and(|side| core::ptr::eq(side, peer))
        {
            return Err(Refusal::RoutingLoop);
        }
        if !peer.carries(self.stream) {
            return Err(Refusal::StreamNotCarried);
        }
        if peer.kind() == PeerKind::Device {
            if origin != self.zone && !peer.accept_from().any(|zone| lies_in(origin, zone)) {
                return Err(Refusal::OriginNotAccepted);
            }
            if to != peer.zone() {
                return Err(Refusal::NoRoute);
            }
        }
        Ok(Some(peer))
    }

    /// The most specific name in the configuration that `zone` lies in, or else `zone` itself.
    pub fn configured<'z>(&self, zone: &'z str) -> &'z str {
        let peers = self.peers.iter();
        let names = peers.flat_map(|peer| peer.behind().chain([peer.zone()]));
        let outer = names.chain([self.zone]).filter(|it| lies_in(zone, it));
        &zone[..outer.map(str::len).max().unwrap_or(zone.len())]
    }

    /// The peer with the most specific claim to `zone`, unless this zone's own is as specific.
    pub fn side_of(&self, zone: &str) -> Option<&'a P> {
        if zone == self.zone {
            return None;
        }
        let claim = |outer: &str| lies_in(zone, outer).then_some(outer.len());
        let mut best = (claim(self.zone), None);
        for peer in self.peers {
            let strongest = match peer.kind() {
                PeerKind::Upstream => Some(0),
                _ => peer
                    .behind()
                    .map(claim)
                    .fold(claim(peer.zone()), Option::max),
            };
            if strongest > best.0 {
                best = (strongest, Some(peer));
            }
        }
        best.1
    }
}
