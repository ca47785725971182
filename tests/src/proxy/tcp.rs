//! Byte streams. Each end's TCP talks to the proxy, so it sees the rate and the delay but repairs no loss.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::{Direction, Path, Shape, lane};

const SEGMENT_BYTES: usize = 1448;
const HEADER_BYTES: usize = 52;
/// Small, so that the proxy's own sockets add little to the queue.
const SOCKET_BUFFER_BYTES: u32 = 128 << 10;
const SEGMENTS_IN_FLIGHT_MAX: usize = 8192;

fn socket() -> io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.set_recv_buffer_size(SOCKET_BUFFER_BYTES)?;
    socket.set_nodelay(true)?;
    socket.set_reuseaddr(true)?;
    Ok(socket)
}

pub fn bind(address: SocketAddr) -> TcpListener {
    let socket = socket().unwrap();
    socket.bind(address).unwrap();
    socket.listen(128).unwrap()
}

pub async fn serve(listener: TcpListener, path: Arc<Path>) {
    loop {
        let (dialler, _) = listener.accept().await.unwrap();
        path.connections.fetch_add(1, Ordering::Relaxed);
        let (path, mut cut) = (path.clone(), path.cuts.subscribe());
        tokio::spawn(async move {
            tokio::select! {
                _ = join(dialler, &path) => {}
                _ = cut.changed() => {}
            }
        });
    }
}

async fn join(mut dialler: TcpStream, path: &Path) -> io::Result<()> {
    passable(path, Direction::ToListener).await;
    // The round trip of TCP's own handshake.
    lane::wait_for(Instant::now() + 2 * path.shape().delay).await;
    let mut listener = socket()?.connect(path.target).await?;
    let ((from_dialler, to_dialler), (from_listener, to_listener)) =
        (dialler.split(), listener.split());
    let carried = AtomicU64::new(0);
    tokio::try_join!(
        pass(
            from_dialler,
            to_listener,
            path,
            Direction::ToListener,
            &carried
        ),
        pass(
            from_listener,
            to_dialler,
            path,
            Direction::ToDialler,
            &carried
        ),
    )
    .map(drop)
}

/// Fails when the connection has carried all that it may.
async fn pass(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    path: &Path,
    direction: Direction,
    carried: &AtomicU64,
) -> io::Result<()> {
    let (flight, mut flying) = mpsc::channel(SEGMENTS_IN_FLIGHT_MAX);
    let launch = async move {
        let mut buffer = [0; SEGMENT_BYTES];
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            passable(path, direction).await;
            let shape = path.shape();
            let room = path.lane(direction).full_until(&shape, Instant::now());
            if let Some(room) = room {
                lane::wait_for(room).await;
            }
            if !path.spend(carried, length) {
                return Err(io::ErrorKind::ConnectionAborted.into());
            }
            path.traffic(direction).bytes += length as u64;
            let arrival = path
                .lane(direction)
                .carry(length, HEADER_BYTES, &shape, Instant::now());
            if flight
                .send((arrival, buffer[..length].to_vec()))
                .await
                .is_err()
            {
                break;
            }
        }
        Ok(())
    };
    let land = async move {
        while let Some((arrival, segment)) = flying.recv().await {
            lane::wait_for(arrival).await;
            to.write_all(&segment).await?;
        }
        passable(path, direction).await;
        to.shutdown().await
    };
    // What is already on its way arrives first.
    tokio::join!(launch, land).0
}

async fn passable(path: &Path, direction: Direction) {
    let open = |shape: &Shape| !shape.block_tcp && shape.black_hole != Some(direction);
    path.shape.subscribe().wait_for(open).await.ok();
}
