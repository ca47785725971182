//! Appends of one fact each, with both products syncing.

use std::time::Instant;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};

use crate::facts::{Fact, Facts};
use crate::gateway::Gateway;
use crate::modes;
use crate::nats::{Nats, Syncing, Writing};
use crate::server::{Server, append_new, check};
use crate::setup::Bench;
use crate::table::{Row, Target, Unit, amount, median, medians};

const IN_FLIGHT: usize = 64;
const TURN_FACTS: usize = 250;
const NATS: &str = "NATS, `sync_interval: always`";

pub async fn run(bench: &Bench) -> Result<()> {
    let nats = async || Nats::alone(bench, Syncing::Always, Writing::PLAIN).await;

    let bsfg = async |http, facts: &Facts| {
        rate(bench, Gateway::alone(bench).await?.over(http), facts).await
    };
    let facts = Facts::numbered(0..bench.scaled(20_000));
    let http = modes::http(bench, async |http| bsfg(http, &facts).await).await?;

    // NATS syncs each of these by itself, so it gets fewer to fill about the same time.
    let [ours, theirs] = [60_000, 10_000].map(|count| Facts::numbered(0..bench.scaled(count)));
    let mut rounds = Vec::new();
    for _ in bench.rounds() {
        rounds.push([
            bsfg(http, &ours).await?,
            rate(bench, nats().await?, &theirs).await?,
        ]);
    }
    let [ours, theirs] = medians(&rounds);
    let work = format!("{IN_FLIGHT} single appends in flight, {}", http.name());
    Row::new(work, Unit::FactsPerSecond, ours)
        .beside(NATS, theirs)
        .print(Target::AtLeast(5.0));

    let bsfg = async |http| anyhow::Ok(Gateway::alone(bench).await?.over(http));
    let facts = Facts::numbered(0..bench.scaled(1_000));
    let trial = async |http| Ok(1.0 / median(latencies(&bsfg(http).await?, facts.iter()).await?));
    let http = modes::http(bench, trial).await?;

    let facts = Facts::numbered(0..bench.scaled(5_000));
    rounds.clear();
    for _ in bench.rounds() {
        rounds.push(latency(bench, bsfg(http).await?, nats().await?, &facts).await?);
    }
    let [ours, theirs] = medians(&rounds);
    let work = format!("One append in flight, p50, {}", http.name());
    Row::new(work, Unit::Seconds, ours)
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

/// Each side's median. They take short turns, since the time of a sync drifts from second to second.
async fn latency(bench: &Bench, ours: Gateway, theirs: Nats, facts: &Facts) -> Result<[f64; 2]> {
    let what = format!("append {} to each, one at a time", amount(facts.count()));
    let watch = bench.time(&what, &[ours.process(), theirs.process()])?;
    let mut seconds = [Vec::new(), Vec::new()];
    let all: Vec<_> = facts.iter().collect();
    for turn in all.chunks(TURN_FACTS) {
        seconds[0].extend(latencies(&ours, turn.iter().cloned()).await?);
        seconds[1].extend(latencies(&theirs, turn.iter().cloned()).await?);
    }
    watch.stop()?;
    check(bench, &ours, facts.tally()).await?;
    check(bench, &theirs, facts.tally()).await?;
    Ok(seconds.map(median))
}

async fn latencies(server: &impl Server, facts: impl Iterator<Item = Fact>) -> Result<Vec<f64>> {
    let mut seconds = Vec::new();
    for fact in facts {
        let start = Instant::now();
        append_new(server, &fact).await?;
        seconds.push(start.elapsed().as_secs_f64());
    }
    Ok(seconds)
}
