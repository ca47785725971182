//! Networks talking to each other over loopback. The drills add bad links and real gateways.

use std::sync::atomic::{AtomicU16, Ordering};

use bsfg_base::tls::identity::{self, CURRENT, Fingerprint, Identity};
use bsfg_base::tls::trust::Trust;
use bytes::Bytes;
use tempfile::TempDir;

use super::*;

const VERSION: u16 = 7;
const PATIENCE: Duration = Duration::from_secs(60);
const TRANSPORTS: [Transport; 2] = [Transport::Quic, Transport::Tcp];

/// A loopback address that no other test, in this process or another, has.
fn address() -> SocketAddr {
    static PORT: AtomicU16 = AtomicU16::new(21_000);
    let [_, a, b, c] = std::process::id().to_be_bytes();
    ([127, a | 0x80, b, c], PORT.fetch_add(1, Ordering::Relaxed)).into()
}

struct Site {
    name: &'static str,
    dir: TempDir,
    address: SocketAddr,
}

struct Node {
    network: Network,
    events: mpsc::Receiver<Event>,
}

impl Site {
    fn new(name: &'static str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        identity::generate(dir.path(), name).unwrap();
        Self {
            name,
            dir,
            address: address(),
        }
    }

    /// How another site lists this one.
    fn pinned(&self) -> (String, Peer) {
        let pins = vec![Fingerprint::read(&self.dir.path().join("zone.crt")).unwrap()];
        let trust = Trust { pins, name: None };
        let (plan, terms) = (None, Terms::default());
        (self.name.into(), Peer { trust, plan, terms })
    }

    fn dialled(&self, transport: Transport) -> (String, Peer) {
        self.dialled_at(&[self.address], transport)
    }

    fn dialled_at(&self, addresses: &[SocketAddr], transport: Transport) -> (String, Peer) {
        let (name, mut peer) = self.pinned();
        peer.plan = Some(DialPlan {
            addresses: addresses.iter().map(SocketAddr::to_string).collect(),
            transports: match transport {
                Transport::Quic => &[Transport::Quic],
                Transport::Tcp => &[Transport::Tcp],
            },
            proxy: None,
            is_metered: false,
        });
        (name, peer)
    }

    fn settings<const N: usize>(
        &self,
        listen: Option<SocketAddr>,
        peers: [(String, Peer); N],
    ) -> Arc<Settings> {
        Arc::new(Settings {
            zone: self.name.into(),
            identity: Identity::read(self.dir.path(), CURRENT).unwrap(),
            listen,
            api: None,
            streams: 3,
            peers: peers.into(),
            clients: [].into(),
            versions: 1..=VERSION,
        })
    }

    async fn listen<const N: usize>(&self, peers: [(String, Peer); N]) -> Node {
        Node::start(self.settings(Some(self.address), peers)).await
    }

    async fn dial(&self, other: &Self, transport: Transport) -> Node {
        Node::start(self.settings(None, [other.dialled(transport)])).await
    }
}

impl Node {
    async fn start(settings: Arc<Settings>) -> Self {
        let (network, events) = Network::start(settings).await.unwrap();
        Self { network, events }
    }

    async fn event(&mut self) -> Event {
        soon(self.events.recv()).await.unwrap()
    }

    async fn connected(&mut self) -> Connection {
        match self.event().await {
            Event::Connected(connection) => connection,
            other => panic!("{other:?}"),
        }
    }

    async fn reports(&self, peer: &str, words: &str) {
        let says = |link: &LinkStatus| {
            link.last_error
                .as_ref()
                .is_some_and(|error| error.contains(words))
        };
        let began = std::time::Instant::now();
        while !says(&self.network.link(peer)) {
            assert!(began.elapsed() < PATIENCE, "{:?}", self.network.link(peer));
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }
}

async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work)
        .await
        .expect("timed out")
}

/// A dials B.
struct Pair {
    sites: [Site; 2],
    nodes: [Node; 2],
    ends: [Connection; 2],
}

async fn pair(transport: Transport) -> Pair {
    let (a, b) = (Site::new("A"), Site::new("B"));
    let mut listener = b.listen([a.pinned()]).await;
    let mut dialler = a.dial(&b, transport).await;
    let ends = [dialler.connected().await, listener.connected().await];
    assert_eq!((ends[0].peer(), ends[1].peer()), ("B", "A"));
    assert_eq!(
        (ends[0].transport(), ends[0].version()),
        (transport, VERSION)
    );
    Pair {
        sites: [a, b],
        nodes: [dialler, listener],
        ends,
    }
}

