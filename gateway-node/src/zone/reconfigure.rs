//! Takes a zone from one configuration to the next, without stranding a fact unasked.

use std::sync::Arc;

use anyhow::{Result, ensure};
use bsfg_core::backup;
use bsfg_core::zone::{Role, reconfigure};
use itertools::Itertools;
use serde_json::json;
use tokio::sync::{Mutex, mpsc, oneshot};

use super::stored::Stored;
use super::{Layout, Neighbour, Refusal, Stream, StreamHost, Zone};
use crate::config::Config;
use crate::store::scratch::PAGES;
use crate::store::{self, Access};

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

type Request = (Change, oneshot::Sender<Result<()>>);

/// Carries requests for a reload to whoever runs the gateway, since its network must change too.
pub struct Reloads(mpsc::Sender<Request>, Mutex<mpsc::Receiver<Request>>);

impl Default for Reloads {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel(1);
        Self(sender, Mutex::new(receiver))
    }
}

impl Reloads {
    pub async fn request(&self, change: Change) -> Result<()> {
        let (reply, outcome) = oneshot::channel();
        self.0.send((change, reply)).await?;
        outcome.await?
    }

    pub async fn next(&self) -> Option<Request> {
        self.1.lock().await.recv().await
    }
}

/// Changes the configuration of a zone whose gateway is not running. It blocks.
pub fn reconfigure_stopped(before: Config, after: Config, change: &Change) -> Result<()> {
    let backend = store::open(&before, Access::Write)?;
    let zone = Zone::open(before, backend)?;
    zone.reconfigure(after, change)?;
    zone.close();
    Ok(())
}

/// What came of moving one stream's facts.
#[derive(Default)]
struct Sorted {
    /// The peers whose outboxes hold facts with no route.
    with_stranded: Vec<String>,
    discarded: u64,
    failure: Option<Refusal>,
}

impl Zone {
    /// Puts right what may have changed while the zone was stopped. `media` are all that it has.
    pub(super) fn resume(&self, stored: &Stored, media: &[String]) -> Result<()> {
        let layout = self.layout();
        let zone = &layout.config.zone;
        ensure!(
            stored.zone.is_empty() || stored.zone == *zone,
            "this data belongs to the zone {:?}, not {zone:?}",
            stored.zone
        );
        // The routes in a backup's table may be older than the facts in its logs.
        let is_restored = backup::is_restored(self.table.rows());
        let is_sorted = stored.is_sorted_for(&layout) && !is_restored;
        if !is_sorted {
            // A zone that cannot write must still start, in order to drain.
            let _ = Stored::unsorted(&layout).store(self);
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
            self.report("stranded", stream, None, what);
        }
        self.start_logs(&layout);
        self.artifacts.tend_catalog(self, false);
        self.measure();
        if !is_sorted {
            let plan = Plan {
                sorted_for: if is_restored { &[] } else { &stored.neighbours },
                forced_from: &[],
            };
            self.sort_facts(&layout, layout.streams.iter().collect(), &plan);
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
        let leftovers = Stored::of(&old).outboxes;
        let new = Layout::open(
            config.clone(),
            (&*self.backend, &self.table),
            Some(&old),
            &leftovers,
        )?;
        let plan = Plan {
            sorted_for: &old.neighbours,
            forced_from: &[],
        };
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
            "needs_force",
            format!("{}; let them drain, or use --force", losses.join(", and ")),
        );
        if losses.is_empty() {
            Ok(Arc::new(new))
        } else {
            Err(refusal.into())
        }
    }

    /// Takes on a configuration, and moves waiting facts to their new outboxes. Calls must not overlap.
    pub fn reconfigure(&self, config: Config, change: &Change) -> Result<()> {
        let (old, new) = (self.layout(), self.check(&config, change.force)?);
        let stored = Stored::load(self.table.rows());
        let plan = Plan {
            sorted_for: &stored.neighbours,
            forced_from: if change.force { &old.neighbours } else { &[] },
        };
        let object = json!({ "note": change.note, "discarded": 0 });
        Ok(
            self.audited(("configuration_changed", &change.by), object, |object| {
                self.start_logs(&new);
                if stored.is_sorted_for(&new) {
                    self.layout.send_replace(new.clone());
                    return Ok(());
                }
                // Every outbox is on record before a fact goes into it. From here on there is no way
                // back, since facts that have moved are where only the new routes find them.
                Stored::unsorted(&new).store(self)?;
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
                object["discarded"] = self.sort_facts(&new, streams, &plan).into();
                Ok(())
            })?,
        )
    }

    /// Moves what waits in `streams` to where `layout` routes it, and returns how many facts were
    /// discarded. Should it fail, every fact is still in an outbox that is on record, and the next
    /// reload or start tries again.
    fn sort_facts(&self, layout: &Layout, streams: Vec<&Stream>, plan: &Plan<'_>) -> u64 {
        // Each on its own thread, so that one which is held up keeps no other from its new routes.
        let sorted: Vec<_> = std::thread::scope(|scope| {
            let sort = |stream| scope.spawn(move || self.sort_stream(layout, stream, plan));
            let threads: Vec<_> = streams.into_iter().map(sort).collect();
            let outcomes = threads.into_iter().map(|thread| thread.join());
            outcomes
                .map(|outcome| outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect()
        });
        let with_stranded: Vec<_> = sorted
            .iter()
            .flat_map(|stream| stream.with_stranded.clone())
            .collect();
        let failure = (sorted.iter().find_map(|stream| stream.failure.clone())).or_else(|| {
            Stored::of(&self.layout())
                .except(&with_stranded)
                .store(self)
                .err()
        });
        if let Some(error) = failure {
            let what = format!(
                "waiting facts could not be moved to their new routes ({error}); once that is put right, send SIGHUP"
            );
            self.report("reroute_failed", "", None, what);
        }
        sorted.iter().map(|stream| stream.discarded).sum()
    }

    fn sort_stream(&self, layout: &Layout, stream: &Stream, plan: &Plan<'_>) -> Sorted {
        let _moving = stream.gate.moving.write();
        *stream.gate.earlier.lock() = None;
        let (mut sorted, mut discarded) = (Sorted::default(), Vec::new());
        let is_former = |peer: &str| layout.neighbour(&stream.name, peer).is_none();
        for peer in stream.outboxes.keys() {
            if is_former(peer) {
                self.links.interrupt(&stream.name, peer, Role::Source);
                self.links.interrupt(&stream.name, peer, Role::Receiver);
            }
            let mut host = StreamHost::new(self, layout, stream);
            match plan.apply(&mut host, &layout.routes(stream), peer, &mut PAGES.take()) {
                Ok(outcome) if outcome.is_discarded => {
                    sorted.discarded += outcome.stranded;
                    discarded.push(peer);
                }
                Ok(outcome) => sorted
                    .with_stranded
                    .extend((outcome.stranded > 0).then(|| peer.clone())),
                Err(refusal) => sorted.failure = Some(host.explain_failure(refusal.into())),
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
        sorted
    }
}
