//! The origin's side: writes a manifest ahead of each run of a flow's facts.

use heapless::Vec;

use super::{
    MANIFEST_BYTES_MAX, Manifest,
    chain::{Chain, resume},
    manifest::Listing,
};
use crate::{
    Refusal,
    fact::Fact,
    log::{Appended, Arrival, RUN_BYTES_MAX},
    route::{LogName, Peer, Routes, lies_in},
    zone::{Host, siding, siding::Flow},
};

/// What a record takes in a log besides its fact, at most.
const FRAMING_BYTES: usize = 72;
/// So many facts are looked for in the log at once.
const GROUP_FACTS: usize = u32::BITS as usize;

#[derive(Default)]
pub struct Signer {
    /// How many of the facts that were shown as coming next are listed already.
    covered: usize,
    /// The log has had no room for a whole run, so each fact is tried by itself.
    is_cramped: bool,
}

impl Signer {
    /// Whether the next fact is listed already, and so must be entered whatever else holds.
    pub fn is_covering(&self) -> bool {
        self.covered > 0
    }

    /// Stages a fact behind a manifest that lists it. There is no answer for one that is not to be
    /// signed. The caller must enter the facts that are `ahead` next, while it [is covering](Self::is_covering).
    pub fn enter<'f>(
        &mut self,
        host: &mut impl Host,
        routes: &Routes<'_, impl Peer>,
        (log, fact, arrival): (LogName<'_>, &Fact<'f>, Arrival),
        ahead: impl Iterator<Item = Fact<'f>>,
    ) -> Option<Result<Appended, Refusal>> {
        if !self.is_covering() {
            let flow = (fact.from_zone(), fact.to_zone());
            if !is_signed(host, routes, log, flow) || Manifest::of(fact).is_some() {
                return None;
            }
            // That is also the lock, without which a duplicate could come in behind the search.
            host.chains()?;
            match host.append(log, fact, Arrival::Repeated) {
                Err(Refusal::StreamFull(_)) => {}
                known => return Some(known),
            }
            match self.sign(host, routes, (log, fact, arrival), ahead) {
                Ok(facts) => self.covered = facts,
                Err(refusal) => return Some(Err(refusal)),
            }
        }
        let appended = host.append(log, fact, Arrival::Settled(arrival.via()));
        self.covered = appended.as_ref().map_or(0, |_| self.covered - 1);
        Some(appended)
    }

    /// Stages the manifest of a new fact and of as many after it as nothing can turn away.
    fn sign<'f>(
        &mut self,
        host: &mut impl Host,
        routes: &Routes<'_, impl Peer>,
        (log, first, arrival): (LogName<'_>, &Fact<'f>, Arrival),
        ahead: impl Iterator<Item = Fact<'f>>,
    ) -> Result<usize, Refusal> {
        resume(host, routes, log)?;
        let keys = host.keys().ok_or(Refusal::StorageFailed)?;
        let seed = (host.leaf_ahead(first)).map_or_else(|| keys.random(), |leaf| leaf.seed);
        let (mut listing, flow) = (Listing::new(seed), flow_of(first));
        // A fact with artifacts goes alone, since they leave the disk with its segment.
        let is_plain = |fact: &Fact<'_>| fact.artifacts().len() == 0 && fact.evidence().is_none();
        let followers = match is_plain(first) && !self.is_cramped {
            true => keys.facts_max() - 1,
            false => 0,
        };
        listing.push(host, first);
        let ahead = (ahead.take(followers)).take_while(|fact| {
            flow_of(fact) == flow && is_plain(fact) && fact.check_validity().is_ok()
        });
        let bytes = list_new(host, log, &mut listing, (cost(first), ahead))?;
        match issue(host, routes, (log, flow, arrival), (Some(&listing), bytes)) {
            Err(Refusal::StreamFull(_)) if listing.len() > 1 => {
                self.is_cramped = true;
                self.sign(host, routes, (log, first, arrival), core::iter::empty())
            }
            issued => issued.map(|()| listing.len()),
        }
    }
}

/// Lists `facts` until one is in the log already or does not fit. Gives the run's `bytes` then.
fn list_new<'f>(
    host: &mut impl Host,
    log: LogName<'_>,
    listing: &mut Listing<'f>,
    (mut bytes, mut facts): (usize, impl Iterator<Item = Fact<'f>>),
) -> Result<usize, Refusal> {
    loop {
        let group: Vec<_, GROUP_FACTS> = facts.by_ref().take(GROUP_FACTS).collect();
        let keys: Vec<_, GROUP_FACTS> = group.iter().map(Fact::key).collect();
        let lacked = host.lacks(log, &keys);
        for (bit, fact) in group.iter().enumerate() {
            if bytes + fact.as_bytes().len() > RUN_BYTES_MAX {
                return Ok(bytes);
            }
            if lacked >> bit & 1 == 0 {
                match host.append(log, fact, Arrival::Repeated) {
                    Err(Refusal::StreamFull(_)) => {}
                    Err(Refusal::StorageFailed) => return Err(Refusal::StorageFailed),
                    _ => return Ok(bytes),
                }
            }
            if !listing.push(host, fact) {
                return Ok(bytes);
            }
            bytes += cost(fact);
        }
        if !group.is_full() {
            return Ok(bytes);
        }
    }
}

fn cost(fact: &Fact<'_>) -> usize {
    fact.as_bytes().len() + FRAMING_BYTES
}

fn flow_of<'f>(fact: &Fact<'f>) -> Flow<'f> {
    (fact.from_zone(), fact.to_zone())
}

/// A gateway signs for the zones that lie in it, its devices among them, what leaves for another gateway.
pub(super) fn is_signed(
    host: &impl Host,
    routes: &Routes<'_, impl Peer>,
    log: LogName<'_>,
    (from, to): Flow<'_>,
) -> bool {
    host.keys().is_some_and(|keys| keys.signs_for(to))
        && lies_in(from, routes.zone)
        && !routes.ends_in(log)
}

/// Stages a manifest, once the log has room for it and for `bytes` of facts that come as `arrival` does.
pub(super) fn issue(
    host: &mut impl Host,
    routes: &Routes<'_, impl Peer>,
    (log, flow, arrival): (LogName<'_>, Flow<'_>, Arrival),
    (listing, bytes): (Option<&Listing<'_>>, usize),
) -> Result<(), Refusal> {
    let key = Chain::key(routes.stream, flow);
    let chain = Chain::recall(host, &key).unwrap_or_default();
    let keys = host.keys().ok_or(Refusal::StorageFailed)?;
    let (chain, void) = chain.opened(keys, host.unix_ms().unwrap_or_default());
    let (mut header, mut out) = (chain.header(keys, routes, flow), [0; MANIFEST_BYTES_MAX]);
    header.void = void;
    let manifest = match listing {
        Some(listing) => listing.sign(keys, &header, &mut out),
        None => Listing::new(keys.random()).sign(keys, &header, &mut out),
    };
    let manifest = manifest.ok_or(Refusal::StorageFailed)?;

    let bytes = bytes + manifest.as_bytes().len();
    if !matches!(arrival, Arrival::Moved)
        && let Some(siding) = siding::siding_for(host, (routes.stream, log), &manifest)
        && let full @ Err(Refusal::StreamFull(_)) =
            host.reserve(LogName::Outbox(&siding), bytes, Arrival::Local)
    {
        return full;
    }
    host.reserve(log, bytes, arrival)?;
    host.append(log, &manifest, Arrival::Settled(None))?;
    chain
        .after(listing.map_or(0, Listing::len))
        .remember(host, &key);
    Ok(())
}
