//! Takes a zone from one configuration to the next, without stranding a fact unasked.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, ensure};
use bsfg_base::{AlertCode, Code, Refusal};
use bsfg_core::backup;
use bsfg_core::log::stored_fact;
use bsfg_core::route::{LogName, Routes};
use bsfg_core::zone::siding::peer_of;
use bsfg_core::zone::state::waiting_after;
use bsfg_core::zone::{Host, Role, reconfigure};
use bsfg_store::scratch::PAGES;
use bsfg_store::{self as store, Access};
use itertools::Itertools;
use serde_json::json;

use crate::config::Config;
use crate::incident::{FLOWS_MAX, Report};
use crate::saved_routes::SavedRoutes;
use crate::{Layout, Neighbour, Stream, StreamHost, Zone};

type Plan<'a> = reconfigure::Change<'a, Neighbour>;

/// Who asks for a new configuration, and how firmly.
#[derive(Clone, Debug, Default)]
pub struct Change {
    /// Go ahead even if waiting facts lose their route. Those for a removed peer are discarded.
    pub force: bool,
    /// What was changed, for the audit stream.
    pub note: String,
    pub by: String,
}

/// Changes the configuration of a zone whose gateway is not running. It blocks.
pub fn reconfigure_stopped(before: Config, after: Config, change: &Change) -> Result<()> {
    let backend = before.location().open(Access::Write)?;
    let zone = Zone::open(before, backend)?;
    zone.reconfigure(after, change)?;
    zone.close();
    Ok(())
}

/// What came of moving one stream's facts.
#[derive(Default)]
struct Rerouted {
    /// The peers whose outboxes hold facts with no route.
    with_stranded: Vec<String>,
    discarded: u64,
    failure: Option<Refusal>,
}

impl Zone {
    /// Puts right what may have changed while the zone was stopped. `media` are all that it has.
    pub(crate) fn resume(&self, saved: &SavedRoutes, media: &[String]) -> Result<()> {
        let layout = self.layout();
        let zone = &layout.config.zone;
        ensure!(
            saved.zone.is_empty() || saved.zone == *zone,
            "this data belongs to the zone {:?}, not {zone:?}",
            saved.zone
        );
        // The routes in a backup's table may be older than the facts in its logs.
        let is_restored = backup::is_restored(self.table.rows());
        let is_routed = saved.matches(&layout) && !is_restored;
        if !is_routed {
            // A zone that cannot write must still start, in order to drain.
            let _ = SavedRoutes::dirty(&layout).store(self);
        }
        self.start_table();
        let streams = media
            .iter()
            .filter_map(|name| name.strip_prefix(store::LOGS)?.split('/').next());
        for stream in streams
            .dedup()
            .filter(|stream| layout.stream(stream).is_err())
        {
            let what = format!(
                "stream {stream} has logs but is not in bsfg.toml; they are kept, and not served"
            );
            self.report(AlertCode::Stranded, stream, None, what);
        }
        self.start_logs(&layout);
        self.maintain_catalog(false);
        self.measure();
        if !is_routed {
            self.resume_chains(&layout);
            let plan = Plan {
                routed_for: if is_restored { &[] } else { &saved.neighbours },
                forced_from: &[],
            };
            self.reroute_all(&layout, layout.streams.iter().collect(), &plan);
        }
        Ok(())
    }

    /// A log that cannot be started fails alone, and upkeep tries it again.
    fn start_logs(&self, layout: &Layout) {
        for (stream, log) in layout.logs().filter(|(_, log)| !log.is_started()) {
            StreamHost::new(self, layout, stream).start(log);
        }
    }

