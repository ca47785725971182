//! Raises the alerts of evidence, and lets out of the quarantine what has come to be proven.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bsfg_base::text::{agreeing, counted};
use bsfg_base::{Alert, AlertCode, Refusal};
use bsfg_core::evidence::Keys;
use bsfg_core::peer::PullState;
use bsfg_core::zone::quarantine::Quarantine;
use bsfg_core::zone::state::{Key, Kind};
use bsfg_store::scratch::RECORDS;
use itertools::Itertools;

use super::standing::Inbound;
use super::standing::Unproven;
use super::{FlowName, heads};
use crate::remedy::command;
use crate::{Layout, Zone};

/// A fact may be overtaken by this much, as when routes change, before it is an alert.
const MISSING_TIME_MAX: Duration = Duration::from_secs(5);
/// The same, for one that has left its origin while the last link has nothing to send.
const CUT_TIME_MAX: Duration = Duration::from_secs(10);
/// The same, whatever a relay says that it is busy with.
const WAITING_TIME_MAX: Duration = Duration::from_hours(1);
const IDS_NAMED_MAX: usize = 5;
const RANGES_MAX: usize = 32;

#[derive(Default)]
pub(super) struct Review {
    clocks: HashMap<FlowName, Clocks>,
    /// What the last attempt to release facts went by.
    released_by: u64,
}

/// Since when each state has lasted.
#[derive(Default)]
struct Clocks {
    proven: u64,
    /// How many facts were owed when the log was last searched for them.
    recounted: u64,
    missing: Option<Instant>,
    cut: Option<Instant>,
    waiting: Option<Instant>,
}

/// Runs `clock` while `holds`, and says whether it has run past `limit`.
fn has_lasted(clock: &mut Option<Instant>, holds: bool, limit: Duration) -> bool {
    *clock = holds.then(|| clock.unwrap_or_else(Instant::now));
    clock.is_some_and(|since| since.elapsed() >= limit)
}

fn gap_id(stream: &str, origin: &str) -> String {
    Alert::id_of(format!("signed {stream} {origin}").as_bytes())
}

/// Whoever forged a fact chose its id, so none may pass for a command.
fn among_them(ids: &[String], count: u64) -> String {
    let named = ids
        .iter()
        .take(IDS_NAMED_MAX)
        .map(|id| format!("{id:?}").replace('`', "\\u{60}"));
    match named.format(", ").to_string() {
        named if named.is_empty() => named,
        named => format!(", {} {named}", agreeing(count, "namely", "among them")),
    }
}

impl Zone {
    pub(crate) fn review_evidence(&self) {
        let (layout, review) = (self.layout(), &mut *self.evidence.review.lock());
        self.sign_heads(&layout);
        let mut alerts = Vec::new();
        if layout.keyring.trusts_any() {
            self.release_proven(&layout, &mut review.released_by);
            alerts.extend(self.unproven_alerts(&layout));
            alerts.extend(self.gap_alerts(&layout, &mut review.clocks));
        }
        self.set_conditions("evidence", alerts);
    }

    fn unproven_alerts(&self, layout: &Layout) -> impl Iterator<Item = Alert> {
        let unproven = self.unproven(layout).into_iter();
        unproven.map(|((origin, stream), Unproven { ids, manifests })| {
            let trust = command("evidence trust", &origin, " --cert FILE");
            let (count, noun) = match ids.len() as u64 {
                0 => (manifests, "manifest"),
                facts => (facts, "fact"),
            };
            let message = format!(
                "{what} in the name of {origin:?} {are} not proven to be its own{named}, and {are} in quarantine. \
                {they_were} forged or changed on the way, unless {origin:?} has stopped signing or has a new key; for a new key, run {trust}",
                what = counted(count, &format!("{stream} {noun}")),
                are = agreeing(count, "is", "are"),
                named = among_them(&ids, count),
                they_were = agreeing(count, "It was", "They were"),
            );
            Alert {
                ranges: vec![[1, ids.len() as u64 + manifests]],
                ..Alert::condition(AlertCode::Unproven, &stream, Some(&origin), message)
            }
        })
    }

