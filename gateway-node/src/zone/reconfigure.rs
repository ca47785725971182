//! Takes a zone from one configuration to the next, without stranding a fact unasked.

use std::sync::Arc;

use anyhow::{Result, ensure};
use bsfg_core::route::Peer;
use bsfg_core::zone::consumer::{reconcile, release};
use bsfg_core::zone::reroute::{reroute, survey};
use bsfg_core::zone::state::{Key, Kind};
use bsfg_core::zone::{Host, Role};
use serde_json::json;
use tokio::sync::{Mutex, mpsc, oneshot};

use super::stored::Stored;
use super::{Layout, Neighbour, Refusal, SharedLog, StreamHost, Zone, index_dir};
use crate::config::Config;
use crate::store::scratch::PAGES;
use crate::store::{self, Access, log_medium};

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

impl Zone {
    /// Puts right what may have changed while the zone was stopped.
    pub(super) fn resume(&self, stored: &Stored) -> Result<()> {
        let layout = self.layout();
        let zone = &layout.config.zone;
        ensure!(
            stored.zone.is_empty() || stored.zone == *zone,
            "this data belongs to the zone {:?}, not {zone:?}",
            stored.zone
        );
        if self.table.was_damaged {
            let what =
                "stored cursors were damaged and may have gone back; check `bsfg consumer list`";
            self.report("state_damaged", "", None, what.into());
        }
        for name in self.backend.names()? {
            let stream = name
                .strip_prefix(store::LOGS)
                .and_then(|rest| rest.split('/').next());
            if let Some(stream) = stream.filter(|stream| layout.stream(stream).is_err()) {
                let what = format!(
                    "stream {stream} has logs but is not in bsfg.toml; they are kept, and not served"
                );
                self.report("stranded", stream, None, what);
            }
        }
        self.reconcile(&layout, None)?;
        if !stored.is_sorted_for(&layout) {
            // A zone that cannot write must still start, in order to drain.
            let _ = Stored::unsorted(&layout).store(self);
            self.sort_facts(&layout, stored, &[]);
        }
        Ok(())
    }

