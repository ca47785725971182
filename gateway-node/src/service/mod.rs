//! A zone in service: its API, its links and its upkeep, from start to clean stop.

pub mod network;

mod connectors;
mod drift;
mod ports;
mod responder;
mod standby;

use std::sync::Arc;

use anyhow::{Context, Result};
use bsfg_base::clock::tick;
use bsfg_base::os::socket;
use bsfg_net::Network;
use bsfg_store::Access;
use bsfg_zone::config::{Config, Difference};
use bsfg_zone::{Change, Zone, wipe};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinError, JoinSet, block_in_place, spawn_blocking};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub use self::connectors::CheckConnector;
use self::drift::Drift;
use crate::api::{Api, Caller, Reload};
use crate::monitor::{self, Counters, GatewayState};
use crate::{device, link, trace};

/// Serves the zone until `stop`. Unless it `was_wiped`, one that has run before must have its data.
pub async fn run(
    config: Config,
    was_wiped: bool,
    check: CheckConnector,
    stop: CancellationToken,
) -> Result<()> {
    let reloading = Reloading {
        hangups: signal(SignalKind::hangup())?,
        check,
    };
    match config.postgres {
        Some(_) => standby::run(config, was_wiped, reloading, stop).await?,
        None => run_on_files(config, was_wiped, reloading, stop).await?,
    }
    tracing::info!("stopped");
    Ok(())
}

async fn run_on_files(
    config: Config,
    was_wiped: bool,
    reloading: Reloading,
    stop: CancellationToken,
) -> Result<()> {
    let opening = config.clone();
    if !was_wiped {
        block_in_place(|| wipe::ensure_data(&config))?;
    }
    let backend = spawn_blocking(move || opening.location().open(Access::Write)).await??;
    let mut gateway = Gateway::start(&config, reloading).await;
    let zone = spawn_blocking(move || Zone::open(config, backend)).await??;
    zone.blocking(wipe::note_run).await?;
    gateway.serve(Service::start(zone, stop).await?).await
}

/// What lasts as long as the process, whether or not it is serving the zone.
struct Gateway {
    reloading: Reloading,
    state: watch::Sender<GatewayState>,
    _metrics: AbortOnDropHandle<()>,
}

struct Reloading {
    hangups: Signal,
    check: CheckConnector,
}

/// An open zone, with its ports and its tasks.
struct Service {
    zone: Arc<Zone>,
    network: Arc<Network>,
    api: Api,
    counters: Arc<Counters>,
    reloads: mpsc::Receiver<Reload>,
    listener: socket::Listener,
    tasks: JoinSet<()>,
    stop: CancellationToken,
}

impl Service {
    async fn start(zone: Arc<Zone>, stop: CancellationToken) -> Result<Self> {
        let config = &zone.layout().config;
        let (network, events) = Network::start(network::settings(config).await?).await?;
        let (counters, (reload, reloads)) = (Arc::<Counters>::default(), mpsc::channel(1));
        let connections = link::peers::Connections::default();
        let (network, api) = (
            Arc::new(network),
            Api::new(&zone, &counters, reload, connections.clone()),
        );
        let (remote, remote_stop) = (api.clone(), stop.clone());
        network.serve_clients(move |stream, name| {
            let (api, stop) = (remote.clone(), remote_stop.clone());
            async move {
                api.serve_connection(stream, Caller::Client { name }, stop)
                    .await
            }
        });
        ports::open(&zone, &network).await;
        let mut tasks = JoinSet::new();
        tasks.spawn(ports::keep_open(zone.clone(), network.clone()));
        tasks.spawn(zone.clone().run_maintenance());
        tasks.spawn(link::peers::run(
            zone.clone(),
            (network.clone(), events),
            connections,
        ));
        tasks.spawn(device::run(zone.clone()));
        tasks.spawn(trace::run_maintenance(zone.clone()));
        let listener = socket::bind(&config.dir).context("cannot open the API's socket")?;
        tasks.spawn(connectors::run(zone.clone()));
        Ok(Self {
            zone,
            network,
            api,
            counters,
            reloads,
            listener,
            tasks,
            stop,
        })
    }
}

