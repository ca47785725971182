//! Moves waiting facts to their new outboxes when routes change.
//!
//! If any must move, all that wait in that outbox are appended again, each to where it belongs
//! now, so that their order holds. Only then is the old run marked as moved, and passed over. A
//! crash in between leaves second copies, which the next zone absorbs. Nothing else may append to
//! the stream meanwhile.

use super::{
    Alert, Event, Host, Role, damage, siding,
    state::{Cursor, Moved, waiting_after},
    witness,
};
use crate::{
    Refusal, evidence,
    fact::Fact,
    log::{Arrival, stored_fact},
    position::{Gap, Offset},
    route::{LogName, Peer, Routes},
    storage::StorageError,
    zone::page::{Entries, Entry, PageWriter},
};

/// What some routes would do with the facts that wait in one outbox.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Survey {
    /// They belong in another outbox.
    pub moving: u64,
    /// They have no route any more.
    pub stranded: u64,
}

pub fn survey(
    host: &mut impl Host,
    routes: &Routes<'_, impl Peer>,
    peer: &str,
) -> Result<Survey, StorageError> {
    let (log, after) = (
        LogName::Outbox(peer),
        waiting_after(host.rows(), routes.stream, peer),
    );
    let outbox = LogName::Outbox(siding::peer_of(peer));
    host.read(log, |reader| {
        let mut survey = Survey::default();
        reader.seek(after);
        while let Some(item) = reader.next_item()? {
            match stored_fact(&item).map(|fact| routes.destination(&fact)) {
                Some(Ok(destination)) if destination != outbox => survey.moving += 1,
                Some(Err(_)) => survey.stranded += 1,
                _ => {}
            }
        }
        Ok(survey)
    })
}

/// Moves what must move out of the outbox to `peer`; stranded facts stay in it. `buffer` holds
/// one page of any size that fits the largest fact.
pub fn reroute(
    host: &mut impl Host,
    routes: &Routes<'_, impl Peer>,
    peer: &str,
    buffer: &mut [u8],
) -> Result<Survey, Refusal> {
    let survey = survey(host, routes, peer)?;
    if survey.moving == 0 {
        return Ok(survey);
    }
    let log = LogName::Outbox(peer);
    let through = host.read(log, |reader| Ok(reader.view().head()))?;
    let sent = waiting_after(host.rows(), routes.stream, peer);
    // The manifest of the first waiting facts may have been sent already. It goes with them again.
    let lead = Offset(sent.0.saturating_sub(evidence::FACTS_MAX as u64));
    let mut reached = sent.min(lead.max(host.view(log)?.base().offset));
    while reached < through.offset {
        let mut gap = None;
        let page_bytes = host.read(log, |reader| {
            reader.seek(reached);
            let mut page = PageWriter::new(buffer, usize::MAX);
            gap = None;
            let last = if reached < sent { sent } else { through.offset };
            page.fill(reader, reached, last, &mut gap)?;
            Ok(page.len())
        })?;
        if let Some(gap) = gap {
            damage::note(host, (routes.stream, log), gap)?;
        }
        if page_bytes == 0 {
            return Err(Refusal::StorageFailed);
        }
        for entry in Entries::<Entry<'_>>::new(&buffer[..page_bytes]).flatten() {
            let after = reached;
            reached = entry.last(after);
            let listed = || evidence::facts_listed(&Fact::decode_stored(entry.fact()?).ok()?);
            if reached <= sent && listed().is_none_or(|facts| facts <= sent.since(reached)) {
                continue;
            }
            match entry {
                Entry::Fact { fact, .. } | Entry::Redelivered { fact, .. } => {
                    let fact = Fact::decode_stored(fact)?;
                    let elsewhere = (routes.destination(&fact).ok())
                        .filter(|other| other.peer() != Some(siding::peer_of(peer)));
                    host.append(elsewhere.unwrap_or(log), &fact, Arrival::Moved)?;
                }
                Entry::Gap { reason, .. } => {
                    let gap = Gap {
                        first: after.next(),
                        last: reached,
                        reason,
                    };
                    let event = Event::Gap(gap);
                    host.raise(Alert {
                        peer,
                        role: Role::Source,
                        event,
                    })?;
                }
                Entry::Moved { .. } | Entry::SetAside { .. } => {}
            }
        }
        host.commit()?;
    }
    let after = Cursor::of_peer(host.rows(), routes.stream, peer)
        .position
        .offset;
    // The copies are the only ones that will be sent, so their loss must show.
    let peers = routes
        .peers
        .iter()
        .filter(|peer| peer.carries(routes.stream));
    for name in peers.map(Peer::zone).chain([peer]) {
        // One that cannot be read has been given no copy.
        if host.view(LogName::Outbox(name)).is_ok() {
            witness::note(host, routes.stream, LogName::Outbox(name))?;
        }
    }
    Moved::key(routes.stream, peer).put(host, &Moved { after, through })?;
    host.commit()?;
    Ok(survey)
}
