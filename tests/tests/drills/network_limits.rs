//! Callers that break the rules: what they gain, and what they cost everybody else.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use bsfg_core::fact::Draft;
use bsfg_core::peer::message::{Body, HEADER_BYTES_MAX, Message, Reply, Request};
use bsfg_core::position::Position;
use bsfg_gateway::client::{Batch, Remote, connect};
use bsfg_gateway::config::Config;
use bsfg_gateway::net::{Channel, Connection, Event, Network, Purpose, dial_api};
use bsfg_tests::harness::{PATIENCE, Zone, fact, facts, ids, lines, link, numbered, wait_until};
use rustix::process::{Resource, getrlimit, setrlimit};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::access::Gateway;
use crate::network::{TRANSPORTS, flows, link_status};

const MEMORY_BYTES_MAX: u64 = 128 << 20;

async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work)
        .await
        .expect("timed out")
}

/// A running DMZ, an honest peer that is stopped, and a peer whose key the test will use.
fn site() -> (Gateway, Zone, Zone) {
    let (dmz, honest, rogue) = (
        Zone::listening("IDMZ"),
        Zone::new("Enterprise"),
        Zone::new("PlantA"),
    );
    link(&honest, &dmz);
    link(&rogue, &dmz);
    (Gateway::start(dmz), honest, rogue)
}

/// TLS as `zone`, towards `listener`.
fn tls(zone: &Zone, listener: &Zone) -> rustls::ClientConfig {
    let certificate = |zone: &Zone| CertificateDer::from_pem_file(zone.cert()).unwrap();
    let mut roots = rustls::RootCertStore::empty();
    roots.add(certificate(listener)).unwrap();
    let key = PrivateKeyDer::from_pem_file(zone.dir.join("zone.key")).unwrap();
    #[expect(deprecated, reason = "it is the provider that the gateway uses")]
    let provider = rustls::crypto::ring::default_provider();
    let builder = rustls::ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots);
    let mut config = builder
        .with_client_auth_cert(vec![certificate(zone)], key)
        .unwrap();
    config.alpn_protocols = vec![b"bsfg".to_vec()];
    config
}

