//! The QUIC transport: sockets, windows and handshakes.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bsfg_base::close::CloseReason;
use bsfg_base::os::descriptors::HANDSHAKES_MAX;
use bsfg_base::tls::PEER_PROTOCOL;
use bsfg_base::tls::handshake::Handshake;
use bsfg_base::tls::identity::{HOST_NAME, Identity};
use bsfg_base::tls::trust::TrustError;
use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::{ConnectionError, ConnectionId, Endpoint, EndpointConfig, TransportConfig, VarInt};
use ring::hmac;
use socket2::{Domain, Socket, Type};

use crate::channel::{Channel, Output};
use crate::limits::CHANNELS_MAX;
use crate::wire::Traffic;

/// Four round trips of a 20 Mbit/s, 600 ms path: a lost packet holds the window until it is repaired.
const STREAM_WINDOW_BYTES: u32 = 6 << 20;
/// All that a caller may send before it is admitted.
const HELLO_WINDOW_BYTES: u32 = 16 << 10;
/// The system grants at most `net.core.rmem_max` and `wmem_max`.
const SOCKET_BUFFER_BYTES: usize = 4 << 20;
/// Only a backstop: a connection watches for silence itself, and tells the other end.
const IDLE_TIMEOUT_MS: u32 = 300_000;
/// For a path with jumbo frames, where larger packets cost much less work. Ten of them fit one
/// system call, and a search that halves its way down from here comes upon Ethernet's size.
const DATAGRAM_BYTES_MAX: u16 = 5200;
/// Each search for a larger packet costs kilobytes, which an idle metered link cannot spare often.
const MTU_SEARCH_INTERVAL: Duration = Duration::from_hours(24);

pub struct Quic {
    endpoint: Endpoint,
    connection: quinn::Connection,
    /// QUIC does not keep our own reason for closing.
    closed_here: OnceLock<CloseReason>,
}

/// A listening endpoint. Each caller is then given to [`accept`].
pub fn listen(address: SocketAddr, identity: &Identity) -> io::Result<Endpoint> {
    let socket = socket(address)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.bind(&address.into())?;
    // With the same key after a restart, a peer's next packet is answered by a reset of its old connection.
    let secret = [&identity.secret, address.to_string().as_bytes()].concat();
    let mut config = EndpointConfig::new(Arc::new(hmac::Key::new(hmac::HMAC_SHA256, &secret)));
    config.cid_generator(|| Box::new(UnkeyedIds));
    let nobody = Handshake::new(identity, |_| Err(TrustError::Malformed));
    Endpoint::new(
        with_large_datagrams(config),
        Some(server_config(&nobody)),
        socket.into(),
        Arc::new(quinn::TokioRuntime),
    )
}

pub async fn accept(
    endpoint: Endpoint,
    incoming: quinn::Incoming,
    handshake: &Arc<Handshake>,
) -> Result<Quic, CloseReason> {
    let connection = incoming
        .accept_with(Arc::new(server_config(handshake)))
        .map_err(reason_of)?
        .await
        .map_err(reason_of)?;
    Ok(Quic {
        endpoint,
        connection,
        closed_here: OnceLock::new(),
    })
}

/// Gives up if nothing at all comes back within `patience`.
pub async fn dial(
    address: SocketAddr,
    handshake: &Arc<Handshake>,
    patience: Duration,
) -> Result<Quic, CloseReason> {
    let socket = socket(address)?;
    let any = match address {
        SocketAddr::V4(_) => SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)),
        SocketAddr::V6(_) => SocketAddr::from((Ipv6Addr::UNSPECIFIED, 0)),
    };
    socket.bind(&any.into())?;
    // A connected socket hears nobody else, so dialling opens no port. Other systems would then refuse
    // to send with an address, as quinn does.
    if cfg!(target_os = "linux") {
        socket.connect(&address.into())?;
    }
    let endpoint = Endpoint::new(
        with_large_datagrams(EndpointConfig::default()),
        None,
        socket.into(),
        Arc::new(quinn::TokioRuntime),
    )?;
    let crypto = QuicClientConfig::try_from(handshake.client(&[PEER_PROTOCOL]))
        .expect("the provider has QUIC's initial suite");
    let mut config = quinn::ClientConfig::new(Arc::new(crypto));
    config.transport_config(transport_config());
    let mut connecting = endpoint
        .connect_with(config, address, HOST_NAME)
        .map_err(CloseReason::lost)?;
    tokio::time::timeout(patience, connecting.handshake_data())
        .await
        .map_err(|_| CloseReason::lost("no answer"))?
        .map_err(reason_of)?;
    Ok(Quic {
        endpoint,
        connection: connecting.await.map_err(reason_of)?,
        closed_here: OnceLock::new(),
    })
}

fn with_large_datagrams(mut config: EndpointConfig) -> EndpointConfig {
    (config.max_udp_payload_size(DATAGRAM_BYTES_MAX)).expect("within QUIC's limits");
    config
}

fn socket(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
    socket.set_recv_buffer_size(SOCKET_BUFFER_BYTES)?;
    socket.set_send_buffer_size(SOCKET_BUFFER_BYTES)?;
    Ok(socket)
}

