//! What answers on the zone's socket while the gateway is not active: every call is told why.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use bsfg_base::Code;
use bsfg_base::os::socket;
use bsfg_proto::health::{HEALTH_SERVICE_NAME, HealthExt};
use bsfg_proto::{OPERATOR_SERVICE_SERVICE_NAME, Refusal, ReloadRequest, ReloadResponse};
use bsfg_store::InUse;
use bsfg_zone::config::Config;
use connectrpc::{
    ConnectError, ConnectionInfo, Interceptor, RequestContext, RequestHead, Response, Router,
    Server, async_trait, handler_fn,
};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::{JoinSet, spawn_blocking};
use tokio_util::task::AbortOnDropHandle;

use crate::api::health::Readiness;
use crate::monitor::GatewayState;

pub struct StandbyResponder {
    dir: PathBuf,
    state: watch::Sender<GatewayState>,
    reason: Reason,
    listening: Option<AbortOnDropHandle<()>>,
}

#[derive(Clone, Default)]
struct Reason(Arc<Mutex<String>>);

impl StandbyResponder {
    pub fn new(dir: &Path, state: watch::Sender<GatewayState>) -> Self {
        Self {
            dir: dir.into(),
            state,
            reason: Reason::default(),
            listening: None,
        }
    }

    /// Gives callers `why` from now on, and logs it if it is news.
    pub fn show(&mut self, why: &anyhow::Error) -> Result<()> {
        let mut state = GatewayState::Waiting;
        let reason = if why.is::<InUse>() {
            format!("standing by, since {why}")
        } else {
            state = GatewayState::WithoutDatabase;
            format!("waiting for the database: {why:#}")
        };
        self.state.send_replace(state);
        let has_changed = std::mem::replace(&mut *self.reason.0.lock(), reason.clone()) != reason;
        if self.listening.is_none() {
            let listener = socket::bind(&self.dir).context("cannot open the API's socket")?;
            let answer = answer(listener, server(self.dir.clone(), self.reason.clone()));
            self.listening = Some(AbortOnDropHandle::new(tokio::spawn(answer)));
        }
        if has_changed {
            tracing::warn!(?reason, "not active");
        }
        Ok(())
    }

    pub fn show_taking_over(&self) {
        *self.reason.0.lock() = "taking over".into();
        self.state.send_replace(GatewayState::Waiting);
        tracing::info!("taking over");
    }

    /// Hangs up on every caller, so that each finds the API when it calls again.
    pub fn take_down(&mut self) {
        self.listening = None;
    }
}

#[async_trait]
impl Interceptor for Reason {
    async fn intercept_head(&self, head: &mut RequestHead<'_>) -> Result<(), ConnectError> {
        if head.path().ends_with("/Reload") || head.path().contains(HEALTH_SERVICE_NAME) {
            return Ok(());
        }
        let message = format!("this gateway is {}", self.0.lock());
        Err(Refusal::new(Code::StorageFailed, message).into())
    }
}

/// It accepts a change to `bsfg.toml` too, since that is read again at the takeover.
fn server(dir: PathBuf, reason: Reason) -> Server {
    let reload = handler_fn(move |_: RequestContext, _: ReloadRequest| {
        let dir = dir.clone();
        async move {
            let checked = spawn_blocking(move || Config::load(&dir)).await;
            let checked = checked.map_err(|error| ConnectError::internal(error.to_string()))?;
            checked.map_err(|error| Refusal::new(Code::InvalidConfig, error))?;
            Response::ok(ReloadResponse::default())
        }
    });
    let router = Router::new().route::<_, _, ReloadResponse>(
        OPERATOR_SERVICE_SERVICE_NAME,
        "Reload",
        reload,
    );
    Server::new(Arc::new(Readiness(None)).register(router)).with_interceptor(reason)
}

async fn answer(mut listener: socket::Listener, server: Server) {
    let (server, mut connections) = (Arc::new(server), JoinSet::new());
    loop {
        let (caller, server) = (listener.accept().await, server.clone());
        while connections.try_join_next().is_some() {}
        connections.spawn(async move {
            if caller.speaks().await {
                let never = std::future::pending();
                let served = server.serve_connection(caller.stream, ConnectionInfo::new(), never);
                caller.place.hold(served).await;
            }
        });
    }
}
