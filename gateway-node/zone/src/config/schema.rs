//! The keys of `bsfg.toml`. Once loaded, every path is joined to the zone's folder.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use bsfg_base::names::DEFAULT_STREAM;
use bsfg_store::Postgres;
use bsfg_store::artifact::inventory::Limits;
use serde::Deserialize;

use super::streams::{self, Stream};
use super::{Connector, Instrument, Rate, values};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The zone's folder.
    #[serde(skip)]
    pub dir: PathBuf,
    /// Free text: never use it, or any other zone's name, as a file name.
    pub zone: String,
    /// Where peers reach this gateway, over UDP and TCP.
    #[serde(default, deserialize_with = "values::listen_address")]
    pub listen: Option<SocketAddr>,
    #[serde(default, deserialize_with = "values::listen_address")]
    pub metrics: Option<SocketAddr>,
    #[serde(default, deserialize_with = "values::list")]
    pub alerts_to: Vec<String>,
    #[serde(default)]
    pub transport: Transport,
    #[serde(default)]
    pub log_format: LogFormat,
    /// The three standard streams, then any others by name.
    #[serde(default = "streams::standard", deserialize_with = "streams::read")]
    pub streams: Vec<Stream>,
    #[serde(default)]
    pub peers: Vec<Peer>,
    pub pki: Option<Pki>,
    #[serde(default)]
    pub devices: Vec<Device>,
    #[serde(default)]
    pub api: Api,
    #[serde(default)]
    pub clients: Vec<Client>,
    #[serde(default)]
    pub artifacts: Artifacts,
    #[serde(default)]
    pub evidence: Evidence,
    pub postgres: Option<Postgres>,
    #[serde(default)]
    pub inputs: Vec<Connector>,
    #[serde(default)]
    pub outputs: Vec<Connector>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Transport {
    /// QUIC, or TCP while QUIC does not get through.
    #[default]
    Auto,
    Quic,
    Tcp,
}

impl Transport {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Quic => "quic",
            Self::Tcp => "tcp",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

impl LogFormat {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Json => "json",
        }
    }
}

/// A neighbouring gateway. It has `certs`, `expected_name` or both.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Peer {
    pub name: String,
    /// Certificates whose keys are pinned; several while a key is being rotated.
    #[serde(default, deserialize_with = "values::list")]
    pub certs: Vec<PathBuf>,
    /// The DNS name that the site's CA certifies for this peer.
    pub expected_name: Option<String>,
    /// `host:port`s to try. With none, the peer dials us.
    #[serde(default, deserialize_with = "values::list")]
    pub dial: Vec<String>,
    #[serde(default, deserialize_with = "values::list")]
    pub behind: Vec<String>,
    /// The zones to which its facts may be passed on.
    #[serde(default)]
    pub may_send_to: Allowed,
    #[serde(default)]
    pub streams: Allowed,
    /// Overrides the zone's `transport`.
    pub transport: Option<Transport>,
    /// The `host:port` of an HTTP proxy to dial through.
    #[serde(default, deserialize_with = "values::proxy")]
    pub proxy: Option<String>,
    pub proxy_user: Option<String>,
    pub proxy_password_file: Option<PathBuf>,
    /// In each direction.
    pub max_rate: Option<Rate>,
    #[serde(default)]
    pub metered: bool,
    #[serde(default = "Peer::default_compress")]
    pub compress: bool,
}

impl Peer {
    const fn default_compress() -> bool {
        true
    }

    /// How it is dialled, from a zone with this configuration.
    pub fn transport(&self, config: &Config) -> Transport {
        match self.proxy {
            Some(_) => Transport::Tcp,
            None => self.transport.unwrap_or(config.transport),
        }
    }
}

/// The names that something is limited to. Left out, it allows any; empty, it allows none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct Allowed(#[serde(deserialize_with = "values::some_list")] pub Option<Vec<String>>);

impl Allowed {
    pub fn allows(&self, name: &str) -> bool {
        self.0.is_none() || self.listed().iter().any(|listed| listed == name)
    }

    pub fn listed(&self) -> &[String] {
        self.0.as_deref().unwrap_or_default()
    }
}

/// The site's certificate authority.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pki {
    pub ca: PathBuf,
    pub crl: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Evidence {
    /// The destinations for which this zone signs its facts.
    #[serde(deserialize_with = "values::list")]
    pub sign_for: Vec<String>,
    /// The origins whose facts must be proven.
    pub trust: BTreeMap<String, Certificates>,
}

/// Several while a key is being rotated.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Certificates(#[serde(deserialize_with = "values::list")] pub Vec<PathBuf>);

/// An edge node. It has exactly one of `serial` and `dial`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Device {
    /// Once loaded, the device's whole zone name, such as `PlantA/filler-3`.
    pub name: String,
    pub serial: Option<PathBuf>,
    #[serde(default = "Device::default_baud")]
    pub baud: u32,
    pub dial: Option<String>,
    pub key_file: PathBuf,
    /// The one stream that the device takes part in.
    #[serde(default = "Device::default_stream")]
    pub stream: String,
    /// The default destination that the device was provisioned with.
    pub to: Option<String>,
    /// Zones besides this one whose facts may reach the device.
    #[serde(default, deserialize_with = "values::list")]
    pub accept_from: Vec<String>,
    /// What it was provisioned with for its instrument port.
    pub instrument: Option<Instrument>,
}

impl Device {
    pub const fn default_baud() -> u32 {
        115_200
    }

    fn default_stream() -> String {
        DEFAULT_STREAM.to_owned()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Api {
    /// Where `clients` reach the API over mutual TLS.
    #[serde(default, deserialize_with = "values::listen_address")]
    pub listen: Option<SocketAddr>,
}

/// A remote application and its rights. What is not granted is refused.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Client {
    pub name: String,
    pub cert: PathBuf,
    pub append: Option<AppendRight>,
    pub consume: Option<ConsumeRight>,
    #[serde(default)]
    pub operate: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AppendRight {
    pub streams: Allowed,
    pub to: Allowed,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ConsumeRight {
    pub streams: Allowed,
    pub consumers: Allowed,
    /// The peers whose outboxes it may read.
    #[serde(deserialize_with = "values::list")]
    pub outboxes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Artifacts {
    /// The largest single artifact.
    #[serde(deserialize_with = "values::size")]
    pub max_bytes: u64,
    /// All artifacts together.
    #[serde(deserialize_with = "values::size")]
    pub quota_bytes: u64,
    /// How long an artifact that no fact lists is kept.
    #[serde(deserialize_with = "values::duration")]
    pub grace: Duration,
}

impl Artifacts {
    pub fn limits(&self) -> Limits {
        Limits {
            quota_bytes: self.quota_bytes,
            grace: self.grace,
        }
    }
}

impl Default for Artifacts {
    fn default() -> Self {
        Self {
            max_bytes: 16 << 30,
            quota_bytes: 64 << 30,
            grace: Duration::from_hours(24),
        }
    }
}
