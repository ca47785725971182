//! Appends of one fact each, with both products syncing.

use std::time::Instant;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};

use crate::facts::{Fact, Facts};
use crate::gateway::{Gateway, Http};
use crate::modes;
use crate::nats::{Nats, Syncing, Writing};
use crate::server::{Server, append_new, check};
use crate::setup::Bench;
use crate::table::{Row, Target, Unit, amount, median, medians};

const IN_FLIGHT: usize = 64;
const TURN_FACTS: usize = 250;

pub async fn run(bench: &Bench) -> Result<()> {
    many_in_flight(bench).await?;
    one_in_flight(bench).await
}

async fn bsfg(bench: &Bench, http: Http) -> Result<Gateway> {
    Ok(Gateway::alone(bench).await?.over(http))
}

async fn nats(bench: &Bench, is_bare: bool) -> Result<Nats> {
    let nats = Nats::alone(bench, Syncing::Always, Writing::PLAIN).await?;
    Ok(nats.bare(is_bare))
}

fn name(is_bare: bool) -> String {
    let client = if is_bare {
        "bare socket"
    } else {
        "`async-nats`"
    };
    format!("NATS, `sync_interval: always`, {client}")
}

async fn many_in_flight(bench: &Bench) -> Result<()> {
    let ours = async |http, facts: &Facts| rate(bench, bsfg(bench, http).await?, facts).await;
    let theirs = async |bare, facts: &Facts| rate(bench, nats(bench, bare).await?, facts).await;
    // NATS syncs each of these by itself, so it gets fewer to fill about the same time.
    let loads = |counts: [u64; 2]| counts.map(|count| Facts::numbered(0..bench.scaled(count)));

    let [many, few] = loads([20_000, 3_000]);
    let http = modes::http(bench, async |http| ours(http, &many).await).await?;
    let trial = async |is_bare| theirs(is_bare, &few).await;
    let is_bare = modes::best(bench, [false, true], name, trial).await?;

    let ([many, few], mut rounds) = (loads([60_000, 10_000]), Vec::new());
    for _ in bench.rounds() {
        rounds.push([ours(http, &many).await?, theirs(is_bare, &few).await?]);
    }
    let [ours, theirs] = medians(&rounds);
    let work = format!("{IN_FLIGHT} single appends in flight, {}", http.name());
    Row::new(work, Unit::FactsPerSecond, ours)
        .beside(name(is_bare), theirs)
        .print(Target::AtLeast(7.0));
    Ok(())
}

/// The client is a good part of this figure, so both products are shown with two.
async fn one_in_flight(bench: &Bench) -> Result<()> {
    let (facts, mut rounds) = (Facts::numbered(0..bench.scaled(5_000)), Vec::new());
    for _ in bench.rounds() {
        let ours = [bsfg(bench, Http::One).await?, bsfg(bench, Http::Two).await?];
        let theirs = [nats(bench, false).await?, nats(bench, true).await?];
        rounds.push(latency(bench, &ours, &theirs, &facts).await?);
    }
    let [http1, http2, library, bare] = medians(&rounds);
    let row = |http: Http, ours| {
        let work = format!("One append in flight, p50, {}", http.name());
        Row::new(work, Unit::Seconds, ours)
    };
    row(Http::One, http1)
        .beside(name(false), library)
        .print(Target::AtMost(1.0 / 1.5));
    row(Http::One, http1)
        .beside(name(true), bare)
        .print(Target::None);
    row(Http::Two, http2)
        .beside(name(false), library)
        .print(Target::None);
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

/// Each server's median. They take short turns, since the time of a sync drifts from second to second.
async fn latency(
    bench: &Bench,
    ours: &[Gateway; 2],
    theirs: &[Nats; 2],
    facts: &Facts,
) -> Result<[f64; 4]> {
    let what = format!("append {} to each, one at a time", amount(facts.count()));
    let watch = bench.time(&what, &[ours[0].process(), theirs[0].process()])?;
    let mut seconds: [Vec<f64>; 4] = Default::default();
    let all: Vec<_> = facts.iter().collect();
    for turn in all.chunks(TURN_FACTS) {
        for pair in 0..2 {
            seconds[pair].extend(latencies(&ours[pair], turn).await?);
            seconds[2 + pair].extend(latencies(&theirs[pair], turn).await?);
        }
    }
    watch.stop()?;
    for (ours, theirs) in ours.iter().zip(theirs) {
        check(bench, ours, facts.tally()).await?;
        check(bench, theirs, facts.tally()).await?;
    }
    Ok(seconds.map(median))
}

async fn latencies(server: &impl Server, facts: &[Fact]) -> Result<Vec<f64>> {
    let mut seconds = Vec::new();
    for fact in facts {
        let start = Instant::now();
        append_new(server, fact).await?;
        seconds.push(start.elapsed().as_secs_f64());
    }
    Ok(seconds)
}
