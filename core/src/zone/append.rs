//! Facts from this zone's applications.

use heapless::Vec;

use super::{Artifacts, Host};
use crate::{
    Refusal,
    fact::Fact,
    log::{Appended, Arrival},
    route::{LogName, Peer, Routes},
};

/// Once this many logs have turned a batch away, the rest of it is refused.
const REFUSING_LOGS_MAX: usize = 8;

/// Stages a fact.
pub fn append(
    host: &mut impl Host,
    routes: &Routes<'_, impl Peer>,
    fact: &Fact<'_>,
) -> Result<Appended, Refusal> {
    append_to(host, routes.route(fact, None)?, fact)
}

fn append_to(host: &mut impl Host, log: LogName<'_>, fact: &Fact<'_>) -> Result<Appended, Refusal> {
    match host.artifacts(fact) {
        Artifacts::Present => host.append(log, fact, Arrival::Local),
        Artifacts::Absent | Artifacts::Lost => Err(Refusal::MissingArtifact),
    }
}

/// Stages facts in order. One that is refused for now will be sent again, so no later fact for the
/// same log may overtake it, however small.
#[derive(Default)]
pub struct Batch<'a> {
    refusals: Vec<(LogName<'a>, Refusal), REFUSING_LOGS_MAX>,
}

impl<'a> Batch<'a> {
    pub fn append(
        &mut self,
        host: &mut impl Host,
        routes: &Routes<'a, impl Peer>,
        fact: &Fact<'_>,
    ) -> Result<Appended, Refusal> {
        let log = routes.route(fact, None)?;
        let earlier = self.refusals.iter().find(|(refusing, _)| *refusing == log);
        if let Some((_, refusal)) = earlier.or(self.refusals.get(REFUSING_LOGS_MAX - 1)) {
            return Err(refusal.clone());
        }
        append_to(host, log, fact).inspect_err(|refusal| {
            if matches!(refusal, Refusal::StreamFull(_) | Refusal::StorageFailed) {
                let _ = self.refusals.push((log, refusal.clone()));
            }
        })
    }
}
