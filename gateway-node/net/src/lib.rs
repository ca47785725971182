//! Authenticated connections between zones, over QUIC or TLS on TCP.

mod channel;
mod clients;
pub mod congestion;
mod connection;
mod dial;
mod gate;
pub mod hello;
mod limits;
mod links;
mod listen;
mod mux;
mod order;
pub mod pack;
mod proxy;
mod quic;
mod settings;
mod tcp;
mod terms;
#[cfg(test)]
mod tests;
mod throttle;
mod wire;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, mpsc};
use tokio_util::task::AbortOnDropHandle;

pub use self::channel::{Channel, Receiver, Sender};
pub use self::clients::ClientStream;
use self::clients::Clients;
pub use self::connection::{Connection, Purpose};
pub use self::limits::FRAME_BYTES_MAX;
use self::links::Links;
use self::listen::{Listener, Port};
pub use self::proxy::Proxy;
pub use self::settings::{DialPlan, Peer, Settings};
pub use self::terms::Terms;
pub use self::wire::{Traffic, Transport};

/// How often connected peers are checked again, since a certificate can expire with no reload.
const REVIEW_INTERVAL: Duration = Duration::from_secs(60);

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
    /// Why it is down, if that is known.
    pub last_error: Option<String>,
    /// Over all its connections since this gateway started.
    pub traffic: Traffic,
}

/// Listens, dials, and keeps at most one connection to each peer.
pub struct Network {
    links: Arc<Links>,
    clients: Arc<Clients>,
    running: Mutex<Running>,
    _review: AbortOnDropHandle<()>,
}

struct Running {
    peers: Port,
    api: Port,
    diallers: HashMap<String, (DialPlan, AbortOnDropHandle<()>)>,
}

impl Network {
    /// A port that cannot be opened is no error: see [`Self::open_ports`].
    pub async fn start(settings: Arc<Settings>) -> anyhow::Result<(Self, mpsc::Receiver<Event>)> {
        let (events, receiver) = mpsc::channel(64);
        let links = Links::new(settings.clone(), events);
        let review = AbortOnDropHandle::new(tokio::spawn(keep_reviewing(links.clone())));
        let network = Self {
            clients: Clients::new(links.clone()),
            links,
            running: Mutex::new(Running {
                peers: Port::at(settings.listen),
                api: Port::at(settings.api),
                diallers: HashMap::new(),
            }),
            _review: review,
        };
        network.open_ports().await;
        network.apply(settings).await?;
        Ok((network, receiver))
    }

    /// Tries each port that is not open. Gives each one's key in `bsfg.toml`, and why it still is not.
    pub async fn open_ports(&self) -> [(&'static str, Option<anyhow::Error>); 2] {
        let Running { peers, api, .. } = &mut *self.running.lock().await;
        let for_peers = |address| Listener::for_peers(address, &self.links);
        let for_clients = |address| Listener::for_clients(address, &self.clients);
        [
            ("listen", peers.open(for_peers).err()),
            ("api.listen", api.open(for_clients).err()),
        ]
    }

    /// Tells every peer that this gateway is stopping.
    pub async fn shutdown(&self) {
        let mut running = self.running.lock().await;
        running.diallers.clear();
        self.links.close();
        self.links.gone().await;
        running.peers.close().await;
        running.api.close().await;
    }

    /// Gives `serve` each connection to `api.listen`, with its client's name. The future is dropped if
    /// that client stops being trusted. Connections wait for the first call, and later calls are ignored.
    pub fn serve_clients<F: Future<Output = ()> + Send + 'static>(
        &self,
        serve: impl Fn(ClientStream, String) -> F + Send + Sync + 'static,
    ) {
        self.clients
            .handler
            .set(Box::new(move |stream, name| Box::pin(serve(stream, name))))
            .ok();
    }

    pub fn link(&self, peer: &str) -> LinkStatus {
        self.links.status(peer)
    }

    /// Takes on new settings, and cuts off whoever is no longer trusted. On an error the old ones stay
    /// in force.
    pub async fn apply(&self, settings: Arc<Settings>) -> anyhow::Result<()> {
        let mut running = self.running.lock().await;
        // The API's listener goes first, because moving it back breaks no connection.
        let for_clients = |address| Listener::for_clients(address, &self.clients);
        let previous = running.api.wanted;
        running.api.move_to(settings.api, for_clients).await?;
        let for_peers = |address| Listener::for_peers(address, &self.links);
        if let Err(error) = running.peers.move_to(settings.listen, for_peers).await {
            if running.api.wanted != previous {
                running.api.close().await;
                running.api = Port::at(previous);
                // If this fails, `open_ports` tries again and tells why.
                running.api.open(for_clients).ok();
            }
            return Err(error);
        }
        self.links.apply(settings.clone());
        self.clients.review();

        let plan = |peer: &str| settings.peers.get(peer)?.plan.as_ref();
        let outdated =
            (running.diallers).extract_if(|peer, (dialled, _)| plan(peer) != Some(dialled));
        for (peer, (earlier, dialler)) in outdated.collect::<Vec<_>>() {
            // Once it has ended, it can make no link by the earlier plan.
            dialler.abort();
            dialler.await.ok();
            if let Some(connection) = self.links.connection(&peer)
                && connection.is_dialled()
                && !plan(&peer).is_some_and(|plan| plan.covers(&earlier, connection.transport()))
            {
                connection.close("`dial`, `transport` or `proxy` was changed");
            }
        }
        for peer in settings.peers.keys() {
            if let Some(plan) = plan(peer)
                && !running.diallers.contains_key(peer)
            {
                let task = tokio::spawn(dial::keep_dialling(
                    self.links.clone(),
                    peer.clone(),
                    plan.clone(),
                ));
                running
                    .diallers
                    .insert(peer.clone(), (plan.clone(), AbortOnDropHandle::new(task)));
            }
        }
        Ok(())
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.links.close();
    }
}

async fn keep_reviewing(links: Arc<Links>) {
    loop {
        tokio::time::sleep(REVIEW_INTERVAL).await;
        links.review();
    }
}
