//! Catch-up through a long, narrow link: how much of it carries facts.

use std::time::{Duration, Instant};

use anyhow::Result;
use bsfg_proto::facts::Encoder;
use bsfg_tests::harness::free_address;
use bsfg_tests::proxy::{Proxy, Shape};

use crate::facts::{Fact, Facts};
use crate::gateway::{DESTINATION, SOURCE, Zone, draft};
use crate::machine::output;
use crate::modes;
use crate::server::{Server, arrival, check, fill};
use crate::setup::Bench;
use crate::table::{Row, Target, Unit};

/// About what the link can carry in the time that it is given.
const BACKLOG_FACTS: u64 = 440_000;
const TIME_MAX: Duration = Duration::from_secs(60);

pub async fn run(bench: &Bench) -> Result<()> {
    let facts = Facts::numbered(0..bench.scaled(BACKLOG_FACTS));
    let clean = Shape::satellite();
    let lossy = Shape {
        loss: 0.01,
        ..clean
    };
    let link = clean.bits_per_second.expect("a narrow link") as f64 / 1e6;
    let paths = [
        (clean, "", Target::AtLeast(0.8)),
        (lossy, ", with 1% loss", Target::AtLeast(0.6)),
    ];
    // Compression would hide a link that is half idle.
    let packings = [(true, ""), (false, ", uncompressed")];
    let cases = packings
        .iter()
        .flat_map(|it| paths.iter().map(move |path| (*it, *path)));
    for ((compress, packing), (shape, loss, target)) in cases {
        let mbits = rate(bench, &facts, shape, compress).await? * fact_bytes()? * 8.0 / 1e6;
        let work = format!("Catch-up at 600 ms and 20 Mbit/s{loss}{packing}");
        Row::new(work, Unit::MbitPerSecond, mbits)
            .beside("the link", link)
            .print(target);
    }
    Ok(())
}

/// Facts a second, from the first page's arrival: the handshake is left out, the slow start is not.
async fn rate(bench: &Bench, facts: &Facts, shape: Shape, compress: bool) -> Result<f64> {
    let address = free_address();
    let proxy = Proxy::start(address, shape);
    let (source, receiver) = Zone::pair_via(bench, address, proxy.address())?;
    let compress = format!("--compress={compress}");
    output(&mut source.command(&["peer", "set", DESTINATION, &compress]))?;
    let source = source.start().await?;
    fill(&source, facts, modes::in_flight(bench).await?).await?;

    let mut watch = bench.time("catch up through the proxy", &[source.process()])?;
    let receiver = receiver.start().await?;
    watch.include(receiver.process());
    arrival(&receiver, 1).await?;
    let (first, start) = (receiver.count().await?, Instant::now());
    if let Ok(result) = tokio::time::timeout(TIME_MAX, arrival(&receiver, facts.count())).await {
        result?;
    }
    let rate = (receiver.count().await? - first) as f64 / start.elapsed().as_secs_f64();
    watch.stop()?;
    receiver.must_use_quic()?;

    proxy.set(Shape::default());
    arrival(&receiver, facts.count()).await?;
    check(bench, &receiver, facts.tally()).await?;
    Ok(rate)
}

/// An encoded fact, with none of the framing around it.
fn fact_bytes() -> Result<f64> {
    let fact = Fact::numbered(0);
    let mut draft = draft(&fact);
    draft.from_zone = Some(SOURCE);
    draft.produced_at_unix_ms = Some(std::time::UNIX_EPOCH.elapsed()?.as_millis() as u64);
    Ok(Encoder::default().encode(&draft)?.as_bytes().len() as f64)
}
