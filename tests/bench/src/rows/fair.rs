//! Catch-up beside a CUBIC flow in the same queue: how the two share the link.

use std::time::Duration;

use anyhow::{Result, ensure};
use bsfg_tests::harness::free_address;
use bsfg_tests::proxy::{Direction, Proxy, Queue, Rival, Shape, Traffic};
use tokio::time::sleep;

use crate::facts::Facts;
use crate::gateway::Zone;
use crate::server::{Server, arrival, check, fill, patiently};
use crate::setup::Bench;
use crate::table::{Row, Target, Unit};

/// Each has about 80 random bytes, so the backlog outlasts the measurement however well it is compressed.
const BACKLOG_FACTS: u64 = 1_000_000;
const BATCHES_IN_FLIGHT: usize = 4;
const SETTLING: Duration = Duration::from_secs(10);
const MEASURED: Duration = Duration::from_secs(60);

pub async fn run(bench: &Bench) -> Result<()> {
    let facts = Facts::numbered(0..bench.scaled(BACKLOG_FACTS));
    for (queue, name) in [
        (Queue::Holding(Duration::from_millis(15)), "a 15 ms queue"),
        (Queue::Holding(Duration::from_millis(300)), "a 300 ms queue"),
        (Queue::CoDel, "CoDel"),
    ] {
        let shape = Shape {
            delay: Duration::from_millis(50),
            bits_per_second: Some(10_000_000),
            queue,
            ..Shape::default()
        };
        let [ours, theirs] = share(bench, &facts, shape).await?;
        let mbits = |it: Traffic| 8.0 * it.bytes as f64 / MEASURED.as_secs_f64() / 1e6;
        let work = format!("Share of 10 Mbit/s at 100 ms, with {name}");
        Row::new(work, Unit::MbitPerSecond, mbits(ours))
            .beside("one CUBIC flow", mbits(theirs))
            .print(Target::AtMost(2.0));
        let lost = theirs.dropped_bytes as f64 / (theirs.bytes + theirs.dropped_bytes) as f64;
        Row::new("That flow's loss", Unit::Percent, 100.0 * lost).print(Target::AtMost(1.0));
    }
    Ok(())
}

/// What the gateway and its rival each brought to the bottleneck.
async fn share(bench: &Bench, facts: &Facts, shape: Shape) -> Result<[Traffic; 2]> {
    let address = free_address();
    let proxy = Proxy::start(address, shape);
    let (source, receiver) = Zone::pair_via(bench, address, proxy.address())?;
    let source = source.start().await?;
    fill(&source, facts, BATCHES_IN_FLIGHT).await?;

    let watch = bench.time("catch up beside a CUBIC flow", &[source.process()])?;
    let rival = patiently(Rival::start(&proxy)).await?;
    let receiver = receiver.start().await?;
    arrival(&receiver, 1).await?;
    sleep(SETTLING).await;
    let traffic = || [&proxy, &rival.proxy].map(|it| it.traffic(Direction::ToDialler));
    let before = traffic();
    sleep(MEASURED).await;
    let after = traffic();
    watch.stop()?;
    ensure!(
        receiver.count().await? < facts.count(),
        "the backlog ran out during the measurement; raise --scale"
    );
    rival.stop()?;
    receiver.must_use_quic()?;

    proxy.set(Shape::default());
    arrival(&receiver, facts.count()).await?;
    check(bench, &receiver, facts.tally()).await?;
    Ok([0, 1].map(|flow| Traffic {
        bytes: after[flow].bytes - before[flow].bytes,
        dropped_bytes: after[flow].dropped_bytes - before[flow].dropped_bytes,
    }))
}
