//! Puts a trouble into words, with what mends it. No sentence comes from another zone.

use std::fmt;

use super::report::{Cause, Trouble, Why};
use crate::remedy::{RETRY, add_behind};

impl Trouble {
    /// The cause and the remedy, after what it does to the flow.
    pub(super) fn message(&self) -> String {
        let Self { from, to, at, .. } = self;
        let facts = match &*self.stream {
            "" => format!("facts from {from:?} to {to:?}"),
            stream => format!("{stream} facts from {from:?} to {to:?}"),
        };
        match (self.cause, self.facts) {
            (Cause::Lost, _) => format!("{facts} may be missing: {self}"),
            (_, 0) => format!("{facts} cannot get through: {self}"),
            (_, count) => format!("{facts} are held in {at:?}, {count} so far: {self}"),
        }
    }
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            stream,
            from,
            to,
            at,
            peer,
            ..
        } = self;
        let see = |zone: &str| format!("see `bsfg status` in {zone:?}");
        let retry = (self.facts > 0).then_some(RETRY);
        let then = retry.map_or(String::new(), |retry| format!(", and run `{retry}`"));
        f.write_str(&match self.cause {
            Cause::LinkDown => format!(
                "the link between {at:?} and {peer:?} is down; check that {peer:?} is running, and {}",
                see(at)
            ),
            Cause::Full if peer.is_empty() => format!(
                "the inbox of {at:?} is full; let its consumers catch up, and {}",
                see(at)
            ),
            Cause::Full => format!(
                "the outbox from {at:?} to {peer:?} is full; check that {peer:?} is running, and {}",
                see(at)
            ),
            Cause::StorageFailed => format!("storage has failed in {at:?}; {}", see(at)),
            Cause::NotTaken(why) => {
                let why = match why {
                    Why::LogFull => "a log there is full",
                    Why::QuarantineFull => "its quarantine is full",
                    Why::StorageFailed => "its storage has failed",
                    Why::AwaitingArtifacts => "it cannot get or store an artifact",
                };
                format!("{peer:?} has stopped taking them, since {why}; {}", see(peer))
            }
            Cause::UnknownOrigin => format!(
                "{at:?} does not know that {from:?} is behind {peer:?}; if it should be, in {at:?}, {}",
                add_behind(peer, from, retry)
            ),
            Cause::FalseOrigin => format!(
                "{at:?} expects {from:?} on another side than that of {peer:?}; \
                find out why {peer:?} sends in its name, or correct `behind` in {at:?}{then}"
            ),
            Cause::NoRoute => format!(
                "{at:?} has no route to {to:?}; check the spelling; if it is behind a peer of {at:?}, \
                name that one for PEER, and there {}; if it is a neighbour, add it with `bsfg peer add`{then}",
                add_behind("PEER", to, retry)
            ),
            Cause::Loop => format!(
                "the route from {at:?} to {to:?} leads back to {peer:?}; correct `behind` in one of the two{then}"
            ),
            Cause::NotAllowed => format!(
                "{at:?} does not let {from:?} send to {to:?}; if it should, change the peer's `may_send_to`, \
                or the device's `accept_from`, in {at:?}{then}"
            ),
            Cause::NotCarried => format!(
                "{at:?} does not carry the stream {stream} that way; add it there with `bsfg stream add`, \
                or to the peer's `streams`{then}"
            ),
            Cause::Quarantined(reason) => format!(
                "{at:?} has quarantined them ({}); see `bsfg quarantine list` there",
                reason.name()
            ),
            Cause::Lost => format!(
                "there is a gap on the link between {at:?} and {peer:?}; {}, and acknowledge it there",
                see(at)
            ),
        })
    }
}
