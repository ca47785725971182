//! The console: a read-only page about a zone and its site. It is a client of the gateway like any
//! other. Each module here answers one of the page's questions, and `assets/` draws the answers.

mod assets;
mod browse;
mod concerns;
mod fact;
mod history;
mod quarantine;
mod recent;
mod source;
mod trace;
mod unanswered;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bsfg_client::explain;
use bsfg_gateway::web::{self, Reply, Request};
use bsfg_proto::status::Status;
use http::{HeaderValue, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use tokio::net::TcpListener;

use self::concerns::Concern;
use self::history::{Backlog, History};
use self::recent::Recent;
use self::source::Source;
use crate::advice::{Release, Shell};
use crate::context::Context;

const QUERY_BYTES_MAX: usize = 16 << 10;
const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);

pub struct Console {
    source: Source,
    shell: Shell,
    history: Mutex<History>,
    recent: Recent,
}

#[derive(Serialize)]
struct State {
    status: Status,
    release: Release,
    concerns: Vec<Concern>,
    backlog: Backlog,
}

impl Console {
    /// Fails unless the gateway answers now. Later it may come and go.
    pub async fn start(context: &Context) -> Result<Self> {
        let source = Source::new(context);
        source.status().await?;
        Ok(Self {
            source,
            shell: Shell::new(context),
            history: Mutex::default(),
            recent: Recent::default(),
        })
    }

    /// Serves everything under `/TOKEN/`, and nothing elsewhere, until it is dropped.
    pub async fn serve(self, listener: TcpListener, token: &str) {
        // Digests are compared, so that the time taken says nothing of the token.
        let (token, console) = (Sha256::digest(token), Arc::new(self));
        let answering = console.clone();
        let server = web::serve(listener, move |request: Request| {
            let console = answering.clone();
            async move {
                let path = request.uri().path().trim_start_matches('/').to_owned();
                let is_token = |given| Sha256::digest(given) == token;
                match path.split_once('/') {
                    Some((given, name)) if is_token(given) => console.answer(name, request).await,
                    None if is_token(&path) => redirect(&format!("/{path}/")),
                    _ => web::text(
                        StatusCode::FORBIDDEN,
                        "open the whole address that `bsfg console` printed",
                    ),
                }
            }
        });
        tokio::join!(server, console.keep_history());
    }

    async fn answer(&self, name: &str, request: Request) -> Reply {
        let Self { source, shell, .. } = self;
        match name {
            "state" => json(self.state().await),
            "recent" => json(self.recent.facts(source).await),
            "quarantine" => json(quarantine::list(source, shell).await),
            "facts" => asked(request, |query| browse::page(source, shell, query)).await,
            "trace" => asked(request, |query| trace::search(source, shell, query)).await,
            "unanswered" => asked(request, |query| unanswered::list(source, shell, query)).await,
            _ => assets::reply(name),
        }
    }

    async fn state(&self) -> Result<State> {
        let (status, release) = self.source.status_and_release().await?;
        Ok(State {
            concerns: concerns::of(&status, release, &self.shell),
            backlog: self.history.lock().backlog(&status),
            status,
            release,
        })
    }

    async fn keep_history(&self) {
        loop {
            match self.source.status().await {
                Ok(status) => self.history.lock().add(status.now_unix_ms, &status.links),
                Err(_) => self.history.lock().interrupt(),
            }
            tokio::time::sleep(SAMPLE_INTERVAL).await;
        }
    }
}

/// Answers a question that comes as JSON in the request's body.
async fn asked<Q, A, F>(request: Request, answer: impl FnOnce(Q) -> F) -> Reply
where
    Q: DeserializeOwned,
    A: Serialize,
    F: Future<Output = Result<A>>,
{
    let body = Limited::new(request.into_body(), QUERY_BYTES_MAX);
    let Ok(body) = body.collect().await else {
        return web::text(StatusCode::BAD_REQUEST, "that is too long to search for");
    };
    let query = match serde_json::from_slice(&body.to_bytes()) {
        Ok(query) => query,
        Err(error) => return web::text(StatusCode::BAD_REQUEST, &error.to_string()),
    };
    json(answer(query).await)
}

fn json(outcome: Result<impl Serialize>) -> Reply {
    match outcome.and_then(|value| Ok(serde_json::to_vec(&value)?)) {
        Ok(json) => web::reply(StatusCode::OK, "application/json", json),
        Err(error) => web::text(StatusCode::BAD_GATEWAY, &explain(&error)),
    }
}

fn redirect(path: &str) -> Reply {
    let mut reply = web::text(StatusCode::TEMPORARY_REDIRECT, path);
    let location = HeaderValue::from_str(path).expect("a token is hexadecimal");
    reply.headers_mut().insert(header::LOCATION, location);
    reply
}
