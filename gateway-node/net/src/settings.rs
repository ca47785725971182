//! Whom the network trusts and dials, and where it listens.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::RangeInclusive;

use bsfg_base::close::CloseReason;
use bsfg_base::tls::identity::Identity;
use bsfg_base::tls::trust::{Presented, Trust, TrustError, identify};

use crate::proxy::Proxy;
use crate::terms::Terms;
use crate::wire::Transport;

pub struct Settings {
    pub zone: String,
    pub identity: Identity,
    pub listen: Option<SocketAddr>,
    pub api: Option<SocketAddr>,
    pub streams: usize,
    pub peers: BTreeMap<String, Peer>,
    pub clients: BTreeMap<String, Trust>,
    /// The versions of the peer protocol that this gateway speaks.
    pub versions: RangeInclusive<u16>,
}

pub struct Peer {
    pub trust: Trust,
    /// Absent if it is for the peer to dial.
    pub plan: Option<DialPlan>,
    pub terms: Terms,
}

#[derive(Clone, PartialEq, Eq)]
pub struct DialPlan {
    /// At least one `host:port`.
    pub addresses: Vec<String>,
    /// The preferred one first.
    pub transports: &'static [Transport],
    pub proxy: Option<Proxy>,
    /// As in the peer's terms, so that a change starts the attempts afresh.
    pub is_metered: bool,
}

impl DialPlan {
    /// Whether a connection that was dialled under `earlier` could have been dialled under this plan.
    pub(crate) fn covers(&self, earlier: &Self, transport: Transport) -> bool {
        self.transports.contains(&transport)
            && self.proxy == earlier.proxy
            && (earlier.addresses.iter()).all(|address| self.addresses.contains(address))
    }
}

impl Settings {
    /// The client that the certificates stand for. With the API switched off there is none.
    pub fn client(&self, presented: &Presented) -> Result<&String, TrustError> {
        identify(
            self.clients.iter().filter(|_| self.api.is_some()),
            presented,
        )
    }

    pub(crate) fn terms(&self, peer: &str) -> Terms {
        self.peers.get(peer).map(|it| it.terms).unwrap_or_default()
    }

    /// Whether the certificates stand for the peer called `zone`.
    pub fn check(&self, zone: &str, presented: &Presented) -> Result<(), CloseReason> {
        let Some(peer) = self.peers.get(zone) else {
            return Err(CloseReason::refused(format!(
                "{zone:?} is not a peer of {:?}",
                self.zone
            )));
        };
        let refuse = |error| {
            CloseReason::refused(format!(
                "{:?} does not accept this as {zone:?}: {error}",
                self.zone
            ))
        };
        peer.trust.check(presented).map_err(refuse)
    }
}
