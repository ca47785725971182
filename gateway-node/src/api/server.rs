//! Accepting connections and serving them until shutdown.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bsfg_base::os::socket::{Accepted, Listener};
use bsfg_base::os::{descriptors, user_name};
use bsfg_base::threads;
use bsfg_proto::health::HealthExt;
use bsfg_proto::{
    BoundaryServiceExt, ConnectorServiceExt, MESSAGE_BYTES_MAX, OperatorServiceExt, WINDOW_BYTES,
};
use bsfg_zone::{Session, Zone};
use connectrpc::server::serve_connection;
use connectrpc::{ConnectRpcService, ConnectionConfig, ConnectionInfo, Limits, Router};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::service_fn;

use super::boundary::Boundary;
use super::budget::{RequestBudget, call_metered};
use super::connectors::Connectors;
use super::guard::Guard;
use super::health::Readiness;
use super::operator::{Operator, Reload};
use super::order::Sequence;
use super::page::ReplyBudget;
use super::{Caller, ConnectionState};
use crate::link::peers::Connections;
use crate::monitor::Counters;

const LOCAL_CALLS_MAX: u32 = 256;
const REMOTE_CALLS_MAX: u32 = 32;
const HEADER_TIME_MAX: Duration = Duration::from_secs(30);
/// How long calls in flight get to finish at shutdown. Whatever is cut off is safe to repeat.
const DRAIN_TIME_MAX: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Api(Arc<Shared>);

struct Shared {
    service: ConnectRpcService,
    /// By client, so that opening more connections gains it no memory.
    budgets: Mutex<HashMap<String, (RequestBudget, ReplyBudget)>>,
}

impl Api {
    pub fn new(
        zone: &Arc<Zone>,
        counters: &Arc<Counters>,
        reloads: mpsc::Sender<Reload>,
        connections: Connections,
    ) -> Self {
        let operator = Operator {
            zone: zone.clone(),
            reloads,
            connections,
        };
        Self(Arc::new(Shared {
            service: service(zone, counters, operator),
            budgets: Mutex::default(),
        }))
    }

    /// Serves the zone's socket until `shutdown`, and then until its connections have ended.
    pub async fn serve(&self, mut listener: Listener, shutdown: CancellationToken) {
        let connections = TaskTracker::new();
        while let Some(accepted) = shutdown.run_until_cancelled(listener.accept()).await {
            let (api, shutdown) = (self.clone(), shutdown.clone());
            connections.spawn(async move {
                if let Err(error) = api.serve_local(accepted, shutdown).await {
                    tracing::warn!(%error, "cannot serve a connection on the socket");
                }
            });
        }
        drop(listener);
        connections.close();
        connections.wait().await;
    }

    async fn serve_local(self, accepted: Accepted, shutdown: CancellationToken) -> io::Result<()> {
        if shutdown.run_until_cancelled(accepted.speaks()).await != Some(true) {
            return Ok(());
        }
        let Accepted { stream, place } = accepted;
        let user = user_name(stream.peer_cred()?.uid()).await;
        let stream = stream.into_std()?;
        let served = async move {
            let (stream, caller) = (UnixStream::from_std(stream)?, Caller::Local { user });
            place
                .hold(self.serve_connection(stream, caller, shutdown))
                .await;
            Ok(())
        };
        if descriptors::allow_threads() {
            threads::on_own_thread(served).await?
        } else {
            served.await
        }
    }

    /// Serves one connection, whose other end is already known to be `caller`.
    pub async fn serve_connection<S>(&self, stream: S, caller: Caller, shutdown: CancellationToken)
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let (config, requests, replies) = match &caller {
            // An application on this machine may keep its connection, however seldom it calls.
            Caller::Local { .. } => {
                let config = connection(LOCAL_CALLS_MAX).with_header_read_timeout(None);
                (config, None, ReplyBudget::default())
            }
            Caller::Client { name } => {
                let config = connection(REMOTE_CALLS_MAX).with_header_read_timeout(HEADER_TIME_MAX);
                let (requests, replies) = self
                    .0
                    .budgets
                    .lock()
                    .entry(name.clone())
                    .or_default()
                    .clone();
                (config, Some(requests), replies)
            }
        };
        let mut info = ConnectionInfo::new();
        info.extensions_mut().insert(Arc::new(ConnectionState {
            caller,
            sequence: Sequence::default(),
            replies,
            session: Session::default(),
            shutdown: shutdown.clone(),
        }));
        let service = self.0.service.clone();
        let metered = service_fn(move |request| {
            call_metered(
                service.clone(),
                request,
                requests.as_ref().map(RequestBudget::permit),
            )
        });
        let served = serve_connection(
            stream,
            info,
            metered,
            config,
            shutdown.clone().cancelled_owned(),
        );
        tokio::select! {
            _ = served => {}
            () = async { shutdown.cancelled().await; sleep(DRAIN_TIME_MAX).await } => {}
        }
    }
}

fn service(zone: &Arc<Zone>, counters: &Arc<Counters>, operator: Operator) -> ConnectRpcService {
    let boundary = Boundary {
        zone: zone.clone(),
        counters: counters.clone(),
    };
    let router = Arc::new(operator).register(Arc::new(boundary).register(Router::new()));
    let router = Arc::new(Connectors(zone.clone())).register(router);
    let router = Arc::new(Readiness(Some(zone.clone()))).register(router);
    let limits = Limits::default()
        .with_max_request_body_size(MESSAGE_BYTES_MAX)
        .with_max_message_size(MESSAGE_BYTES_MAX)
        .with_element_memory_limit(MESSAGE_BYTES_MAX);
    ConnectRpcService::new(router)
        .with_limits(limits)
        .with_interceptor(Guard {
            zone: zone.clone(),
            counters: counters.clone(),
        })
}

fn connection(calls_max: u32) -> ConnectionConfig {
    ConnectionConfig::new()
        .with_max_concurrent_streams(calls_max)
        .with_http2_adaptive_window(false)
        .with_http2_initial_stream_window_size(WINDOW_BYTES)
        .with_http2_initial_connection_window_size(WINDOW_BYTES)
}
