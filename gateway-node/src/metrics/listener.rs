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

/// Binds the listener, if there is one, and returns what serves it until it is dropped.
pub async fn listen(
    config: &Config,
    mut zone: Current,
) -> Result<impl Future<Output = ()> + Send + use<>> {
    let (mut address, mut _server) = (config.metrics, start(config.metrics, &zone).await?);
    Ok(async move {
        loop {
            let current = zone.borrow_and_update().clone().zone();
            if let Some(current) = current {
                current.counters.trends.sample(&current, Instant::now());
                let wanted = current.layout().config.metrics;
                if wanted != address {
                    // The old one goes first, since the two may share a port.
                    if let Some(old) = _server.take() {
                        old.abort();
                        let _ = old.await;
                    }
                    address = wanted;
                    _server = start(wanted, &zone).await.unwrap_or_else(|error| {
                        tracing::error!("{error:#}");
                        None
                    });
                }
            }
            if let Ok(Err(_)) = tokio::time::timeout(trends::INTERVAL, zone.changed()).await {
                return;
            }
        }
    })
}

async fn start(
    address: Option<SocketAddr>,
    zone: &Current,
) -> Result<Option<AbortOnDropHandle<()>>> {
    let Some(address) = address else {
        return Ok(None);
    };
    let listener = TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot serve metrics on {address}"))?;
    let zone = zone.clone();
    let server = web::serve(listener, move |request| {
        answer(request, zone.borrow().clone())
    });
    Ok(Some(AbortOnDropHandle::new(tokio::spawn(server))))
}

async fn answer(request: Request, duty: Duty) -> Reply {
    if matches!(duty, Duty::WithoutDatabase) && request.uri().path() == "/healthz" {
        return verdict(vec!["storage_failed: the database is out of reach".into()]);
    }
    match (request.uri().path(), duty.zone()) {
        ("/metrics", zone) => {
            let text = match zone {
                Some(zone) => zone.blocking(|zone| exposition::render(Some(zone))).await,
                None => exposition::render(None),
            };
            web::reply(StatusCode::OK, exposition::CONTENT_TYPE, text)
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