    /// Refuses a configuration that this zone cannot take on, or that needs `force`.
    pub fn check(&self, config: &Config, force: bool) -> Result<Arc<Layout>> {
        let old = self.layout();
        ensure!(config.zone == old.config.zone, "a zone cannot be renamed");
        ensure!(
            config.postgres == old.config.postgres,
            "moving a zone's storage takes `bsfg backup` and `bsfg restore`"
        );
        let leftovers = SavedRoutes::of(&old).outboxes;
        let new = Layout::open(
            config.clone(),
            (&*self.backend, &self.table),
            Some(&old),
            &leftovers,
        )?;
        let plan = Plan {
            routed_for: &old.neighbours,
            forced_from: &[],
        };
        if !force {
            self.check_new_trust(&old, &new)?;
        }
        let mut losses = Vec::new();
        for (stream, log) in old.logs().filter(|_| !force) {
            let retained = log.view().head().offset.since(log.view().base().offset);
            match (new.stream(&stream.name), &log.peer) {
                (Err(_), _) if retained > 0 => losses.push(format!(
                    "{log} holds {retained} facts, and its stream would go"
                )),
                (Ok(now), Some(peer)) => {
                    let routes = [&old.routes(stream), &new.routes(now)];
                    let count = plan.losses(&mut StreamHost::new(self, &old, stream), routes, peer);
                    if let count @ 1.. =
                        count.map_err(|error| Refusal::from(error).and(log.medium.last_error()))?
                    {
                        losses.push(format!(
                            "{count} facts waiting in {log} would have no route"
                        ));
                    }
                }
                _ => {}
            }
        }
        let refusal = Refusal::new(
            Code::NeedsForce,
            format!("{}; let them drain, or use --force", losses.join(", and ")),
        );
        if losses.is_empty() {
            Ok(Arc::new(new))
        } else {
            Err(refusal.into())
        }
    }

    /// Takes on a configuration, and moves waiting facts to their new outboxes.
    pub fn reconfigure(&self, config: Config, change: &Change) -> Result<()> {
        let _changing = self.changing.lock();
        let (old, new) = (self.layout(), self.check(&config, change.force)?);
        let saved = SavedRoutes::load(self.table.rows());
        let plan = Plan {
            routed_for: &saved.neighbours,
            forced_from: if change.force { &old.neighbours } else { &[] },
        };
        let object = json!({ "note": change.note, "discarded": 0 });
        self.audited(("configuration_changed", &change.by), object, |object| {
            self.start_logs(&new);
            if saved.matches(&new) {
                self.layout.send_replace(new.clone());
                return Ok(());
            }
            // Every outbox is on record before a fact goes into it. From here on there is no way
            // back, since facts that have moved are where only the new routes find them.
            SavedRoutes::dirty(&new).store(self)?;
            let may_move = |stream: &&Stream| {
                let has_had = |peer: &&String| {
                    old.log(&stream.name, Some(&***peer).into()).is_ok()
                        || !stream.outboxes[*peer].view().segments().is_empty()
                };
                let mut peers = stream.outboxes.keys().filter(has_had);
                peers.any(|peer| plan.may_reroute(&new.neighbours, peer))
            };
            let streams: Vec<_> = new.streams.iter().filter(may_move).collect();
            for stream in streams
                .iter()
                .filter(|stream| old.stream(&stream.name).is_ok())
            {
                *stream.gate.earlier.lock() = Some(old.clone());
            }
            self.layout.send_replace(new.clone());
            object["discarded"] = self.reroute_all(&new, streams, &plan).into();
            Ok(())
        })?;
        self.announce_signing(&old, &new);
        Ok(())
    }

