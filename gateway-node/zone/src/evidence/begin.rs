//! How signing and trust begin, so that no fact on its way is taken for a forged one.

use std::collections::{BTreeMap, BTreeSet};

use bsfg_base::names::DEFAULT_STREAM;
use bsfg_base::tls::identity::Fingerprint;
use bsfg_base::{Code, Refusal};
use bsfg_core::Offset;
use bsfg_core::evidence::kept::Kept;
use bsfg_core::evidence::{Keys, Manifest, chain};
use bsfg_core::log::stored_fact;
use bsfg_core::route::lies_in;
use itertools::Itertools;

use super::FlowName;
use crate::remedy::command;
use crate::{Layout, Zone};

/// How much of each outbox is read for the flows that may have unsigned facts on their way.
const RECENT_FACTS_MAX: u64 = 200_000;

impl Zone {
    /// Sends a first manifest in each flow that `new` signs and `old` did not.
    pub(crate) fn announce_signing(&self, old: &Layout, new: &Layout) {
        let is_new = |to: &str| new.keyring.signs_for(to) && !old.keyring.signs_for(to);
        let added = new.config.evidence.sign_for.iter().filter(|it| is_new(it));
        let added = added.collect_vec();
        if added.is_empty() {
            return;
        }
        let mut flows = recent_flows(new, is_new);
        for zone in added {
            if flows.iter().all(|[.., to]| to != zone) {
                flows.insert([DEFAULT_STREAM, &new.config.zone, zone].map(String::from));
            }
        }
        let counts = flows.iter().counts_by(|[.., to]| to);
        for [stream, from, to] in &flows {
            let sent = self.on_stream(stream, |host| {
                Ok(chain::announce(
                    host,
                    &host.routes(),
                    (from, to),
                    counts[to] as u32,
                )?)
            });
            if let Err(refusal) = sent {
                tracing::warn!(stream, ?to, %refusal, "cannot send a first manifest");
            }
        }
    }

    /// Refuses to trust an origin until its first manifests have come, and bear out the certificate.
    pub(crate) fn check_new_trust(&self, old: &Layout, new: &Layout) -> Result<(), Refusal> {
        let origins = new.keyring.trusted.keys();
        for origin in origins.filter(|origin| old.keyring.origin_of(origin).is_none()) {
            if let Some(doubt) = self.doubt_about(origin, new) {
                return Err(Refusal::new(Code::NeedsForce, doubt));
            }
        }
        Ok(())
    }

    fn doubt_about(&self, origin: &str, layout: &Layout) -> Option<String> {
        let keys = &*layout.keyring;
        // By destination: how many flows have been heard, and how many were announced.
        let mut heard = BTreeMap::<String, (u32, u32)>::new();
        let flows = self.kept_flows(layout).into_iter();
        for [stream, from, to] in flows.filter(|[_, from, _]| keys.origin_of(from) == Some(origin))
        {
            let (stream, flow) = (&*stream, (&*from, &*to));
            let look = |last: Manifest<'_>| {
                let header = last.header();
                (
                    last.is_true(keys, stream, flow),
                    header.key,
                    header.announced,
                )
            };
            let Some((is_true, key, announced)) = Kept { stream, flow }.heard(self.rows(), look)
            else {
                continue;
            };
            if !is_true {
                return Some(format!(
                    "the last manifest from {from:?} does not pass with this certificate; it names the key {}. \
                    Compare that with `bsfg key show` in {origin:?}, and give that zone's zone.crt",
                    Fingerprint(key)
                ));
            }
            let (count, most) = heard.entry(to).or_default();
            (*count, *most) = (*count + 1, announced.max(*most));
        }
        let sign = command("evidence sign --for", &layout.config.zone, "");
        let why = "facts that it sent before it began to sign would be quarantined as forged";
        if heard.is_empty() {
            Some(format!(
                "no manifest from {origin:?} has come yet, so {why}; run {sign} there and try again, or use --force"
            ))
        } else {
            heard.values().any(|(count, most)| count < most).then(|| format!(
                "some of the first manifests from {origin:?} are still on their way, so {why}; try again once they have come, or use --force"
            ))
        }
    }

    /// The flows that end here, and have had a manifest.
    pub(super) fn kept_flows(&self, layout: &Layout) -> BTreeSet<FlowName> {
        let mut flows = BTreeSet::new();
        for stream in &layout.streams {
            Kept::each(self.rows(), &stream.name, |(from, to)| {
                flows.insert([&*stream.name, from, to].map(String::from));
            });
        }
        flows
    }
}

/// This zone's own flows among the newest facts of its outboxes, to the destinations that `is_wanted`.
fn recent_flows(layout: &Layout, is_wanted: impl Fn(&str) -> bool) -> BTreeSet<FlowName> {
    let mut flows = BTreeSet::new();
    for (stream, log) in layout.logs() {
        if layout.routes(stream).ends_in(log.name()) {
            continue;
        }
        let after = Offset(log.view().head().offset.0.saturating_sub(RECENT_FACTS_MAX));
        // A log that cannot be read has an alert of its own.
        let _ = log.read(|reader| {
            reader.seek(after);
            while let Some(item) = reader.next_item()? {
                if let Some(fact) = stored_fact(&item)
                    && lies_in(fact.from_zone(), &layout.config.zone)
                    && is_wanted(fact.to_zone())
                {
                    flows.insert(
                        [&*stream.name, fact.from_zone(), fact.to_zone()].map(String::from),
                    );
                }
            }
            Ok(())
        });
    }
    flows
}
