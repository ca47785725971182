//! Dialling a gateway's API on another machine, over mutual TLS.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use bsfg_base::close::{Cause, CloseReason};
use bsfg_base::os::tcp;
use bsfg_base::tls::GREETED_HTTP;
use bsfg_base::tls::handshake::Handshake;
use bsfg_base::tls::identity::{self, Fingerprint, Identity};
use bsfg_base::tls::trust::Trust;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::io::{AsyncBufReadExt, AsyncReadExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_rustls::{TlsConnector, client};

/// Each address's head start over the next.
const ADDRESS_DELAY: Duration = Duration::from_millis(250);
const DIAL_TIME_MAX: Duration = Duration::from_secs(15);
const GREETING_BYTES_MAX: u64 = 1024;

/// Connects to the first of `addresses` that lets us in. The stream is ready for HTTP/2.
///
/// `credentials` is a PEM file: a key, its certificate, then the certificates that the gateway may have.
pub async fn dial_api(
    addresses: &[String],
    credentials: &Path,
) -> anyhow::Result<client::TlsStream<TcpStream>> {
    let (identity, gateway) = read_credentials(credentials)?;
    let (identity, gateway) = (&identity, &gateway);
    let mut attempts: FuturesUnordered<_> = (0..)
        .zip(addresses)
        .map(|(rank, host)| async move {
            sleep(ADDRESS_DELAY * rank).await;
            let outcome = timeout(DIAL_TIME_MAX, dial(host, identity, gateway.clone())).await;
            outcome
                .unwrap_or_else(|_| Err(CloseReason::lost("no answer")))
                .map_err(|close| (host, close))
        })
        .collect();
    let mut failures = Vec::new();
    while let Some(outcome) = attempts.next().await {
        match outcome {
            Ok(stream) => return Ok(stream),
            Err(failure) => failures.push(failure),
        }
    }
    let causes: Vec<_> = failures
        .iter()
        .map(|(host, close)| format!("{host}: {close}"))
        .collect();
    let why = format!("cannot connect to the gateway at {}", causes.join("; at "));
    ensure!(
        failures
            .iter()
            .any(|(_, close)| close.cause != Cause::Refused),
        why
    );
    Err(Unreachable(why).into())
}

/// No address let us in, though one may later.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Unreachable(String);

async fn dial(
    host: &str,
    identity: &Identity,
    gateway: Trust,
) -> Result<client::TlsStream<TcpStream>, CloseReason> {
    let stream = TcpStream::connect(host).await?;
    tcp::notice_absence(&stream)?;
    let handshake = Handshake::new(identity, move |presented| gateway.check(presented));
    let connector = TlsConnector::from(Arc::new(handshake.client(&[GREETED_HTTP])));
    let (mut stream, _) =
        handshake.conclude(connector.connect(identity::host_name(), stream).await)?;
    let mut greeting = String::new();
    (&mut stream)
        .take(GREETING_BYTES_MAX)
        .read_line(&mut greeting)
        .await?;
    match greeting.as_str() {
        "\n" => Ok(stream),
        "" => Err(CloseReason::lost("the connection was cut")),
        refusal => Err(CloseReason::refused(format!(
            "refused: {:?}",
            refusal.trim_end()
        ))),
    }
}

fn read_credentials(path: &Path) -> anyhow::Result<(Identity, Trust)> {
    let mut own = identity::read_certificates(path)?;
    let gateway = own.split_off(1);
    ensure!(
        !gateway.is_empty(),
        "{} lacks the gateway's certificate; use the file that `bsfg client add` wrote",
        path.display()
    );
    let context = || format!("cannot use {}", path.display());
    let pins = gateway
        .iter()
        .map(Fingerprint::of)
        .collect::<Result<_, _>>()
        .with_context(context)?;
    let identity = Identity::new(own, identity::read_key(path)?).with_context(context)?;
    Ok((identity, Trust { pins, name: None }))
}