    /// Refuses a configuration that this zone cannot take on, or that needs `force`.
    pub fn check(&self, config: &Config, force: bool) -> Result<Arc<Layout>> {
        let old = self.layout();
        ensure!(config.zone == old.config.zone, "a zone cannot be renamed");
        ensure!(
            config.postgres == old.config.postgres,
            "moving a zone's storage takes `bsfg backup` and `bsfg restore`"
        );
        let before = Stored::of(&old);
        let new = Layout::open(config.clone(), &*self.backend, Some(&old), &before.outboxes)?;
        let mut losses = Vec::new();
        for (stream, log) in old.logs().filter(|_| !force) {
            let retained = log.view().head().offset.since(log.view().base().offset);
            match (new.stream(&stream.name), &log.peer) {
                (Err(_), _) if retained > 0 => losses.push(format!(
                    "{log} holds {retained} facts, and its stream would go"
                )),
                (Ok(now), Some(peer))
                    if old.neighbour(&stream.name, peer).is_some()
                        && before.may_reroute(&new, peer) =>
                {
                    let stranded = |layout: &Layout, stream| {
                        survey(
                            &mut StreamHost::new(self, layout, stream),
                            &layout.routes(stream),
                            peer,
                        )
                        .map(|found| found.stranded)
                    };
                    let count = stranded(&new, now)?;
                    let is_removed = new.neighbour(&stream.name, peer).is_none();
                    if count > 0 && (is_removed || count > stranded(&old, stream)?) {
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

    /// Takes on a configuration, and moves waiting facts to their new outboxes.
    pub fn reconfigure(&self, config: Config, change: &Change) -> Result<()> {
        let discarded = {
            let _routing = self.routing.write();
            let (old, new) = (self.layout(), self.check(&config, change.force)?);
            let stored = Stored::load(self.table.rows());
            self.reconcile(&new, Some(&old))?;
            let is_sorted = stored.is_sorted_for(&new);
            if !is_sorted {
                // Every outbox is on record before a fact goes into it. From here on there is no
                // way back, since facts that have moved are where only the new routes find them.
                Stored::unsorted(&new).store(self)?;
            }
            self.layout.send_replace(new.clone());
            let discardable = if change.force {
                &old.neighbours[..]
            } else {
                &[]
            };
            if is_sorted {
                0
            } else {
                self.sort_facts(&new, &stored, discardable)
            }
        };
        self.audit_change(
            "configuration_changed",
            &change.by,
            &json!({ "note": change.note, "discarded": discarded }),
        );
        Ok(())
    }

    /// Checks the cursors of the logs that have just been opened.
    fn reconcile(&self, layout: &Layout, old: Option<&Layout>) -> Result<()> {
        for (stream, log) in layout.logs().filter(|(stream, log)| {
            old.is_none_or(|old| old.log(&stream.name, log.name()).is_err())
        }) {
            if reconcile(
                &mut StreamHost::new(self, layout, stream),
                &stream.name,
                log.name(),
            )? > 0
            {
                let what = format!(
                    "{log} has lost facts that were confirmed, so its consumers start again from the oldest"
                );
                self.report("history_mismatch", &stream.name, log.peer.as_deref(), what);
            }
        }
        Ok(())
    }

    /// Moves what waits to where `layout` routes it, and returns how many facts were discarded:
    /// those stranded by the removal of a `discardable` peer. Should it fail, every fact is still
    /// in an outbox that is on record, and the next reload or start tries again.
    fn sort_facts(&self, layout: &Layout, before: &Stored, discardable: &[Neighbour]) -> u64 {
        let mut discarded = 0;
        let mut sort = || -> Result<()> {
            let (mut kept, mut with_stranded) = (Vec::new(), Vec::new());
            for (stream, log) in layout.logs() {
                let Some(peer) = &log.peer else { continue };
                let mut host = StreamHost::new(self, layout, stream);
                let mut stranded = 0;
                if before.may_reroute(layout, peer) {
                    stranded = reroute(&mut host, &layout.routes(stream), peer, &mut PAGES.take())?
                        .stranded;
                }
                with_stranded.extend((stranded > 0).then_some(peer));
                let is_discardable = discardable
                    .iter()
                    .any(|old| old.name == *peer && old.carries(&stream.name));
                if layout.neighbour(&stream.name, peer).is_none() {
                    let discards = is_discardable && stranded > 0;
                    self.retire(&mut host, log, peer, discards)?;
                    discarded += if discards { stranded } else { 0 };
                    if discards {
                        continue;
                    }
                }
                kept.push((stream.name.clone(), peer.clone(), log));
            }
            // Facts may have been moved into any of these, so only now is it known which are unused.
            let used = kept
                .into_iter()
                .filter(|(.., log)| !log.view().segments().is_empty());
            let used: Vec<_> = used.map(|(stream, peer, _)| (stream, peer)).collect();
            let sorted = Layout::open(layout.config.clone(), &*self.backend, Some(layout), &used)?;
            let stored = Stored::of(&sorted).except(&with_stranded);
            self.layout.send_replace(Arc::new(sorted));
            Ok(stored.store(self)?)
        };
        if let Err(error) = sort() {
            let what = format!(
                "waiting facts could not be moved to their new routes ({error:#}); once that is put right, send SIGHUP"
            );
            self.report("reroute_failed", "", None, what);
        }
        discarded
    }

    /// Ends the link with a peer that has gone. Unless it is discarded, its outbox stays for
    /// retention to empty, and the two go on where they were if the peer comes back.
    fn retire(
        &self,
        host: &mut StreamHost<'_>,
        log: &SharedLog,
        peer: &str,
        discards: bool,
    ) -> Result<()> {
        self.links.interrupt(&log.stream, peer, Role::Source);
        self.links.interrupt(&log.stream, peer, Role::Receiver);
        // What it delivered must not wait, untrimmed, for a link that may never return.
        release(host, &log.stream, peer)?;
        if discards {
            let medium = log_medium(&log.stream, log.name());
            self.backend.remove(&medium)?;
            let _ = std::fs::remove_dir_all(index_dir(&host.layout.config).join(medium));
            for kind in [Kind::Cursor, Kind::Moved, Kind::Verdict] {
                let (prefix, mut keys) = (Key::of_log(kind, &log.stream, log.name()), Vec::new());
                host.rows()
                    .scan(prefix.as_bytes(), &mut |key, _| keys.push(key.to_vec()));
                keys.iter().try_for_each(|key| host.put(key, &[]))?;
            }
        }
        Ok(host.commit()?)
    }
}
