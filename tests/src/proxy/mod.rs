//! A bad network on loopback: one address that passes UDP and TCP on to another, shaped as asked.

mod codel;
mod lane;
mod rival;
mod tcp;
mod udp;

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::sync::{oneshot, watch};

pub use self::lane::Lane;
pub use self::rival::Rival;
use crate::harness::free_address;

/// What the path is like. Each direction gets all of it, apart from the other.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shape {
    /// One way: half the round trip.
    pub delay: Duration,
    /// Counts IP, UDP and TCP headers.
    pub bits_per_second: Option<u64>,
    /// What waits for that rate.
    pub queue: Queue,
    /// The share of datagrams lost, at random from a fixed seed. A TCP proxy has no packets to lose.
    pub loss: f64,
    /// The largest IPv4 packet that carries a datagram; larger ones vanish. 1,500 unless given.
    pub mtu: Option<usize>,
    /// Datagrams vanish.
    pub block_udp: bool,
    /// Connections are accepted and then stall, as in an outage, until this is lifted.
    pub block_tcp: bool,
    /// Both of those, in one direction.
    pub black_hole: Option<Direction>,
    /// Each connection is cut once it has carried this much, both directions together.
    pub connection_bytes_max: Option<u64>,
    /// The same for UDP alone, as under a firewall that drops QUIC once it has recognised it.
    pub udp_bytes_max: Option<u64>,
}

impl Shape {
    /// A geostationary link: 600 ms there and back, 20 Mbit/s.
    pub fn satellite() -> Self {
        Self {
            delay: Duration::from_millis(300),
            bits_per_second: Some(20_000_000),
            ..Self::default()
        }
    }

    /// Nothing passes.
    pub fn down() -> Self {
        Self {
            block_udp: true,
            block_tcp: true,
            ..Self::default()
        }
    }
}

/// A full queue drops datagrams, and holds up TCP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Queue {
    /// Holds one round trip, and at least 50 ms and 8 packets.
    #[default]
    RoundTrip,
    /// Holds what the link sends in this time.
    Holding(Duration),
    /// Drops datagrams early, to keep the wait near 5 ms.
    CoDel,
    /// Delays nothing, and drops what is ahead of the rate by more than this time.
    Policer(Duration),
}

/// What has come to one direction of a proxy.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    /// The payload bytes that were let onto the path.
    pub bytes: u64,
    /// The payload bytes of datagrams that were lost at random or to the queue.
    pub dropped_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    ToListener,
    ToDialler,
}

/// It runs on a thread of its own until it is dropped.
pub struct Proxy {
    address: SocketAddr,
    path: Arc<Path>,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

/// What all connections through a proxy share.
struct Path {
    target: SocketAddr,
    shape: watch::Sender<Shape>,
    cuts: watch::Sender<()>,
    lanes: Arc<[Mutex<Lane>; 2]>,
    traffic: [Mutex<Traffic>; 2],
    connections: AtomicU64,
}

impl Path {
    fn shape(&self) -> Shape {
        *self.shape.borrow()
    }

    fn lane(&self, direction: Direction) -> std::sync::MutexGuard<'_, Lane> {
        self.lanes[direction as usize].lock().unwrap()
    }

    fn traffic(&self, direction: Direction) -> std::sync::MutexGuard<'_, Traffic> {
        self.traffic[direction as usize].lock().unwrap()
    }

    /// Adds to what one connection has carried, and tells whether it may go on.
    fn spend(&self, carried: &AtomicU64, bytes: usize) -> bool {
        let before = carried.fetch_add(bytes as u64, Ordering::Relaxed);
        self.shape()
            .connection_bytes_max
            .is_none_or(|max| before < max)
    }
}

impl Proxy {
    pub fn start(target: SocketAddr, shape: Shape) -> Self {
        let lanes = [1, 2].map(|seed| Mutex::new(Lane::new(seed)));
        Self::through(target, watch::Sender::new(shape), Arc::new(lanes))
    }

    /// A proxy to another target, whose traffic shares this one's shape and waits in the same queues.
    pub fn beside(&self, target: SocketAddr) -> Self {
        Self::through(target, self.path.shape.clone(), self.path.lanes.clone())
    }

    fn through(
        target: SocketAddr,
        shape: watch::Sender<Shape>,
        lanes: Arc<[Mutex<Lane>; 2]>,
    ) -> Self {
        assert!(
            target.ip().is_loopback() && target.is_ipv4(),
            "{target} is not on IPv4 loopback"
        );
        let address = free_address();
        let path = Arc::new(Path {
            target,
            shape,
            cuts: watch::Sender::new(()),
            lanes,
            traffic: Default::default(),
            connections: AtomicU64::new(0),
        });
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        {
            let _entered = runtime.enter();
            runtime.spawn(udp::serve(udp::bind(address), path.clone()));
            runtime.spawn(tcp::serve(tcp::bind(address), path.clone()));
        }
        let (stop, stopped) = oneshot::channel();
        let thread = std::thread::spawn(move || drop(runtime.block_on(stopped)));
        Self {
            address,
            path,
            running: Some((stop, thread)),
        }
    }

    /// What to dial in place of the target.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn set(&self, shape: Shape) {
        self.path.shape.send_replace(shape);
    }

    /// Ends the connections that exist now: TCP ones are closed, and UDP ones fall silent for good.
    pub fn cut(&self) {
        self.path.cuts.send_replace(());
    }

    /// The payload bytes that have been let onto the path.
    pub fn bytes(&self, direction: Direction) -> u64 {
        self.traffic(direction).bytes
    }

    pub fn traffic(&self, direction: Direction) -> Traffic {
        *self.path.traffic(direction)
    }

    /// How many TCP connections and UDP senders there have been.
    pub fn connections(&self) -> u64 {
        self.path.connections.load(Ordering::Relaxed)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            thread.join().ok();
        }
    }
}
