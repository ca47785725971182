//! A zone in service: its API, its links and its upkeep, from start to clean stop.

mod notice;
mod ports;
mod standby;
mod warm;
pub mod wipe;

use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tokio::task::{JoinError, JoinSet, block_in_place, spawn_blocking};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::api::{Api, Caller, socket};
use crate::config::Config;
use crate::metrics::Duty;
use crate::net::Network;
use crate::store::{self, Access};
use crate::zone::{Change, Zone};
use crate::{artifact, device, link, metrics, trace};

/// Serves the zone until `stop`. Unless it `was_wiped`, one that has run before must have its data.
pub async fn run(config: Config, was_wiped: bool, stop: CancellationToken) -> Result<()> {
    let hangups = signal(SignalKind::hangup())?;
    match config.postgres {
        Some(_) => standby::run(config, was_wiped, hangups, stop).await?,
        None => run_on_files(config, was_wiped, hangups, stop).await?,
    }
    tracing::info!("stopped");
    Ok(())
}

async fn run_on_files(
    config: Config,
    was_wiped: bool,
    hangups: Signal,
    stop: CancellationToken,
) -> Result<()> {
    let opening = config.clone();
    if !was_wiped {
        block_in_place(|| wipe::ensure_data(&config))?;
    }
    let backend = spawn_blocking(move || store::open(&opening, Access::Write)).await??;
    let mut gateway = Gateway::start(&config, hangups).await;
    let zone = spawn_blocking(move || Zone::open(config, backend)).await??;
    zone.blocking(wipe::note_run).await?;
    gateway.serve(Service::start(zone, stop).await?).await
}

/// What lasts as long as the process, whether or not it is serving the zone.
struct Gateway {
    hangups: Signal,
    duty: watch::Sender<Duty>,
    _metrics: AbortOnDropHandle<()>,
}

/// An open zone, with its ports and its tasks.
struct Service {
    zone: Zone,
    network: Arc<Network>,
    api: Api,
    listener: socket::Listener,
    tasks: JoinSet<()>,
    stop: CancellationToken,
}

impl Service {
    async fn start(zone: Zone, stop: CancellationToken) -> Result<Self> {
        let config = &zone.layout().config;
        let (network, events) = Network::start(&config.dir, config).await?;
        let (network, api) = (Arc::new(network), Api::new(zone.clone()));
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
        tasks.spawn(zone.clone().keep_up());
        tasks.spawn(link::peers::run(zone.clone(), network.clone(), events));
        tasks.spawn(device::run(zone.clone()));
        tasks.spawn(artifact::keep_up(zone.clone()));
        tasks.spawn(trace::keep_up(zone.clone()));
        let listener = socket::bind(&config.dir).context("cannot open the API's socket")?;
        Ok(Self {
            zone,
            network,
            api,
            listener,
            tasks,
            stop,
        })
    }
}

impl Gateway {
    async fn start(config: &Config, hangups: Signal) -> Self {
        let (duty, watched) = watch::channel(Duty::Waiting);
        let metrics = tokio::spawn(metrics::listen(config, watched).await);
        Self {
            hangups,
            duty,
            _metrics: AbortOnDropHandle::new(metrics),
        }
    }

    /// Runs the service until it is told to stop, and closes its zone.
    async fn serve(&mut self, service: Service) -> Result<()> {
        let Service {
            zone,
            network,
            api,
            listener,
            mut tasks,
            stop,
        } = service;
        self.duty.send_replace(Duty::Serving(zone.clone()));
        tracing::info!(zone = ?zone.name(), "ready");
        tokio::select! {
            () = api.serve(listener, stop) => {}
            error = self.supervise(&zone, &network, &mut tasks) => return Err(error.into()),
        }
        self.duty.send_replace(Duty::Waiting);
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
        tasks: &mut JoinSet<()>,
    ) -> JoinError {
        let hangup = Change {
            note: "SIGHUP".into(),
            by: "signal".into(),
            force: false,
        };
        loop {
            tokio::select! {
                Some((change, reply)) = zone.reloads.next() => {
                    let _ = reply.send(reload(zone, network, change).await);
                }
                _ = self.hangups.recv() => {
                    let _ = reload(zone, network, hangup.clone()).await;
                }
                Some(Err(error)) = tasks.join_next() => return error,
            }
        }
    }
}

/// Puts `bsfg.toml` in force, in the network and in the zone, or in neither.
async fn reload(zone: &Zone, network: &Network, change: Change) -> Result<()> {
    let (before, force) = (zone.layout(), change.force);
    let reloaded = async {
        let check = move |zone: &Zone| zone.check(&Config::load(&zone.layout().config.dir)?, force);
        let config = zone.blocking(check).await?.config.clone();
        network.reload(&config).await?;
        let changed = zone
            .blocking(move |zone| zone.reconfigure(config, &change))
            .await;
        if changed.is_err() {
            network.reload(&before.config).await?;
        }
        changed
    };
    let outcome: Result<()> = reloaded.await;
    match &outcome {
        Ok(()) => tracing::info!("reloaded the configuration"),
        Err(error) => tracing::error!(reason = ?format!("{error:#}"), "kept the old configuration"),
    }
    outcome
}
