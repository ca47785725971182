//! TCP sockets: listening, taking callers, and noticing one that has vanished.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use socket2::{Domain, SockRef, Socket, Type};
use tokio::net::{TcpListener, TcpStream};

use super::places::{Place, Places};

const BACKLOG: i32 = 1024;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

/// The next caller that gets one of `places`. A failure to accept is the caller's own, or passes
/// with time, as a lack of descriptors does.
pub async fn next_caller(
    listener: &TcpListener,
    places: &Places<IpAddr>,
) -> (TcpStream, SocketAddr, Place<IpAddr>) {
    loop {
        match listener.accept().await {
            Ok((stream, address)) => {
                let address = canonical(address);
                if let Some(place) = places.take(address.ip()).await {
                    return (stream, address, place);
                }
            }
            Err(error) => {
                tracing::debug!(%error, "cannot accept a connection");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

/// An IPv4 caller's own address, not the one that an IPv6 socket shows for it.
pub fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

/// For connections with no keep-alives of their own: fails within a minute if the other end has
/// vanished, or has stopped taking what we send.
pub fn notice_absence(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let (socket, interval) = (SockRef::from(stream), Duration::from_secs(15));
    // A ping must not wait behind what a slow link has yet to carry.
    #[cfg(target_os = "linux")]
    socket.set_tcp_notsent_lowat(64 << 10)?;
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(4 * interval))?;
    socket.set_tcp_keepalive(
        &socket2::TcpKeepalive::new()
            .with_time(interval)
            .with_interval(interval),
    )
}
