//! Reaching a gateway: over its Unix socket, or over mutual TLS.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bsfg_base::names::{CONFIG_FILE, SOCKET_FILE};
use bsfg_base::os::socket;
use bsfg_proto::{MESSAGE_BYTES_MAX, WINDOW_BYTES};
use connectrpc::ConnectError;
use connectrpc::client::{BoxFuture, ClientBody, ClientConfig, ClientTransport};
use hyper::body::Incoming;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::Client;
use crate::remote::dial_api;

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
    handshake(dial_api(&remote.addresses, credentials).await?).await
}

pub async fn connect_local(dir: &Path) -> Result<Client> {
    match socket::connect(dir).await {
        Ok(stream) => handshake(stream).await,
        Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
            anyhow::ensure!(
                dir.join(CONFIG_FILE).exists(),
                "{} is not a zone's folder; name one with --dir, or make one with `bsfg init`",
                dir.display()
            );
            Err(NotRunning(dir.display().to_string()).into())
        }
        Err(e) => Err(e).context(format!("cannot open {}", dir.join(SOCKET_FILE).display())),
    }
}

async fn handshake(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Result<Client> {
    let (sender, connection) = http2::Builder::new(TokioExecutor::new())
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .max_frame_size(1 << 20)
        .handshake(TokioIo::new(stream))
        .await
        .context("the gateway did not answer")?;
    tokio::spawn(connection);
    let config = ClientConfig::new(http::Uri::from_static("http://localhost"))
        .with_default_max_message_size(MESSAGE_BYTES_MAX);
    Ok(Client {
        transport: Transport(sender),
        config,
    })
}

/// Calls over one HTTP/2 connection.
#[derive(Clone)]
pub struct Transport(http2::SendRequest<ClientBody>);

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