async fn channel(from: &Connection, to: &Connection) -> (Channel, Channel) {
    let purpose = Purpose::Facts {
        stream: "audit".parse().unwrap(),
    };
    let near = soon(from.open(purpose.clone())).await.unwrap();
    let (accepted, far) = soon(to.accept()).await.unwrap();
    assert_eq!(accepted, purpose);
    (near, far)
}

async fn carries(from: &mut Channel, to: &mut Channel, length: usize) {
    let message: Bytes = (0..length).map(|n| (n % 251) as u8).collect();
    let (sent, received) =
        soon(async { tokio::join!(from.tx.send(message.clone()), to.rx.recv()) }).await;
    sent.unwrap();
    assert!(received.unwrap() == message);
}

#[tokio::test]
async fn either_end_opens_channels_that_carry_the_largest_frame() {
    for transport in TRANSPORTS {
        let pair = pair(transport).await;
        let [a, b] = &pair.ends;
        for (from, to) in [(a, b), (b, a)] {
            let (mut near, mut far) = channel(from, to).await;
            carries(&mut near, &mut far, FRAME_BYTES_MAX).await;
            carries(&mut far, &mut near, 0).await;
            near.tx
                .send(vec![0; FRAME_BYTES_MAX + 1].into())
                .await
                .unwrap_err();
            near.tx.send("last".into()).await.unwrap();
            drop(near);
            assert_eq!(soon(far.rx.recv()).await.unwrap(), "last");
            soon(far.rx.recv()).await.unwrap_err();
        }
    }
}

#[tokio::test]
async fn unread_channels_hold_up_no_other() {
    for transport in TRANSPORTS {
        let pair = pair(transport).await;
        let [a, b] = &pair.ends;
        let mut unread = Vec::new();
        for _ in 0..3 {
            let (mut near, far) = channel(a, b).await;
            let page = Bytes::from(vec![0; 1 << 20]);
            tokio::spawn(async move { while near.tx.send(page.clone()).await.is_ok() {} });
            unread.push(far);
        }
        let mut open = Vec::new();
        for _ in 0..80 {
            let (mut near, mut far) = channel(a, b).await;
            carries(&mut near, &mut far, 250_000).await;
            open.push((near, far));
        }
    }
}

#[tokio::test]
async fn closed_channels_make_room_for_new_ones() {
    for transport in TRANSPORTS {
        let pair = pair(transport).await;
        for _ in 0..4 * limits::CHANNELS_MAX {
            let (mut near, mut far) = channel(&pair.ends[0], &pair.ends[1]).await;
            carries(&mut far, &mut near, 10).await;
        }
    }
}

#[tokio::test]
async fn unknown_purpose_costs_only_its_channel() {
    for transport in TRANSPORTS {
        let pair = pair(transport).await;
        let [a, b] = &pair.ends;
        let mut newer = a.wire().open().await.unwrap();
        newer
            .tx
            .send_note(&(99u8, "from a later version"))
            .await
            .unwrap();
        soon(newer.rx.recv()).await.unwrap_err();
        let (mut near, mut far) = channel(a, b).await;
        carries(&mut near, &mut far, 10).await;
    }
}

