//! Commits what a source sends, in the one order that survives a crash at any step: facts,
//! quarantined facts and gaps; then the position. Only that position is ever confirmed.

use super::{
    message::Malformed,
    page::{Entries, Entry},
};
use crate::{
    Refusal,
    fact::{FACT_BYTES_MAX, Fact},
    journal::PulledFrom,
    log::Arrival,
    position::{Gap, LogId, Offset, Position},
    route::{LogName, Peer, PeerKind, Routes},
    storage::StorageError,
    zone::{
        Alert, Artifacts, Event, Host, Intake, Role,
        damage::Replay,
        quarantine::{Held, Outcome, Quarantine, Reason},
        siding::Serial,
        state::{Key, Kind, Pulled},
        witness,
    },
};

/// Why this zone is not pulling. It tries again by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    LogFull,
    QuarantineFull,
    StorageFailed,
    /// The next fact's flow has no route here, or may not take it.
    Misrouted,
    NoRoomForArtifacts,
}

/// Why a page was not committed to its end.
pub(super) enum Stop {
    Paused(Pause),
    AwaitingArtifacts,
    Malformed,
}

impl From<StorageError> for Stop {
    fn from(_: StorageError) -> Self {
        Self::Paused(Pause::StorageFailed)
    }
}

impl From<Malformed> for Stop {
    fn from(_: Malformed) -> Self {
        Self::Malformed
    }
}

pub(super) struct Receiver<'a, H, P> {
    pub host: &'a mut H,
    pub routes: &'a Routes<'a, P>,
    pub peer: &'a str,
    /// The peer's name, or that of one of its sidings.
    pub link: &'a str,
    /// Whether the source can set a flow aside.
    pub can_hold: bool,
    /// Whether a flow without a route waits at its source, and so is not quarantined.
    pub holds_misrouted: bool,
    /// Of the last facts that the source set aside, until it is stored.
    pub serial: Option<Serial>,
    /// As it is stored, unless it `is_ahead`.
    pub pulled: &'a mut Pulled,
    pub is_ahead: bool,
    /// Whether the position may be left ahead, if the page brings no other change to the table.
    pub may_defer: bool,
    pub has_quarantined: bool,
    pub fed: Fed,
    pub intake: &'a mut Intake,
}

/// The logs that have been given facts since the position was stored. Past 128 of them it errs
/// towards more, which costs only a row.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Fed(u128);

impl Fed {
    pub const ALL: Self = Self(u128::MAX);

    /// The stream's logs, each with its bit.
    fn logs<'a, P: Peer>(routes: &Routes<'a, P>) -> impl Iterator<Item = (LogName<'a>, u128)> {
        let outboxes = routes.peers.iter().map(|peer| LogName::Outbox(peer.zone()));
        let logs = [LogName::Inbox].into_iter().chain(outboxes);
        logs.zip(0..)
            .map(|(log, index)| (log, 1u128.rotate_left(index)))
    }
}

