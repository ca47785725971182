//! Puts a trouble into words, with what mends it. No sentence comes from another zone.

use std::fmt;

use super::report::{Cause, Misroute, Trouble, Why};
use crate::remedy::{RETRY, add_behind, add_to_list};

impl Trouble {
    /// The cause and the remedy, after what it does to the flow.
    pub(super) fn message(&self) -> String {
        let Self { from, to, at, .. } = self;
        let ends = match self.cause {
            // The gap may be in either direction of its link.
            Cause::Lost => format!("between {from:?} and {to:?}"),
            _ => format!("from {from:?} to {to:?}"),
        };
        let facts = match &*self.stream {
            "" => format!("facts {ends}"),
            stream => format!("{stream} facts {ends}"),
        };
        match (self.cause, self.facts) {
            (Cause::Lost | Cause::LostWhileHeld, _) => format!("{facts} may be missing: {self}"),
            (Cause::Expired, _) => format!("{facts} were not delivered: {self}"),
            (Cause::NotTaken(_), 0) => format!("{facts} are held in {at:?}: {self}"),
            (_, 0) => format!("{facts} cannot get through: {self}"),
            (_, count) => format!("{facts} are held in {at:?}, {count} so far: {self}"),
        }
    }

    /// Why `zone` does not take the flow from `sender`. What it has quarantined needs a `retry` too.
    fn misrouted(&self, why: Misroute, [zone, sender]: [&str; 2], retry: Option<&str>) -> String {
        let Self {
            stream, from, to, ..
        } = self;
        let then = retry.map_or(String::new(), |retry| format!(", and run `{retry}`"));
        match why {
            Misroute::UnknownOrigin => format!(
                "{zone:?} does not know that {from:?} is behind {sender:?}; if it should be, in {zone:?}, {}",
                add_behind(sender, from, retry)
            ),
            Misroute::FalseOrigin => format!(
                "{zone:?} expects {from:?} on another side than that of {sender:?}; \
                find out why {sender:?} sends in its name, or correct `behind` in {zone:?}{then}"
            ),
            Misroute::NoRoute => format!(
                "{zone:?} has no route to {to:?}; check the spelling; if it is behind a peer of {zone:?}, \
                name that one for PEER, and there {}; if it is a neighbour, add it with `bsfg peer add`{then}",
                add_behind("PEER", to, retry)
            ),
            Misroute::Loop => format!(
                "the route from {zone:?} to {to:?} leads back to {sender:?}; correct `behind` in one of the two{then}"
            ),
            Misroute::NotAllowed => format!(
                "{zone:?} does not let {from:?} send to {to:?}; check the spelling; if it should, in {zone:?}, {}",
                add_to_list("may_send_to", sender, to, retry)
            ),
            Misroute::NotAccepted => format!(
                "the device {to:?} takes no facts from {from:?}; if it should, change its `accept_from` in {zone:?}{then}"
            ),
            Misroute::NotCarried => format!(
                "{zone:?} does not carry the stream {stream} that way; add it there with `bsfg stream add`, \
                or to the peer's `streams`{then}"
            ),
        }
    }

    fn not_taken(&self, why: Why) -> String {
        let (at, peer) = (&self.at, &self.peer);
        let why = match why {
            Why::Misrouted(why) => {
                let why = self.misrouted(why, [peer, at], None);
                return format!("{why}; to discard them, see `bsfg hold list` in {at:?}");
            }
            Why::Behind => {
                return format!(
                    "{peer:?} cannot take another flow's facts, which are ahead of them; see `bsfg hold list` in {at:?}"
                );
            }
            Why::LogFull => "the log that they belong in is full",
            Why::QuarantineFull => "its quarantine is full",
            Why::StorageFailed => "its storage has failed",
            Why::AwaitingArtifacts => "it cannot get or store an artifact",
        };
        format!(
            "{peer:?} has stopped taking them, since {why}; {}",
            see(peer)
        )
    }
}

fn see(zone: &str) -> String {
    format!("see `bsfg status` in {zone:?}")
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (at, peer, see) = (&self.at, &self.peer, see(&self.at));
        f.write_str(&match self.cause {
            Cause::Unasked { is_siding: true } => format!(
                "{peer:?} does not ask for them; upgrade it, or end other holds: see `bsfg hold list` in {at:?}"
            ),
            Cause::Unasked { .. } => self.misrouted(Misroute::NotCarried, [peer, at], None),
            Cause::LostWhileHeld => format!(
                "some were discarded or lost while they were held in {at:?}; {see}, and acknowledge the gap there"
            ),
            Cause::Expired => format!(
                "some expired while they waited; `bsfg unanswered` marks them at their origin; {see}, and acknowledge it there"
            ),
            Cause::LinkDown | Cause::LinkDownWhileHeld => format!(
                "the link between {at:?} and {peer:?} is down; check that {peer:?} is running, and {see}"
            ),
            Cause::Full if peer.is_empty() => {
                format!("the inbox of {at:?} is full; let its consumers catch up, and {see}")
            }
            Cause::Full => format!(
                "the outbox from {at:?} to {peer:?} is full; check that {peer:?} is running, and {see}"
            ),
            Cause::StorageFailed => format!("storage has failed in {at:?}; {see}"),
            Cause::NotTaken(why) => self.not_taken(why),
            Cause::Misrouted(why) => {
                self.misrouted(why, [at, peer], (self.facts > 0).then_some(RETRY))
            }
            Cause::Quarantined(reason) => format!(
                "{at:?} has quarantined them ({}); see `bsfg quarantine list` there",
                reason.name()
            ),
            Cause::Lost => format!(
                "there is a gap on the link between {at:?} and {peer:?}; {see}, and acknowledge it there"
            ),
        })
    }
}