#[tokio::test]
async fn both_ends_dialling_settle_on_one_connection() {
    for transports in [
        [Transport::Quic, Transport::Quic],
        [Transport::Tcp, Transport::Tcp],
        [Transport::Quic, Transport::Tcp],
        [Transport::Tcp, Transport::Quic],
    ] {
        let (a, b) = (Site::new("A"), Site::new("B"));
        let (one, two) = (a.listen([]).await, b.listen([]).await);
        tokio::try_join!(
            one.network
                .apply(a.settings(Some(a.address), [b.dialled(transports[0])])),
            two.network
                .apply(b.settings(Some(b.address), [a.dialled(transports[1])]))
        )
        .unwrap();
        soon(async {
            loop {
                if let (Some(near), Some(far)) = (
                    one.network.links.connection("B"),
                    two.network.links.connection("A"),
                ) && near.open(Purpose::Artifact).await.is_ok()
                    && far.accept().await.is_ok()
                {
                    break;
                }
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        })
        .await;
        for mut node in [one, two] {
            let events: Vec<_> = std::iter::from_fn(|| node.events.try_recv().ok()).collect();
            assert!(
                events
                    .iter()
                    .all(|event| !matches!(event, Event::Cloned { .. })),
                "{events:?}"
            );
        }
    }
}

#[tokio::test]
async fn second_copy_of_a_zone_is_turned_away() {
    for transport in TRANSPORTS {
        let mut pair = pair(transport).await;
        let clone = pair.sites[0].dial(&pair.sites[1], transport).await;
        assert!(matches!(pair.nodes[1].event().await, Event::Cloned { peer } if peer == "A"));
        clone.reports("B", "another running gateway").await;
        let (mut near, mut far) = channel(&pair.ends[0], &pair.ends[1]).await;
        carries(&mut near, &mut far, 10).await;
    }
}

#[tokio::test]
async fn unknown_key_is_refused_with_the_reason_at_both_ends() {
    for transport in TRANSPORTS {
        let (a, impostor, b) = (Site::new("A"), Site::new("A"), Site::new("B"));
        let mut listener = b.listen([a.pinned()]).await;
        let dialler = impostor.dial(&b, transport).await;
        let key = identity::Fingerprint::read(&impostor.dir.path().join("zone.crt")).unwrap();
        assert!(
            matches!(listener.event().await, Event::Refused { reason, .. } if reason.contains(&key.to_string()))
        );
        dialler.reports("B", "does not know this certificate").await;
    }
}

#[tokio::test]
async fn listener_with_an_unknown_key_is_not_trusted() {
    for transport in TRANSPORTS {
        let (a, b) = (Site::new("A"), Site::new("B"));
        let impostor = Site {
            address: b.address,
            ..Site::new("B")
        };
        let _listener = impostor.listen([a.pinned()]).await;
        a.dial(&b, transport)
            .await
            .reports("B", "is not trusted here")
            .await;
    }
}

#[tokio::test]
async fn one_peer_cannot_take_the_name_of_another() {
    for transport in TRANSPORTS {
        let (a, b, c) = (Site::new("A"), Site::new("B"), Site::new("C"));
        let listener = b.listen([a.pinned(), c.pinned()]).await;
        let liar = Site { name: "A", ..c };
        liar.dial(&b, transport)
            .await
            .reports("B", "does not accept this as")
            .await;
        assert_eq!(listener.network.link("A").transport, None);
    }
}

#[tokio::test]
async fn reload_cuts_off_a_removed_peer_and_a_bad_one_changes_nothing() {
    for transport in TRANSPORTS {
        let Pair {
            sites: [a, b],
            nodes: [_dialler, listener],
            ends,
        } = pair(transport).await;
        let taken = std::net::UdpSocket::bind(a.address).unwrap();
        listener
            .network
            .apply(b.settings(Some(a.address), []))
            .await
            .unwrap_err();
        drop(taken);
        let (mut near, mut far) = channel(&ends[0], &ends[1]).await;
        carries(&mut near, &mut far, 10).await;

        listener
            .network
            .apply(b.settings(Some(b.address), []))
            .await
            .unwrap();
        let close = soon(ends[0].wire().closed()).await;
        assert!(close.reason.contains("is not a peer"), "{close}");
        soon(far.rx.recv()).await.unwrap_err();
    }
}

#[tokio::test]
async fn dialler_finds_a_listener_that_moved_to_its_second_address() {
    for transport in TRANSPORTS {
        let Pair {
            sites: [a, mut b],
            nodes: [mut dialler, listener],
            ends,
        } = pair(transport).await;
        let (old, new) = (b.address, address());
        b.address = new;
        listener
            .network
            .apply(b.settings(Some(new), [a.pinned()]))
            .await
            .unwrap();
        dialler
            .network
            .apply(a.settings(None, [b.dialled_at(&[old, new], transport)]))
            .await
            .unwrap();
        ends[0].close("moved");
        assert!(!dialler.connected().await.is(&ends[0]));
    }
}

#[tokio::test]
async fn stopping_tells_the_peer() {
    for transport in TRANSPORTS {
        let pair = pair(transport).await;
        pair.nodes[0].network.shutdown().await;
        pair.nodes[1].reports("A", "the gateway is stopping").await;
    }
}
