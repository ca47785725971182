//! A backlog crosses to a receiver that was away.

use anyhow::Result;

use super::MILLION;
use crate::facts::Facts;
use crate::gateway::Zone;
use crate::modes;
use crate::nats::{Copying, Nats, Syncing};
use crate::server::{Server, arrival, check, fill};
use crate::setup::Bench;
use crate::table::{Row, Target, Unit, amount, medians};

/// How the leaf node copies, and whether it writes asynchronously.
type Mode = (Copying, bool);

pub async fn run(bench: &Bench) -> Result<()> {
    let modes =
        [Copying::Mirror, Copying::Source].map(|copying| [(copying, false), (copying, true)]);
    let facts = modes::trial_facts(bench);
    let trial = async |mode| nats_rate(bench, &facts, mode).await;
    let mode = modes::best(bench, modes.into_iter().flatten(), name, trial).await?;

    let facts = Facts::numbered(0..bench.scaled(MILLION));
    let mut rounds = Vec::new();
    for _ in bench.rounds() {
        rounds.push([
            pair_rate(bench, Zone::pair(bench)?, &facts).await?,
            nats_rate(bench, &facts, mode).await?,
        ]);
    }
    let [ours, theirs] = medians(&rounds);
    let count = amount(facts.count());
    let work = format!("Catch-up of {count} facts over QUIC, durable at the receiver");
    Row::new(work, Unit::FactsPerSecond, ours)
        .beside(name(mode), theirs)
        .print(Target::AtLeast(3.5));
    Ok(())
}

fn name((copying, persist_async): Mode) -> String {
    let writes = if persist_async { ", async writes" } else { "" };
    format!("NATS leaf node, syncing off, {copying}{writes}")
}

/// The clock includes the receiver's start and its handshake.
pub async fn pair_rate(
    bench: &Bench,
    (source, receiver): (Zone, Zone),
    facts: &Facts,
) -> Result<f64> {
    let source = source.start().await?;
    fill(&source, facts, modes::in_flight(bench).await?).await?;
    let mut watch = bench.time("catch up", &[source.process()])?;
    let receiver = receiver.start().await?;
    watch.include(receiver.process());
    arrival(&receiver, facts.count()).await?;
    let seconds = watch.stop()?;
    receiver.must_use_quic()?;
    check(bench, &receiver, facts.tally()).await?;
    Ok(facts.count() as f64 / seconds)
}

/// The clock starts with the link up, since a stream that finds it down waits seconds to try again.
async fn nats_rate(bench: &Bench, facts: &Facts, (copying, persist_async): Mode) -> Result<f64> {
    let (writing, in_flight) = modes::nats_writing(bench).await?;
    let (hub, leaf) = Nats::pair(bench, Syncing::Off, writing).await?;
    fill(&hub, facts, in_flight).await?;
    let watch = bench.time("catch up", &[leaf.process(), hub.process()])?;
    leaf.copy(copying, persist_async).await?;
    arrival(&leaf, facts.count()).await?;
    let seconds = watch.stop()?;
    check(bench, &leaf, facts.tally()).await?;
    Ok(facts.count() as f64 / seconds)
}
