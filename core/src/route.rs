//! Which log a fact belongs in, and what a peer may deliver.

use crate::{Refusal, fact::Fact};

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
        let is_senders = match sender {
            None => fact.from_zone() == self.zone,
            Some(_) => self.side_of(fact.from_zone()).map(P::zone) == sender,
        };
        if is_senders {
            self.destination(fact)
        } else {
            Err(Refusal::ForeignOrigin)
        }
    }

    /// The log for a fact whose origin has been accepted.
    pub fn destination(&self, fact: &Fact<'_>) -> Result<LogName<'a>, Refusal> {
        let origin = fact.from_zone();
        if fact.to_zone() == self.zone {
            return Ok(LogName::Inbox);
        }
        let peer = self.side_of(fact.to_zone()).ok_or(Refusal::NoRoute)?;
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
            if fact.to_zone() != peer.zone() {
                return Err(Refusal::NoRoute);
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
        Ok(LogName::Outbox(peer.zone()))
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
