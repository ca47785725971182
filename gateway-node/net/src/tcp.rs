//! The TCP transport: sockets and handshakes. Its streams come from [`super::mux`].

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bsfg_base::close::CloseReason;
use bsfg_base::tls::PEER_PROTOCOL;
use bsfg_base::tls::handshake::Handshake;
use bsfg_base::tls::identity::host_name;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};
use tokio_util::io::{InspectReader, InspectWriter};

use crate::mux::{CHUNK_BYTES, Mux};
use crate::proxy::Proxy;
use crate::wire::Traffic;

/// For each queue beneath the streams, where one channel would wait behind another.
const UNSENT_BYTES_MAX: usize = 4 * CHUNK_BYTES;

pub async fn accept(stream: TcpStream, handshake: &Arc<Handshake>) -> Result<Mux, CloseReason> {
    let (stream, meter) = prepare(stream)?;
    let mut config = handshake.server(&[PEER_PROTOCOL]);
    config.max_fragment_size = Some(CHUNK_BYTES);
    let mut stream = TlsAcceptor::from(Arc::new(config)).accept(stream).await?;
    stream.get_mut().1.set_buffer_limit(Some(UNSENT_BYTES_MAX));
    Ok(Mux::start(stream, yamux::Mode::Server, meter))
}

/// Gives up if nothing at all comes back within `patience`. With a `tunnel` to some host, `address`
/// is the proxy's.
pub async fn dial(
    address: SocketAddr,
    tunnel: Option<(&Proxy, &str)>,
    handshake: &Arc<Handshake>,
    patience: Duration,
) -> Result<Mux, CloseReason> {
    let silent = |_| CloseReason::lost("no answer");
    let mut stream = tokio::time::timeout(patience, TcpStream::connect(address))
        .await
        .map_err(silent)??;
    if let Some((proxy, target)) = tunnel {
        let tunnel = proxy.tunnel(stream, target).await;
        stream = tunnel.map_err(|error| CloseReason::lost(format!("{error:#}")))?;
    }
    let (stream, meter) = prepare(stream)?;
    let mut config = handshake.client(&[PEER_PROTOCOL]);
    config.max_fragment_size = Some(CHUNK_BYTES);
    let mut connecting = TlsConnector::from(Arc::new(config)).connect(host_name(), stream);
    // A middlebox may accept the connection and pass nothing on.
    let mut stream = match tokio::time::timeout(patience, &mut connecting).await {
        Ok(stream) => stream?,
        Err(elapsed) if meter.traffic().received == 0 => return Err(silent(elapsed)),
        Err(_) => connecting.await?,
    };
    stream.get_mut().1.set_buffer_limit(Some(UNSENT_BYTES_MAX));
    Ok(Mux::start(stream, yamux::Mode::Client, meter))
}

fn prepare(stream: TcpStream) -> io::Result<(impl AsyncRead + AsyncWrite + Unpin, Arc<Meter>)> {
    stream.set_nodelay(true)?;
    #[cfg(target_os = "linux")]
    // It only helps, and some kernels lack it.
    (SockRef::from(&stream).set_tcp_notsent_lowat(UNSENT_BYTES_MAX as u32)).ok();
    let meter = Arc::<Meter>::default();
    let count = |counter: fn(&Meter) -> &AtomicU64| {
        let meter = meter.clone();
        move |bytes: &[u8]| _ = counter(&meter).fetch_add(bytes.len() as u64, Ordering::Relaxed)
    };
    let stream = InspectReader::new(stream, count(|meter| &meter.received));
    let stream = InspectWriter::new(stream, count(|meter| &meter.sent));
    Ok((stream, meter))
}

/// Counts bytes beneath TLS, since a slow link takes seconds over one record.
#[derive(Default)]
pub struct Meter {
    sent: AtomicU64,
    received: AtomicU64,
}

impl Meter {
    pub fn traffic(&self) -> Traffic {
        Traffic {
            sent: self.sent.load(Ordering::Relaxed),
            received: self.received.load(Ordering::Relaxed),
        }
    }
}
