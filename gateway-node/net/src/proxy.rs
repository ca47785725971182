//! A tunnel through an HTTP proxy. TLS runs inside it, from end to end.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::TryFutureExt;
use hyper::header::{HOST, PROXY_AUTHORIZATION};
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

#[derive(Clone, PartialEq, Eq)]
pub struct Proxy {
    /// `host:port`.
    pub address: String,
    /// A user, and the file that has the password on its first line.
    pub login: Option<(String, PathBuf)>,
}

impl Proxy {
    /// Asks the proxy at the other end of `stream` for `target`, which it is left to resolve.
    pub(crate) async fn tunnel(&self, stream: TcpStream, target: &str) -> Result<TcpStream> {
        let mut request = Request::connect(target).header(HOST, target);
        if let Some((user, file)) = self.login.clone() {
            let text = tokio::task::spawn_blocking(move || bsfg_base::text::read(&file)).await??;
            let login = format!("{user}:{}", text.lines().next().unwrap_or_default());
            let login = format!("Basic {}", BASE64_STANDARD.encode(login));
            request = request.header(PROXY_AUTHORIZATION, login);
        }
        let (mut sender, connection) = hyper::client::conn::http1::Builder::new()
            .title_case_headers(true)
            .handshake(TokioIo::new(stream))
            .await?;
        let asked = async {
            let response = sender.send_request(request.body(String::new())?).await;
            let response = response.context("it does not answer as an HTTP proxy")?;
            self.judge(response.status())?;
            anyhow::Ok(hyper::upgrade::on(response).await?)
        };
        // The connection's own failure reaches the request too, where it is explained.
        let driven = connection.with_upgrades().or_else(async |_| Ok(()));
        let (tunnel, ()) = tokio::try_join!(asked, driven)?;
        match tunnel.downcast::<TokioIo<TcpStream>>() {
            Ok(parts) if parts.read_buf.is_empty() => Ok(parts.io.into_inner()),
            _ => bail!("what answers there is no gateway"),
        }
    }

    fn judge(&self, status: StatusCode) -> Result<()> {
        let advice = match (status, &self.login) {
            _ if status.is_success() => return Ok(()),
            (StatusCode::PROXY_AUTHENTICATION_REQUIRED, None) => {
                "set `proxy_user` and `proxy_password_file`"
            }
            (StatusCode::PROXY_AUTHENTICATION_REQUIRED | StatusCode::UNAUTHORIZED, _) => {
                "check `proxy_user` and the password, and that it takes Basic authentication"
            }
            (StatusCode::FORBIDDEN, _) => "have it allow CONNECT to that host and port",
            _ => "check that it can reach the peer",
        };
        bail!("it answered {status}; {advice}")
    }
}
