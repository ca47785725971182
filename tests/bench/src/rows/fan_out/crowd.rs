//! Many zones in this process, each with its own files, key and connection.
//!
//! They run the gateway's own links and storage, with no API, and with upkeep only at first. As
//! whole gateways, a thousand would fill two cores with their timers alone.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use bsfg_base::names::DEFAULT_STREAM;
use bsfg_core::route::LogName;
use bsfg_gateway::link::peers::{self, Connections};
use bsfg_gateway::service::network::settings;
use bsfg_net::Network;
use bsfg_store::Access;
use bsfg_zone::Zone;
use bsfg_zone::config::Config;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;

/// Long enough for a zone to work out the report that it sends to the hub.
const UPKEEP_TIME: Duration = Duration::from_secs(1);
/// With more, the zones would leave the hub little of the machine.
const BLOCKING_THREADS_MAX: usize = 32;
const STOP_TIME_MAX: Duration = Duration::from_secs(10);

pub struct Crowd {
    /// Absent once it has been shut down.
    runtime: Option<Runtime>,
    zones: Vec<Arc<Zone>>,
}

impl Crowd {
    pub fn new() -> Result<Self> {
        let files = getrlimit(Resource::Nofile);
        let current = files.maximum;
        setrlimit(Resource::Nofile, Rlimit { current, ..files })?;
        let mut runtime = Builder::new_multi_thread();
        runtime.max_blocking_threads(BLOCKING_THREADS_MAX);
        Ok(Self {
            runtime: Some(runtime.enable_all().build()?),
            zones: Vec::new(),
        })
    }

    pub async fn start(&mut self, dir: &Path) -> Result<()> {
        let config = Config::load(dir)?;
        let (backend, keys) = (
            config.location().open(Access::Write)?,
            settings(&config).await?,
        );
        let zone = Zone::open(config, backend)?;
        self.zones.push(zone.clone());
        let runtime = self.runtime.as_ref().expect("it has not been dropped");
        let started = runtime.spawn(async move {
            let (network, events) = Network::start(keys).await?;
            tokio::spawn(timeout(UPKEEP_TIME, zone.clone().run_maintenance()));
            let network = (Arc::new(network), events);
            tokio::spawn(peers::run(zone, network, Connections::default()));
            Ok(())
        });
        started.await?
    }

    pub fn must_each_hold(&self, count: u64) -> Result<()> {
        for zone in &self.zones {
            let layout = zone.layout();
            let held = layout
                .log(DEFAULT_STREAM, LogName::Inbox)?
                .view()
                .head()
                .offset
                .0;
            ensure!(
                held == count,
                "{} has {held} facts, not {count}",
                zone.name()
            );
        }
        Ok(())
    }
}

impl Drop for Crowd {
    /// A runtime cannot be waited for on the thread of another.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            let _ = std::thread::spawn(|| runtime.shutdown_timeout(STOP_TIME_MAX)).join();
        }
    }
}
