//! Facts from this zone's applications.

use heapless::Vec;

use super::{Artifacts, Host, siding};
use crate::{
    Refusal,
    fact::Fact,
    log::{Appended, Arrival},
    route::{LogName, Peer, Routes},
};

/// Once this many logs have turned a batch away, the rest of it is refused.
const REFUSING_LOGS_MAX: usize = 8 + siding::SIDINGS_MAX as usize;

/// Stages a fact.
pub fn append(
    host: &mut impl Host,
    routes: &Routes<'_, impl Peer>,
    fact: &Fact<'_>,
) -> Result<Appended, Refusal> {
    append_to(host, (routes.stream, routes.route(fact, None)?), fact)
}

fn append_to(
    host: &mut impl Host,
    log: (&str, LogName<'_>),
    fact: &Fact<'_>,
) -> Result<Appended, Refusal> {
    fact.check_validity()?;
    match host.artifacts(fact) {
        Artifacts::Present => siding::enter(host, log, fact, Arrival::Local),
        Artifacts::Absent | Artifacts::NoRoom | Artifacts::Lost => Err(Refusal::MissingArtifact),
    }
}

/// Stages facts in order. One that is refused for now will be sent again, so no later fact for the
/// same log and siding may overtake it, however small.
#[derive(Default)]
pub struct Batch<'a> {
    refusals: Vec<(LogName<'a>, Option<u8>, Refusal), REFUSING_LOGS_MAX>,
}

impl<'a> Batch<'a> {
    /// Whether a fact has been refused for now, so that a later batch could overtake it.
    pub fn is_halted(&self) -> bool {
        !self.refusals.is_empty()
    }

    pub fn append(
        &mut self,
        host: &mut impl Host,
        routes: &Routes<'a, impl Peer>,
        fact: &Fact<'_>,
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
        if let Some((.., refusal)) = earlier.or(self.refusals.get(REFUSING_LOGS_MAX - 1)) {
            return Err(refusal.clone());
        }
        append_to(host, (routes.stream, log), fact).inspect_err(|refusal| {
            if matches!(refusal, Refusal::StreamFull(_) | Refusal::StorageFailed) {
                let _ = self.refusals.push((log, slot, refusal.clone()));
            }
        })
    }
}
