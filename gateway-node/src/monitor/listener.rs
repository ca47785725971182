//! `/metrics`, `/healthz` and `/readyz`.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bsfg_base::clock::next_tick;
use bsfg_base::{Alert, AlertCode};
use bsfg_zone::Zone;
use bsfg_zone::config::Config;
use http::StatusCode;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::health::{health_problems, storage_failure};
use super::{Counters, exposition};
use crate::web::{self, Reply, Request};

const REVIEW_INTERVAL: Duration = Duration::from_secs(2);

/// What the gateway is doing.
#[derive(Clone)]
pub enum GatewayState {
    Serving(Arc<Zone>, Arc<Counters>),
    /// It is recovering, or standing by for another.
    Waiting,
    WithoutDatabase,
}

/// The alert that the port which `key` names in `bsfg.toml` cannot be opened, or its end.
pub fn listening(zone: &Zone, key: &str, failure: Option<&anyhow::Error>) {
    let alert = failure.map(|failure| {
        let message = format!(
            "the gateway is waiting for its port: {failure:#}; bring that address up, free the port, or correct `{key}` in bsfg.toml"
        );
        Alert::condition(AlertCode::ListenFailed, "", None, message)
    });
    zone.set_conditions(key, alert);
}

type Current = watch::Receiver<GatewayState>;

/// The listener, once its address could be bound.
struct Port {
    address: Option<SocketAddr>,
    server: Option<AbortOnDropHandle<()>>,
    failure: Option<anyhow::Error>,
    zone_name: String,
}

/// Binds the listener, if there is one, and returns what serves it until it is dropped. That goes
/// on trying an address that could not be bound.
pub async fn listen(
    config: &Config,
    mut state: Current,
) -> impl Future<Output = ()> + Send + use<> {
    let mut port = Port {
        address: config.metrics,
        server: None,
        failure: None,
        zone_name: config.zone.clone(),
    };
    port.open(&state).await;
    async move {
        loop {
            let now = state.borrow_and_update().clone();
            if let GatewayState::Serving(zone, _) = &now {
                port.move_to(zone.layout().config.metrics).await;
            }
            port.open(&state).await;
            if let GatewayState::Serving(zone, _) = now {
                listening(&zone, "metrics", port.failure.as_ref());
            }

            let due = next_tick(REVIEW_INTERVAL);
            if let Ok(Err(_)) = tokio::time::timeout_at(due, state.changed()).await {
                return;
            }
        }
    }
}

impl Port {
    async fn move_to(&mut self, wanted: Option<SocketAddr>) {
        if wanted != self.address {
            // The old one goes first, since the two may share a port.
            if let Some(old) = self.server.take() {
                old.abort();
                let _ = old.await;
            }
            (self.address, self.failure) = (wanted, None);
        }
    }

    async fn open(&mut self, state: &Current) {
        let Some(address) = self.address.filter(|_| self.server.is_none()) else {
            return;
        };
        match start(address, self.zone_name.clone(), state.clone()).await {
            Ok(server) => (self.server, self.failure) = (Some(server), None),
            Err(error) => {
                // A standby has no zone to raise the alert in.
                if self.failure.is_none() {
                    tracing::warn!("{error:#}");
                }
                self.failure = Some(error);
            }
        }
    }
}

async fn start(address: SocketAddr, name: String, state: Current) -> Result<AbortOnDropHandle<()>> {
    let listener = TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot serve metrics on {address}"))?;
    let server = web::serve(listener, move |request| {
        answer(request, name.clone(), state.borrow().clone())
    });
    Ok(AbortOnDropHandle::new(tokio::spawn(server)))
}

async fn answer(request: Request, name: String, state: GatewayState) -> Reply {
    let has_database = !matches!(state, GatewayState::WithoutDatabase);
    let metrics = |text| web::reply(StatusCode::OK, exposition::CONTENT_TYPE, text);
    match (request.uri().path(), state) {
        ("/metrics", GatewayState::Serving(zone, counters)) => {
            let scraped = zone.clone();
            metrics(
                zone.blocking(|_| exposition::render(scraped, counters))
                    .await,
            )
        }
        ("/metrics", _) => metrics(exposition::render_inactive(name, has_database)),
        ("/healthz", GatewayState::WithoutDatabase) => {
            verdict(vec!["storage_failed: the database is out of reach".into()])
        }
        ("/healthz", GatewayState::Serving(zone, _)) => verdict(health_problems(&zone)),
        ("/readyz", GatewayState::Serving(zone, _)) => {
            verdict(storage_failure(&zone).into_iter().collect())
        }
        ("/healthz", _) => web::text(StatusCode::OK, "recovering or standing by"),
        ("/readyz", _) => web::text(StatusCode::SERVICE_UNAVAILABLE, "recovering or standing by"),
        _ => web::text(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz"),
    }
}

fn verdict(problems: Vec<String>) -> Reply {
    if problems.is_empty() {
        web::text(StatusCode::OK, "ok")
    } else {
        web::text(StatusCode::SERVICE_UNAVAILABLE, &problems.join("\n"))
    }
}
