//! The console: a read-only page about one zone. It is a client of the gateway like any other.

mod watch;
use std::sync::Arc;

use anyhow::Result;
use bsfg_client::explain;
use bsfg_gateway::monitor::web::{self, Reply, Request};
use bsfg_proto::trace::Trace;
use http::StatusCode;
use http_body_util::{BodyExt, Limited};
use serde::Serialize;
use serde_json::value::to_raw_value;
use sha2::{Digest, Sha256};
use tokio::net::TcpListener;

pub use self::watch::Watch;

const QUERY_BYTES_MAX: usize = 16 << 10;
/// A browser is sent no more of a trace than this many facts, subjects and findings.
const TRACE_ROWS_MAX: usize = 500;
const SCRIPT: &str = "text/javascript; charset=utf-8";
const ASSETS: [(&str, &str, &str); 8] = [
    (
        "",
        "text/html; charset=utf-8",
        include_str!("assets/index.html"),
    ),
    (
        "console.css",
        "text/css; charset=utf-8",
        include_str!("assets/console.css"),
    ),
    ("icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
    ("console.js", SCRIPT, include_str!("assets/console.js")),
    ("dom.js", SCRIPT, include_str!("assets/dom.js")),
    ("links.js", SCRIPT, include_str!("assets/links.js")),
    ("backlog.js", SCRIPT, include_str!("assets/backlog.js")),
    ("trace.js", SCRIPT, include_str!("assets/trace.js")),
];

/// Serves everything under `/TOKEN/`, and nothing elsewhere, until it is dropped.
pub async fn serve(listener: TcpListener, token: &str, watch: Watch) {
    // Digests are compared, so that the time taken says nothing of the token.
    let (token, watch) = (Sha256::digest(token), Arc::new(watch));
    let watching = watch.clone();
    let server = web::serve(listener, move |request: Request| {
        let watch = watch.clone();
        async move {
            let path = request.uri().path().to_owned();
            match path.trim_start_matches('/').split_once('/') {
                Some((given, name)) if Sha256::digest(given) == token => {
                    answer(name, request, &watch).await
                }
                _ => web::text(
                    StatusCode::FORBIDDEN,
                    "open the whole address that `bsfg console` printed",
                ),
            }
        }
    });
    tokio::join!(server, watching.keep_history());
}

async fn answer(name: &str, request: Request, watch: &Watch) -> Reply {
    match name {
        "state" => json(watch.state().await),
        "trace" => json(trace(request, watch).await),
        _ => match ASSETS.iter().find(|asset| asset.0 == name) {
            Some(&(_, content_type, body)) => web::reply(StatusCode::OK, content_type, body),
            None => web::text(StatusCode::NOT_FOUND, "no such page"),
        },
    }
}

fn json(outcome: Result<impl Serialize>) -> Reply {
    match outcome.and_then(|value| Ok(serde_json::to_vec(&value)?)) {
        Ok(json) => web::reply(StatusCode::OK, "application/json", json),
        Err(error) => web::text(StatusCode::BAD_GATEWAY, &explain(&error)),
    }
}

#[derive(Serialize)]
struct ShownTrace {
    trace: Trace,
    total: usize,
}

async fn trace(request: Request, watch: &Watch) -> Result<ShownTrace> {
    let body = Limited::new(request.into_body(), QUERY_BYTES_MAX)
        .collect()
        .await;
    let query = serde_json::from_slice(&body.map_err(anyhow::Error::from_boxed)?.to_bytes())?;
    let mut trace: Trace = serde_json::from_str(&watch.client().await?.trace(query).await?)?;
    let total = trace.facts.len();
    trace.facts.truncate(TRACE_ROWS_MAX);
    trace.subjects.truncate(TRACE_ROWS_MAX);
    trace.findings.truncate(TRACE_ROWS_MAX);
    // Objects go as text, or the browser would round their numbers.
    let outcomes = trace
        .subjects
        .iter_mut()
        .flat_map(|subject| &mut subject.outcomes);
    for fact in trace.facts.iter_mut().chain(outcomes) {
        fact.object = to_raw_value(fact.object.get())?;
    }
    Ok(ShownTrace { trace, total })
}
