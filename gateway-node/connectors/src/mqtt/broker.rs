//! Reaching the broker: its address, TLS and password.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, io};

use anyhow::{Context, Result, bail, ensure};
use bsfg_base::{text, tls};
use rumqttc::{
    AsyncClient, ConnectReturnCode, ConnectionError, EventLoop, MqttOptions, TlsConfiguration,
    TlsError, Transport,
};

/// MQTT's own limit. With a lower one, a large message would break the connection for ever.
const PACKET_BYTES_MAX: usize = 268_435_455;
const PASSWORD_VARIABLE: &str = "BSFG_MQTT_PASSWORD";
/// Room to acknowledge every packet id at once, and to subscribe.
const REQUESTS_MAX: usize = 1 << 16;

#[derive(clap::Args)]
#[command(next_help_heading = "Broker")]
#[group(id = "connection")]
pub struct Options {
    /// mqtt://HOST[:PORT], or mqtts://HOST[:PORT] for TLS
    #[arg(long, value_name = "URL")]
    broker: String,
    /// The user; the password comes from --password-file or BSFG_MQTT_PASSWORD
    #[arg(long, value_name = "NAME")]
    username: Option<String>,
    /// A file whose first line is the password
    #[arg(long, value_name = "FILE", requires = "username")]
    password_file: Option<PathBuf>,
    /// The CA that signed the broker's certificate (PEM); needed for mqtts://
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// A client certificate (PEM)
    #[arg(long, value_name = "FILE", requires_all = ["key_file", "ca_file"])]
    cert_file: Option<PathBuf>,
    /// That certificate's key (PEM)
    #[arg(long, value_name = "FILE", requires = "cert_file")]
    key_file: Option<PathBuf>,
}

impl Options {
    pub fn resolve(&self, client_id: &str) -> Result<MqttOptions> {
        ensure!(
            !self.broker.contains('@'),
            "keep credentials out of --broker; use --username and --password-file"
        );
        let (scheme, address) = self
            .broker
            .split_once("://")
            .unwrap_or(("mqtt", &self.broker));
        let (transport, usual_port) = match (scheme, &self.ca_file) {
            ("mqtt", None) => (Transport::tcp(), 1883),
            ("mqtts", Some(ca_file)) => (Transport::tls_with_config(self.tls(ca_file)?), 8883),
            ("mqtt", Some(_)) => bail!("--ca-file needs a --broker that starts with mqtts://"),
            ("mqtts", None) => {
                bail!("mqtts:// needs --ca-file; for a public CA, give the system's bundle")
            }
            _ => bail!("--broker must start with mqtt:// or mqtts://"),
        };
        let address: http::uri::Authority =
            address.trim_end_matches('/').parse().context("--broker")?;
        ensure!(
            address.port().is_some() || address.host() == address.as_str(),
            "--broker has an invalid port"
        );
        let mut options = MqttOptions::new(
            client_id,
            address.host(),
            address.port_u16().unwrap_or(usual_port),
        );
        options
            .set_transport(transport)
            .set_keep_alive(Duration::from_secs(30));
        options.set_max_packet_size(PACKET_BYTES_MAX, PACKET_BYTES_MAX);
        if let Some(username) = &self.username {
            options.set_credentials(username, self.password()?);
        }
        Ok(options)
    }

    fn password(&self) -> Result<String> {
        let Some(path) = &self.password_file else {
            return Ok(env::var(PASSWORD_VARIABLE).unwrap_or_default());
        };
        let text = text::read(path)?;
        Ok(text.lines().next().unwrap_or_default().to_owned())
    }

    fn tls(&self, ca_file: &Path) -> Result<TlsConfiguration> {
        let login = self.cert_file.as_deref().zip(self.key_file.as_deref());
        let config = tls::public::client(Some(ca_file), login)?;
        Ok(TlsConfiguration::Rustls(Arc::new(config)))
    }
}

/// A client for one connection. A packet id means nothing on the next, so nothing is carried over.
pub fn connection(options: &MqttOptions) -> (AsyncClient, EventLoop) {
    let (client, mut events) = AsyncClient::new(options.clone(), REQUESTS_MAX);
    events.network_options.set_tcp_nodelay(true);
    (client, events)
}

/// What to say before trying again, or an error if only the user can mend it.
pub fn trouble(error: ConnectionError) -> Result<String> {
    use ConnectReturnCode::{BadUserNamePassword, NotAuthorized, ServiceUnavailable};
    match &error {
        ConnectionError::ConnectionRefused(BadUserNamePassword | NotAuthorized) => {
            bail!("the broker refused the login; check --username and the password")
        }
        ConnectionError::ConnectionRefused(code) if *code != ServiceUnavailable => {
            bail!("the broker refused the connection: {code:?}")
        }
        ConnectionError::Tls(TlsError::Io(cause)) if cause.kind() == io::ErrorKind::InvalidData => {
            bail!("TLS with the broker failed: {cause}; check --ca-file and the host's name")
        }
        _ => Ok(format!("no connection to the broker: {error}")),
    }
}
