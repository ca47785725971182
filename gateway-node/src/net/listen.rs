//! Answers peers that dial, over QUIC and TCP on one port number.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::ending::Ending;
use super::gate::Gate;
use super::limits::HANDSHAKES_MAX;
use super::links::Links;
use super::tls::Handshake;
use super::wire::Wire;
use super::{quic, tcp, trust};

pub struct Listener {
    pub address: SocketAddr,
    endpoint: quinn::Endpoint,
    tasks: JoinSet<()>,
}

impl Listener {
    pub fn start(address: SocketAddr, links: &Arc<Links>) -> anyhow::Result<Self> {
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
            endpoint,
            tasks,
        })
    }

    /// Frees the port. QUIC connections that came in through it end; TCP ones have their own sockets.
    pub async fn stop(mut self) {
        self.tasks.shutdown().await;
        self.endpoint.set_server_config(None);
        self.endpoint
            .close(0u8.into(), b"the gateway no longer listens here");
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
        let (address, endpoint) = (incoming.remote_address(), endpoint.clone());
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
        // Lets a displaced caller give up its descriptor before the next one takes another.
        tokio::task::yield_now().await;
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
    let address = SocketAddr::new(address.ip().to_canonical(), address.port());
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
