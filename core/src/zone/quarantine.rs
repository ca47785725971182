//! Pulled facts that could not be appended, and what their source is told of them.

use serde::{Deserialize, Serialize};

use super::{
    Alert, Artifacts, Event, Host, Intake, Role,
    state::{Key, Kind},
};
use crate::{
    Refusal,
    fact::Fact,
    log::{Appended, Arrival},
    position::Position,
    route::{Peer, Routes},
    storage::StorageError,
    table::Rows,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    InvalidFact,
    TooLarge,
    ConflictingDuplicate,
    NoRoute,
    RoutingLoop,
    ForeignOrigin,
    Forbidden,
    MissingArtifact,
    /// Since version 2.
    Unproven,
}

impl Reason {
    /// Why a fact that met this refusal is quarantined; `None` where waiting will help.
    pub fn of(refusal: &Refusal) -> Option<Self> {
        Some(match refusal {
            Refusal::StreamFull(_) | Refusal::StorageFailed => return None,
            Refusal::InvalidFact(error) if error.is_too_large() => Self::TooLarge,
            Refusal::InvalidFact(_) => Self::InvalidFact,
            Refusal::TooLargeForDevice { .. } => Self::TooLarge,
            Refusal::ConflictingDuplicate { .. } => Self::ConflictingDuplicate,
            Refusal::NoRoute => Self::NoRoute,
            Refusal::RoutingLoop => Self::RoutingLoop,
            Refusal::ForeignOrigin => Self::ForeignOrigin,
            Refusal::MissingArtifact => Self::MissingArtifact,
            Refusal::Unproven => Self::Unproven,
            _ => Self::Forbidden,
        })
    }

    /// Whether it would meet every fact of a flow, and a change of routes would mend it.
    pub(crate) fn is_of_flow(refusal: &Refusal) -> bool {
        use Refusal::*;
        matches!(
            refusal,
            NoRoute
                | RoutingLoop
                | ForeignOrigin
                | StreamNotCarried
                | OriginNotAccepted
                | DestinationNotAllowed
        )
    }

    pub const fn name(self) -> &'static str {
        match self {
            Self::InvalidFact => "invalid_fact",
            Self::TooLarge => "too_large",
            Self::ConflictingDuplicate => "conflicting_duplicate",
            Self::NoRoute => "no_route",
            Self::RoutingLoop => "routing_loop",
            Self::ForeignOrigin => "foreign_origin",
            Self::Forbidden => "forbidden",
            Self::MissingArtifact => "missing_artifact",
            Self::Unproven => "unproven",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// The receiver keeps the fact, for its operator.
    Kept,
    /// The receiver is a device, and asks its gateway to keep the fact.
    Returned,
    /// An operator tried it again, and it is committed.
    Released,
    /// An operator discarded it.
    Dropped,
}

/// A row of the quarantine. A kept fact's bytes follow it. Any other row stays only until the
/// source has noted it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Held {
    pub reason: Reason,
    pub outcome: Outcome,
    /// Whether the fact is from this zone's outbox to a device, which returned it.
    pub is_outbound: bool,
}

/// One peer's quarantine in one stream, or the verdicts that it has sent us.
#[derive(Clone, Copy, Debug)]
pub struct Quarantine<'a> {
    pub stream: &'a str,
    pub peer: &'a str,
}

/// The quarantine is at its limit, so the link must wait for an operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QuarantineFull;

