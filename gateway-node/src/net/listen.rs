//! The ports that a gateway listens on, and answering peers there over QUIC and TCP.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::clients::Clients;
use super::ending::Ending;
use super::gate::Gate;
use super::limits::HANDSHAKES_MAX;
use super::links::Links;
use super::tls::Handshake;
use super::wire::Wire;
use super::{quic, tcp, trust};

/// How long closed connections may keep hold of a port that is to be bound again.
const REBIND_TIME_MAX: Duration = Duration::from_secs(5);

pub struct Listener {
    pub address: SocketAddr,
    endpoint: Option<quinn::Endpoint>,
    tasks: JoinSet<()>,
}

impl Listener {
    pub fn for_peers(address: SocketAddr, links: &Arc<Links>) -> anyhow::Result<Self> {
        let socket =
            tcp::listen(address).with_context(|| format!("cannot listen on TCP {address}"))?;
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
        let socket = tcp::listen(address)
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
    pub async fn stop(mut self) {
        self.tasks.shutdown().await;
        if let Some(endpoint) = self.endpoint {
            endpoint.set_server_config(None);
            endpoint.close(0u8.into(), b"the gateway no longer listens here");
        }
    }
}

/// Starts, moves or stops a listener. On an error it listens where it did before.
pub async fn relocate(
    listener: &mut Option<Listener>,
    wanted: Option<SocketAddr>,
    start: impl Fn(SocketAddr) -> anyhow::Result<Listener>,
) -> anyhow::Result<()> {
    if listener.as_ref().map(|listener| listener.address) == wanted {
        return Ok(());
    }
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
    let in_use = |error: &io::Error| error.kind() == io::ErrorKind::AddrInUse;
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

async fn answer_quic(endpoint: quinn::Endpoint, links: Arc<Links>) {
    let (gate, mut callers) = (Gate::default(), JoinSet::new());
    while let Some(incoming) = endpoint.accept().await {
        // Under load, a caller must first show that it receives at the address it claims.
        if gate.waiting() >= HANDSHAKES_MAX / 4 && !incoming.remote_address_validated() {
            incoming.retry().ok();
            continue;
        }
        let (address, endpoint) = (tcp::canonical(incoming.remote_address()), endpoint.clone());
        let shake = |handshake| async move {
            quic::accept(endpoint, incoming, &handshake)
                .await
                .map(Wire::Quic)
        };
        answer(&links, &gate, &mut callers, address, shake);
    }
}

async fn answer_tcp(socket: TcpListener, links: Arc<Links>) {
    let (gate, mut callers) = (Gate::default(), JoinSet::new());
    loop {
        let (stream, address) = tcp::next_caller(&socket).await;
        let shake = |handshake| async move { tcp::accept(stream, &handshake).await.map(Wire::Tcp) };
        answer(&links, &gate, &mut callers, address, shake);
    }
}

fn answer<F: Future<Output = Result<Wire, Ending>> + Send + 'static>(
    links: &Arc<Links>,
    gate: &Gate,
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
    let admitted = gate.pass(address.ip(), async move {
        let (wire, presented) = handshake.conclude(shaken.await)?;
        admitting.admit(wire, presented, None).await
    });
    let links = links.clone();
    callers.spawn(async move {
        if let Err(ending) = admitted.await {
            links.note_refusal(address, ending);
        }
    });
}
