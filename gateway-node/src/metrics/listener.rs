//! `/metrics`, `/healthz` and `/readyz`.

use std::net::SocketAddr;
use std::time::Instant;

use anyhow::{Context, Result};
use http::StatusCode;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::health::{hindrances, storage_failure};
use super::{exposition, trends};
use crate::config::Config;
use crate::console::web::{self, Reply, Request};
use crate::zone::Zone;

/// What the gateway is doing.
#[derive(Clone)]
pub enum Duty {
    Serving(Zone),
    /// It is recovering, or standing by for another.
    Waiting,
    WithoutDatabase,
}

impl Duty {
    fn zone(self) -> Option<Zone> {
        match self {
            Self::Serving(zone) => Some(zone),
            _ => None,
        }
    }
}

type Current = watch::Receiver<Duty>;

/// The listener, once its address could be bound.
struct Port {
    address: Option<SocketAddr>,
    server: Option<AbortOnDropHandle<()>>,
    failure: Option<anyhow::Error>,
    zone_name: String,
}

/// Binds the listener, if there is one, and returns what serves it until it is dropped. That goes
/// on trying an address that could not be bound.
pub async fn listen(config: &Config, mut duty: Current) -> impl Future<Output = ()> + Send + use<> {
    let mut port = Port {
        address: config.metrics,
        server: None,
        failure: None,
        zone_name: config.zone.clone(),
    };
    port.open(&duty).await;
    async move {
        loop {
            let zone = duty.borrow_and_update().clone().zone();
            if let Some(zone) = &zone {
                zone.counters.trends.sample(zone, Instant::now());
                port.move_to(zone.layout().config.metrics).await;
            }
            port.open(&duty).await;
            if let Some(zone) = zone {
                zone.outside.set_listening("metrics", port.failure.as_ref());
            }
            if let Ok(Err(_)) = tokio::time::timeout(trends::INTERVAL, duty.changed()).await {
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

    async fn open(&mut self, duty: &Current) {
        let Some(address) = self.address.filter(|_| self.server.is_none()) else {
            return;
        };
        match start(address, self.zone_name.clone(), duty.clone()).await {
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

async fn start(address: SocketAddr, name: String, duty: Current) -> Result<AbortOnDropHandle<()>> {
    let listener = TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot serve metrics on {address}"))?;
    let server = web::serve(listener, move |request| {
        answer(request, name.clone(), duty.borrow().clone())
    });
    Ok(AbortOnDropHandle::new(tokio::spawn(server)))
}

async fn answer(request: Request, name: String, duty: Duty) -> Reply {
    let has_database = !matches!(duty, Duty::WithoutDatabase);
    match (request.uri().path(), duty.zone()) {
        ("/metrics", zone) => {
            let text = match zone {
                Some(zone) => zone.blocking(exposition::render).await,
                None => exposition::render_inactive(name, has_database),
            };
            web::reply(StatusCode::OK, exposition::CONTENT_TYPE, text)
        }
        ("/healthz", None) if !has_database => {
            verdict(vec!["storage_failed: the database is out of reach".into()])
        }
        ("/healthz", Some(zone)) => verdict(hindrances(&zone)),
        ("/readyz", Some(zone)) => verdict(storage_failure(&zone).into_iter().collect()),
        ("/healthz", None) => web::text(StatusCode::OK, "recovering or standing by"),
        ("/readyz", None) => {
            web::text(StatusCode::SERVICE_UNAVAILABLE, "recovering or standing by")
        }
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
