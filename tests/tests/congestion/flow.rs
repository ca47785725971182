//! Two real QUIC endpoints with no sockets and no clock. One always has more to send to the other.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::sync::Arc;
use std::time::Instant;

use bsfg_base::tls::PEER_PROTOCOL;
use bsfg_base::tls::handshake::Handshake;
use bsfg_base::tls::identity::{self, CURRENT, HOST_NAME, Identity};
use bytes::{Bytes, BytesMut};
use quinn_proto::congestion::ControllerFactory;
use quinn_proto::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn_proto::{
    AckFrequencyConfig, ClientConfig, Connection, ConnectionHandle, DatagramEvent, Dir, Endpoint,
    ServerConfig, StreamId, TransportConfig,
};

/// Only a label: nothing is sent to it.
const ADDRESS: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 1));
static LOAD: [u8; 1 << 16] = [0; 1 << 16];

pub type Control = Arc<dyn ControllerFactory + Send + Sync>;

pub struct End {
    endpoint: Endpoint,
    connection: Option<(ConnectionHandle, Connection)>,
    stream: Option<StreamId>,
}

/// The sender and the receiver.
pub fn pair(control: Control, seed: u8, now: Instant) -> [End; 2] {
    let dir = tempfile::tempdir().unwrap();
    identity::generate(dir.path(), "Zone").unwrap();
    let identity = Identity::read(dir.path(), CURRENT).unwrap();
    let handshake = || Handshake::new(&identity, |_| Ok(()));

    // Acknowledgements and windows are as between gateways.
    let mut acks = AckFrequencyConfig::default();
    acks.ack_eliciting_threshold(2u8.into());
    let mut transport = TransportConfig::default();
    transport
        .ack_frequency_config(Some(acks))
        .stream_receive_window((6u32 << 20).into())
        .max_idle_timeout(None)
        .congestion_controller_factory(control);
    let transport = Arc::new(transport);

    let crypto = QuicServerConfig::try_from(handshake().server(&[PEER_PROTOCOL])).unwrap();
    let mut server = ServerConfig::with_crypto(Arc::new(crypto));
    server.transport_config(transport.clone());
    let crypto = QuicClientConfig::try_from(handshake().client(&[PEER_PROTOCOL])).unwrap();
    let mut client = ClientConfig::new(Arc::new(crypto));
    client.transport_config(transport);

    let [mut sender, receiver] = [None, Some(Arc::new(server))].map(|server| End {
        endpoint: Endpoint::new(Arc::default(), server, true, Some([seed; 32])),
        connection: None,
        stream: None,
    });
    let connection = sender.endpoint.connect(now, client, ADDRESS, HOST_NAME);
    sender.connection = Some(connection.unwrap());
    [sender, receiver]
}

impl End {
    pub fn receive(&mut self, now: Instant, datagram: BytesMut) {
        let reply = &mut Vec::new();
        match (self.endpoint).handle(now, ADDRESS, None, None, datagram, reply) {
            Some(DatagramEvent::NewConnection(incoming)) => {
                self.connection = self.endpoint.accept(incoming, now, reply, None).ok();
            }
            Some(DatagramEvent::ConnectionEvent(_, event)) => {
                self.connection.as_mut().unwrap().1.handle_event(event);
            }
            _ => {}
        }
    }

    /// Does what is due, hands each datagram to `send`, and says when more will be due.
    pub fn drive(
        &mut self,
        now: Instant,
        loaded: bool,
        mut send: impl FnMut(&[u8]),
    ) -> Option<Instant> {
        let (handle, connection) = self.connection.as_mut()?;
        connection.handle_timeout(now);
        while let Some(event) = connection.poll_endpoint_events() {
            if let Some(event) = self.endpoint.handle_event(*handle, event) {
                connection.handle_event(event);
            }
        }
        while connection.poll().is_some() {}
        assert!(!connection.is_closed(), "the connection was lost");

        if connection.side().is_server() {
            self.stream = (self.stream).or_else(|| connection.streams().accept(Dir::Uni));
            if let Some(id) = self.stream {
                let mut stream = connection.recv_stream(id);
                let mut chunks = stream.read(true).unwrap();
                while let Ok(Some(_)) = chunks.next(usize::MAX) {}
                let _ = chunks.finalize();
            }
        } else if loaded {
            self.stream = (self.stream).or_else(|| connection.streams().open(Dir::Uni));
            let mut stream = connection.send_stream(self.stream.expect("connected by now"));
            while (stream.write_chunks(&mut [Bytes::from_static(&LOAD)])).is_ok() {}
        }

        let mut datagram = Vec::new();
        while connection.poll_transmit(now, 1, &mut datagram).is_some() {
            send(&datagram);
            datagram.clear();
        }
        connection.poll_timeout()
    }
}
