//! Takes a zone's outboxes from one set of routes to the next, and discards no fact unasked.

use super::{
    Host,
    reroute::{reroute, survey},
    siding::{self, SIDINGS_MAX, is_siding, peer_of},
    state::{Key, Kind, Pulled, Rollbacks},
};
use crate::{
    Refusal,
    route::{LogName, Peer, Routes, lies_in},
    storage::StorageError,
};

/// A host whose peers can come and go.
pub trait Outboxes: Host {
    /// Durably erases the outbox to `peer`. Should the peer come back, it gets a new one.
    fn erase(&mut self, peer: &str) -> Result<(), StorageError>;
}

/// A change of routes.
pub struct Change<'a, P> {
    /// The peers whose outboxes are known to follow the routes that they were part of.
    pub routed_for: &'a [P],
    /// The peers as they were, if an operator has forced the change; otherwise none.
    pub forced_from: &'a [P],
}

/// What a change made of one outbox.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// The facts in it that have no route.
    pub stranded: u64,
    /// Whether it was erased, with those facts.
    pub is_discarded: bool,
}

impl<P: Peer + PartialEq> Change<'_, P> {
    /// Whether `peers` could send elsewhere a fact that waits for `peer`. If not, its backlog need
    /// not be read, which for most changes is true of every peer.
    pub fn may_reroute(&self, peers: &[P], peer: &str) -> bool {
        let old = self
            .routed_for
            .iter()
            .find(|old| old.zone() == peer_of(peer));
        let Some(old) = old.filter(|old| peers.contains(old)) else {
            return true;
        };
        let changed = peers.iter().filter(|new| !self.routed_for.contains(new));
        changed
            .flat_map(claims)
            .any(|zone| claims(old).any(|outer| lies_in(zone, outer)))
    }

    /// How many facts that wait for `peer` would lose their route. Any makes the change need force.
    pub fn losses(
        &self,
        host: &mut impl Host,
        [old, new]: [&Routes<'_, P>; 2],
        peer: &str,
    ) -> Result<u64, StorageError> {
        if !carries(old.peers, old.stream, peer) || !self.may_reroute(new.peers, peer) {
            return Ok(0);
        }
        let stranded = survey(host, new, peer)?.stranded;
        let is_worse = stranded > 0
            && (!carries(new.peers, new.stream, peer)
                || stranded > survey(host, old, peer)?.stranded);
        Ok(if is_worse { stranded } else { 0 })
    }

    /// Moves what waits for `peer` to where `routes` send it. Nothing else may work on the stream
    /// meanwhile. After a failure every fact is still in an outbox, and the call can be repeated.
    ///
    /// Stranded facts are discarded only with a peer that is removed by force. Any other outbox
    /// stays for retention to empty, and the two go on where they were if the peer comes back.
    pub fn apply(
        &self,
        host: &mut impl Outboxes,
        routes: &Routes<'_, P>,
        peer: &str,
        buffer: &mut [u8],
    ) -> Result<Outcome, Refusal> {
        let (stream, mut outcome) = (routes.stream, Outcome::default());
        if self.may_reroute(routes.peers, peer) {
            outcome.stranded = reroute(host, routes, peer, buffer)?.stranded;
        }
        if carries(routes.peers, stream, peer) {
            return Ok(outcome);
        }
        // What the peer delivered must not wait, untrimmed, for a link that may never return.
        let is_siding = is_siding(LogName::Outbox(peer));
        if !is_siding {
            let sidings =
                (0..SIDINGS_MAX).map(|slot| Pulled::key(stream, &siding::name(peer, slot)));
            for link in sidings.chain([Pulled::key(stream, peer)]) {
                if let Some(pulled) = link.get::<Pulled>(host.rows()) {
                    link.put(host, &pulled.released(Rollbacks(1)))?;
                }
            }
        }
        let is_removed = routes.peers.iter().all(|new| new.zone() != peer_of(peer));
        // A siding's facts name offsets of the peer's outbox, so it never outlasts that.
        outcome.is_discarded = (outcome.stranded > 0 || is_siding)
            && is_removed
            && carries(self.forced_from, stream, peer);
        if outcome.is_discarded {
            discard(host, stream, peer)?;
        }
        host.commit()?;
        Ok(outcome)
    }
}

fn carries(peers: &[impl Peer], stream: &str, name: &str) -> bool {
    peers
        .iter()
        .any(|peer| peer.zone() == peer_of(name) && peer.carries(stream))
}

fn claims(peer: &impl Peer) -> impl Iterator<Item = &str> {
    [peer.zone()].into_iter().chain(peer.behind())
}

/// The rows go first. A witness would take the erased outbox for a damaged one, and a cursor
/// would pass for a confirmation of the next.
fn discard(host: &mut impl Outboxes, stream: &str, peer: &str) -> Result<(), StorageError> {
    use Kind::{
        Cursor, Delivered, Discarded, Done, Fed, Front, Hold, Hole, Moved, Noted, Reach, Settings,
        Signed, Verdict,
    };
    Key::new(Hold, stream).and(peer_of(peer)).remove_all(host)?;
    for kind in [
        Reach, Front, Noted, Done, Fed, Hole, Verdict, Moved, Discarded, Delivered, Cursor,
        Settings, Signed,
    ] {
        Key::of_log(kind, stream, LogName::Outbox(peer)).remove_all(host)?;
    }
    host.commit()?;
    host.erase(peer)
}