impl Quarantine<'_> {
    /// `kind` is [`Kind::Quarantine`] or [`Kind::Verdict`].
    pub fn key(&self, kind: Kind, position: Position) -> Key {
        Key::new(kind, self.stream).and((self.peer, position))
    }

    /// Visits the rows of `kind`, each with its fact if that is kept.
    pub fn each(&self, rows: &dyn Rows, kind: Kind, mut visit: impl FnMut(Position, Held, &[u8])) {
        Key::new(kind, self.stream)
            .and(self.peer)
            .each(rows, |position, held, fact| {
                if let Ok(position) = postcard::from_bytes(position) {
                    visit(position, held, fact);
                }
            });
    }

    /// Durably quarantines the fact at `position` of a `link` with the source, unless it is already.
    pub(crate) fn hold(
        &self,
        host: &mut impl Host,
        (link, position): (&str, Position),
        held: Held,
        fact: &[u8],
    ) -> Result<Result<(), QuarantineFull>, StorageError> {
        let limits = host.limits();
        let (outcome, fact) = match limits.quarantine_bytes_max {
            0 => (Outcome::Returned, &[][..]),
            _ => (held.outcome, fact),
        };
        let (mut facts, mut bytes, mut is_held) = (0, fact.len(), false);
        self.each(host.rows(), Kind::Quarantine, |at, other, kept| {
            facts += usize::from(other.outcome == outcome);
            bytes += kept.len();
            is_held |= at == position && other.outcome == outcome;
        });
        if is_held {
            return Ok(Ok(()));
        }
        if facts >= limits.quarantine_facts_max || bytes > limits.quarantine_bytes_max {
            return Ok(Err(QuarantineFull));
        }
        if !held.is_outbound {
            let event = Event::Quarantined(position, held.reason);
            host.raise(Alert {
                peer: link,
                role: Role::Receiver,
                event,
            })?;
        }
        self.key(Kind::Quarantine, position)
            .put_with(host, &Held { outcome, ..held }, fact)?;
        host.commit().map(Ok)
    }

    /// Appends a kept fact after all, under today's routes, and lets it out of the quarantine.
    pub fn retry(
        &self,
        host: &mut impl Host,
        routes: &Routes<'_, impl Peer>,
        (position, held): (Position, Held),
        fact: &[u8],
    ) -> Result<Appended, Refusal> {
        let fact = Fact::decode(fact)?;
        let (log, arrival) = if held.is_outbound {
            (routes.destination(&fact)?, Arrival::Moved)
        } else {
            (routes.route(&fact, Some(self.peer))?, Arrival::Local)
        };
        if host.artifacts(&fact) != Artifacts::Present {
            return Err(Refusal::MissingArtifact);
        }
        let mut intake = Intake::default();
        let appended = match arrival {
            Arrival::Moved => host.append(log, &fact, arrival)?,
            _ => intake.enter(host, routes, (log, &fact, arrival), core::iter::empty())?,
        };
        host.commit()?;
        intake.store(host, routes)?;
        self.close(
            host,
            position,
            Held {
                outcome: Outcome::Released,
                ..held
            },
        )?;
        host.commit()?;
        Ok(appended)
    }

    /// Lets out the facts that were unproven, and whose manifest or key has come since. `spare`
    /// holds any of them. Says whether it let any out.
    pub fn release_proven(
        &self,
        host: &mut impl Host,
        routes: &Routes<'_, impl Peer>,
        spare: &mut [u8],
    ) -> Result<bool, Refusal> {
        let all = Key::new(Kind::Quarantine, self.stream).and(self.peer);
        let (mut key, mut has_released) = (all.clone(), false);
        while let Some(next) = all.next_under(host.rows(), &key) {
            key = next;
            let mut kept = None;
            key.each(host.rows(), |_, held: Held, fact| {
                if (held.reason, held.outcome) == (Reason::Unproven, Outcome::Kept) {
                    spare[..fact.len()].copy_from_slice(fact);
                    kept = Some((held, fact.len()));
                }
            });
            if let Some((position, (held, bytes))) = key.rest(&all).zip(kept) {
                match self.retry(host, routes, (position, held), &spare[..bytes]) {
                    Err(refusal) if Reason::of(&refusal).is_none() => return Err(refusal),
                    retried => has_released |= retried.is_ok(),
                }
            }
        }
        Ok(has_released)
    }

    /// Stages the discarding of a kept fact.
    pub fn discard(
        &self,
        host: &mut impl Host,
        (position, held): (Position, Held),
    ) -> Result<(), StorageError> {
        self.close(
            host,
            position,
            Held {
                outcome: Outcome::Dropped,
                ..held
            },
        )
    }

    fn close(
        &self,
        host: &mut impl Host,
        position: Position,
        held: Held,
    ) -> Result<(), StorageError> {
        let key = self.key(Kind::Quarantine, position);
        if held.is_outbound {
            key.remove(host)
        } else {
            key.put(host, &held)
        }
    }
}