fn server_config(handshake: &Arc<Handshake>) -> quinn::ServerConfig {
    let crypto = QuicServerConfig::try_from(handshake.server(&[PEER_PROTOCOL]))
        .expect("the provider has QUIC's initial suite");
    let mut config = quinn::ServerConfig::with_crypto(Arc::new(crypto));
    config
        .transport_config(transport_config())
        .max_incoming(2 * HANDSHAKES_MAX)
        .incoming_buffer_size(HELLO_WINDOW_BYTES.into())
        .incoming_buffer_size_total(1 << 20);
    config
}

fn transport_config() -> Arc<TransportConfig> {
    // Few probes, since each that fits costs a slow link more than a second.
    let mut discovery = quinn::MtuDiscoveryConfig::default();
    (discovery.upper_bound(DATAGRAM_BYTES_MAX))
        .minimum_change(100)
        .interval(MTU_SEARCH_INTERVAL);
    // By default every second packet is acknowledged at once, and so most lone pages, ahead of
    // their commit. The confirmation that follows can carry that.
    let mut acks = quinn::AckFrequencyConfig::default();
    acks.ack_eliciting_threshold(2u8.into());
    let mut config = TransportConfig::default();
    config
        .ack_frequency_config(Some(acks))
        .max_concurrent_bidi_streams(1u8.into())
        .max_concurrent_uni_streams(0u8.into())
        .datagram_receive_buffer_size(None)
        .stream_receive_window(STREAM_WINDOW_BYTES.into())
        .receive_window(HELLO_WINDOW_BYTES.into())
        .max_idle_timeout(Some(VarInt::from_u32(IDLE_TIMEOUT_MS).into()))
        .mtu_discovery_config(Some(discovery))
        .congestion_controller_factory(Arc::new(super::congestion::Factory));
    Arc::new(config)
}

/// quinn's own ids carry a mark from a per-process key, and it ignores packets that lack the mark.
struct UnkeyedIds;

impl quinn::ConnectionIdGenerator for UnkeyedIds {
    fn generate_cid(&mut self) -> ConnectionId {
        ConnectionId::new(&bsfg_base::random::<8>())
    }

    fn cid_len(&self) -> usize {
        size_of::<u64>()
    }

    fn cid_lifetime(&self) -> Option<Duration> {
        None
    }
}

impl Quic {
    pub async fn open(&self) -> io::Result<Channel> {
        let (send, receive) = self.connection.open_bi().await?;
        Ok(Channel::new(
            Output::Quic(send, self.connection.clone()),
            receive,
        ))
    }

    pub async fn accept(&self) -> io::Result<Channel> {
        let (send, receive) = self.connection.accept_bi().await?;
        Ok(Channel::new(
            Output::Quic(send, self.connection.clone()),
            receive,
        ))
    }

    /// Every stream and its artifacts may stall with a full window, and the rest still have room.
    pub fn widen(&self, streams: usize) {
        let window = u64::from(STREAM_WINDOW_BYTES) * (2 * streams as u64 + 1);
        self.connection
            .set_receive_window(VarInt::from_u64(window).unwrap_or(VarInt::MAX));
        self.connection.set_send_window(window);
        self.connection
            .set_max_concurrent_bi_streams(CHANNELS_MAX.into());
    }

    pub fn heard(&self) -> u64 {
        let frames = self.connection.stats().frame_rx;
        frames.acks + frames.ping + frames.stream
    }

    pub fn traffic(&self) -> Traffic {
        let stats = self.connection.stats();
        Traffic {
            sent: stats.udp_tx.bytes,
            received: stats.udp_rx.bytes,
        }
    }

    pub fn round_trip(&self) -> Duration {
        self.connection.rtt()
    }

    pub fn close(&self, close: CloseReason) {
        let (code, text) = self.closed_here.get_or_init(|| close).to_peer();
        if self.connection.close_reason().is_none() {
            self.connection.close(code.into(), text.as_bytes());
        }
    }

    pub async fn closed(&self) -> CloseReason {
        match (self.connection.closed().await, self.closed_here.get()) {
            (ConnectionError::LocallyClosed, Some(close)) => close.clone(),
            (error, _) => reason_of(error),
        }
    }

    pub async fn gone(&self) {
        self.endpoint.wait_idle().await;
    }
}

fn reason_of(error: ConnectionError) -> CloseReason {
    match error {
        ConnectionError::ApplicationClosed(close) => CloseReason::from_peer(
            close.error_code.into(),
            &String::from_utf8_lossy(&close.reason),
        ),
        // QUIC carries a TLS alert as 0x100 plus its number.
        ConnectionError::ConnectionClosed(close) => match u64::from(close.error_code) {
            code @ 0x100..=0x1ff => CloseReason::from_alert((code as u8).into()),
            _ => CloseReason::lost(format!(
                "the peer closed the connection: {}",
                close.error_code
            )),
        },
        ConnectionError::Reset => CloseReason::lost("the peer has restarted"),
        other => CloseReason::lost(other),
    }
}
