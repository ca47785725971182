//! Authenticated connections between zones, over QUIC or TLS on TCP. Nothing here knows of facts.

mod channel;
mod connection;
mod dial;
mod ending;
mod gate;
mod hello;
pub mod identity;
mod limits;
mod links;
mod listen;
mod mux;
mod quic;
mod settings;
mod tcp;
#[cfg(test)]
mod tests;
mod tls;
mod trust;
mod wire;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::sync::{Mutex, mpsc};
use tokio_util::task::AbortOnDropHandle;

pub use self::channel::{Channel, Receiver, Sender};
pub use self::connection::{Connection, Purpose};
pub use self::limits::FRAME_BYTES_MAX;
use self::links::Links;
use self::listen::Listener;
use self::settings::{Route, Settings};
pub use self::wire::Transport;
use crate::config::Config;

/// How often connected peers are checked again, since a certificate can expire with no reload.
const REVIEW_INTERVAL: Duration = Duration::from_secs(60);
/// How long closed connections may keep hold of a port that is to be bound again.
const REBIND_TIME_MAX: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub enum Event {
    /// This is now the link to its peer. Any earlier connection to that peer has been closed.
    Connected(Connection),
    /// A second running gateway claimed to be this peer, and was turned away. At most one a minute.
    Cloned { peer: String },
    /// A caller was not trusted. The same report comes at most once a minute, and ten in all.
    Refused { address: SocketAddr, reason: String },
}

#[derive(Clone, Debug)]
pub struct LinkStatus {
    /// Absent while the link is down.
    pub transport: Option<Transport>,
    /// When the link last came up or went down.
    pub since: SystemTime,
    /// Why it is down, if that is known.
    pub last_error: Option<String>,
}

/// Listens, dials, and keeps at most one connection to each peer.
pub struct Network {
    dir: PathBuf,
    links: Arc<Links>,
    running: Mutex<Running>,
    _review: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Running {
    listener: Option<Listener>,
    diallers: HashMap<String, (Route, AbortOnDropHandle<()>)>,
}

impl Network {
    pub async fn start(
        dir: &Path,
        config: &Config,
    ) -> anyhow::Result<(Self, mpsc::Receiver<Event>)> {
        let settings = Settings::load(dir, config).await?;
        let (events, receiver) = mpsc::channel(64);
        let links = Links::new(settings.clone(), events);
        let review = AbortOnDropHandle::new(tokio::spawn(keep_reviewing(links.clone())));
        let network = Self {
            dir: dir.into(),
            links,
            running: Mutex::default(),
            _review: review,
        };
        network.apply(settings).await?;
        Ok((network, receiver))
    }

    /// Reads keys, CA and revocation list again, and cuts off whoever is no longer trusted. On an
    /// error the old configuration stays in force.
    pub async fn reload(&self, config: &Config) -> anyhow::Result<()> {
        self.apply(Settings::load(&self.dir, config).await?).await
    }

    /// Tells every peer that this gateway is stopping.
    pub async fn shutdown(&self) {
        let mut running = self.running.lock().await;
        running.diallers.clear();
        self.links.close().await;
        if let Some(listener) = running.listener.take() {
            listener.stop().await;
        }
    }

    pub fn link(&self, peer: &str) -> LinkStatus {
        self.links.status(peer)
    }

    async fn apply(&self, settings: Arc<Settings>) -> anyhow::Result<()> {
        let mut running = self.running.lock().await;
        self.listen(&mut running.listener, settings.listen).await?;
        self.links.apply(settings.clone());
        let route = |peer: &str| settings.peers.get(peer)?.route.as_ref();
        running
            .diallers
            .retain(|peer, (dialled, _)| route(peer) == Some(dialled));
        for peer in settings.peers.keys() {
            if let Some(route) = route(peer)
                && !running.diallers.contains_key(peer)
            {
                let task = tokio::spawn(dial::keep_dialling(
                    self.links.clone(),
                    peer.clone(),
                    route.clone(),
                ));
                running
                    .diallers
                    .insert(peer.clone(), (route.clone(), AbortOnDropHandle::new(task)));
            }
        }
        Ok(())
    }

    async fn listen(
        &self,
        listener: &mut Option<Listener>,
        wanted: Option<SocketAddr>,
    ) -> anyhow::Result<()> {
        let current = listener.as_ref().map(|listener| listener.address);
        if current == wanted {
            return Ok(());
        }
        let start = |address| Listener::start(address, &self.links);
        // Two addresses with one port number may overlap, so the old one has to go first.
        if let Some(wanted) = wanted
            && let Some(old) = listener.take_if(|old| old.address.port() == wanted.port())
        {
            let previous = old.address;
            old.stop().await;
            match once_free(|| start(wanted)).await {
                Ok(new) => *listener = Some(new),
                Err(error) => {
                    *listener = Some(once_free(|| start(previous)).await?);
                    return Err(error);
                }
            }
        } else if let Some(old) = std::mem::replace(listener, wanted.map(start).transpose()?) {
            old.stop().await;
        }
        Ok(())
    }
}

/// Binds a port that we have just given up.
async fn once_free<T>(bind: impl Fn() -> anyhow::Result<T>) -> anyhow::Result<T> {
    let began = std::time::Instant::now();
    let in_use = |error: &std::io::Error| error.kind() == std::io::ErrorKind::AddrInUse;
    loop {
        match bind() {
            Err(error)
                if error.downcast_ref().is_some_and(in_use)
                    && began.elapsed() < REBIND_TIME_MAX =>
            {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            outcome => return outcome,
        }
    }
}

async fn keep_reviewing(links: Arc<Links>) {
    loop {
        tokio::time::sleep(REVIEW_INTERVAL).await;
        links.review();
    }
}

fn random() -> u64 {
    getrandom::u64().expect("the system has a source of randomness")
}
