//! Whose word a zone takes about trouble elsewhere. Nothing that a report says is ever stored.

use crate::route::{Peer, Routes, lies_in};

/// How many zones a report or a ping may pass through. It ends any loop in the routes.
pub const HOPS_MAX: u8 = 8;

impl<P: Peer> Routes<'_, P> {
    /// Whether to believe `sender`, which says that the flow between two `ends` has trouble `at` a zone.
    ///
    /// A peer speaks only for its own side, and only of flows that could pass through it. A zone that
    /// is on no side may be a relay beyond the peer, or an origin that this zone has not been told of.
    pub fn believes(&self, sender: &str, at: &str, ends: [&str; 2]) -> bool {
        let is_senders = |zone| self.side_of(zone).map(P::zone) == Some(sender);
        let is_unknown = |zone| self.side_of(zone).is_none() && !lies_in(zone, self.zone);
        let has_an_end = ends.into_iter().any(is_senders);
        match is_senders(at) {
            true => has_an_end || ends.into_iter().any(is_unknown),
            false => has_an_end && is_unknown(at),
        }
    }
}
