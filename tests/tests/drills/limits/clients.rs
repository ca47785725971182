//! Applications with good credentials and bad manners.

use bsfg_client::{Batch, Remote, connect, dial_api};
use bsfg_core::fact::Draft;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{assert_small, site, soon, stock};
use crate::access::Gateway;
use crate::network::flows;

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
    let mut batch = Batch::default();
    (0..1_000_000).for_each(|_| batch.push(&Draft::new("", "", "", "")));
    let refusal = client
        .append("operational", &batch, None)
        .await
        .unwrap_err();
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
