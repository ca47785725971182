//! The network's settings, from the configuration and the files that it names.

use std::sync::Arc;

use anyhow::Context;
use bsfg_base::tls::identity::{CURRENT, Fingerprint, Identity};
use bsfg_base::tls::trust::{Authority, Trust};
use bsfg_net::{DialPlan, Peer, Proxy, Settings, Terms, Transport};
use bsfg_zone::config::{self, Config};
use rustls::pki_types::ServerName;

pub async fn settings(config: &Config) -> anyhow::Result<Arc<Settings>> {
    let config = config.clone();
    tokio::task::spawn_blocking(move || read(&config).map(Arc::new)).await?
}

fn read(config: &Config) -> anyhow::Result<Settings> {
    let authority = (config.pki.as_ref())
        .map(|pki| Authority::read(&pki.ca, pki.crl.as_deref()).map(Arc::new))
        .transpose()?;
    let peers = config.peers.iter().map(|peer| {
        let trust =
            trust(peer, authority.as_ref()).with_context(|| format!("peer {:?}", peer.name))?;
        // The error leaves out the file's name, where the password itself may have been typed.
        if let Some(Err(error)) = peer
            .proxy_password_file
            .as_deref()
            .map(bsfg_base::text::read)
        {
            let (name, cause) = (&peer.name, error.root_cause());
            anyhow::bail!("peer {name:?}: cannot read its `proxy_password_file`: {cause}");
        }
        let transports: &[_] = match peer.transport(config) {
            config::Transport::Auto => &[Transport::Quic, Transport::Tcp],
            config::Transport::Quic => &[Transport::Quic],
            config::Transport::Tcp => &[Transport::Tcp],
        };
        let plan = (!peer.dial.is_empty()).then(|| DialPlan {
            addresses: peer.dial.clone(),
            transports,
            proxy: peer.proxy.clone().map(|address| Proxy {
                address,
                login: (peer.proxy_user.clone()).zip(peer.proxy_password_file.clone()),
            }),
            is_metered: peer.metered,
        });
        let terms = Terms {
            compresses: peer.compress,
            is_metered: peer.metered,
            bits_per_second: peer.max_rate.map(|rate| rate.bits_per_second),
        };
        Ok((peer.name.clone(), Peer { trust, plan, terms }))
    });
    let clients = config.clients.iter().map(|client| {
        let pin =
            Fingerprint::read(&client.cert).with_context(|| format!("client {:?}", client.name))?;
        Ok((
            client.name.clone(),
            Trust {
                pins: vec![pin],
                name: None,
            },
        ))
    });
    Ok(Settings {
        zone: config.zone.clone(),
        identity: Identity::read(&config.dir, CURRENT)?,
        listen: config.listen,
        versions: bsfg_core::peer::VERSIONS,
        api: config.api.listen,
        clients: clients.collect::<anyhow::Result<_>>()?,
        streams: config.streams.len(),
        peers: peers.collect::<anyhow::Result<_>>()?,
    })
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_that_is_absent_is_named() {
        let text = "zone = 'B'\n[[peers]]\nname = 'C'\ncerts = ['absent.crt']";
        let dir = tempfile::tempdir().unwrap();
        CURRENT.generate(dir.path(), "B").unwrap();
        let error = read(&Config::parse(dir.path(), text).unwrap())
            .err()
            .unwrap();
        assert!(format!("{error:#}").contains("absent.crt"), "{error:#}");
    }
}
