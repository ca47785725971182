//! The signed heads that travel in reports, by which a destination notices a cut tail.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use bsfg_core::Offset;
use bsfg_core::evidence::chain::Chain;
use bsfg_core::evidence::{Keys, Manifest};
use bsfg_core::fact::Fact;
use bsfg_core::zone::state::waiting_after;

use super::{FlowName, Watch};
use crate::{Layout, Stream, Zone};

/// A stream that is signing for longer than this has its heads made at the next review.
const LOCK_TIME_MAX: Duration = Duration::from_millis(100);

pub(super) type Own = BTreeMap<FlowName, OwnHead>;
/// The fact that carries each, once it has been checked.
pub(super) type Heard = HashMap<FlowName, Vec<u8>>;

/// A head is told only once the next zone has its facts, so that a slow first link raises no alarm.
#[derive(Default)]
pub(super) struct OwnHead {
    told: Option<(Chain, Vec<u8>)>,
    /// With the outbox's head at that time.
    next: Option<(Chain, Offset)>,
}

pub(super) fn manifest(fact: &[u8]) -> Option<Manifest<'_>> {
    Manifest::of(&Fact::decode_stored(fact).ok()?)
}

impl Watch {
    pub fn own_heads(&self) -> Vec<Vec<u8>> {
        let heads = self.own_heads.lock();
        let told = heads.values().flat_map(|head| &head.told);
        told.map(|(_, fact)| fact.clone()).collect()
    }

    /// Takes the heads that the reports now have for this zone. A true one is kept until a newer
    /// comes, so that a relay cannot take it back.
    pub fn hear_heads(&self, layout: &Layout, facts: Vec<Vec<u8>>) {
        let heard = &mut *self.heard_heads.lock();
        heard.retain(|[_, from, _], _| layout.keyring.origin_of(from).is_some());
        for fact in facts {
            let Some(head) = manifest(&fact) else {
                continue;
            };
            let (stream, flow) = (head.header().stream, head.header().flow);
            let name = [stream, flow.0, flow.1].map(String::from);
            let known = heard.get(&name).and_then(|known| manifest(known));
            if known.is_none_or(|known| known.header().after < head.header().after)
                && head.is_true(&*layout.keyring, stream, flow)
            {
                heard.insert(name, fact);
            }
        }
    }
}

impl Zone {
    /// Signs the heads that have become due.
    pub(super) fn sign_heads(&self, layout: &Layout) {
        let keys = &*layout.keyring;
        (self.evidence.own_heads.lock()).retain(|[.., to], _| keys.signs_for(to));
        let signs_any = !layout.config.evidence.sign_for.is_empty();
        for stream in layout.streams.iter().filter(|_| signs_any) {
            let routes = layout.routes(stream);
            for (name, (peer, chain, offset)) in committed_chains(layout, stream) {
                let heads = &mut *self.evidence.own_heads.lock();
                let head = heads.entry(name.clone()).or_default();
                let is_told = |(told, fact): &(Chain, Vec<u8>)| {
                    let key = manifest(fact).map(|it| it.header().key);
                    told.head == chain.head && key == Some(keys.fingerprint())
                };
                if head.told.as_ref().is_some_and(is_told) {
                    continue;
                }
                let (due, offset) = *head.next.get_or_insert((chain, offset));
                if waiting_after(self.rows(), &stream.name, &peer) >= offset {
                    let (flow, out) = ((&*name[1], &*name[2]), &mut [0; _]);
                    let fact = due.sign_head(keys, &routes, flow, out);
                    (head.told, head.next) = (fact.map(|it| (due, it.as_bytes().into())), None);
                } else if offset > stream.outboxes[&peer].view().head().offset {
                    // The flow has taken another route.
                    head.next = None;
                }
            }
        }
    }
}

/// Each with the peer that its facts go to, and an offset of that outbox by which all are written.
fn committed_chains(layout: &Layout, stream: &Stream) -> Vec<(FlowName, (String, Chain, Offset))> {
    let (locks, mut chains) = (&stream.gate.evidence, Vec::new());
    let Some(_signing) = locks.signing.try_lock_for(LOCK_TIME_MAX) else {
        return chains;
    };
    Chain::each(&locks.chains, &stream.name, |(from, to), chain| {
        let log = layout.routes(stream).log_of((from, to)).ok();
        if let Some(log) = log.and_then(|log| stream.log(log))
            && let Some(peer) = log.peer.clone().filter(|_| layout.keyring.signs_for(to))
        {
            let name = [&*stream.name, from, to].map(String::from);
            chains.push((name, (peer, chain, log.view().head().offset)));
        }
    });
    chains
}
