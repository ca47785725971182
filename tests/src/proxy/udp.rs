//! Datagrams. Each sender gets a socket of its own towards the target, as behind a NAT.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::net::UdpSocket;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::{Direction, Path, lane};

const HEADER_BYTES: usize = 28;
const ETHERNET_MTU: usize = 1500;
const DATAGRAM_BYTES_MAX: usize = 1 << 16;

struct Flow {
    dialler: SocketAddr,
    onward: UdpSocket,
    cut: watch::Receiver<()>,
    carried: AtomicU64,
}

/// Datagrams on their way in one direction, with the times that they arrive.
type Flight = mpsc::UnboundedSender<(Instant, Arc<Flow>, Vec<u8>)>;

pub fn bind(address: SocketAddr) -> UdpSocket {
    let socket = std::net::UdpSocket::bind(address).unwrap();
    socket2::SockRef::from(&socket)
        .set_recv_buffer_size(4 << 20)
        .unwrap();
    socket.set_nonblocking(true).unwrap();
    UdpSocket::from_std(socket).unwrap()
}

pub async fn serve(socket: UdpSocket, path: Arc<Path>) {
    let socket = Arc::new(socket);
    let [out, back] = [Direction::ToListener, Direction::ToDialler]
        .map(|direction| fly(direction, socket.clone(), path.target));
    let (mut flows, mut buffer) = (HashMap::new(), vec![0; DATAGRAM_BYTES_MAX]);
    loop {
        let (length, dialler) = socket.recv_from(&mut buffer).await.unwrap();
        let flow = flows.entry(dialler).or_insert_with(|| {
            path.connections.fetch_add(1, Ordering::Relaxed);
            let onward = bind((Ipv4Addr::LOCALHOST, 0).into());
            let flow = Arc::new(Flow {
                dialler,
                onward,
                cut: path.cuts.subscribe(),
                carried: AtomicU64::new(0),
            });
            tokio::spawn(answer(flow.clone(), path.clone(), back.clone()));
            flow
        });
        launch(&path, Direction::ToListener, flow, &buffer[..length], &out);
    }
}

async fn answer(flow: Arc<Flow>, path: Arc<Path>, back: Flight) {
    let mut buffer = vec![0; DATAGRAM_BYTES_MAX];
    loop {
        let (length, _) = flow.onward.recv_from(&mut buffer).await.unwrap();
        launch(&path, Direction::ToDialler, &flow, &buffer[..length], &back);
    }
}

fn launch(path: &Path, direction: Direction, flow: &Arc<Flow>, datagram: &[u8], flight: &Flight) {
    let (shape, now) = (path.shape(), Instant::now());
    let mut lane = path.lane(direction);
    let vanishes = shape.block_udp
        || shape.black_hole == Some(direction)
        || datagram.len() + HEADER_BYTES > shape.mtu.unwrap_or(ETHERNET_MTU)
        || flow.cut.has_changed().unwrap()
        || shape
            .udp_bytes_max
            .is_some_and(|max| flow.carried.load(Ordering::Relaxed) >= max);
    if vanishes {
        return;
    }
    if lane.drops(&shape, now) {
        path.traffic(direction).dropped_bytes += datagram.len() as u64;
    } else if path.spend(&flow.carried, datagram.len()) {
        path.traffic(direction).bytes += datagram.len() as u64;
        let arrival = lane.carry(datagram.len(), HEADER_BYTES, &shape, now);
        flight.send((arrival, flow.clone(), datagram.to_vec())).ok();
    }
}

fn fly(direction: Direction, front: Arc<UdpSocket>, target: SocketAddr) -> Flight {
    let (flight, mut flying): (Flight, _) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        while let Some((arrival, flow, datagram)) = flying.recv().await {
            lane::wait_for(arrival).await;
            let sent = match direction {
                Direction::ToListener => flow.onward.send_to(&datagram, target).await,
                Direction::ToDialler => front.send_to(&datagram, flow.dialler).await,
            };
            sent.ok();
        }
    });
    flight
}