    fn gap_alerts(&self, layout: &Layout, clocks: &mut HashMap<FlowName, Clocks>) -> Vec<Alert> {
        let (mut before, fleet) = (std::mem::take(clocks), self.fleet());
        let mut overdue = BTreeMap::<_, Vec<_>>::new();
        for flow in self.inbound_flows(layout) {
            let mut own = before.remove(&flow.name).unwrap_or_default();
            let (missing, owed) = (flow.ledger.missing(), flow.ledger.owed());
            let is_still =
                std::mem::replace(&mut own.proven, flow.ledger.proven) == flow.ledger.proven;
            let is_waiting = is_still && owed > missing;
            let is_explained = fleet
                .get(&flow.origin)
                .is_some_and(|far| !far.stops.is_empty());
            let is_cut =
                is_waiting && has_left(&flow) && !is_explained && self.is_idle(layout, &flow);
            let has_gap = has_lasted(&mut own.missing, missing > 0, MISSING_TIME_MAX);
            let has_no_tail = has_lasted(&mut own.cut, is_cut, CUT_TIME_MAX)
                | has_lasted(&mut own.waiting, is_waiting, WAITING_TIME_MAX);
            let is_overdue = (has_gap || has_no_tail)
                && (std::mem::replace(&mut own.recounted, owed) == owed || !self.recount(&flow));
            clocks.insert(flow.name.clone(), own);
            if is_overdue {
                let key = (flow.name[0].clone(), flow.origin.clone());
                let count = if has_no_tail { owed } else { missing };
                overdue.entry(key).or_default().push((flow, count));
            }
        }
        let alerts = overdue.into_iter().map(|((stream, origin), flows)| {
            let (mut ids, mut ranges, mut facts) = (Vec::new(), Vec::new(), 0u64);
            for (flow, count) in &flows {
                (flow.kept()).owed_ids(self.rows(), &flow.ledger, |id| ids.push(id.to_owned()));
                ranges.extend(
                    flow.ledger
                        .owed_spans()
                        .map(|it| [it.after + 1, it.through]),
                );
                facts = facts.saturating_add(*count);
            }
            ids.truncate(facts.min(IDS_NAMED_MAX as u64) as usize);
            ranges.truncate(RANGES_MAX);
            let message = format!(
                "{} that {origin:?} has signed {} not come{}. {} lost or kept back on the way",
                counted(facts, &format!("{stream} fact")),
                agreeing(facts, "has", "have"),
                among_them(&ids, facts),
                agreeing(facts, "It was", "They were"),
            );
            Alert {
                id: gap_id(&stream, &origin),
                ranges,
                ..Alert::condition(AlertCode::Gap, &stream, Some(&origin), message)
            }
        });
        alerts.collect()
    }

    /// Whether any fact that the flow is owed has been found in the log.
    fn recount(&self, flow: &Inbound) -> bool {
        let recounted = self.on_stream(&flow.name[0], |host| {
            let routes = host.routes();
            let _judging =
                (routes.side_of(&flow.name[1])).and_then(|it| host.lock_ledgers(&it.name));
            Ok(flow.kept().recount(host, &routes)?)
        });
        recounted == Ok(true)
    }

    /// Whether the link that a flow comes by says that it has nothing more in that stream.
    fn is_idle(&self, layout: &Layout, flow: &Inbound) -> bool {
        let [stream, from, _] = &flow.name;
        let Some(peer) = layout.routes_in(stream).side_of(from) else {
            return false;
        };
        let link = self.link(&peer.name);
        let mut pulls = link
            .pulls
            .iter()
            .filter(|((of, _), _)| of == stream)
            .peekable();
        pulls.peek().is_some()
            && pulls.all(|(_, pull)| {
                pull.state == PullState::Flowing { backlog: 0 } && pull.stuck_flow.is_none()
            })
    }

    /// Tries the unproven facts again, if a manifest or a key has come since the last time.
    fn release_proven(&self, layout: &Arc<Layout>, released_by: &mut u64) {
        let unproven = self.unproven(layout);
        if unproven.is_empty() {
            return;
        }
        let mut known = DefaultHasher::new();
        layout
            .keyring
            .trusted
            .values()
            .flatten()
            .for_each(|key| known.write(&key.fingerprint.0));
        for kind in [Kind::Ledger, Kind::Manifest] {
            self.rows()
                .scan(Key::all(kind).as_bytes(), &mut |key, row| {
                    known.write(key);
                    known.write(&row[..row.len().min(64)]);
                });
        }
        let mut is_done = true;
        let links = self.quarantined_offsets().into_keys();
        for (stream, peer) in links.filter(|_| *released_by != known.finish()) {
            let (stream, peer) = (&*stream, &*peer);
            let released = self.on_stream(stream, |host| {
                let (routes, _judging) = (host.routes(), host.lock_ledgers(peer));
                Ok(Quarantine { stream, peer }.release_proven(
                    host,
                    &routes,
                    &mut RECORDS.take(),
                )?)
            });
            is_done &= released.is_ok();
            if released != Ok(false) {
                self.links.verdicts.send_replace(());
            }
        }
        if is_done {
            *released_by = known.finish();
        }
    }

    /// If `alert` is of signed facts that have not come, durably gives up on them.
    pub(crate) fn write_off_gap(&self, alert: &Alert) -> Result<(), Refusal> {
        let (Some(stream), Some(origin)) = (&alert.stream, &alert.peer) else {
            return Ok(());
        };
        let flows =
            (alert.id == gap_id(stream, origin)).then(|| self.inbound_flows(&self.layout()));
        let flows = flows.into_iter().flatten();
        for flow in flows.filter(|flow| flow.name[0] == *stream && flow.origin == *origin) {
            let head = self.evidence.heard_heads.lock().get(&flow.name).cloned();
            self.on_stream(stream, |host| {
                let peer = host.routes().side_of(&flow.name[1]);
                let _judging = peer.and_then(|peer| host.lock_ledgers(&peer.name));
                Ok((flow.kept()).write_off(host, head.as_deref().and_then(heads::manifest))?)
            })?;
        }
        Ok(())
    }
}

/// Whether the origin has said that its neighbour has a fact which has not come here.
fn has_left(flow: &Inbound) -> bool {
    let mut owed = flow.ledger.owed_spans();
    (flow.head).is_some_and(|head| owed.any(|it| (it.epoch, it.after) < (head.epoch, head.count)))
}
