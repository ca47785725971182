//! How much of each flow is signed, proven or still to come.

use std::collections::BTreeMap;

use bsfg_base::tls::identity::Fingerprint;
use bsfg_core::evidence::chain::Chain;
use bsfg_core::evidence::kept::Kept;
use bsfg_core::evidence::{Keys, Ledger, Manifest, Point};
use bsfg_core::fact::Fact;
use bsfg_core::route::lies_in;
use bsfg_core::zone::quarantine::Reason;
use itertools::Itertools;

use super::{FlowName, heads};
use crate::quarantine::each_kept;
use crate::{Layout, Zone};

#[derive(Default)]
pub(super) struct Unproven {
    /// Those of the facts.
    pub ids: Vec<String>,
    pub manifests: u64,
}

/// One stream with one destination that is signed for, or with one trusted origin.
#[derive(Clone, Debug, Default)]
pub struct Standing {
    pub zone: String,
    pub stream: String,
    pub is_trusted: bool,
    pub keys: Vec<Fingerprint>,
    /// Facts that have been signed here, or else proven.
    pub proven: u64,
    /// In the quarantine.
    pub unproven: u64,
    pub missing: u64,
    pub waiting: u64,
    /// Whether a signed head shows how far each of its flows goes.
    pub has_heads: bool,
}

/// A flow from a trusted origin.
pub(super) struct Inbound {
    pub name: FlowName,
    pub origin: String,
    /// With what its head shows to exist.
    pub ledger: Ledger,
    pub head: Option<Point>,
}

impl Inbound {
    pub fn kept(&self) -> Kept<'_> {
        let [stream, from, to] = &self.name;
        Kept {
            stream,
            flow: (from, to),
        }
    }
}

impl Zone {
    pub fn evidence(&self) -> Vec<Standing> {
        let layout = self.layout();
        let signed = layout.config.evidence.sign_for.iter().unique();
        let signed = signed.flat_map(|zone| self.signed_for(&layout, zone));
        signed.chain(self.trusted(&layout)).collect()
    }

    fn signed_for(&self, layout: &Layout, zone: &str) -> Vec<Standing> {
        let row = |stream: &str, proven| Standing {
            zone: zone.into(),
            stream: stream.into(),
            keys: vec![Fingerprint(layout.keyring.fingerprint())],
            proven,
            ..Standing::default()
        };
        let rows = layout.streams.iter().filter_map(|stream| {
            let mut flows = BTreeMap::new();
            // What is in memory is the newer.
            for chains in [self.rows(), &stream.gate.evidence.chains] {
                Chain::each(chains, &stream.name, |(from, to), chain| {
                    if lies_in(to, zone) {
                        flows.insert([from, to].map(String::from), chain.facts());
                    }
                });
            }
            (!flows.is_empty()).then(|| row(&stream.name, flows.values().sum()))
        });
        rows.pad_using(1, |_| row(&layout.streams[0].name, 0))
            .collect()
    }

    fn trusted(&self, layout: &Layout) -> Vec<Standing> {
        let mut rows = BTreeMap::<_, Standing>::new();
        for flow in self.inbound_flows(layout) {
            let key = (flow.origin, flow.name[0].clone());
            let has_heads = flow.head.is_some() && rows.get(&key).is_none_or(|row| row.has_heads);
            let row = rows.entry(key).or_default();
            let missing = flow.ledger.missing();
            row.proven += flow.ledger.proven;
            row.missing = row.missing.saturating_add(missing);
            row.waiting = row.waiting.saturating_add(flow.ledger.owed() - missing);
            row.has_heads = has_heads;
        }
        for (key, unproven) in self.unproven(layout) {
            rows.entry(key).or_default().unproven = unproven.ids.len() as u64;
        }
        for origin in layout.keyring.trusted.keys() {
            let first = (origin.clone(), String::new());
            if rows
                .range(&first..)
                .next()
                .is_none_or(|(key, _)| key.0 != *origin)
            {
                rows.insert(
                    (first.0, layout.streams[0].name.clone()),
                    Standing::default(),
                );
            }
        }
        let named = rows.into_iter().map(|((zone, stream), row)| Standing {
            keys: layout.keyring.trusted[&zone]
                .iter()
                .map(|key| key.fingerprint)
                .collect(),
            is_trusted: true,
            zone,
            stream,
            ..row
        });
        named.collect()
    }

    pub(super) fn inbound_flows(&self, layout: &Layout) -> Vec<Inbound> {
        let (keys, heads) = (&*layout.keyring, self.evidence.heard_heads.lock());
        let mut names = self.kept_flows(layout);
        names.extend(heads.keys().cloned());
        let inbound = names.into_iter().filter_map(|name| {
            let head = heads.get(&name).and_then(|fact| heads::manifest(fact));
            let mut flow = Inbound {
                origin: keys.origin_of(&name[1])?.into(),
                name,
                ledger: Ledger::default(),
                head: head.map(|head| head.header().after),
            };
            flow.ledger = flow.kept().ledger(self.rows(), keys);
            head.inspect(|head| flow.ledger.expect(head));
            Some(flow)
        });
        inbound.collect()
    }

    /// What is quarantined for want of a proof, by trusted origin and stream.
    pub(super) fn unproven(&self, layout: &Layout) -> BTreeMap<(String, String), Unproven> {
        let mut all = BTreeMap::<_, Unproven>::new();
        each_kept(self.rows(), |_, (stream, ..), held, bytes| {
            if held.reason == Reason::Unproven
                && let Ok(fact) = Fact::decode_stored(bytes)
                && let Some(origin) = layout.keyring.origin_of(fact.from_zone())
            {
                let unproven = all.entry((origin.into(), stream.into())).or_default();
                match Manifest::of(&fact) {
                    Some(_) => unproven.manifests += 1,
                    None => unproven.ids.push(fact.message_id().into()),
                }
            }
        });
        all
    }
}
