//! The part of the configuration that concerns the network, with every file it names read.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use rustls::pki_types::ServerName;

use super::ending::Ending;
use super::identity::{CURRENT, Fingerprint, Identity};
use super::trust::{Authority, Distrust, Presented, Trust, identify};
use super::wire::Transport;
use crate::config::{self, Config};

pub struct Settings {
    pub zone: String,
    pub identity: Identity,
    pub listen: Option<SocketAddr>,
    pub api: Option<SocketAddr>,
    pub streams: usize,
    pub peers: BTreeMap<String, Peer>,
    clients: BTreeMap<String, Trust>,
}

pub struct Peer {
    pub trust: Trust,
    /// Absent if it is for the peer to dial.
    pub route: Option<Route>,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Route {
    /// At least one `host:port`.
    pub addresses: Vec<String>,
    /// The preferred one first.
    pub transports: &'static [Transport],
}

impl Settings {
    pub async fn load(dir: &Path, config: &Config) -> anyhow::Result<Arc<Self>> {
        let (dir, config) = (dir.to_owned(), config.clone());
        tokio::task::spawn_blocking(move || Self::read(&dir, &config).map(Arc::new)).await?
    }

    fn read(dir: &Path, config: &Config) -> anyhow::Result<Self> {
        let authority = (config.pki.as_ref())
            .map(|pki| Authority::read(&pki.ca, pki.crl.as_deref()).map(Arc::new))
            .transpose()?;
        let peers = config.peers.iter().map(|peer| {
            let trust =
                trust(peer, authority.as_ref()).with_context(|| format!("peer {:?}", peer.name))?;
            let transports: &[_] = match peer.transport.unwrap_or(config.transport) {
                config::Transport::Auto => &[Transport::Quic, Transport::Tcp],
                config::Transport::Quic => &[Transport::Quic],
                config::Transport::Tcp => &[Transport::Tcp],
            };
            let route = (!peer.dial.is_empty()).then(|| Route {
                addresses: peer.dial.clone(),
                transports,
            });
            Ok((peer.name.clone(), Peer { trust, route }))
        });
        let clients = config.clients.iter().map(|client| {
            let pin = Fingerprint::read(&client.cert)
                .with_context(|| format!("client {:?}", client.name))?;
            Ok((
                client.name.clone(),
                Trust {
                    pins: vec![pin],
                    name: None,
                },
            ))
        });
        Ok(Self {
            zone: config.zone.clone(),
            identity: Identity::read(dir, CURRENT)?,
            listen: config.listen,
            api: config.api.listen,
            clients: clients.collect::<anyhow::Result<_>>()?,
            streams: config.streams.len(),
            peers: peers.collect::<anyhow::Result<_>>()?,
        })
    }

    /// The client that the certificates stand for. With the API switched off there is none.
    pub fn client(&self, presented: &Presented) -> Result<&String, Distrust> {
        identify(
            self.clients.iter().filter(|_| self.api.is_some()),
            presented,
        )
    }

    /// Whether the certificates stand for the peer called `zone`.
    pub fn check(&self, zone: &str, presented: &Presented) -> Result<(), Ending> {
        let Some(peer) = self.peers.get(zone) else {
            return Err(Ending::refused(format!(
                "{zone:?} is not a peer of {:?}",
                self.zone
            )));
        };
        let refuse = |distrust| {
            Ending::refused(format!(
                "{:?} does not accept this as {zone:?}: {distrust}",
                self.zone
            ))
        };
        peer.trust.check(presented).map_err(refuse)
    }
}

fn trust(peer: &config::Peer, authority: Option<&Arc<Authority>>) -> anyhow::Result<Trust> {
    let pins = peer
        .certs
        .iter()
        .map(|path| Fingerprint::read(path))
        .collect::<Result<_, _>>()?;
    let name = peer.expected_name.as_ref().map(|name| {
        let name = ServerName::try_from(name.clone())
            .with_context(|| format!("expected_name {name:?} is not a DNS name"))?;
        anyhow::Ok((
            name,
            authority
                .context("expected_name needs a CA under [pki]")?
                .clone(),
        ))
    });
    Ok(Trust {
        pins,
        name: name.transpose()?,
    })
}