impl Gateway {
    async fn start(config: &Config, reloading: Reloading) -> Self {
        let (state, watched) = watch::channel(GatewayState::Waiting);
        let metrics = tokio::spawn(monitor::listen(config, watched).await);
        Self {
            reloading,
            state,
            _metrics: AbortOnDropHandle::new(metrics),
        }
    }

    /// Runs the service until it is told to stop, and closes its zone.
    async fn serve(&mut self, service: Service) -> Result<()> {
        let Service {
            zone,
            network,
            api,
            counters,
            reloads,
            listener,
            mut tasks,
            stop,
        } = service;
        self.state
            .send_replace(GatewayState::Serving(zone.clone(), counters));
        tracing::info!(zone = ?zone.name(), "ready");
        tokio::select! {
            () = api.serve(listener, stop) => {}
            error = self.supervise(&zone, &network, reloads, &mut tasks) => return Err(error.into()),
        }
        self.state.send_replace(GatewayState::Waiting);
        tasks.shutdown().await;
        network.shutdown().await;
        zone.blocking(Zone::close).await;
        Ok(())
    }

    /// Reloads on request, until a task panics: a zone that has lost a part of itself must not
    /// pass for a healthy one.
    async fn supervise(
        &mut self,
        zone: &Zone,
        network: &Network,
        mut reloads: mpsc::Receiver<Reload>,
        tasks: &mut JoinSet<()>,
    ) -> JoinError {
        let Reloading { hangups, check } = &mut self.reloading;
        let hangup = Change {
            note: "SIGHUP".into(),
            by: "signal".into(),
            force: false,
        };
        let mut drift = Drift::new();
        drift.review(zone).await;
        loop {
            tokio::select! {
                () = tick(drift::REVIEW_INTERVAL) => drift.review(zone).await,
                Some((change, reply)) = reloads.recv() => {
                    let _ = reply.send(reload(zone, network, change, *check, &mut drift).await);
                }
                _ = hangups.recv() => {
                    let _ = reload(zone, network, hangup.clone(), *check, &mut drift).await;
                }
                Some(Err(error)) = tasks.join_next() => return error,
            }
        }
    }
}

/// Puts `bsfg.toml` in force, in the network and in the zone, or in neither.
async fn reload(
    zone: &Zone,
    network: &Network,
    change: Change,
    check_connector: CheckConnector,
    drift: &mut Drift,
) -> Result<Vec<Difference>> {
    let (before, force) = (zone.layout(), change.force);
    let reloaded = async {
        let check = move |zone: &Zone| zone.check(&Config::load(&zone.layout().config.dir)?, force);
        let config = zone.blocking(check).await?.config.clone();
        // One that was already wrong at the start has its alert, and must not hold up other changes.
        let is_new = |new: &(_, _)| before.config.connectors().all(|old| old != *new);
        for (connector, is_output) in config.connectors().filter(is_new) {
            check_connector(&connector.to_toml(is_output))?;
        }
        let differences = before.config.differences(&config);
        network.apply(network::settings(&config).await?).await?;
        let changed = zone
            .blocking(move |zone| zone.reconfigure(config, &change))
            .await;
        if changed.is_err() {
            network
                .apply(network::settings(&before.config).await?)
                .await?;
        }
        changed.map(|()| differences)
    };
    let outcome: Result<_> = reloaded.await;
    let failure = outcome.as_ref().err().map(|error| format!("{error:#}"));
    match &failure {
        None => tracing::info!("reloaded the configuration"),
        Some(reason) => tracing::error!(?reason, "kept the old configuration"),
    }
    drift.note_reload(zone, failure).await;
    outcome
}