    /// Moves what waits in `streams` to where `layout` routes it, and returns how many facts were
    /// discarded. Should it fail, every fact is still in an outbox that is on record, and the next
    /// reload or start tries again.
    fn reroute_all(&self, layout: &Layout, streams: Vec<&Stream>, plan: &Plan<'_>) -> u64 {
        // Each on its own thread, so that one which is held up keeps no other from its new routes.
        let rerouted: Vec<_> = std::thread::scope(|scope| {
            let reroute = |stream| scope.spawn(move || self.reroute_stream(layout, stream, plan));
            let threads: Vec<_> = streams.into_iter().map(reroute).collect();
            let outcomes = threads.into_iter().map(|thread| thread.join());
            outcomes
                .map(|outcome| outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect()
        });
        let with_stranded: Vec<_> = rerouted
            .iter()
            .flat_map(|stream| stream.with_stranded.clone())
            .collect();
        let failure = (rerouted.iter().find_map(|stream| stream.failure.clone())).or_else(|| {
            SavedRoutes::of(&self.layout())
                .except(&with_stranded)
                .store(self)
                .err()
        });
        if let Some(error) = failure {
            let what = format!(
                "waiting facts could not be moved to their new routes ({error}); once that is put right, send SIGHUP"
            );
            self.report(AlertCode::RerouteFailed, "", None, what);
        }
        rerouted.iter().map(|stream| stream.discarded).sum()
    }

    fn reroute_stream(&self, layout: &Layout, stream: &Stream, plan: &Plan<'_>) -> Rerouted {
        let _moving = stream.gate.moving.write();
        *stream.gate.earlier.lock() = None;
        let (mut rerouted, mut discarded) = (Rerouted::default(), Vec::new());
        let is_former = |peer: &str| layout.neighbour(&stream.name, peer).is_none();
        // A siding comes before its peer's outbox, whose facts are newer.
        for peer in stream.outboxes.keys().rev() {
            if is_former(peer) {
                self.links.interrupt(&stream.name, peer, Role::Source);
                self.links.interrupt(&stream.name, peer, Role::Receiver);
            }
            let (mut host, routes) = (StreamHost::new(self, layout, stream), layout.routes(stream));
            let may_discard = is_former(peer) && !plan.forced_from.is_empty();
            let flows = may_discard.then(|| stranded_flows(&mut host, &routes, peer));
            match plan.apply(&mut host, &routes, peer, &mut PAGES.take()) {
                Ok(outcome) if outcome.is_discarded => {
                    if outcome.stranded > 0 {
                        let log = (&*stream.name, &**peer);
                        let report = Report::of_discard(log, outcome.stranded, flows.flatten());
                        self.store_report(&report);
                    }
                    rerouted.discarded += outcome.stranded;
                    discarded.push(peer);
                }
                Ok(outcome) => rerouted
                    .with_stranded
                    .extend((outcome.stranded > 0).then(|| peer_of(peer).into())),
                Err(refusal) => rerouted.failure = Some(host.explain_failure(refusal.into())),
            }
        }
        // Facts may have been moved into any outbox, so only now is it known which are unused.
        self.layout.send_modify(|latest| {
            let streams = Arc::make_mut(latest).streams.iter_mut();
            for same in streams.filter(|same| same.name == stream.name) {
                same.outboxes.retain(|peer, log| {
                    let is_unused =
                        is_former(peer) && log.is_started() && log.view().segments().is_empty();
                    !is_unused && !discarded.contains(&peer)
                });
            }
        });
        rerouted
    }
}

/// The origins and destinations of the facts for `peer` that have no route, unless they are many or
/// cannot be read.
fn stranded_flows(
    host: &mut StreamHost<'_>,
    routes: &Routes<'_, Neighbour>,
    peer: &str,
) -> Option<Vec<(String, String)>> {
    let after = waiting_after(host.rows(), routes.stream, peer);
    let flows = host.read(LogName::Outbox(peer), |reader| {
        let mut flows = BTreeSet::new();
        reader.seek(after);
        while flows.len() <= FLOWS_MAX
            && let Some(item) = reader.next_item()?
        {
            let stranded = stored_fact(&item).filter(|fact| routes.destination(fact).is_err());
            flows.extend(stranded.map(|fact| (fact.from_zone().into(), fact.to_zone().into())));
        }
        Ok(Vec::from_iter(flows))
    });
    flows.ok().filter(|flows| flows.len() <= FLOWS_MAX)
}
