//! Names and numbers at and past their limits, from peers and clients. Each gets an answer, and the
//! gateway goes on. The harness fails a drill whose gateway has logged a panic.

use std::process::Command;

use bsfg_core::Offset;
use bsfg_core::peer::message::{Body, HEADER_BYTES_MAX, Message, Reply, Request};
use bsfg_core::peer::page::Entry;
use bsfg_core::position::{LogId, Position, Tag};
use bsfg_tests::harness::{Zone, fact, lines, list, run, text, wait_until};
use quinn::{Connection, RecvStream, SendStream};
use serde_json::{Value, json};

use super::{assert_small, quic, site, soon};
use crate::access::Gateway;
use crate::network::flows;

/// The first byte on a channel says what it is for.
const FACTS: u8 = 0;
const ARTIFACT: u8 = 1;

fn encode(value: &impl serde::Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).unwrap()
}

/// One channel of a peer that writes its own bytes.
struct Channel(SendStream, RecvStream);

impl Channel {
    async fn open(connection: &Connection, messages: &[Vec<u8>]) -> Self {
        let (send, receive) = soon(connection.open_bi()).await.unwrap();
        let mut channel = Self(send, receive);
        for message in messages {
            channel.send(message).await;
        }
        channel
    }

    /// A gateway that has hung up shows in the next `receive`.
    async fn send(&mut self, message: &[u8]) {
        let frame = [&(message.len() as u32).to_be_bytes(), message].concat();
        soon(self.0.write_all(&frame)).await.ok();
    }

    /// `None` if the gateway hangs up.
    async fn receive(&mut self) -> Option<Vec<u8>> {
        let mut length = [0; 4];
        soon(self.1.read_exact(&mut length)).await.ok()?;
        let mut message = vec![0; u32::from_be_bytes(length) as usize];
        soon(self.1.read_exact(&mut message)).await.ok()?;
        Some(message)
    }
}

/// Connects with `rogue`'s key, and says hello in the first version of the protocol.
async fn greet(rogue: &Zone, dmz: &Zone, from: &str, to: &str) -> (Connection, Channel) {
    let connecting = quic(rogue, dmz).connect(dmz.address(), "bsfg.internal");
    let connection = soon(connecting.unwrap()).await.unwrap();
    let control = Channel::open(&connection, &[encode(&(1u16, 1u16, from, to, 1u64))]).await;
    (connection, control)
}

#[tokio::test]
async fn a_peers_impossible_names_close_only_their_own_channel() {
    let (Gateway { zone: dmz, .. }, mut honest, rogue) = site();
    let long = "s".repeat(400);
    let names = [&long, "", "../operational/", "a\nb"];
    for name in names {
        for (from, to) in [(name, "IDMZ"), ("PlantA", name)] {
            let (_connection, mut control) = greet(&rogue, &dmz, from, to).await;
            assert_eq!(control.receive().await, None, "{from:?} to {to:?}");
        }
    }

    let (connection, mut control) = greet(&rogue, &dmz, "PlantA", "IDMZ").await;
    control.receive().await.unwrap();
    let ask_for_artifact = async |stream: &str, number: u64| {
        let request = encode(&(stream, number, [0u8; 32], number, number, true));
        let mut channel = Channel::open(&connection, &[vec![ARTIFACT], request]).await;
        channel.receive().await
    };
    for name in names {
        assert_eq!(ask_for_artifact(name, 1).await, None, "{name:?}");
        let mut facts = Channel::open(&connection, &[encode(&(FACTS, name))]).await;
        assert_eq!(facts.receive().await, None, "{name:?}");
    }
    let not_listed = encode(&bsfg_gateway::link::artifact::wire::Reply::NotListed);
    for (stream, number) in [("documents", 0), ("documents", u64::MAX), (&long[..64], 1)] {
        let reply = ask_for_artifact(stream, number).await;
        assert_eq!(reply.as_ref(), Some(&not_listed));
    }
    honest.start();
    flows(&honest, &dmz, 1);
}

