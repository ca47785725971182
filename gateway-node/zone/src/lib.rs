//! A running zone: its logs and its table, and everything that applications, links and operators
//! do to them. The rules are the core's; this crate adds threads, locks and words.
//! Nothing in it is promised to other programs.

mod alerts;
mod append;
mod artifact;
mod audit;
pub mod backup;
mod conditions;
pub mod config;
pub mod connectors;
mod consume;
mod evidence;
mod expiry;
mod host;
mod incident;
mod layout;
mod links;
mod maintenance;
mod open_alerts;
mod peer;
mod quarantine;
mod reconfigure;
mod remedy;
mod room;
mod rows;
mod saved_routes;
mod sidings;
mod site;
mod trends;
pub mod verify;
pub mod wipe;

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::Result;
use bsfg_base::{Alert, Refusal, threads};
use bsfg_core::table::Rows;
use bsfg_store::recent::RecentCommit;
use bsfg_store::table::SharedTable;
use bsfg_store::{self as store, Backend};
use parking_lot::Mutex;
use tokio::sync::watch;

pub use self::append::{Appended, EncodedFacts, Halt, Outcomes};
pub use self::artifact::{ForPeer, Listed, Upload};
pub use self::audit::STREAM as AUDIT_STREAM;
use self::config::Config;
pub use self::consume::{Added, Encoding, Fetch, LogRef, Origin, Page, Reader, Session, Wanted};
pub use self::evidence::{Groundwork, Keyring, Standing};
use self::host::StreamHost;
pub use self::layout::{Layout, Neighbour, Stream, index_dir};
pub use self::links::{DeviceState, LinkState};
pub use self::peer::{PeerStream, Pulling, Serving};
pub use self::quarantine::Quarantined;
pub use self::reconfigure::{Change, reconfigure_stopped};
pub use self::site::{FarZone, Fleet, Hop, Probe, Report, Stoppage, Verdict};

/// Its async methods keep blocking work off the runtime; the others may block.
pub struct Zone {
    me: Weak<Self>,
    backend: Arc<dyn Backend>,
    table: SharedTable,
    layout: watch::Sender<Arc<Layout>>,
    /// Held by whoever makes a new layout, and taken before any gate.
    changing: Mutex<()>,
    appends: append::Queues,
    leases: consume::Leases,
    connectors: connectors::Connectors,
    links: links::LinkStates,
    steps: peer::Steps,
    artifacts: Arc<store::artifact::Store>,
    /// Locked after the artifacts' catalog, and before their inventory.
    listing: Mutex<artifact::Listing>,
    disk: room::Disk,
    trends: trends::Trends,
    site: site::Site,
    evidence: evidence::Watch,
    /// The operators' changes that are being made just now.
    auditing: Mutex<HashSet<audit::Id>>,
    conditions: Mutex<alerts::Conditions>,
    /// The conditions that other parts of the gateway have set, by owner.
    pushed: Mutex<BTreeMap<String, Vec<Alert>>>,
    started: Instant,
}

impl Zone {
    /// Recovers the zone in `backend`, which is open for writing.
    pub fn open(config: Config, backend: Arc<dyn Backend>) -> Result<Arc<Self>> {
        store::ensure_whole(&*backend)?;
        // On a disk with no byte free this gives up the ballast, so that the zone can start.
        backend.space();
        let names = backend.names()?;
        let has_logs = names.iter().any(|name| name.starts_with(store::LOGS));
        let table = SharedTable::open(&*backend, store::STATE, has_logs)?;
        table.reserve();
        let saved = saved_routes::SavedRoutes::load(table.rows());
        let outboxes = [
            saved.outboxes.clone(),
            sidings::found_in(&names, &saved.outboxes),
        ]
        .concat();
        let layout = Layout::open(config, (&*backend, &table), None, &outboxes)?;
        let (name, limits) = (&layout.config.zone, layout.config.artifacts.limits());
        let artifacts = store::artifact::Store::open(name, limits, &backend, &names)?;
        let conditions = alerts::Conditions::resume(table.rows());
        let zone = Arc::new_cyclic(|me| Self {
            me: me.clone(),
            artifacts: Arc::new(artifacts),
            listing: Mutex::default(),
            backend,
            table,
            leases: consume::Leases::default(),
            connectors: connectors::Connectors::default(),
            links: links::LinkStates::default(),
            steps: peer::Steps::default(),
            trends: trends::Trends::default(),
            site: site::Site::default(),
            evidence: evidence::Watch::default(),
            pushed: Mutex::default(),
            layout: watch::Sender::new(Arc::new(layout)),
            changing: Mutex::default(),
            disk: room::Disk::default(),
            auditing: Mutex::default(),
            appends: append::Queues::default(),
            conditions: Mutex::new(conditions),
            started: Instant::now(),
        });
        zone.resume(&saved, &names)?;
        Ok(zone)
    }

    /// Stores the witnesses and syncs the last seals, so that any later damage is known for what it is.
    pub fn close(&self) {
        self.steps.wait_for_pulls();
        self.maintain(true);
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

    /// The table's committed rows, for reading with the core's rules.
    pub fn rows(&self) -> &dyn Rows {
        self.table.rows()
    }

    fn shared(&self) -> Arc<Self> {
        self.me.upgrade().expect("a zone in use has an owner")
    }

    pub fn name(&self) -> String {
        self.layout.borrow().config.zone.clone()
    }

    pub fn uptime(&self) -> Duration {
        self.started.elapsed()
    }

    /// Works on one stream, under routes that stay as they are meanwhile. Calls must not nest.
    fn on_stream<R>(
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

    /// As [`on_stream`](Self::on_stream), for work that only reads `recent`. It waits for no lock,
    /// and so does nothing while routes change.
    fn on_recent<R>(
        &self,
        stream: &str,
        recent: &Arc<RecentCommit>,
        work: impl FnOnce(&mut StreamHost<'_>) -> R,
    ) -> Option<R> {
        self.try_on_stream(stream, |host| {
            host.recent = Some(recent.clone());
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
        let zone = self.shared();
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
