//! Reaching a gateway: over its Unix socket, or over mutual TLS.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use bsfg_base::names::{CONFIG_FILE, SOCKET_FILE};
use bsfg_base::os::socket;
use bsfg_proto::health::{HealthCheckRequest, HealthClient};
use bsfg_proto::{
    BoundaryServiceClient, ConnectorServiceClient, MESSAGE_BYTES_MAX, OperatorServiceClient,
    TraceRequest, WINDOW_BYTES,
};
use connectrpc::client::{BoxFuture, CallOptions, ClientBody, ClientConfig, ClientTransport};
use connectrpc::{ConnectError, ErrorCode};
use hyper::body::Incoming;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::Error;
use crate::remote::dial_api;

/// A gateway that has been silent for this long is pinged, and has twice as long to answer.
const SILENCE_MAX: Duration = Duration::from_secs(3);
/// Room for the largest trace, whose JSON is several times the size of its facts.
const TRACE_BYTES_MAX: usize = 1 << 30;

/// One connection to a gateway. Clones share it; once it breaks, connect again.
#[derive(Clone)]
pub struct Client {
    pub(crate) transport: Transport,
    /// Tells it from the process's other connections.
    pub(crate) id: u64,
    config: ClientConfig,
    is_current: Arc<AtomicBool>,
}

impl Client {
    pub fn boundary(&self) -> BoundaryServiceClient<Transport> {
        BoundaryServiceClient::new(self.transport.clone(), self.config.clone())
    }

    pub fn connectors(&self) -> ConnectorServiceClient<Transport> {
        ConnectorServiceClient::new(self.transport.clone(), self.config.clone())
    }

    pub fn operator(&self) -> OperatorServiceClient<Transport> {
        OperatorServiceClient::new(self.transport.clone(), self.config.clone())
    }

    /// Asks a gateway for a trace, as JSON.
    pub async fn trace(&self, request: TraceRequest) -> Result<String> {
        let options = CallOptions::default().with_max_message_size(TRACE_BYTES_MAX);
        let response = self.operator().trace_with_options(request, options).await?;
        Ok(response.view().trace_json.to_owned())
    }

    /// Fails for release 0.1.0, which would pass over the fields that `what` needs without a word.
    /// It is known by having no health service.
    pub async fn require(&self, what: &str) -> Result<(), Error> {
        if !self.is_current.load(Ordering::Relaxed) {
            let health = HealthClient::new(self.transport.clone(), self.config.clone());
            let checked = health.check(HealthCheckRequest::default()).await;
            checked.map_err(|error| match error.code {
                ErrorCode::Unimplemented | ErrorCode::PermissionDenied => Error::too_old(what),
                _ => error.into(),
            })?;
            self.is_current.store(true, Ordering::Relaxed);
        }
        Ok(())
    }
}

/// A gateway on another machine.
#[derive(Clone, Default)]
pub struct Remote {
    /// `HOST:PORT` of the gateway, and of its standbys. With none, the local socket is meant.
    pub addresses: Vec<String>,
    /// The file that `bsfg client add` issued.
    pub credentials: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
#[error("the gateway of {0} is not running; start it with `bsfg run --dir {0}`")]
pub struct NotRunning(String);

pub async fn connect(dir: &Path, remote: &Remote) -> Result<Client> {
    if remote.addresses.is_empty() {
        return connect_local(dir).await;
    }
    let credentials = remote.credentials.as_deref();
    let credentials =
        credentials.context("--remote needs --credentials, from `bsfg client add`")?;
    handshake(
        dial_api(&remote.addresses, credentials).await?,
        Some(SILENCE_MAX),
    )
    .await
}

pub async fn connect_local(dir: &Path) -> Result<Client> {
    match socket::connect(dir).await {
        // There is no other gateway to turn to, so a silent one is waited for.
        Ok(stream) => handshake(stream, None).await,
        Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
            anyhow::ensure!(
                dir.join(CONFIG_FILE).exists(),
                "{} is not a zone's folder; name one with --dir, or make one with `bsfg init`",
                dir.display()
            );
            Err(NotRunning(dir.display().to_string()).into())
        }
        Err(e) if e.kind() == ErrorKind::Unsupported => Err(e.into()),
        Err(e) => Err(e).context(format!("cannot open {}", dir.join(SOCKET_FILE).display())),
    }
}

async fn handshake(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ping_after: Option<Duration>,
) -> Result<Client> {
    static NEXT_ID: AtomicU64 = AtomicU64::new(1);
    let (sender, connection) = http2::Builder::new(TokioExecutor::new())
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .timer(TokioTimer::new())
        .keep_alive_interval(ping_after)
        .keep_alive_timeout(2 * SILENCE_MAX)
        .max_frame_size(1 << 20)
        .handshake(TokioIo::new(stream))
        .await
        .context("the gateway did not answer")?;
    tokio::spawn(connection);
    let config = ClientConfig::new(http::Uri::from_static("http://localhost"))
        .with_default_max_message_size(MESSAGE_BYTES_MAX);
    Ok(Client {
        transport: Transport(sender),
        id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
        config,
        is_current: Arc::default(),
    })
}

/// Calls over one HTTP/2 connection.
#[derive(Clone)]
pub struct Transport(http2::SendRequest<ClientBody>);

impl Transport {
    pub(crate) fn is_closed(&self) -> bool {
        self.0.is_closed()
    }
}

impl ClientTransport for Transport {
    type ResponseBody = Incoming;
    type Error = ConnectError;

    fn send(
        &self,
        request: http::Request<ClientBody>,
    ) -> BoxFuture<'static, Result<http::Response<Incoming>, ConnectError>> {
        let response = self.0.clone().send_request(request);
        Box::pin(async move { response.await.map_err(|_| lost()) })
    }
}

pub(crate) fn lost() -> ConnectError {
    ConnectError::unavailable("the connection to the gateway was lost")
}
