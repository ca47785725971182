//! The ports that a gateway listens on, and answering peers there over QUIC and TCP.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use bsfg_base::close::CloseReason;
use bsfg_base::os::descriptors::{self, HANDSHAKES_MAX};
use bsfg_base::os::places::{Place, Places};
use bsfg_base::os::tcp::{canonical, listen, next_caller};
use bsfg_base::tls::handshake::Handshake;
use bsfg_base::tls::trust;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::clients::Clients;
use crate::links::Links;
use crate::wire::Wire;
use crate::{gate, quic, tcp};

/// How long closed connections may keep hold of a port that is to be bound again.
const REBIND_TIME_MAX: Duration = Duration::from_secs(5);

pub struct Listener {
    address: SocketAddr,
    endpoint: Option<quinn::Endpoint>,
    tasks: JoinSet<()>,
}

impl Listener {
    pub fn for_peers(address: SocketAddr, links: &Arc<Links>) -> anyhow::Result<Self> {
        let socket = listen(address).with_context(|| format!("cannot listen on TCP {address}"))?;
        let endpoint = quic::listen(socket.local_addr()?, &links.settings().identity)
            .with_context(|| format!("cannot listen on UDP {address}"))?;
        let mut tasks = JoinSet::new();
        tasks.spawn(answer_quic(endpoint.clone(), links.clone()));
        tasks.spawn(answer_tcp(socket, links.clone()));
        tracing::info!(%address, "listening for peers");
        Ok(Self {
            address,
            endpoint: Some(endpoint),
            tasks,
        })
    }

    pub fn for_clients(address: SocketAddr, clients: &Arc<Clients>) -> anyhow::Result<Self> {
        let socket = listen(address)
            .with_context(|| format!("cannot listen for clients on TCP {address}"))?;
        let mut tasks = JoinSet::new();
        tasks.spawn(clients.clone().answer(socket));
        tracing::info!(%address, "listening for clients");
        Ok(Self {
            address,
            endpoint: None,
            tasks,
        })
    }

    /// Frees the port. QUIC connections that came in through it end; TCP ones have their own sockets.
    async fn stop(mut self) {
        self.tasks.shutdown().await;
        if let Some(endpoint) = self.endpoint {
            endpoint.set_server_config(None);
            endpoint.close(0u8.into(), b"the gateway no longer listens here");
        }
    }
}

/// Where the gateway is to listen, and its listener once that has been possible.
#[derive(Default)]
pub struct Port {
    pub wanted: Option<SocketAddr>,
    listener: Option<Listener>,
}

impl Port {
    /// One that is not open yet.
    pub fn at(wanted: Option<SocketAddr>) -> Self {
        Self {
            wanted,
            listener: None,
        }
    }

    /// Starts the listener, if it is wanted and not running.
    pub fn open(
        &mut self,
        start: impl Fn(SocketAddr) -> anyhow::Result<Listener>,
    ) -> anyhow::Result<()> {
        if self.listener.is_none() {
            self.listener = self.wanted.map(start).transpose()?;
        }
        Ok(())
    }

    /// Takes on a new address. One that is not up yet is refused only if it would cost a listener
    /// that works. On an error the port stays as it was.
    pub async fn move_to(
        &mut self,
        wanted: Option<SocketAddr>,
        start: impl Fn(SocketAddr) -> anyhow::Result<Listener>,
    ) -> anyhow::Result<()> {
        if wanted != self.wanted {
            let was_open = self.listener.is_some();
            match relocate(&mut self.listener, wanted, start).await {
                Err(error) if was_open || !is(&error, io::ErrorKind::AddrNotAvailable) => {
                    return Err(error);
                }
                _ => self.wanted = wanted,
            }
        }
        Ok(())
    }

    pub async fn close(&mut self) {
        if let Some(listener) = std::mem::take(self).listener {
            listener.stop().await;
        }
    }
}

fn is(error: &anyhow::Error, kind: io::ErrorKind) -> bool {
    error
        .downcast_ref()
        .is_some_and(|error: &io::Error| error.kind() == kind)
}

/// Starts, moves or stops a listener. On an error it listens where it did before.
async fn relocate(
    listener: &mut Option<Listener>,
    wanted: Option<SocketAddr>,
    start: impl Fn(SocketAddr) -> anyhow::Result<Listener>,
) -> anyhow::Result<()> {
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

/// Binds a port that we have just given up.
async fn once_free<T>(bind: impl Fn() -> anyhow::Result<T>) -> anyhow::Result<T> {
    let began = Instant::now();
    loop {
        match bind() {
            Err(error)
                if is(&error, io::ErrorKind::AddrInUse) && began.elapsed() < REBIND_TIME_MAX =>
            {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            outcome => return outcome,
        }
    }
}

async fn answer_quic(endpoint: quinn::Endpoint, links: Arc<Links>) {
    let (places, mut callers) = (Places::new(HANDSHAKES_MAX), JoinSet::new());
    while let Some(incoming) = endpoint.accept().await {
        // Under load, a caller must first show that it receives at the address it claims.
        if places.taken() >= HANDSHAKES_MAX / 4 && !incoming.remote_address_validated() {
            incoming.retry().ok();
            continue;
        }
        let (address, endpoint) = (canonical(incoming.remote_address()), endpoint.clone());
        let shake = |handshake| async move {
            quic::accept(endpoint, incoming, &handshake)
                .await
                .map(Wire::Quic)
        };
        if let Some(place) = places.take(address.ip()).await {
            answer(&links, place, &mut callers, address, shake);
        }
    }
}

async fn answer_tcp(socket: TcpListener, links: Arc<Links>) {
    let (places, mut callers) = (Places::new(descriptors::for_handshakes()), JoinSet::new());
    loop {
        let (stream, address, place) = next_caller(&socket, &places).await;
        let shake = |handshake| async move { tcp::accept(stream, &handshake).await.map(Wire::Tcp) };
        answer(&links, place, &mut callers, address, shake);
    }
}

fn answer<F: Future<Output = Result<Wire, CloseReason>> + Send + 'static>(
    links: &Arc<Links>,
    place: Place<IpAddr>,
    callers: &mut JoinSet<()>,
    address: SocketAddr,
    shake: impl FnOnce(Arc<Handshake>) -> F,
) {
    while callers.try_join_next().is_some() {}

    let settings = links.settings();
    let handshake = Handshake::new(&settings.identity.clone(), move |presented| {
        trust::identify(
            settings.peers.values().map(|peer| ((), &peer.trust)),
            presented,
        )
    });
    let (shaken, admitting) = (shake(handshake.clone()), links.clone());
    let admitted = gate::pass(place, async move {
        let (wire, presented) = handshake.conclude(shaken.await)?;
        admitting.admit(wire, presented, None).await
    });
    let links = links.clone();
    callers.spawn(async move {
        if let Err(close) = admitted.await {
            links.note_refusal(address, close);
        }
    });
}
