//! Tells a source which of its facts were quarantined, before it hears of any confirmation that
//! covers them.

use super::{
    message::{Malformed, Verdict},
    page::{Entries, PageWriter},
};
use crate::{
    log::{Standing, standing},
    position::Position,
    route::{LogName, PeerKind},
    storage::StorageError,
    zone::{
        Alert, Event, Host, Role,
        quarantine::{Held, Outcome, Quarantine, Reason},
        siding::{self, SIDINGS_MAX},
        state::{Kind, Pulled},
    },
};

impl Verdict {
    fn held(&self) -> Held {
        Held {
            reason: self.reason,
            outcome: self.outcome,
            is_outbound: false,
        }
    }
}

/// At the receiver: writes as many of a link's verdicts as fit, after the first `told`. A peer has
/// one quarantine, in which the link with a siding answers for the facts of that log. The source knows
/// every reason if it `is_current`.
pub(super) fn tell(
    host: &impl Host,
    (stream, link): (&str, &str),
    (told, is_current): (usize, bool),
    out: &mut PageWriter<'_>,
) {
    let (mut seen, mut peer, mut own, mut sidings) = (0, link, None, None);
    if host.limits().is_gateway {
        (peer, own) = siding::split(link);
        let mut is_empty = true;
        Quarantine { stream, peer }.each(host.rows(), Kind::Quarantine, |_, _, _| is_empty = false);
        if is_empty {
            return;
        }
        let pulled = |slot| Pulled::of(host.rows(), stream, &siding::name(peer, slot as u8));
        let logs: [_; SIDINGS_MAX as usize] = core::array::from_fn(|it| pulled(it).position.log);
        sidings = Some(logs);
    }
    Quarantine { stream, peer }.each(host.rows(), Kind::Quarantine, |position, held, _| {
        let slot = (sidings.iter().flatten()).position(|&log| log == position.log);
        let is_ours = !held.is_outbound && slot == own.map(usize::from);
        seen += usize::from(is_ours);
        if is_ours && seen > told {
            out.push(&Verdict {
                position,
                reason: match held.reason {
                    Reason::Unproven if !is_current => Reason::Forbidden,
                    reason => reason,
                },
                outcome: held.outcome,
            });
        }
    });
}

/// At the receiver: forgets the final verdicts that the source has noted, and counts the others.
pub(super) fn forget(
    host: &mut impl Host,
    quarantine: Quarantine<'_>,
    noted: &[u8],
) -> Result<usize, StorageError> {
    let mut kept = 0;
    for verdict in Entries::<Verdict>::new(noted).flatten() {
        let key = quarantine.key(Kind::Quarantine, verdict.position);
        let outcome = key.get(host.rows()).map(|held: Held| held.outcome);
        if verdict.outcome != Outcome::Kept && outcome == Some(verdict.outcome) {
            key.remove(host)?;
        } else {
            kept += 1;
        }
    }
    host.commit().map(|()| kept)
}

pub(super) fn check(verdicts: &[u8]) -> Result<(), Malformed> {
    Entries::<Verdict>::new(verdicts).try_for_each(|verdict| verdict.map(drop))
}

/// At the source: durably notes the verdicts. `spare` holds a fact that a device returns.
pub(super) fn note(
    host: &mut impl Host,
    quarantine: Quarantine<'_>,
    kind: PeerKind,
    verdicts: &[u8],
    spare: &mut [u8],
) -> Result<(), StorageError> {
    let log = LogName::Outbox(quarantine.peer);
    for verdict in Entries::<Verdict>::new(verdicts).flatten() {
        let key = quarantine.key(Kind::Verdict, verdict.position);
        let before: Option<Held> = key.get(host.rows());
        if before == Some(verdict.held())
            || host.read(log, |reader| standing(reader, verdict.position))? == Standing::Foreign
        {
            continue;
        }
        if verdict.outcome == Outcome::Released {
            if before.is_some() {
                key.remove(host)?;
                host.commit()?;
            }
            continue;
        }
        if before.is_none() {
            if verdict.outcome == Outcome::Returned && kind == PeerKind::Device {
                take_back(host, quarantine, verdict, spare)?;
            }
            if !make_room(host, quarantine, verdict.position)? {
                continue;
            }
            let event = Event::Quarantined(verdict.position, verdict.reason);
            host.raise(Alert {
                peer: quarantine.peer,
                role: Role::Source,
                event,
            })?;
        }
        key.put(host, &verdict.held())?;
        host.commit()?;
    }
    Ok(())
}

/// Keeps a fact that a device has returned, in this zone's own quarantine.
fn take_back(
    host: &mut impl Host,
    quarantine: Quarantine<'_>,
    verdict: Verdict,
    spare: &mut [u8],
) -> Result<(), StorageError> {
    let fact_bytes = host.read(LogName::Outbox(quarantine.peer), |reader| {
        reader.copy_at(verdict.position.offset, spare)
    })?;
    let held = Held {
        outcome: Outcome::Kept,
        is_outbound: true,
        ..verdict.held()
    };
    let outcome = quarantine.hold(
        host,
        (quarantine.peer, verdict.position),
        held,
        &spare[..fact_bytes],
    )?;
    outcome.map_err(|_| StorageError::Failed)
}

/// Forgets the oldest verdict if there are too many, and says whether one for `new` is wanted. An
/// older one has been noted and forgotten already, and must not cost a write on every connect.
fn make_room(
    host: &mut impl Host,
    quarantine: Quarantine<'_>,
    new: Position,
) -> Result<bool, StorageError> {
    let age = |position: Position| (position.log == new.log, position.offset);
    let (mut count, mut oldest) = (0, None::<Position>);
    quarantine.each(host.rows(), Kind::Verdict, |position, _, _| {
        count += 1;
        oldest = oldest
            .filter(|&oldest| age(oldest) < age(position))
            .or(Some(position));
    });
    match oldest {
        Some(oldest) if count >= host.limits().verdicts_max => {
            if age(new) < age(oldest) {
                return Ok(false);
            }
            quarantine.key(Kind::Verdict, oldest).remove(host)?;
            host.commit().map(|()| true)
        }
        _ => Ok(true),
    }
}
