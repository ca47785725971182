//! Reaching the broker: its address, TLS, the login, and the version of MQTT.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use rumqttc::v5::mqttbytes::v5::{ConnAckProperties, Connect, ConnectProperties, Login, Packet};

use super::packet::{self, BAD_LOGIN, Incoming, NOT_AUTHORIZED, UNSUPPORTED_VERSION, Version};
use super::session::{Session, WHO};
use crate::dial::{self, Address, CONNECT_TIME_MAX, TlsFiles};
use crate::runtime::{Trouble, within};

const PASSWORD_VARIABLE: &str = "BSFG_MQTT_PASSWORD";
const KEEP_ALIVE_SECONDS: u16 = 60;
/// So many messages can share a sync.
pub const UNACKNOWLEDGED_MAX: u16 = 1000;

#[derive(clap::Args)]
#[command(next_help_heading = "Broker")]
#[group(id = "connection")]
pub struct Options {
    /// mqtt://HOST[:PORT], or mqtts://HOST[:PORT] for TLS
    #[arg(long, value_name = "URL")]
    broker: String,
    /// The version of MQTT [default: 5, or 3.1.1 if the broker has no other]
    #[arg(long, value_name = "VERSION")]
    protocol: Option<Version>,
    /// The user; the password comes from --password-file or BSFG_MQTT_PASSWORD
    #[arg(long, value_name = "NAME")]
    username: Option<String>,
    /// A file whose first line is the password
    #[arg(long, value_name = "FILE", requires = "username")]
    password_file: Option<PathBuf>,
    #[command(flatten)]
    tls: TlsFiles,
}

pub struct Broker {
    options: Options,
    address: Address,
}

/// A connection that the broker has accepted.
pub struct Accepted {
    pub session: Session,
    pub has_session: bool,
    pub limits: Option<Box<ConnAckProperties>>,
}

/// Why it has not.
enum Failure {
    TooNew,
    HungUp(Trouble),
    Other(Trouble),
}

impl Broker {
    pub fn new(options: Options) -> Result<Self> {
        let url = &options.broker;
        ensure!(
            !url.contains('@'),
            "keep credentials out of --broker; use --username and --password-file"
        );
        let (scheme, address) = url.split_once("://").unwrap_or(("mqtt", url));
        let usual_port = match scheme {
            "mqtt" if options.tls.are_given() => {
                bail!("--ca-file needs a --broker that starts with mqtts://")
            }
            "mqtts" if options.tls.ca_file.is_none() => {
                bail!("mqtts:// needs --ca-file; for a public CA, give the system's bundle")
            }
            "mqtt" => 1883,
            "mqtts" => 8883,
            _ => bail!("--broker must start with mqtt:// or mqtts://"),
        };
        let address = address.trim_end_matches('/').parse().context("--broker")?;
        let address = Address::new(&address, usual_port).context("--broker")?;
        Ok(Self { options, address })
    }

    pub fn url(&self) -> &str {
        &self.options.broker
    }

    /// The broker keeps the session of a client that `is_lasting` while it is away.
    pub async fn connect(&self, client_id: &str, is_lasting: bool) -> Result<Accepted, Trouble> {
        let attempt = |version| self.attempt(version, client_id, is_lasting);
        let may_fall_back = self.options.protocol.is_none();
        let outcome = match attempt(self.options.protocol.unwrap_or(Version::Five)).await {
            Err(Failure::TooNew) if may_fall_back => attempt(Version::Old).await,
            // Some old brokers just hang up. So does a proxy while its broker starts, so 5 gets a second chance.
            Err(Failure::HungUp(_)) if may_fall_back => match attempt(Version::Old).await.map(drop)
            {
                Ok(()) => match attempt(Version::Five).await {
                    Err(_) => attempt(Version::Old).await,
                    accepted => accepted,
                },
                Err(failure) => Err(failure),
            },
            outcome => outcome,
        };
        outcome.map_err(|failure| match failure {
            Failure::TooNew => {
                Trouble::Fault("the broker does not speak the version in --protocol".into())
            }
            Failure::HungUp(trouble) | Failure::Other(trouble) => trouble,
        })
    }

    /// Reads the password and the certificates as they are now.
    async fn attempt(
        &self,
        version: Version,
        client_id: &str,
        is_lasting: bool,
    ) -> Result<Accepted, Failure> {
        let opened = async {
            let options = &self.options;
            let tls = options
                .tls
                .are_given()
                .then(|| options.tls.read())
                .transpose()?;
            let password = dial::secret(options.password_file.as_ref(), PASSWORD_VARIABLE)?;
            let login = (options.username.as_ref())
                .map(|name| Login::new(name, password.unwrap_or_default()));
            let connect = Connect {
                keep_alive: KEEP_ALIVE_SECONDS,
                client_id: client_id.into(),
                clean_start: !is_lasting,
                properties: Some(ConnectProperties {
                    session_expiry_interval: is_lasting.then_some(u32::MAX),
                    receive_maximum: Some(UNACKNOWLEDGED_MAX),
                    ..ConnectProperties::new()
                }),
            };
            let mut session = Session::new(self.address.dial(tls, WHO).await?, version);
            session.send(Packet::Connect(connect, None, login))?;
            Ok(session)
        };
        let mut session = opened.await.map_err(Failure::Other)?;
        let refused = |code| {
            format!(
                "the broker refused the connection: {}",
                packet::reason(code)
            )
        };
        Err(Failure::Other(
            match within(CONNECT_TIME_MAX, WHO, session.receive()).await {
                Ok(Incoming::Accepted {
                    has_session,
                    limits,
                }) => {
                    return Ok(Accepted {
                        session,
                        has_session,
                        limits,
                    });
                }
                Ok(Incoming::Refused(UNSUPPORTED_VERSION)) => return Err(Failure::TooNew),
                Ok(Incoming::Refused(BAD_LOGIN | NOT_AUTHORIZED)) => Trouble::Fault(
                    "the broker refused the login; check --username and the password".into(),
                ),
                Ok(Incoming::Refused(code @ (0x80 | 0x88 | 0x89 | 0x97 | 0x9f))) => {
                    Trouble::Outage(refused(code))
                }
                Ok(Incoming::Refused(code)) => Trouble::Fault(refused(code)),
                Ok(_) => Trouble::Outage("the broker does not speak MQTT".into()),
                Err(trouble) if session.hang_up.is_some() && !trouble.is_fault() => {
                    return Err(Failure::HungUp(trouble));
                }
                Err(trouble) => trouble,
            },
        ))
    }
}
