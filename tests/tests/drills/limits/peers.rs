//! Peers that hold a real key, and do not keep to the protocol.

use bsfg_core::peer::message::{Body, HEADER_BYTES_MAX, Message, Reply, Request};
use bsfg_core::position::Position;
use bsfg_gateway::service::network::settings;
use bsfg_net::{Channel, Connection, Event, Network, Purpose};
use bsfg_tests::harness::{Zone, facts, ids, numbered, wait_until};
use bsfg_zone::config::Config;

use super::{assert_small, quic, site, soon, stock};
use crate::access::Gateway;
use crate::network::{TRANSPORTS, flows, link_status};

fn frame(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

#[tokio::test]
async fn oversized_frames_and_unknown_versions_are_refused_with_the_reason() {
    let (Gateway { zone: dmz, .. }, mut honest, rogue) = site();
    let endpoint = quic(&rogue, &dmz);
    let greet = async |bytes: &[u8]| {
        let connection = soon(endpoint.connect(dmz.address(), "bsfg.internal").unwrap())
            .await
            .unwrap();
        let mut control = connection.open_bi().await.unwrap();
        control.0.write_all(bytes).await.unwrap();
        (connection, control)
    };
    let hello = |versions: [u8; 2]| frame(&[&versions[..], b"\x06PlantA\x04IDMZ\x01"].concat());
    for (bytes, words) in [
        (2000u32.to_be_bytes().to_vec(), "over the limit"),
        (hello([98, 99]), "versions 98 to 99"),
    ] {
        let (connection, _control) = greet(&bytes).await;
        let reason = soon(connection.closed()).await.to_string();
        assert!(reason.contains(words), "{reason}");
    }

    let (connection, _control) = greet(&hello([1, 1])).await;
    let (mut send, mut receive) = soon(connection.open_bi()).await.unwrap();
    send.write_all(
        &[
            frame(b"\x00\x0boperational"),
            u32::MAX.to_be_bytes().to_vec(),
        ]
        .concat(),
    )
    .await
    .unwrap();
    assert!(
        soon(receive.read_to_end(1024))
            .await
            .unwrap_or_default()
            .is_empty()
    );
    honest.start();
    flows(&honest, &dmz, 1);
}

/// Speaks the peer protocol with a real peer's key, and says whatever the test likes.
struct Rogue {
    connection: Connection,
    _network: (Network, tokio::sync::mpsc::Receiver<Event>),
}

impl Rogue {
    async fn connect(zone: &Zone) -> Self {
        let config = Config::load(&zone.dir).unwrap();
        let mut network = Network::start(settings(&config).await.unwrap())
            .await
            .unwrap();
        let Some(Event::Connected(connection)) = soon(network.1.recv()).await else {
            panic!("no link")
        };
        Self {
            connection,
            _network: network,
        }
    }

    async fn channel(&self, stream: &str) -> Channel {
        self.connection
            .open(Purpose::Facts {
                stream: stream.parse().unwrap(),
            })
            .await
            .unwrap()
    }
}

async fn tell(channel: &mut Channel, request: Request) -> std::io::Result<()> {
    let mut bytes = vec![0; HEADER_BYTES_MAX];
    let length = Message {
        session: 1,
        body: Body::Request(request),
    }
    .encode(&mut bytes);
    channel.tx.send(bytes[..length].to_vec().into()).await
}

/// The reply and its entries as text, unless the gateway hangs up.
async fn ask(channel: &mut Channel, request: Request) -> Option<(Reply, String)> {
    tell(channel, request).await.ok()?;
    let bytes = soon(channel.rx.recv()).await.ok()?;
    let (
        Message {
            body: Body::Reply(reply),
            ..
        },
        entries,
    ) = Message::decode(&bytes).unwrap()
    else {
        panic!("not a reply")
    };
    Some((reply, String::from_utf8_lossy(entries).into_owned()))
}

const OPEN: Request = Request::Open {
    position: Position::ORIGIN,
};
const FETCH: Request = Request::Fetch {
    bytes_max: u32::MAX,
    wait_ms: 0,
};

/// The position at the end of the outbox to `peer`, which no peer is told before it is served.
fn end_of_outbox(gateway: &Zone, peer: &str) -> Position {
    let mut curl = std::process::Command::new("curl");
    curl.args(["-q", "-sS", "--noproxy", "*", "--unix-socket"])
        .arg(gateway.dir.join("bsfg.sock"));
    curl.args([
        "-H",
        "content-type: application/json",
        "-d",
        &serde_json::json!({"outbox": peer}).to_string(),
    ]);
    curl.arg("http://localhost/bsfg.v1.BoundaryService/FetchFacts");
    let page = bsfg_tests::harness::run(&mut curl, "").success().json();
    page["position"].as_str().unwrap().parse().ok().unwrap()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn peer_gets_and_confirms_nothing_but_what_it_is_served() {
    let (Gateway { zone: dmz, .. }, mut honest, mut plant) = site();
    dmz.try_append(facts("secret", 1..=1, "PlantA"), &["--stream", "documents"])
        .success();
    dmz.ok(&[
        "peer",
        "set",
        "PlantA",
        "--stream",
        "operational",
        "--force",
    ]);
    dmz.append(facts("secret", 1..=5, "Enterprise") + &facts("own", 1..=3, "PlantA"));
    let (theirs, own) = (
        end_of_outbox(&dmz, "Enterprise"),
        end_of_outbox(&dmz, "PlantA"),
    );

    let rogue = Rogue::connect(&plant).await;
    for stream in ["documents", "nonesuch"] {
        let mut channel = rogue.channel(stream).await;
        for request in [OPEN, FETCH] {
            let reply = ask(&mut channel, request).await;
            assert!(
                matches!(reply, None | Some((Reply::Refused, _))),
                "{reply:?}"
            );
        }
    }
    let mut channel = rogue.channel("operational").await;
    ask(&mut channel, Request::Open { position: theirs })
        .await
        .unwrap();
    let (_, page) = ask(&mut channel, FETCH).await.unwrap();
    assert!(page.contains("own-1") && !page.contains("secret"), "{page}");
    for position in [theirs, own] {
        let mut channel = rogue.channel("operational").await;
        ask(&mut channel, OPEN).await.unwrap();
        let reply = ask(&mut channel, Request::Confirm { position }).await;
        assert!(
            !matches!(reply, Some((Reply::Confirmed { cursor }, _)) if cursor.0 > 0),
            "{reply:?}"
        );
    }
    drop(rogue);
    honest.start();
    plant.start();
    assert_eq!(ids(&honest.wait_for_facts(5)), numbered("secret", 1..=5));
    assert_eq!(ids(&plant.wait_for_facts(3)), numbered("own", 1..=3));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn peer_that_stays_connected_and_answers_nothing_is_stalled_with_unknown_lag() {
    let (Gateway { zone: dmz, .. }, _, plant) = site();
    let _mute = Rogue::connect(&plant).await;
    wait_until("the stall", || {
        link_status(&dmz, "PlantA")["state"] == "stalled"
    });
    assert!(link_status(&dmz, "PlantA")["incoming"].is_null());
    dmz.wait_for_alert("stalled");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn peer_that_never_reads_its_pages_costs_bounded_memory() {
    for transport in TRANSPORTS {
        let (Gateway { zone: mut dmz, .. }, mut honest, plant) = site();
        plant.ok(&["peer", "set", "IDMZ", "--transport", transport]);
        stock(&dmz, "PlantA");
        dmz.kill_and_restart();
        let rogue = Rogue::connect(&plant).await;
        let mut unread = Vec::new();
        for _ in 0..90 {
            let mut channel = rogue.channel("operational").await;
            for request in [OPEN, FETCH, FETCH].repeat(20) {
                tell(&mut channel, request).await.ok();
            }
            unread.push(channel);
        }
        honest.start();
        for count in 1..=20 {
            flows(&honest, &dmz, count);
        }
        assert_small(&mut dmz);
    }
}
