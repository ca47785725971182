//! From the start of an append until a reader that waits in the next zone has the fact.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::stream::LocalBoxStream;
use futures::{TryStreamExt, try_join};

use crate::facts::{Fact, Facts, Tally};
use crate::gateway::Zone;
use crate::modes;
use crate::nats::{Copying, Nats, Syncing, Writing};
use crate::server::{Server, append_new, patiently};
use crate::setup::Bench;
use crate::table::{Row, Target, Unit, medians, quantile};

/// Lets the reader begin to wait, and the servers finish with the fact before.
const PAUSE: Duration = Duration::from_millis(2);
/// The products take short turns, since the time of a sync drifts from second to second.
const TURN_FACTS: usize = 50;

pub async fn run(bench: &Bench) -> Result<()> {
    let nats = async |copying| {
        let (hub, leaf) = Nats::pair(bench, Syncing::Always, Writing::PLAIN).await?;
        leaf.copy(copying, false).await?;
        anyhow::Ok([hub, leaf])
    };
    let bsfg = async |http| {
        let (source, receiver) = Zone::pair(bench)?;
        anyhow::Ok([source.start().await?, receiver.start().await?].map(|zone| zone.over(http)))
    };
    let name = |copying| format!("NATS leaf node, `sync_interval: always`, {copying}");
    let trial = async |copying| trial_rate(bench, &nats(copying).await?).await;
    let copying = modes::best(bench, [Copying::Mirror, Copying::Source], name, trial).await?;
    let http = modes::http(bench, async |http| {
        trial_rate(bench, &bsfg(http).await?).await
    })
    .await?;

    let mut rounds = Vec::new();
    for _ in bench.rounds() {
        rounds.push(in_turns(bench, &bsfg(http).await?, &nats(copying).await?).await?);
    }
    let [our_p50, their_p50, our_p99, their_p99] = medians(&rounds);
    for (quantile, ours, theirs, target) in [
        ("p50", our_p50, their_p50, 0.8),
        ("p99", our_p99, their_p99, 1.0),
    ] {
        let work = format!(
            "Append to visible in the next zone, {quantile}, {}",
            http.name()
        );
        Row::new(work, Unit::Seconds, ours)
            .beside(name(copying), theirs)
            .print(Target::AtMost(target));
    }
    Ok(())
}

async fn trial_rate<S: Server>(bench: &Bench, pair: &[S; 2]) -> Result<f64> {
    let (facts, mut hop) = (load(bench, 300), Hop::open(pair).await?);
    let watch = bench.time("append to visible", &pair.each_ref().map(S::process))?;
    hop.time(&facts).await?;
    watch.stop()?;
    Ok(1.0 / hop.quantile(0.5))
}

/// Our median and theirs, then our 99th percentile and theirs.
pub async fn in_turns(
    bench: &Bench,
    ours: &[impl Server; 2],
    theirs: &[impl Server; 2],
) -> Result<[f64; 4]> {
    let processes = [
        ours.each_ref().map(Server::process),
        theirs.each_ref().map(Server::process),
    ];
    let (mut ours, mut theirs) = (Hop::open(ours).await?, Hop::open(theirs).await?);
    let watch = bench.time("append to visible, in turns", processes.as_flattened())?;
    for turn in load(bench, 1_000).chunks(TURN_FACTS) {
        ours.time(turn).await?;
        theirs.time(turn).await?;
    }
    watch.stop()?;
    Ok([
        ours.quantile(0.5),
        theirs.quantile(0.5),
        ours.quantile(0.99),
        theirs.quantile(0.99),
    ])
}

fn load(bench: &Bench, count: u64) -> Vec<Fact> {
    Facts::numbered(0..bench.scaled(count)).iter().collect()
}

/// A source, a reader at its receiver, and how long each fact has taken between them.
struct Hop<'a, S> {
    source: &'a S,
    arrivals: LocalBoxStream<'a, Result<Tally>>,
    seconds: Vec<f64>,
}

impl<'a, S: Server> Hop<'a, S> {
    async fn open([source, receiver]: &'a [S; 2]) -> Result<Self> {
        Ok(Self {
            source,
            arrivals: receiver.follow().await?,
            seconds: Vec::new(),
        })
    }

    async fn time(&mut self, facts: &[Fact]) -> Result<()> {
        for fact in facts {
            let read = patiently(async {
                let found = self.arrivals.try_next().await?.context("disconnected")?;
                Ok((found, Instant::now()))
            });
            let write = async {
                tokio::time::sleep(PAUSE).await;
                let start = Instant::now();
                append_new(self.source, fact).await.map(|()| start)
            };
            let ((found, end), start) = try_join!(read, write)?;
            found.must_be(fact.tally())?;
            self.seconds.push((end - start).as_secs_f64());
        }
        Ok(())
    }

    fn quantile(&self, share: f64) -> f64 {
        // The first fact also waits for the link to come up.
        quantile(self.seconds[1..].iter().copied(), share)
    }
}
