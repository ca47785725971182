//! The TCP transport: sockets and handshakes. Its streams come from [`super::mux`].

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bsfg_base::close::CloseReason;
use bsfg_base::tls::PEER_PROTOCOL;
use bsfg_base::tls::handshake::Handshake;
use bsfg_base::tls::identity::host_name;
use socket2::SockRef;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::mux::{CHUNK_BYTES, Mux};

/// For each queue beneath the streams, where one channel would wait behind another.
const UNSENT_BYTES_MAX: usize = 4 * CHUNK_BYTES;

pub async fn accept(stream: TcpStream, handshake: &Arc<Handshake>) -> Result<Mux, CloseReason> {
    let (stream, heard) = prepare(stream)?;
    let mut config = handshake.server(&[PEER_PROTOCOL]);
    config.max_fragment_size = Some(CHUNK_BYTES);
    let mut stream = TlsAcceptor::from(Arc::new(config)).accept(stream).await?;
    stream.get_mut().1.set_buffer_limit(Some(UNSENT_BYTES_MAX));
    Ok(Mux::start(stream, yamux::Mode::Server, heard))
}

/// Gives up if nothing at all comes back within `patience`.
pub async fn dial(
    address: SocketAddr,
    handshake: &Arc<Handshake>,
    patience: Duration,
) -> Result<Mux, CloseReason> {
    let silent = |_| CloseReason::lost("no answer");
    let stream = tokio::time::timeout(patience, TcpStream::connect(address))
        .await
        .map_err(silent)??;
    let (stream, heard) = prepare(stream)?;
    let mut config = handshake.client(&[PEER_PROTOCOL]);
    config.max_fragment_size = Some(CHUNK_BYTES);
    let mut connecting = TlsConnector::from(Arc::new(config)).connect(host_name(), stream);
    // A middlebox may accept the connection and pass nothing on.
    let mut stream = match tokio::time::timeout(patience, &mut connecting).await {
        Ok(stream) => stream?,
        Err(elapsed) if heard.load(Ordering::Relaxed) == 0 => return Err(silent(elapsed)),
        Err(_) => connecting.await?,
    };
    stream.get_mut().1.set_buffer_limit(Some(UNSENT_BYTES_MAX));
    Ok(Mux::start(stream, yamux::Mode::Client, heard))
}

type Prepared = tokio::io::Join<Counted, OwnedWriteHalf>;

fn prepare(stream: TcpStream) -> io::Result<(Prepared, Arc<AtomicU64>)> {
    stream.set_nodelay(true)?;
    #[cfg(target_os = "linux")]
    {
        // Both only help, and some kernels lack them. BBR keeps a long, lossy path full.
        let socket = SockRef::from(&stream);
        socket.set_tcp_notsent_lowat(UNSENT_BYTES_MAX as u32).ok();
        socket.set_tcp_congestion(b"bbr").ok();
    }
    let (read, write) = stream.into_split();
    let heard = Arc::<AtomicU64>::default();
    Ok((
        tokio::io::join(
            Counted {
                read,
                heard: heard.clone(),
            },
            write,
        ),
        heard,
    ))
}

/// Counts bytes beneath TLS, since a slow link takes seconds over one record.
struct Counted {
    read: OwnedReadHalf,
    heard: Arc<AtomicU64>,
}

impl AsyncRead for Counted {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        ready!(Pin::new(&mut self.read).poll_read(cx, buf))?;
        self.heard
            .fetch_add((buf.filled().len() - before) as u64, Ordering::Relaxed);
        Poll::Ready(Ok(()))
    }
}