fn quic(zone: &Zone, listener: &Zone) -> quinn::Endpoint {
    let crypto = quinn::crypto::rustls::QuicClientConfig::try_from(tls(zone, listener)).unwrap();
    let mut endpoint = quinn::Endpoint::client((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    endpoint.set_default_client_config(quinn::ClientConfig::new(Arc::new(crypto)));
    endpoint
}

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
        let mut network = Network::start(&zone.dir, &Config::load(&zone.dir).unwrap())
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
                stream: stream.into(),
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
    for stream in ["documents", "nonesuch", "../operational"] {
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

/// Fills a log with two full pages.
fn stock(gateway: &Zone, to: &str) {
    gateway.append(lines(numbered("big", 1..=40).iter().map(|id| {
        let mut fact = fact(id, to);
        fact["object"] = "x".repeat(200_000).into();
        fact
    })));
}

#[track_caller]
fn assert_small(gateway: &mut Zone) {
    let peak = gateway.gateway().peak_memory_bytes();
    println!("peak memory: {} MiB", peak >> 20);
    assert!(peak < MEMORY_BYTES_MAX, "{} MiB", peak >> 20);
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

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn client_that_never_reads_its_replies_costs_bounded_memory() {
    let (mut gateway, mut honest, _) = site();
    stock(&gateway.zone, "IDMZ");
    gateway.zone.kill();
    gateway.zone.start();
    let credentials = gateway.issue("mes", &["--consume"]);
    let mut unread = Vec::new();
    for _ in 0..4 {
        let mut stream = dial_api(&[gateway.api.to_string()], credentials.as_ref())
            .await
            .unwrap();
        stream.write_all(&fetches(200)).await.unwrap();
        stream.flush().await.unwrap();
        unread.push(stream);
    }
    for stream in &mut unread {
        // Enough to have been answered, and far less than was asked for.
        soon(stream.read_exact(&mut [0; 20])).await.unwrap();
    }
    honest.start();
    for count in 1..=20 {
        flows(&gateway.zone, &honest, count);
    }
    gateway.zone.ok(&["fetch", "--consumer", "other"]);
    assert_small(&mut gateway.zone);
}

/// Starts an `AppendFacts` in JSON, over HTTP/1.1.
async fn begin_batch(
    gateway: &Gateway,
    credentials: &str,
    framing: &str,
) -> impl AsyncReadExt + AsyncWriteExt + Unpin + use<> {
    let mut stream = dial_api(&[gateway.api.to_string()], credentials.as_ref())
        .await
        .unwrap();
    let head = format!(
        "POST /bsfg.v1.BoundaryService/AppendFacts HTTP/1.1\r\nhost: bsfg.internal\r\nconnection: close\r\ncontent-type: application/json\r\n{framing}\r\n\r\n"
    );
    stream.write_all(head.as_bytes()).await.unwrap();
    stream.flush().await.unwrap();
    stream
}

async fn answer(mut stream: impl AsyncReadExt + Unpin) -> String {
    let mut reply = Vec::new();
    let _ = soon(stream.read_to_end(&mut reply)).await;
    String::from_utf8(reply).unwrap()
}

#[tokio::test]
async fn batch_of_very_many_empty_facts_is_refused_before_it_is_decoded() {
    let (mut gateway, ..) = site();
    let credentials = gateway.issue("mes", &["--append"]);
    let body = format!(r#"{{"facts":[{}{{}}]}}"#, "[],".repeat(790_000));
    let mut stream = begin_batch(
        &gateway,
        &credentials,
        &format!("content-length: {}", body.len()),
    )
    .await;
    stream.write_all(body.as_bytes()).await.unwrap();
    stream.flush().await.unwrap();
    assert!(answer(stream).await.contains("too_large"));
    let remote = Remote {
        addresses: vec![gateway.api.to_string()],
        credentials: Some(credentials.into()),
    };
    let client = connect(&gateway.zone.dir, &remote).await.unwrap();
    let (mut fact, mut batch) = (Batch::default(), Batch::default());
    fact.push(&Draft::new("", "", "", ""));
    (0..1_000_000).for_each(|_| batch.extend(&fact));
    let refusal = client.append("operational", batch).await.unwrap_err();
    assert!(refusal.to_string().contains("too_large"), "{refusal}");
    assert_small(&mut gateway.zone);
}

#[tokio::test]
async fn client_that_never_finishes_its_requests_costs_bounded_memory_and_nobody_else() {
    let (mut gateway, ..) = site();
    let (greedy, other) = (
        gateway.issue("greedy", &["--append"]),
        gateway.issue("other", &["--append"]),
    );
    let (part, mut unfinished) = (vec![b' '; 15 << 20], Vec::new());
    for _ in 0..20 {
        let mut stream = begin_batch(&gateway, &greedy, "transfer-encoding: chunked").await;
        let _ = stream.write_all(b"f00001\r\n").await;
        let _ = soon(stream.write_all(&part)).await;
        unfinished.push(stream);
    }
    assert_small(&mut gateway.zone);
    let (framing, body) = ("content-length: 2", b"{}");
    let mut stream = begin_batch(&gateway, &other, framing).await;
    stream.write_all(body).await.unwrap();
    stream.flush().await.unwrap();
    assert!(answer(stream).await.starts_with("HTTP/1.1 200"));
    let stream = begin_batch(&gateway, &greedy, "content-length: 16000000").await;
    assert!(answer(stream).await.contains("busy: this client"));
}

/// An HTTP/2 connection's opening bytes and `count` fetches. A library would read the replies.
fn fetches(count: u32) -> Vec<u8> {
    const DATA: u8 = 0;
    const HEADERS: u8 = 1;
    const SETTINGS: u8 = 4;
    const END_STREAM: u8 = 1;
    const END_HEADERS: u8 = 4;
    let frame = |kind: u8, flags: u8, stream: u32, payload: &[u8]| {
        [
            &(payload.len() as u32).to_be_bytes()[1..],
            &[kind, flags],
            &stream.to_be_bytes(),
            payload,
        ]
        .concat()
    };
    let literal = |text: &str| [&[text.len() as u8], text.as_bytes()].concat();
    let headers = [
        (":method", "POST"),
        (":scheme", "https"),
        (":authority", "bsfg.internal"),
        (":path", "/bsfg.v1.BoundaryService/FetchFacts"),
        ("content-type", "application/json"),
    ];
    let headers = headers
        .map(|(name, value)| [vec![0], literal(name), literal(value)].concat())
        .concat();
    let mut bytes = [
        &b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..],
        &frame(SETTINGS, 0, 0, &[]),
    ]
    .concat();
    for stream in (0..count).map(|number| 2 * number + 1) {
        bytes.extend(frame(HEADERS, END_HEADERS, stream, &headers));
        bytes.extend(frame(
            DATA,
            END_STREAM,
            stream,
            br#"{"consumerName":"mes","limit":10000}"#,
        ));
    }
    bytes
}

#[tokio::test]
async fn client_past_its_limit_of_connections_is_told_so_and_others_get_in() {
    let (gateway, ..) = site();
    let (greedy, other) = (
        gateway.issue("greedy", &["--operate"]),
        gateway.issue("other", &["--operate"]),
    );
    let mut idle = Vec::new();
    for _ in 0..32 {
        idle.push(
            dial_api(&[gateway.api.to_string()], greedy.as_ref())
                .await
                .unwrap(),
        );
    }
    gateway
        .run(&greedy, &["status"], "")
        .refused("limit of 32 connections");
    gateway.run(&other, &["status"], "").success();
}

/// The first datagrams of `count` QUIC handshakes, caught on a socket of our own.
fn quic_openings(count: usize, zone: &Zone, listener: &Zone) -> Vec<Vec<u8>> {
    let catcher = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    catcher.set_read_timeout(Some(PATIENCE)).unwrap();
    let catch = |_| {
        // Dropped with the runtime, so that it sends nothing more.
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        runtime.block_on(async {
            let endpoint = quic(zone, listener);
            let _connecting = endpoint
                .connect(catcher.local_addr().unwrap(), "bsfg.internal")
                .unwrap();
            while endpoint.stats().outgoing_handshakes == 0 || !has_mail(&catcher) {
                tokio::task::yield_now().await;
            }
            let mut datagram = vec![0; 1500];
            let length = catcher.recv(&mut datagram).unwrap();
            datagram[..length].to_vec()
        })
    };
    (0..count).map(catch).collect()
}

fn has_mail(socket: &UdpSocket) -> bool {
    socket.set_nonblocking(true).unwrap();
    socket.peek(&mut [0]).is_ok()
}

#[test]
fn thousands_of_idle_and_half_open_connections_leave_room_for_real_peers() {
    let mut descriptors = getrlimit(Resource::Nofile);
    descriptors.current = descriptors.maximum;
    setrlimit(Resource::Nofile, descriptors).unwrap();
    let (mut gateway, mut honest, mut plant) = site();
    plant.ok(&["peer", "set", "IDMZ", "--transport", "tcp"]);
    let operator = gateway.issue("operator", &["--operate"]);
    let dmz = &gateway.zone;
    honest.start();
    flows(dmz, &honest, 1);

    let mut hello = Vec::new();
    let mut client = rustls::ClientConnection::new(
        Arc::new(tls(&plant, dmz)),
        "bsfg.internal".try_into().unwrap(),
    )
    .unwrap();
    client.write_tls(&mut hello).unwrap();
    let call = |address: SocketAddr, bytes: &[u8]| {
        let mut stream = TcpStream::connect(address).unwrap();
        stream.write_all(bytes).ok();
        stream
    };
    let forger = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let mut idle = Vec::new();
    for (number, opening) in quic_openings(1000, &plant, dmz).iter().enumerate() {
        forger.send_to(opening, dmz.address()).unwrap();
        // Nothing, part of TLS's first message, or all of it.
        let bytes = &hello[..hello.len() * (number % 3) / 2];
        idle.extend([
            call(dmz.address(), bytes),
            call(gateway.api, &bytes[..bytes.len() / 2]),
        ]);
    }

    flows(dmz, &honest, 2);
    plant.start();
    flows(dmz, &plant, 1);
    honest.kill_and_restart();
    flows(dmz, &honest, 3);
    gateway.run(&operator, &["status"], "").success();
    idle[0]
        .set_read_timeout(Some(Duration::from_secs(20)))
        .unwrap();
    assert_eq!(
        idle[0].read(&mut [0]).unwrap(),
        0,
        "the oldest caller made room"
    );
    assert_small(&mut gateway.zone);
}
