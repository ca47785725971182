//! How far each copy of a fact has got. None of this says what anybody made of it.

use std::collections::HashMap;
use std::sync::Arc;

use bsfg_core::Offset;
use bsfg_core::position::Position;
use bsfg_core::zone::Limits;
use bsfg_core::zone::quarantine::{Held, Outcome, Quarantine};
use bsfg_core::zone::siding::{Discarded, is_siding, peer_of};
use bsfg_core::zone::state::{Cursor, Kind, Moved};
use bsfg_proto::trace::{State, Transport};
use bsfg_store::SharedLog;
use bsfg_zone::{Layout, Zone};
use itertools::Itertools;

use super::gather::Found;
use super::search::{Place, Search};

/// So many consumers are named; the rest are counted.
const NAMES_MAX: usize = 5;

pub struct Progress<'a> {
    zone: &'a Zone,
    layout: Arc<Layout>,
    search: &'a Search,
    logs: HashMap<usize, Marks>,
}

/// What the table says of one log.
#[derive(Default)]
struct Marks {
    consumers: Vec<(String, Offset)>,
    peer_cursor: Offset,
    moved: Moved,
    is_siding: bool,
    discarded: Vec<Discarded>,
    verdicts: HashMap<Position, Held>,
    /// Verdicts on facts before this may have been forgotten.
    verdicts_from: Offset,
}

impl<'a> Progress<'a> {
    pub fn new(zone: &'a Zone, search: &'a Search) -> Self {
        Self {
            zone,
            layout: zone.layout(),
            search,
            logs: HashMap::new(),
        }
    }

    /// One for each of the fact's places, in their order.
    pub fn of(&mut self, found: &Found) -> Vec<Transport> {
        let transport = |&place| match place {
            Place::Log {
                log,
                position,
                stamp,
            } => {
                let is_superseded = self.is_superseded(found, log, position.offset);
                let (shared, is_set_aside) = (self.search.log(log), self.is_set_aside(found, log));
                let marks = self
                    .logs
                    .entry(log)
                    .or_insert_with(|| Marks::read(self.zone, shared));
                let (place, (state, message)) = match &shared.peer {
                    None => ("inbox", marks.in_inbox(position.offset)),
                    Some(peer) if is_set_aside => (
                        "outbox",
                        (
                            State::Moved,
                            format!("set aside, since {peer} could not take it"),
                        ),
                    ),
                    Some(peer) => (
                        "outbox",
                        marks.in_outbox(peer_of(peer), position, is_superseded),
                    ),
                };
                let (peer, offset) = (
                    shared.peer.as_deref().map(|it| peer_of(it).into()),
                    position.offset.0,
                );
                Transport {
                    state,
                    message,
                    place: place.into(),
                    peer,
                    offset,
                    committed_at_unix_ms: stamp.committed_at_unix_ms,
                }
            }
            Place::Quarantine(index) => {
                let kept = self.search.quarantined(index);
                Transport {
                    state: State::Quarantined,
                    message: format!(
                        "quarantined here as {} ({})",
                        kept.id,
                        kept.held.reason.name()
                    ),
                    place: "quarantine".into(),
                    peer: Some(kept.peer.clone()),
                    offset: kept.position.offset.0,
                    committed_at_unix_ms: None,
                }
            }
        };
        found.places.iter().map(transport).collect()
    }

    /// Whether a siding of this outbox has a copy.
    fn is_set_aside(&self, found: &Found, log: usize) -> bool {
        let outbox = self.search.log(log).name().peer();
        found.places.iter().any(|place| {
            matches!(*place, Place::Log { log, .. }
                if is_siding(self.search.log(log).name())
                    && self.search.log(log).name().peer().map(peer_of) == outbox)
        })
    }

    /// Whether a copy was appended again, further on in its outbox or in the one that it belongs
    /// in today. The table remembers only an outbox's last move; this tells of the earlier ones.
    fn is_superseded(&self, found: &Found, log: usize, offset: Offset) -> bool {
        let is_misplaced = || {
            let stream = self.layout.stream(&found.stream);
            stream.is_ok_and(|stream| {
                self.layout.routes(stream).destination(&found.fact()).ok()
                    != Some(self.search.log(log).name().peer().map(peer_of).into())
            })
        };
        found.places.iter().any(|place| match *place {
            Place::Log {
                log: other,
                position,
                ..
            } if other == log => position.offset > offset,
            Place::Log { .. } => is_misplaced(),
            Place::Quarantine(_) => false,
        })
    }
}

