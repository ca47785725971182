//! What one gateway tells a neighbour. Each report replaces the last, and ends with its connection.

use bsfg_base::AlertCode;
use bsfg_base::names::{check_stream_name, check_zone_name};
use bsfg_core::peer::Malformed;
use bsfg_core::report::HOPS_MAX;
use bsfg_core::zone::quarantine::Reason;
use bsfg_core::zone::siding::SIDINGS_MAX;
use serde::{Deserialize, Serialize};

/// The most that a report takes on the wire.
pub const REPORT_BYTES_MAX: usize = 1 << 20;
/// The most entries in each of a report's lists, and the most addressees of all its greetings.
pub(super) const ENTRIES_MAX: usize = 4096;
const ALERT_CODES_MAX: usize = 64;
const HEAD_BYTES_MAX: usize = 2400;
const VERSION_BYTES_MAX: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub(super) stops: Vec<Stop>,
    pub(super) sidings: Vec<Siding>,
    pub(super) greetings: Vec<Greeting>,
    pub(super) troubles: Vec<Trouble>,
    pub(super) heads: Vec<Head>,
}

/// An origin's signed word of how far a flow goes. Only its destination checks it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Head {
    /// A manifest of no facts, in the fact that carries it.
    pub fact: Vec<u8>,
    pub hops: u8,
}

/// A siding of the sender's that has ever held a fact for the receiver.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Siding {
    pub stream: String,
    pub slot: u8,
    pub is_in_use: bool,
}

/// An outbox or a siding of the receiver's that the sender has stopped pulling.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Stop {
    pub stream: String,
    pub siding: Option<u8>,
    /// The origin and the destination of the fact that it stopped at.
    pub flow: (String, String),
    pub why: Why,
}

/// A zone's sign of life, for the zones that it has routes to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Greeting {
    pub zone: String,
    /// Each with whether it is in the zone's `alerts_to`, and so may see the summary.
    pub to: Vec<(String, bool)>,
    pub summary: Option<Summary>,
    pub hops: u8,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub version: String,
    pub links: u32,
    pub links_up: u32,
    /// Facts in its outboxes that their peers have not confirmed.
    pub backlog: u64,
    pub alerts: Vec<AlertCode>,
}

/// What stops one flow in one zone. It has no free text: whoever shows it finds the words.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trouble {
    /// Empty for every stream.
    pub(super) stream: String,
    pub(super) from: String,
    pub(super) to: String,
    pub(super) at: String,
    /// The neighbour of `at` that the cause speaks of, if any.
    pub(super) peer: String,
    pub(super) cause: Cause,
    /// How many it is known to hold. With none, it is what a fact would meet.
    pub(super) facts: u64,
    pub(super) hops: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Cause {
    LinkDown,
    /// The same, for a flow that was held already.
    LinkDownWhileHeld,
    /// The peer is connected, and does not pull the outbox, or else the siding.
    Unasked {
        is_siding: bool,
    },
    /// The outbox to the peer, or else the inbox.
    Full,
    StorageFailed,
    /// The peer is connected, and has stopped pulling.
    NotTaken(Why),
    /// The peer delivered it, or would.
    Misrouted(Misroute),
    Quarantined(Reason),
    /// There is a gap on the link with the peer.
    Lost,
    /// There is a gap in this very flow's siding.
    LostWhileHeld,
    /// Some were past their `valid_for_ms` when a consumer or a device came to them.
    Expired,
}

/// Why a zone's routes turn a flow away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Misroute {
    /// The origin is on no side.
    UnknownOrigin,
    /// The origin is on another side than the sender's.
    FalseOrigin,
    NoRoute,
    Loop,
    /// By the sender's `may_send_to`.
    NotAllowed,
    /// By a device's `accept_from`.
    NotAccepted,
    NotCarried,
}

