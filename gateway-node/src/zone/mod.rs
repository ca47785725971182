//! A running zone: its logs and its table, and everything that applications, links and operators
//! do to them. The rules are the core's; this module adds threads, locks and words.

mod alerts;
mod append;
pub mod audit;
mod conditions;
mod consume;
mod health;
mod host;
mod incident;
mod layout;
mod links;
mod log;
mod news;
mod outside;
mod quarantine;
mod reconfigure;
mod refusal;
mod room;
pub mod status;
mod stored;
pub mod table;
mod upkeep;
pub mod verify;

use std::collections::HashSet;
use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::sync::watch;

pub use self::alerts::Alert;
pub use self::append::{Appended, Batch};
pub use self::conditions::WARN_AT_PERCENT;
pub use self::consume::{Fetch, LogRef, Page, Receipt, StoredFact};
pub use self::health::Failure;
pub use self::host::StreamHost;
pub use self::layout::{Layout, Neighbour, Stream, index_dir};
pub use self::links::{Lane, Link, Links};
pub use self::log::SharedLog;
pub use self::news::News;
pub use self::quarantine::{Quarantined, each_kept};
pub use self::reconfigure::{Change, reconfigure_stopped};
pub use self::refusal::Refusal;
use self::table::SharedTable;
use crate::config::Config;
use crate::store::{self, Backend};
use crate::{artifact, metrics, threads, trace};

/// Cheap to clone. Its async methods keep blocking work off the runtime; the others may block.
#[derive(Clone)]
pub struct Zone(Arc<Shared>);

pub struct Shared {
    pub backend: Arc<dyn Backend>,
    pub table: SharedTable,
    pub links: Links,
    pub artifacts: artifact::Store,
    pub counters: metrics::Counters,
    pub lineage: trace::Lineage,
    pub reloads: reconfigure::Reloads,
    pub outside: outside::Outside,
    layout: watch::Sender<Arc<Layout>>,
    disk: room::Disk,
    /// The operators' changes that are being made just now.
    auditing: Mutex<HashSet<audit::Id>>,
    appends: append::Queues,
    conditions: Mutex<alerts::Conditions>,
    started: Instant,
}

impl Deref for Zone {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Zone {
    /// Recovers the zone in `backend`, which is open for writing.
    pub fn open(config: Config, backend: Arc<dyn Backend>) -> Result<Self> {
        store::ensure_whole(&*backend)?;
        // On a disk with no byte free this gives up the ballast, so that the zone can start.
        backend.space();
        let names = backend.names()?;
        let has_logs = names.iter().any(|name| name.starts_with(store::LOGS));
        let table = SharedTable::open(&*backend, store::STATE, has_logs)?;
        table.reserve();
        let stored = stored::Stored::load(table.rows());
        let layout = Layout::open(config, (&*backend, &table), None, &stored.outboxes)?;
        let zone = Self(Arc::new(Shared {
            artifacts: artifact::Store::open(&layout.config, &backend, &names)?,
            lineage: trace::Lineage::new(&layout.config),
            backend,
            table,
            links: Links::default(),
            counters: metrics::Counters::default(),
            reloads: reconfigure::Reloads::default(),
            outside: outside::Outside::default(),
            layout: watch::Sender::new(Arc::new(layout)),
            disk: room::Disk::default(),
            auditing: Mutex::default(),
            appends: append::Queues::default(),
            conditions: Mutex::default(),
            started: Instant::now(),
        }));
        zone.resume(&stored, &names)?;
        Ok(zone)
    }

    /// Stores the witnesses and syncs the last seals, so that any later damage is known for what it is.
    pub fn close(&self) {
        self.tend(true);
        self.layout().logs().for_each(|(_, log)| log.close());
        self.table.close();
    }

    pub fn layout(&self) -> Arc<Layout> {
        self.layout.borrow().clone()
    }

    /// Tells of each new configuration.
    pub fn layouts(&self) -> watch::Receiver<Arc<Layout>> {
        self.layout.subscribe()
    }

    pub fn name(&self) -> String {
        self.layout.borrow().config.zone.clone()
    }

    pub fn uptime(&self) -> Duration {
        self.started.elapsed()
    }

    /// Works on one stream, under routes that stay as they are meanwhile. Calls must not nest.
    pub fn on_stream<R>(
        &self,
        stream: &str,
        work: impl FnOnce(&mut StreamHost<'_>) -> Result<R, Refusal>,
    ) -> Result<R, Refusal> {
        let gate = self.layout().stream(stream)?.gate.clone();
        let _steady = gate.moving.read();
        let layout = self.layout_behind(&gate);
        work(&mut StreamHost::new(self, &layout, layout.stream(stream)?))
    }

    /// As [`on_stream`](Self::on_stream), but it does nothing while the stream's facts move.
    fn try_on_stream<R>(
        &self,
        stream: &str,
        work: impl FnOnce(&mut StreamHost<'_>) -> Option<R>,
    ) -> Option<R> {
        let gate = self.layout().stream(stream).ok()?.gate.clone();
        let _steady = gate.moving.try_read()?;
        let layout = self.layout_behind(&gate);
        work(&mut StreamHost::new(
            self,
            &layout,
            layout.stream(stream).ok()?,
        ))
    }

    /// As [`on_stream`](Self::on_stream), for work that only reads `news`. It waits for no lock,
    /// and so does nothing while routes change.
    pub fn on_news<R>(
        &self,
        stream: &str,
        news: &Arc<News>,
        work: impl FnOnce(&mut StreamHost<'_>) -> R,
    ) -> Option<R> {
        self.try_on_stream(stream, |host| {
            host.news = Some(news.clone());
            Some(work(host))
        })
    }

    /// The layout that a stream follows, for one who holds its gate.
    fn layout_behind(&self, gate: &layout::Gate) -> Arc<Layout> {
        // In this order, since a change marks the gate before it shows the new layout.
        let latest = self.layout();
        gate.earlier.lock().clone().unwrap_or(latest)
    }

    /// Runs `work` on a thread that may block. It runs to its end even if the caller gives up.
    pub async fn blocking<R: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> R + Send + 'static,
    ) -> R {
        let zone = self.clone();
        match threads::spawn_blocking(move || work(&zone))
            .await
            .map_err(|e| e.try_into_panic())
        {
            Ok(outcome) => outcome,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and takes this task with it.
            Err(Err(_)) => std::future::pending().await,
        }
    }
}

/// The wall clock, for people to read. No rule depends on it.
pub fn unix_ms() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_millis() as u64
}
