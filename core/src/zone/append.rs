//! How a new fact enters its log, whether it is from an application or from a peer.

use core::iter::empty;

use heapless::Vec;

use super::{Artifacts, Host, siding};
use crate::{
    Refusal,
    evidence::{Judge, Signer},
    fact::Fact,
    log::{Appended, Arrival},
    route::{LogName, Peer, Routes},
    storage::StorageError,
};

/// Once this many logs have turned a batch away, the rest of it is refused.
const REFUSING_LOGS_MAX: usize = 8 + siding::SIDINGS_MAX as usize;

/// Stages a fact.
pub fn append(
    host: &mut impl Host,
    routes: &Routes<'_, impl Peer>,
    fact: &Fact<'_>,
) -> Result<Appended, Refusal> {
    let log = routes.route(fact, None)?;
    append_to(host, (routes, &mut Signer::default()), (log, fact), empty())
}

fn append_to<'f>(
    host: &mut impl Host,
    (routes, signer): (&Routes<'_, impl Peer>, &mut Signer),
    (log, fact): (LogName<'_>, &Fact<'f>),
    ahead: impl Iterator<Item = Fact<'f>>,
) -> Result<Appended, Refusal> {
    fact.check_validity()?;
    if host.artifacts(fact) != Artifacts::Present {
        return Err(Refusal::MissingArtifact);
    }
    (signer.enter(host, routes, (log, fact, Arrival::Local), ahead))
        .unwrap_or_else(|| siding::enter(host, (routes.stream, log), fact, Arrival::Local))
}

/// Stages facts that have come from a peer, and been routed.
#[derive(Default)]
pub(crate) struct Intake {
    signer: Signer,
    /// It is large, and most replies bring no fact.
    judge: Option<Judge>,
}

impl Intake {
    /// The facts that are `ahead` come next, unless this one is refused.
    pub fn enter<'f>(
        &mut self,
        host: &mut impl Host,
        routes: &Routes<'_, impl Peer>,
        entering @ (log, fact, arrival): (LogName<'_>, &Fact<'f>, Arrival),
        ahead: impl Iterator<Item = Fact<'f>>,
    ) -> Result<Appended, Refusal> {
        (self.signer.enter(host, routes, entering, ahead))
            .or_else(|| (self.judge.get_or_insert_default()).enter(host, routes, entering))
            .unwrap_or_else(|| match arrival {
                Arrival::Healed => host.append(log, fact, arrival),
                _ => siding::enter(host, (routes.stream, log), fact, arrival),
            })
    }

    /// Whether there is nothing to [`store`](Self::store).
    pub fn is_idle(&self) -> bool {
        self.judge.as_ref().is_none_or(Judge::is_idle)
    }

    /// Stages what is known of the facts' proofs. The facts must have been committed.
    pub fn store(
        &mut self,
        host: &mut impl Host,
        routes: &Routes<'_, impl Peer>,
    ) -> Result<(), StorageError> {
        (self.judge.as_mut()).map_or(Ok(()), |judge| judge.store(host, routes))
    }
}

/// Stages facts in order. One that is refused for now will be sent again, so no later fact for the
/// same log and siding may overtake it, however small.
#[derive(Default)]
pub struct Batch<'a> {
    refusals: Vec<(LogName<'a>, Option<u8>, Refusal), REFUSING_LOGS_MAX>,
    signer: Signer,
}

impl<'a> Batch<'a> {
    /// Whether a fact has been refused for now, so that a later batch could overtake it.
    pub fn is_halted(&self) -> bool {
        !self.refusals.is_empty()
    }

    /// Whether the next fact has been signed already, and so must be appended.
    pub fn is_covering(&self) -> bool {
        self.signer.is_covering()
    }

    /// Goes on with another producer's facts, in the same commit.
    pub fn begin_another(&mut self) {
        self.refusals.clear();
    }

    pub fn append(
        &mut self,
        host: &mut impl Host,
        routes: &Routes<'a, impl Peer>,
        fact: &Fact<'_>,
    ) -> Result<Appended, Refusal> {
        self.append_before(host, routes, fact, empty())
    }

    /// As [`append`](Self::append), where the facts that come next are known. One manifest can
    /// then list them too.
    pub fn append_before<'f>(
        &mut self,
        host: &mut impl Host,
        routes: &Routes<'a, impl Peer>,
        fact: &Fact<'f>,
        ahead: impl Iterator<Item = Fact<'f>>,
    ) -> Result<Appended, Refusal> {
        let log = routes.route(fact, None)?;
        let slot = siding::slot_for(host, (routes.stream, log), fact);
        // A flow that was refused may have been set aside or released since.
        let is_behind = |held: Option<u8>| {
            held.is_none_or(|held| {
                slot == Some(held) || siding::is_released(host, (routes.stream, log), held)
            })
        };
        let earlier =
            (self.refusals.iter()).find(|(refusing, held, _)| *refusing == log && is_behind(*held));
        if let Some((.., refusal)) = earlier.or(self.refusals.get(REFUSING_LOGS_MAX - 1))
            && !self.is_covering()
        {
            return Err(refusal.clone());
        }
        append_to(host, (routes, &mut self.signer), (log, fact), ahead).inspect_err(|refusal| {
            if matches!(refusal, Refusal::StreamFull(_) | Refusal::StorageFailed) {
                let _ = self.refusals.push((log, slot, refusal.clone()));
            }
        })
    }
}
