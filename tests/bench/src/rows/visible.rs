//! From the start of an append until a reader that waits in the next zone has the fact.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::{TryStreamExt, try_join};

use crate::facts::Facts;
use crate::gateway::Zone;
use crate::modes;
use crate::nats::{Copying, Nats, Syncing, Writing};
use crate::server::{Server, append_new, patiently};
use crate::setup::Bench;
use crate::table::{Row, Target, Unit, medians, quantile};

/// Lets the reader begin to wait, and the servers finish with the fact before.
const PAUSE: Duration = Duration::from_millis(2);

pub async fn run(bench: &Bench) -> Result<()> {
    let nats = async |copying, facts: &Facts| {
        let (hub, leaf) = Nats::pair(bench, Syncing::Always, Writing::PLAIN).await?;
        leaf.copy(copying, false).await?;
        latency(bench, &hub, &leaf, facts).await
    };
    let bsfg = async |http, facts: &Facts| {
        let (source, receiver) = Zone::pair(bench)?;
        let (source, receiver) = (source.start().await?, receiver.start().await?);
        latency(bench, &source.over(http), &receiver.over(http), facts).await
    };
    let name = |copying| format!("NATS leaf node, `sync_interval: always`, {copying}");
    let facts = Facts::numbered(0..bench.scaled(300));
    let trial = async |copying| Ok(1.0 / nats(copying, &facts).await?[0]);
    let copying = modes::best(bench, [Copying::Mirror, Copying::Source], name, trial).await?;
    let http = modes::http(bench, async |http| Ok(1.0 / bsfg(http, &facts).await?[0])).await?;

    let facts = Facts::numbered(0..bench.scaled(1_000));
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in bench.rounds() {
        ours.push(bsfg(http, &facts).await?);
        theirs.push(nats(copying, &facts).await?);
    }
    let figures = medians(&ours).into_iter().zip(medians(&theirs));
    for (quantile, (ours, theirs)) in ["p50", "p99"].into_iter().zip(figures) {
        let work = format!(
            "Append to visible in the next zone, {quantile}, {}",
            http.name()
        );
        Row::new(work, Unit::Seconds, ours)
            .beside(name(copying), theirs)
            .print(Target::AtMost(1.0));
    }
    Ok(())
}

/// The median and the 99th percentile.
async fn latency<S: Server>(
    bench: &Bench,
    source: &S,
    receiver: &S,
    facts: &Facts,
) -> Result<[f64; 2]> {
    let mut arrivals = receiver.follow().await?;
    let watch = bench.time("append to visible", &[receiver.process(), source.process()])?;
    let mut seconds = Vec::new();
    for fact in facts.iter() {
        let read = patiently(async {
            let found = arrivals.try_next().await?.context("disconnected")?;
            Ok((found, Instant::now()))
        });
        let write = async {
            tokio::time::sleep(PAUSE).await;
            let start = Instant::now();
            append_new(source, &fact).await.map(|()| start)
        };
        let ((found, end), start) = try_join!(read, write)?;
        found.must_be(fact.tally())?;
        seconds.push((end - start).as_secs_f64());
    }
    watch.stop()?;
    // The first fact also waits for the link to come up.
    Ok([0.5, 0.99].map(|share| quantile(seconds[1..].iter().copied(), share)))
}
