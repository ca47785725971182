//! Sends facts a second time, to a gateway that has lost them to damage. It runs beside the link's
//! ordinary pages, and moves neither the cursor nor the position.

use core::iter::empty;

use super::{
    Pause, divert,
    message::{Body, Message, Reply},
    page::{Entries, Entry, PageWriter},
    receive::Stop,
};
use crate::{
    Refusal, evidence,
    fact::Fact,
    log::{Appended, Arrival},
    position::Offset,
    route::{LogName, Peer, Routes},
    storage::StorageError,
    zone::{
        Artifacts, Host, Intake,
        damage::{self, Replay},
        quarantine::Quarantine,
        siding::{Sidings, peer_of},
        state::{Kind, Moved},
        witness,
    },
};

/// At the source: writes the reply to `out`, and gives its length.
pub(super) fn serve(
    host: &mut impl Host,
    (stream, peer): (&str, &str),
    session: u32,
    (after, through, bytes_max): (Offset, Offset, u32),
    out: &mut [u8],
) -> Result<usize, StorageError> {
    let (log, moved) = (LogName::Outbox(peer), Moved::of(host.rows(), stream, peer));
    let head = host.view(log)?.head();
    // A fact that the receiver quarantined was never in its log, and may since have been dropped.
    let (mut last, mut is_quarantined) = (through.min(head.offset), false);
    Quarantine { stream, peer }.each(host.rows(), Kind::Verdict, |position, _, _| {
        if position.log == head.log && position.offset > after {
            last = last.min(position.offset.previous());
            is_quarantined |= position.offset == after.next();
        }
    });
    let body = Body::Reply(Reply::Replayed { after });
    let header = Message { session, body }.encode(out);
    let (bytes, gap) = host.read(log, |reader| {
        let (mut page, mut gap) = (
            PageWriter::new(&mut out[header..], bytes_max as usize),
            None,
        );
        if is_quarantined {
            page.push(&Entry::Moved { last: after.next() });
        } else if after < last {
            page.fill_around(reader, moved, (after, last), &mut gap)?;
        }
        Ok((page.len(), gap))
    })?;
    gap.map_or(Ok(()), |gap| damage::note(host, (stream, log), gap))?;
    let page = &mut out[header..header + bytes];
    Ok(header
        + match host.has_sidings() {
            true => divert::omit(host, Sidings { stream, peer }, page, after),
            false => bytes,
        })
}

/// At the receiver: commits the facts that belong in the damaged log, and then how far it has got.
/// What the source no longer has stays the gap that was reported.
pub(super) fn commit<P: Peer>(
    host: &mut impl Host,
    (routes, peer): (&Routes<'_, P>, &str),
    mut after: Offset,
    entries: &[u8],
) -> Result<(), Stop> {
    let next = Replay::next(host.rows(), routes.stream, peer);
    let Some((key, replay)) = next.filter(|(_, replay)| replay.after == after) else {
        return Ok(());
    };
    let (log, mut has_appended) = (Replay::log(&key, routes.stream, peer), false);
    let (mut intake, sender) = (Intake::default(), Some(peer_of(peer)));
    let taken = Entries::<Entry<'_>>::new(entries).try_for_each(|entry| {
        let entry = entry?;
        let last = entry.last(after);
        if last <= after {
            return Err(Stop::Malformed);
        }
        if let Entry::Fact { fact, .. } = entry
            && last <= replay.through
            && let Ok(fact) = Fact::decode(fact)
            && let flow = (fact.from_zone(), fact.to_zone())
            && let is_wanted = last > replay.manifests_through
            && match evidence::facts_listed(&fact) {
                // Where its flow ends, a manifest takes no place in the log.
                Some(_) if routes.ends_in(log) => routes.route_flow(flow, sender).ok() == Some(log),
                _ => is_wanted && routes.route(&fact, sender).ok() == Some(log),
            }
        {
            match host.artifacts(&fact) {
                Artifacts::Absent | Artifacts::NoRoom => return Err(Stop::AwaitingArtifacts),
                Artifacts::Present if !replay.is_for_artifacts => {
                    let entering = (log, &fact, Arrival::Healed);
                    let appended = intake.enter(host, routes, entering, empty());
                    if matches!(appended, Err(Refusal::Unproven))
                        && awaits_manifests(host, routes.stream, peer)
                    {
                        // It is asked for again after a pause, as when there is no room for it.
                        return Err(Stop::Paused(Pause::LogFull));
                    }
                    has_appended |= is_in(appended)?
                }
                Artifacts::Present | Artifacts::Lost => {}
            }
        }
        after = last;
        Ok(())
    });
    if matches!(taken, Err(Stop::Paused(Pause::StorageFailed))) {
        return taken;
    }
    host.commit()?;
    intake.store(host, routes)?;
    if has_appended {
        witness::note(host, routes.stream, log)?;
    }
    if entries.is_empty() || after >= replay.through {
        key.remove(host)?;
    } else if after > replay.after {
        key.put(host, &Replay { after, ..replay })?;
    }
    host.commit()?;
    taken
}

/// A flow can be set aside between a manifest and its facts. The manifest then comes again with the
/// replay of the peer's own outbox, which never waits for a siding's.
fn awaits_manifests(host: &impl Host, stream: &str, link: &str) -> bool {
    link != peer_of(link) && Replay::next(host.rows(), stream, peer_of(link)).is_some()
}

fn is_in(appended: Result<Appended, Refusal>) -> Result<bool, Stop> {
    match appended {
        Err(Refusal::StreamFull(_)) => Err(Stop::Paused(Pause::LogFull)),
        Err(Refusal::StorageFailed) => Err(Stop::Paused(Pause::StorageFailed)),
        appended => Ok(appended.is_ok()),
    }
}