impl<H: Host, P: Peer> Receiver<'_, H, P> {
    fn is_unstored(&self, position: Position) -> bool {
        position != self.pulled.position || (self.host.limits().is_gateway && self.is_ahead)
    }

    /// Takes the source's word for where the link goes on from.
    pub fn start_at(
        &mut self,
        start: Position,
        is_mismatch: bool,
        gap: Option<Gap>,
    ) -> Result<(), Stop> {
        let before = *self.pulled;
        let mismatch = is_mismatch.then_some(Event::HistoryMismatch(before.position));
        for event in mismatch.into_iter().chain(gap.map(Event::Gap)) {
            self.raise(event)?;
        }
        if is_mismatch && self.host.limits().is_gateway {
            // They name offsets of another history, and all that the source retains comes anyway.
            Replay::prefix(self.routes.stream, self.link).remove_all(self.host)?;
        }
        let starts_over = is_mismatch || start.offset < before.position.offset;
        let pulled = Pulled {
            position: start,
            epoch: before.epoch.wrapping_add(starts_over.into()),
        };
        self.store(pulled)?;
        // Only now, since it may be all that showed the mismatch.
        if is_mismatch && self.can_hold {
            self.serial_key().remove(self.host)?;
            self.host.commit()?;
        }
        Ok(())
    }

    fn serial_key(&self) -> Key {
        Key::new(Kind::AsidePulled, self.routes.stream).and(self.link)
    }

    /// Notes that the source has nothing more, and so can send nothing again. Facts committed just
    /// before a crash would otherwise wait, untrimmed, for offsets that a restored source has lost.
    /// A device spares its flash: its inbox has one source, whose next fact says as much.
    pub fn advance_epoch(&mut self) -> Result<(), StorageError> {
        let mut peers = self.routes.peers.iter();
        if peers.any(|peer| peer.kind() == PeerKind::Upstream) {
            return Ok(());
        }
        self.store(Pulled {
            epoch: self.pulled.epoch.wrapping_add(1),
            ..*self.pulled
        })
    }

    /// Commits as much of a page as can be, passing over what is committed already.
    pub fn commit_page(
        &mut self,
        log: LogId,
        mut after: Offset,
        entries: &[u8],
    ) -> Result<(), Stop> {
        let mut reached = self.pulled.position;
        let mut rest = Entries::<Entry<'_>>::new(entries);
        let mut entries = core::iter::from_fn(|| Some((rest.next()?, rest.clone())));
        let taken = entries.try_for_each(|(entry, ahead)| {
            let entry = entry?;
            let end = entry.end(log, after);
            if end.offset <= after {
                return Err(Stop::Malformed);
            }
            if end.offset > reached.offset {
                match self.take((entry, ahead.clone()), after, end) {
                    // Storing the position may release the very facts that fill the log.
                    Err(Stop::Paused(Pause::LogFull)) if self.is_unstored(reached) => {
                        self.advance(reached)?;
                        self.take((entry, ahead), after, end)
                    }
                    taken => taken,
                }?;
                reached = end;
            }
            after = end.offset;
            Ok(())
        });
        if self.host.limits().is_gateway
            && self.may_defer
            && taken.is_ok()
            && !self.has_quarantined
            && self.intake.is_idle()
        {
            self.host.commit()?;
            (self.pulled.position, self.is_ahead) = (reached, true);
        } else if !matches!(taken, Err(Stop::Paused(Pause::StorageFailed))) {
            // After a failure some of what was staged may be lost, whatever a later commit says.
            self.advance(reached)?;
        }
        taken
    }

    fn take<'e>(
        &mut self,
        (entry, ahead): (Entry<'e>, Entries<'e, Entry<'e>>),
        after: Offset,
        end: Position,
    ) -> Result<(), Stop> {
        let fact = match entry {
            Entry::Fact { fact, .. } | Entry::Redelivered { fact, .. } => fact,
            Entry::Gap { last, reason, .. } => {
                return Ok(self.raise(Event::Gap(Gap {
                    first: after.next(),
                    last,
                    reason,
                }))?);
            }
            Entry::Moved { .. } => return Ok(()),
            Entry::SetAside { serial, .. } if self.can_hold => {
                self.serial = Some(serial);
                return Ok(());
            }
            Entry::SetAside { .. } => return Err(Stop::Malformed),
        };
        let via = PulledFrom {
            link: Pulled::link(self.link),
            epoch: self.pulled.epoch,
            offset: end.offset,
            is_redelivered: matches!(entry, Entry::Redelivered { .. }),
        };
        let ahead = ahead.map_while(|entry| Fact::decode(entry.ok()?.fact()?).ok());
        let refusal = match self.append(fact, via, ahead) {
            Ok(Artifacts::Present) => return Ok(()),
            Ok(Artifacts::Absent) => return Err(Stop::AwaitingArtifacts),
            Ok(Artifacts::NoRoom) => return Err(Stop::Paused(Pause::NoRoomForArtifacts)),
            Err(refusal) if self.holds_misrouted && Reason::is_of_flow(&refusal) => {
                return Err(Stop::Paused(Pause::Misrouted));
            }
            Ok(Artifacts::Lost) => Refusal::MissingArtifact,
            Err(refusal) => refusal,
        };
        let reason = Reason::of(&refusal).ok_or(Stop::Paused(match refusal {
            Refusal::StreamFull(_) => Pause::LogFull,
            _ => Pause::StorageFailed,
        }))?;
        self.has_quarantined = true;
        let held = Held {
            reason,
            outcome: Outcome::Kept,
            is_outbound: false,
        };
        let quarantine = Quarantine {
            stream: self.routes.stream,
            peer: self.peer,
        };
        // No row can hold more than a fact, and no retry could make a fact of it.
        let fact = if fact.len() > FACT_BYTES_MAX {
            &[]
        } else {
            fact
        };
        quarantine
            .hold(self.host, (self.link, end), held, fact)?
            .map_err(|_| Stop::Paused(Pause::QuarantineFull))
    }

    /// Stages a fact, if its artifacts are present.
    fn append<'e>(
        &mut self,
        fact: &'e [u8],
        via: PulledFrom,
        ahead: impl Iterator<Item = Fact<'e>>,
    ) -> Result<Artifacts, Refusal> {
        let fact = Fact::decode(fact)?;
        let log = match self.routes.route(&fact, Some(self.peer)) {
            Err(refusal) if self.holds_misrouted && Reason::is_of_flow(&refusal) => {
                return match self.has_already(&fact)? {
                    true => Ok(Artifacts::Present),
                    false => Err(refusal),
                };
            }
            log => log,
        };
        // Even for a fact that is bound for the quarantine: its source may not keep them for a retry.
        let artifacts = self.host.artifacts(&fact);
        let may_hold = self.host.limits().is_gateway && self.can_hold;
        if may_hold && artifacts == Artifacts::NoRoom && self.has_already(&fact)? {
            return Ok(Artifacts::Present);
        } else if matches!(artifacts, Artifacts::Absent | Artifacts::NoRoom) {
            return Ok(artifacts);
        }
        let log = log?;
        if artifacts == Artifacts::Present {
            let entering = (log, &fact, Arrival::Pulled(via));
            (self.intake).enter(self.host, self.routes, entering, ahead)?;
            let fed = Fed::logs(self.routes).find(|(other, _)| *other == log);
            self.fed.0 |= fed.map_or(0, |(_, bit)| bit);
        }
        Ok(artifacts)
    }

    /// It may have been committed just before a crash, under other routes or with artifacts that are
    /// since lost. Were it set aside, it could come again when its first copy has been trimmed.
    fn has_already(&mut self, fact: &Fact<'_>) -> Result<bool, Refusal> {
        let Ok(log) = self.routes.destination(fact) else {
            return Ok(false);
        };
        match self.host.append(log, fact, Arrival::Repeated) {
            Err(Refusal::StorageFailed) => Err(Refusal::StorageFailed),
            known => Ok(known.is_ok()),
        }
    }

    fn raise(&mut self, event: Event) -> Result<(), StorageError> {
        self.host.raise(Alert {
            peer: self.link,
            role: Role::Receiver,
            event,
        })
    }

    pub fn advance(&mut self, position: Position) -> Result<(), StorageError> {
        self.store(Pulled {
            position,
            ..*self.pulled
        })
    }

    fn store(&mut self, pulled: Pulled) -> Result<(), StorageError> {
        self.host.commit()?;
        self.intake.store(self.host, self.routes)?;
        self.note_fed(pulled.position.offset)?;
        let key = Pulled::key(self.routes.stream, self.link);
        if let Some(serial) = self.serial.take() {
            self.serial_key().put(self.host, &serial)?;
        }
        if key.get(self.host.rows()) != Some(pulled) {
            key.put(self.host, &pulled)?;
        }
        self.host.commit()?;
        (*self.pulled, self.is_ahead, self.may_defer) = (pulled, false, false);
        Ok(())
    }

    /// Stages what healing needs of the logs that a position covers: that they reached so far, and
    /// that this link fed them.
    fn note_fed(&mut self, through: Offset) -> Result<(), StorageError> {
        let (stream, Fed(fed)) = (self.routes.stream, core::mem::take(&mut self.fed));
        let mut peers = self.routes.peers.iter();
        let can_replay =
            peers.any(|peer| peer.zone() == self.peer && peer.kind() == PeerKind::Gateway);
        for (log, _) in Fed::logs(self.routes).filter(|(_, bit)| fed & bit != 0) {
            // A log that only shares its bit with one that was fed may not even exist.
            if self.host.view(log).is_err() {
                continue;
            }
            witness::note(self.host, stream, log)?;
            if can_replay {
                Key::of_log(Kind::Fed, stream, log)
                    .and(self.link)
                    .put(self.host, &through)?;
            }
        }
        Ok(())
    }
}