/// Why a zone does not take a flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Why {
    LogFull,
    QuarantineFull,
    StorageFailed,
    AwaitingArtifacts,
    Misrouted(Misroute),
    /// It shares a log with one that the zone cannot take.
    Behind,
}

impl Report {
    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let bytes = Some(bytes).filter(|bytes| bytes.len() <= REPORT_BYTES_MAX);
        let report = bytes.and_then(|bytes| postcard::from_bytes(bytes).ok());
        report.filter(Self::is_valid).ok_or(Malformed)
    }

    /// If it is too large, the later entries of its lists are left out.
    pub fn encode(&self) -> Vec<u8> {
        let mut report = self.clone();
        loop {
            let bytes = postcard::to_stdvec(&report).expect("plain data");
            if bytes.len() <= REPORT_BYTES_MAX && report.is_within_counts() {
                return bytes;
            }
            let longest =
                (report.greetings.len().max(report.troubles.len())).max(report.heads.len());
            report.heads.truncate(longest * 3 / 4);
            report.greetings.truncate(longest * 3 / 4);
            report.troubles.truncate(longest * 3 / 4);
        }
    }

    /// Whether the two differ at most in counts of facts, which change too often to send at once.
    pub fn says_the_same_as(&self, other: &Self) -> bool {
        self.clone().without_counts() == other.clone().without_counts()
    }

    pub fn has_the_heads_of(&self, other: &Self) -> bool {
        self.heads == other.heads
    }

    pub(super) fn stop(&self, stream: &str, siding: Option<u8>) -> Option<&Stop> {
        (self.stops.iter()).find(|stop| stop.stream == stream && stop.siding == siding)
    }

    fn without_counts(mut self) -> Self {
        for trouble in &mut self.troubles {
            trouble.facts = trouble.facts.min(1);
        }
        for summary in self.greetings.iter_mut().flat_map(|it| &mut it.summary) {
            summary.backlog = 0;
        }
        self.heads.iter_mut().for_each(|head| head.fact.clear());
        self
    }

    fn is_within_counts(&self) -> bool {
        let addressees = self.greetings.iter().map(|it| it.to.len().max(1)).sum();
        [
            self.stops.len(),
            self.sidings.len(),
            addressees,
            self.troubles.len(),
            self.heads.len(),
        ]
        .iter()
        .all(|&count| count <= ENTRIES_MAX)
    }

    fn is_valid(&self) -> bool {
        self.is_within_counts()
            && self.stops.iter().all(Stop::is_valid)
            && self.sidings.iter().all(|siding| siding.slot < SIDINGS_MAX)
            && self.greetings.iter().all(Greeting::is_valid)
            && self.troubles.iter().all(Trouble::is_valid)
            && (self.heads.iter()).all(|it| it.hops <= HOPS_MAX && it.fact.len() <= HEAD_BYTES_MAX)
    }
}

impl Stop {
    pub(super) fn is_valid(&self) -> bool {
        is_zone(&self.flow.0) && is_zone(&self.flow.1)
    }
}

impl Greeting {
    fn is_valid(&self) -> bool {
        let is_bounded = |summary: &Summary| {
            summary.version.len() <= VERSION_BYTES_MAX && summary.alerts.len() <= ALERT_CODES_MAX
        };
        self.hops <= HOPS_MAX
            && is_zone(&self.zone)
            && self.to.iter().all(|(zone, _)| is_zone(zone))
            && self.summary.as_ref().is_none_or(is_bounded)
    }
}

impl Trouble {
    pub(super) fn is_valid(&self) -> bool {
        self.hops <= HOPS_MAX
            && [&self.from, &self.to, &self.at]
                .iter()
                .all(|it| is_zone(it))
            && (self.peer.is_empty() || is_zone(&self.peer))
            && (self.stream.is_empty() || check_stream_name(&self.stream).is_ok())
    }
}

pub(super) fn is_zone(name: &str) -> bool {
    check_zone_name(name).is_ok()
}