impl Marks {
    fn read(zone: &Zone, log: &SharedLog) -> Self {
        let (rows, stream, mut marks) = (zone.rows(), &*log.stream, Self::default());
        Cursor::each(rows, stream, log.name(), |name, cursor| match name {
            "" => marks.peer_cursor = cursor.position.offset,
            _ => marks.consumers.push((name.into(), cursor.position.offset)),
        });
        // A verdict or a move is stored before the cursor passes it, and so is read after it.
        if let Some(peer) = log.peer.as_deref() {
            marks.moved = Moved::of(rows, stream, peer);
            marks.is_siding = is_siding(log.name());
            Discarded::each(rows, stream, peer, |run| marks.discarded.push(run));
            Quarantine { stream, peer }.each(rows, Kind::Verdict, |position, held, _| {
                marks.verdicts.insert(position, held);
            });
            if marks.verdicts.len() >= Limits::GATEWAY.verdicts_max {
                marks.verdicts_from = marks
                    .verdicts
                    .keys()
                    .map(|at| at.offset)
                    .min()
                    .unwrap_or_default();
            }
        }
        marks
    }

    fn in_inbox(&self, offset: Offset) -> (State, String) {
        let names = |has_confirmed: bool| {
            let consumers = self
                .consumers
                .iter()
                .filter(|(_, cursor)| (offset <= *cursor) == has_confirmed);
            let named = consumers
                .clone()
                .take(NAMES_MAX)
                .map(|(name, _)| name)
                .join(", ");
            match consumers.count().saturating_sub(NAMES_MAX) {
                0 => named,
                more => format!("{named} and {more} more"),
            }
        };
        match (&*names(false), &*names(true)) {
            ("", "") => (State::Unread, "unread: the inbox has no consumer".into()),
            ("", confirmed) => (State::Confirmed, format!("confirmed by {confirmed}")),
            (unread, "") => (State::Unread, format!("unread by {unread}")),
            (unread, confirmed) => (
                State::Unread,
                format!("unread by {unread}; confirmed by {confirmed}"),
            ),
        }
    }

    fn in_outbox(&self, peer: &str, position: Position, is_superseded: bool) -> (State, String) {
        let offset = position.offset;
        let is_passed = offset <= self.peer_cursor;
        match self
            .verdicts
            .get(&position)
            .map(|held| (held.outcome, held.reason.name()))
        {
            Some((Outcome::Kept, why)) => {
                (State::Quarantined, format!("quarantined in {peer} ({why})"))
            }
            Some((Outcome::Returned, why)) => {
                (State::Quarantined, format!("returned by {peer} ({why})"))
            }
            Some((Outcome::Dropped, why)) => (
                State::Dropped,
                format!("quarantined in {peer} ({why}), and dropped by an operator"),
            ),
            _ if self.moved.skips(offset.previous()).is_some() || (is_passed && is_superseded) => {
                (State::Moved, "moved when routes changed".into())
            }
            _ if (self.discarded.iter())
                .any(|run| run.after < offset && offset <= run.through.offset) =>
            {
                (
                    State::Dropped,
                    format!("held for {peer}, and dropped by an operator"),
                )
            }
            _ if !is_passed && self.is_siding => (
                State::Waiting,
                format!("held until {peer} can take it; see `bsfg hold list`"),
            ),
            _ if !is_passed => (State::Waiting, format!("waiting for {peer}")),
            _ if offset < self.verdicts_from => (
                State::Unknown,
                format!(
                    "reached {peer}, which has quarantined too many facts to tell whether it is one"
                ),
            ),
            _ => (State::Committed, format!("committed in {peer}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fact_older_than_every_remembered_verdict_is_not_called_committed() {
        let marks = Marks {
            peer_cursor: Offset(9),
            verdicts_from: Offset(5),
            ..Marks::default()
        };
        let states = [4, 6, 9, 10].map(|offset| {
            let position = Position {
                offset: Offset(offset),
                ..Position::ORIGIN
            };
            marks.in_outbox("B", position, false).0
        });
        use State::{Committed, Unknown, Waiting};
        assert!(matches!(states, [Unknown, Committed, Committed, Waiting]));
    }
}
