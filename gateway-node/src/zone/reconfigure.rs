//! Takes a zone from one configuration to the next, without stranding a fact unasked.

use std::sync::Arc;

use anyhow::{Result, ensure};
use bsfg_core::table::Rows;
use bsfg_core::zone::consumer::reconcile;
use bsfg_core::zone::reroute::{reroute, survey};
use bsfg_core::zone::state::{Key, Kind};
use bsfg_core::zone::{Host, Role};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::{Mutex, mpsc, oneshot};

use super::table::{RowKind, encode};
use super::{Layout, Neighbour, Refusal, StreamHost, Zone, index_dir};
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

/// The routes that the logs were last sorted by.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Stored {
    zone: String,
    neighbours: Vec<Neighbour>,
    /// By stream and peer.
    pub outboxes: Vec<(String, String)>,
}

impl Stored {
    pub fn load(rows: &dyn Rows) -> Self {
        // It is split over rows, since one row is no larger than a fact.
        let mut bytes = Vec::new();
        rows.scan(&encode(&RowKind::Layout), &mut |_, part| {
            bytes.extend_from_slice(part)
        });
        postcard::from_bytes(&bytes).unwrap_or_default()
    }

    fn of(layout: &Layout) -> Self {
        let outboxes = layout
            .logs()
            .filter_map(|(stream, log)| Some((stream.name.clone(), log.peer.clone()?)));
        Self {
            zone: layout.config.zone.clone(),
            neighbours: layout.neighbours.clone(),
            outboxes: outboxes.collect(),
        }
    }

    fn store(&self, zone: &Zone) -> Result<(), Refusal> {
        for (index, part) in encode(self).chunks(128 << 10).enumerate() {
            zone.table
                .store(&encode(&(RowKind::Layout, index as u8)), part)?;
        }
        Ok(())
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
        if *stored != Stored::of(&layout) {
            self.sort_facts(layout, false)?;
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
        let new = Layout::open(
            config.clone(),
            &*self.backend,
            Some(&old),
            &Stored::of(&old).outboxes,
        )?;
        if force {
            return Ok(Arc::new(new));
        }
        for (stream, log) in old
            .logs()
            .filter(|(_, log)| log.view().base() != log.view().head())
        {
            let Ok(now) = new.stream(&stream.name) else {
                let count = log.view().head().offset.since(log.view().base().offset);
                return Err(needs_force(format!(
                    "{log} holds {count} facts, and its stream would go"
                )));
            };
            if let Some(peer) = log
                .peer
                .as_ref()
                .filter(|_| old.neighbours != new.neighbours)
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
                if count > 0 && count > stranded(&old, stream)? {
                    return Err(needs_force(format!(
                        "{count} facts waiting in {log} would have no route"
                    )));
                }
            }
        }
        Ok(Arc::new(new))
    }

    /// Takes on a configuration, and moves waiting facts to their new outboxes.
    pub fn reconfigure(&self, config: Config, change: &Change) -> Result<()> {
        let discarded = {
            let _routing = self.routing.write();
            let (old, new) = (self.layout(), self.check(&config, change.force)?);
            self.reconcile(&new, Some(&old))?;
            if change.force || Stored::load(self.table.rows()) != Stored::of(&new) {
                self.sort_facts(new, change.force)?
            } else {
                self.layout.send_replace(new);
                0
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

    /// Reroutes, and puts `layout` in force less the outboxes that are no longer needed. Returns
    /// how many facts went with those.
    fn sort_facts(&self, layout: Arc<Layout>, discard: bool) -> Result<u64> {
        let (mut discarded, mut leftovers, mut gone) = (0, Vec::new(), Vec::new());
        for (stream, log) in layout.logs() {
            let Some(peer) = &log.peer else { continue };
            let mut host = StreamHost::new(self, &layout, stream);
            let stranded =
                reroute(&mut host, &layout.routes(stream), peer, &mut PAGES.take())?.stranded;
            if layout.neighbour(&stream.name, peer).is_some() {
                continue;
            } else if stranded > 0 && !discard {
                leftovers.push((stream.name.clone(), peer.clone()));
            } else {
                discarded += stranded;
                gone.push((host, log, peer));
            }
        }
        let kept = Arc::new(Layout::open(
            layout.config.clone(),
            &*self.backend,
            Some(&layout),
            &leftovers,
        )?);
        self.layout.send_replace(kept.clone());
        // In this order, a crash leaves nothing that the next start does not finish.
        for (mut host, log, peer) in gone {
            let medium = log_medium(&log.stream, log.name());
            self.backend.remove(&medium)?;
            let _ = std::fs::remove_dir_all(index_dir(&layout.config).join(medium));
            for kind in [Kind::Cursor, Kind::Pulled, Kind::Moved, Kind::Verdict] {
                let mut keys = Vec::new();
                self.table.rows().scan(
                    Key::of_log(kind, &log.stream, log.name()).as_bytes(),
                    &mut |key, _| keys.push(key.to_vec()),
                );
                keys.iter().try_for_each(|key| host.put(key, &[]))?;
            }
            host.commit()?;
            self.links.interrupt(&log.stream, peer, Role::Source);
            self.links.interrupt(&log.stream, peer, Role::Receiver);
        }
        Stored::of(&kept).store(self)?;
        Ok(discarded)
    }
}

fn needs_force(what: String) -> anyhow::Error {
    Refusal::new(
        "needs_force",
        format!("{what}; let them drain, or use --force"),
    )
    .into()
}