/// Accepts the channel on which the gateway pulls a stream, and starts it at `start`.
async fn serve_from(connection: &Connection, start: Position) -> Channel {
    let (send, receive) = soon(connection.accept_bi()).await.unwrap();
    let mut channel = Channel(send, receive);
    for _purpose_then_open in 0..2 {
        channel.receive().await.unwrap();
    }
    let opened = Reply::Opened {
        start,
        head: Offset(u64::MAX),
        is_mismatch: false,
        gap: None,
    };
    channel.send(&reply(opened)).await;
    channel
}

fn reply(reply: Reply) -> Vec<u8> {
    let mut bytes = vec![0; HEADER_BYTES_MAX];
    let (session, body) = (0, Body::Reply(reply));
    let length = Message { session, body }.encode(&mut bytes);
    bytes[..length].to_vec()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn status_survives_a_peer_that_claims_the_largest_backlog_in_every_stream() {
    let (Gateway { zone: dmz, .. }, _, rogue) = site();
    let (connection, _control) = greet(&rogue, &dmz, "PlantA", "IDMZ").await;
    let mut channels = Vec::new();
    for _stream in 0..3 {
        channels.push(serve_from(&connection, Position::ORIGIN).await);
    }
    wait_until("the backlog", || {
        crate::network::link_status(&dmz, "PlantA")["incoming"] == u64::MAX
    });
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_peers_entry_that_is_larger_than_any_fact_fails_no_storage() {
    let (Gateway { zone: dmz, .. }, mut honest, rogue) = site();
    let (connection, _control) = greet(&rogue, &dmz, "PlantA", "IDMZ").await;
    let mut channel = serve_from(&connection, Position::ORIGIN).await;
    let page = reply(Reply::Page {
        log: LogId([1; 16]),
        after: Offset(0),
        head: Offset(1),
    });
    let entry = Entry::Fact {
        tag: Tag([1; 8]),
        fact: &vec![0xFF; 1 << 20],
    };
    channel.send(&[page, encode(&entry)].concat()).await;
    // The gateway has dealt with it once it hangs up, or asks for anything but a page.
    while let Some(request) = channel.receive().await {
        let body = Message::decode(&request).unwrap().0.body;
        if !matches!(body, Body::Request(Request::Fetch { .. })) {
            break;
        }
    }
    let alerts = dmz.status()["alerts"].to_string();
    assert!(!alerts.contains("storage"), "{alerts}");
    honest.start();
    flows(&honest, &dmz, 1);
}

/// Calls `SERVICE/METHOD` in JSON, on the socket or with a client's `credentials`.
fn call(gateway: &Gateway, credentials: Option<&str>, path: &str, request: &Value) -> Value {
    let mut curl = Command::new("curl");
    curl.args(["-q", "-sS", "--noproxy", "*", "--json", "@-"]);
    if let Some(credentials) = credentials {
        curl.args(["--cert", credentials, "--cacert", &gateway.zone.cert()])
            .args(["--connect-to", &format!("::{}", gateway.api)])
            .arg(format!("https://bsfg.internal/bsfg.v1.{path}"));
    } else {
        curl.arg("--unix-socket")
            .arg(gateway.zone.dir.join("bsfg.sock"))
            .arg(format!("http://localhost/bsfg.v1.{path}"));
    }
    run(&mut curl, request.to_string()).success().json()
}

#[track_caller]
fn assert_refused_briefly(reply: &Value, code: &str) {
    let bytes = reply.to_string().len();
    assert!(bytes < 32 << 10, "a refusal of {bytes} bytes, for {code}");
    assert_eq!(reply["details"][0]["debug"]["code"], code, "{reply}");
}

#[test]
fn a_clients_long_names_are_refused_without_being_quoted_in_full() {
    let (gateway, ..) = site();
    let long = "é".repeat(30_000);
    let logs = [
        (json!({"stream": long}), "unknown_stream"),
        (json!({"outbox": long}), "no_route"),
        (json!({"name": long}), "invalid_consumer"),
    ];
    for (mut consumer, code) in logs {
        let name = consumer["name"].as_str().unwrap_or("c").to_owned();
        consumer["name"] = json!(name);
        for method in ["AddConsumer", "RewindConsumer", "RemoveConsumer"] {
            let path = format!("OperatorService/{method}");
            let reply = call(&gateway, None, &path, &json!({ "consumer": consumer }));
            assert_refused_briefly(&reply, code);
        }
        let mut request = consumer;
        request["consumer_name"] = request.as_object_mut().unwrap().remove("name").unwrap();
        for method in ["FetchFacts", "ConfirmReceipt"] {
            let path = format!("BoundaryService/{method}");
            assert_refused_briefly(&call(&gateway, None, &path, &request), code);
        }
    }
    for (method, request) in [
        ("ListQuarantine", json!({ "ids": [long] })),
        ("AcknowledgeAlerts", json!({ "alerts": [long] })),
    ] {
        let path = format!("OperatorService/{method}");
        assert_refused_briefly(&call(&gateway, None, &path, &request), "not_found");
    }
}

#[test]
fn a_long_stream_name_is_not_quoted_for_each_fact_of_a_batch() {
    let (mut gateway, ..) = site();
    let credentials = gateway.issue("mes", &["--append", "--stream", "operational"]);
    let batch = json!({"stream": "s".repeat(100_000), "facts": vec![json!({}); 2000]});
    let path = "BoundaryService/AppendFacts";
    let reply = call(&gateway, Some(&credentials), path, &batch);
    assert_refused_briefly(&reply, "unknown_stream");
    assert_small(&mut gateway.zone);
}

#[test]
fn a_long_pointer_is_not_quoted_for_each_hole_in_a_trace() {
    let (gateway, ..) = site();
    gateway.zone.append(lines((0..100).map(|n| {
        let mut fact = fact(&format!("f-{n}"), "IDMZ");
        (fact["correlation_id"], fact["object"]) = (json!("work"), json!([2 * n]));
        fact
    })));
    let trace = |order_by: String| {
        let request = json!({"correlation_id": "work", "order_by": order_by});
        call(&gateway, None, "OperatorService/Trace", &request)
    };
    let found: Value = serde_json::from_str(text(&trace("/0".into())["traceJson"])).unwrap();
    assert_eq!(list(&found["findings"]).len(), 99);
    // An index may have any number of leading zeros.
    let padded = format!("/{}", "0".repeat(100_000));
    assert_refused_briefly(&trace(padded), "invalid_fact");
}

#[test]
fn a_clients_largest_numbers_are_refused_or_capped() {
    let (gateway, ..) = site();
    let largest = u64::MAX.to_string();
    let mut late = fact("late", "IDMZ");
    late["produced_at_unix_ms"] = json!(i64::MAX);
    gateway.zone.append(lines([late]));
    gateway.zone.ok(&["trace", "late"]);
    for (method, request) in [
        ("FetchFacts", json!({"after": largest, "wait_ms": u32::MAX})),
        (
            "ConfirmReceipt",
            json!({"consumer_name": "c", "offset": largest}),
        ),
        (
            "ConfirmReceipt",
            json!({"consumer_name": "c", "position": "é".repeat(32)}),
        ),
    ] {
        let path = format!("BoundaryService/{method}");
        assert_refused_briefly(&call(&gateway, None, &path, &request), "invalid_offset");
    }
    let request = json!({"consumer_name": "c", "position": "f".repeat(64)});
    let reply = call(&gateway, None, "BoundaryService/ConfirmReceipt", &request);
    assert_refused_briefly(&reply, "history_mismatch");

    let deadline = ["-H", "connect-timeout-ms: 9999999999"];
    let page = crate::api::call_with(&gateway.zone, "FetchFacts", &json!({}), &deadline);
    assert_eq!(list(&page["facts"]).len(), 1);
}
