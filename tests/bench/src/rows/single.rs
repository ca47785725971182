//! Appends of one fact each, with both products syncing.

use std::time::Instant;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};

use crate::facts::Facts;
use crate::gateway::Gateway;
use crate::nats::{Nats, Syncing, Writing};
use crate::server::{Server, append_new, check};
use crate::setup::Bench;
use crate::table::{Row, Target, Unit, amount, median, medians};

const IN_FLIGHT: usize = 64;
const NATS: &str = "NATS, `sync_interval: always`";

pub async fn run(bench: &Bench) -> Result<()> {
    let nats = async || Nats::alone(bench, Syncing::Always, Writing::PLAIN).await;

    // NATS syncs each of these by itself, so it gets fewer to fill about the same time.
    let [ours, theirs] = [60_000, 10_000].map(|count| Facts::numbered(0..bench.scaled(count)));
    let mut rounds = Vec::new();
    for _ in bench.rounds() {
        rounds.push([
            rate(bench, Gateway::alone(bench).await?, &ours).await?,
            rate(bench, nats().await?, &theirs).await?,
        ]);
    }
    let [ours, theirs] = medians(&rounds);
    let work = format!("{IN_FLIGHT} single appends in flight");
    Row::new(work, Unit::FactsPerSecond, ours)
        .beside(NATS, theirs)
        .print(Target::AtLeast(5.0));

    let facts = Facts::numbered(0..bench.scaled(3_000));
    rounds.clear();
    for _ in bench.rounds() {
        rounds.push([
            latency(bench, Gateway::alone(bench).await?, &facts).await?,
            latency(bench, nats().await?, &facts).await?,
        ]);
    }
    let [ours, theirs] = medians(&rounds);
    Row::new("One append in flight, p50", Unit::Seconds, ours)
        .beside(NATS, theirs)
        .print(Target::AtMost(1.0 / 1.5));
    Ok(())
}

async fn rate(bench: &Bench, server: impl Server, facts: &Facts) -> Result<f64> {
    let what = format!("append {}, {IN_FLIGHT} at a time", amount(facts.count()));
    let watch = bench.time(&what, &[server.process()])?;
    stream::iter(facts.iter())
        .map(async |fact| append_new(&server, &fact).await)
        .buffer_unordered(IN_FLIGHT)
        .try_collect::<()>()
        .await?;
    let seconds = watch.stop()?;
    check(bench, &server, facts.tally()).await?;
    Ok(facts.count() as f64 / seconds)
}

async fn latency(bench: &Bench, server: impl Server, facts: &Facts) -> Result<f64> {
    let what = format!("append {}, one at a time", amount(facts.count()));
    let watch = bench.time(&what, &[server.process()])?;
    let mut seconds = Vec::new();
    for fact in facts.iter() {
        let start = Instant::now();
        append_new(&server, &fact).await?;
        seconds.push(start.elapsed().as_secs_f64());
    }
    watch.stop()?;
    check(bench, &server, facts.tally()).await?;
    Ok(median(seconds))
}
