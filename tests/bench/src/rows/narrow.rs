//! What a narrow link carries: the bytes for a reading, and the rate under a cap.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bsfg_tests::harness::{free_address, readings_file};
use bsfg_tests::proxy::{Direction, Proxy, Shape};

use crate::facts::Facts;
use crate::gateway::{DESTINATION, PREDICATE, SOURCE, Zone};
use crate::machine::output;
use crate::nats::{Batching, Copying, Nats, Syncing, Writing};
use crate::server::{arrival, fill};
use crate::setup::Bench;
use crate::table::{Row, Target, Unit};

const CAP_MBITS: f64 = 2.0;
const CAP_TIME: Duration = Duration::from_secs(10);
/// For the last confirmation to cross.
const SETTLE: Duration = Duration::from_secs(1);

pub async fn run(bench: &Bench) -> Result<()> {
    let text = fs::read_to_string(readings_file())?;
    let rows = text.lines().skip(1).map(|row| row.split_once(','));
    let readings: Vec<_> = rows.collect::<Option<_>>().context("a row has no comma")?;
    let ours = our_bytes(bench, readings.len() as u64).await?;
    let (mut theirs, mut name) = (f64::MAX, String::new());
    for copying in [Copying::Mirror, Copying::Source] {
        let bytes = nats_bytes(bench, &readings, copying).await?;
        if bytes < theirs {
            (theirs, name) = (bytes, format!("NATS leaf node, s2_best, {copying}"));
        }
    }
    let row = || Row::new("A reading on a link of 1 Mbit/s", Unit::Bytes, ours);
    row().print(Target::AtMost(25.0));
    row().beside(name, theirs).print(Target::AtMost(1.0));

    for transport in ["quic", "tcp"] {
        let mbits = capped_rate(bench, transport).await?;
        Row::new(
            format!("A backlog under `max_rate`, over {transport}"),
            Unit::MbitPerSecond,
            mbits,
        )
        .beside("the cap", CAP_MBITS)
        .print(Target::Between(0.9, 1.1));
    }
    Ok(())
}

fn slow() -> Shape {
    Shape {
        delay: Duration::from_millis(50),
        bits_per_second: Some(1_000_000),
        ..Shape::default()
    }
}

fn carried(proxy: &Proxy) -> u64 {
    proxy.bytes(Direction::ToListener) + proxy.bytes(Direction::ToDialler)
}

async fn our_bytes(bench: &Bench, count: u64) -> Result<f64> {
    let address = free_address();
    let proxy = Proxy::start(address, slow());
    let (source, receiver) = Zone::pair_via(bench, address, proxy.address())?;
    let source = source.start().await?;
    let mut append = source
        .zone
        .command(&["append", "--to", DESTINATION, "--id", "row-{row}"]);
    append.args(["--subject", "machine:PlantA/1", "--predicate", PREDICATE]);
    append.args(["--csv", "--time", "timestamp", "--time-zone", "UTC"]);
    output(append.arg(readings_file()))?;
    let receiver = receiver.start().await?;
    arrival(&receiver, count).await?;
    tokio::time::sleep(SETTLE).await;
    receiver.must_use_quic()?;
    Ok(carried(&proxy) as f64 / count as f64)
}

async fn nats_bytes(bench: &Bench, readings: &[(&str, &str)], copying: Copying) -> Result<f64> {
    let address = free_address();
    let proxy = Proxy::start(address, slow());
    let writing = Writing {
        batching: Batching::Pipelined,
        persist_async: false,
    };
    let addresses = (address, proxy.address());
    let (hub, leaf) = Nats::pair_via(bench, Syncing::Off, writing, addresses, "s2_best").await?;
    for (row, (time, value)) in (1..).zip(readings) {
        let object = format!(r#"{{"timestamp":"{time}","value":{value}}}"#);
        hub.store(&format!("row-{row}"), object).await?;
    }
    let before = carried(&proxy);
    leaf.copy(copying, false).await?;
    arrival(&leaf, readings.len() as u64).await?;
    let bytes = (carried(&proxy) - before) as f64 / readings.len() as f64;
    ensure!(bytes > 1.0, "the leaf node went round the slow link");
    Ok(bytes)
}

/// The cap is the receiver's, and the line itself has no limit.
async fn capped_rate(bench: &Bench, transport: &str) -> Result<f64> {
    let address = free_address();
    let proxy = Proxy::start(address, Shape::default());
    let (source, receiver) = Zone::pair_via(bench, address, proxy.address())?;
    let cap = format!("--max-rate={CAP_MBITS} Mbit/s");
    output(&mut receiver.command(&["peer", "set", SOURCE, &cap, "--transport", transport]))?;
    let source = source.start().await?;
    fill(&source, &Facts::numbered(0..100_000), 1).await?;
    let receiver = receiver.start().await?;
    arrival(&receiver, 1).await?;
    let (before, began) = (proxy.bytes(Direction::ToDialler), Instant::now());
    tokio::time::sleep(CAP_TIME).await;
    let bytes = proxy.bytes(Direction::ToDialler) - before;
    Ok(8e-6 * bytes as f64 / began.elapsed().as_secs_f64())
}
