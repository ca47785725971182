//! What signing and checking cost, beside the same two zones without them, and an export from a large log.

use std::time::Instant;

use anyhow::{Result, ensure};
use bsfg_client::Batch;

use super::MILLION;
use super::catch_up::pair_rate;
use super::ten_million::background_time;
use super::visible::in_turns;
use crate::facts::Facts;
use crate::gateway::{DESTINATION, Gateway, SOURCE, Zone, draft};
use crate::machine::output;
use crate::modes;
use crate::server::{arrival, fill, fill_rate};
use crate::setup::Bench;
use crate::table::{Row, Target, Unit, amount, median, medians};

const PLAIN: &str = "without evidence";
const BATCH: &str = "B1042";
const BATCH_FACTS: u64 = 100;
const EXPORTS: usize = 5;

pub async fn run(bench: &Bench) -> Result<()> {
    let facts = Facts::numbered(0..bench.scaled(MILLION));
    let (in_flight, mut rounds) = (modes::in_flight(bench).await?, Vec::new());
    for _ in bench.rounds() {
        let append = async |(source, _): (Zone, Zone)| {
            fill_rate(bench, &source.start().await?, &facts, in_flight).await
        };
        let appends = [
            append(signed(bench)?).await?,
            append(Zone::pair(bench)?).await?,
        ];
        let catch_ups = [
            pair_rate(bench, signed(bench)?, &facts).await?,
            pair_rate(bench, Zone::pair(bench)?, &facts).await?,
        ];
        let (ours, plain) = (
            start(signed(bench)?).await?,
            start(Zone::pair(bench)?).await?,
        );
        let [visible, plain_visible, ..] = in_turns(bench, &ours, &plain).await?;
        must_be_proven(&ours[1])?;
        let ([a, b], [c, d]) = (appends, catch_ups);
        rounds.push([a, b, c, d, visible, plain_visible]);
    }
    let count = amount(facts.count());
    let rows = [
        (
            format!("Signed append of {count} facts, batches of 1,000"),
            Unit::FactsPerSecond,
            Target::AtLeast(0.75),
        ),
        (
            format!("Catch-up of {count} signed facts, each checked"),
            Unit::FactsPerSecond,
            Target::AtLeast(0.75),
        ),
        (
            "Signed append to visible and proven in the next zone, p50".into(),
            Unit::Seconds,
            Target::AtMost(1.3),
        ),
    ];
    for ((work, unit, target), &[ours, plain]) in
        rows.into_iter().zip(medians(&rounds).as_chunks().0)
    {
        Row::new(work, unit, ours)
            .beside(PLAIN, plain)
            .print(target);
    }
    export(bench, in_flight).await
}

fn signed(bench: &Bench) -> Result<(Zone, Zone)> {
    let (source, destination) = Zone::pair(bench)?;
    output(&mut source.command(&["evidence", "sign", "--for", DESTINATION]))?;
    let mut trust = destination.command(&["evidence", "trust", SOURCE, "--force", "--cert"]);
    output(trust.arg(source.dir().join("zone.crt")))?;
    Ok((source, destination))
}

async fn start((source, destination): (Zone, Zone)) -> Result<[Gateway; 2]> {
    Ok([source.start().await?, destination.start().await?])
}

fn must_be_proven(destination: &Gateway) -> Result<()> {
    let facts = output(&mut destination.zone.command(&["tail"]))?;
    let is_proven = |line: &str| line.contains(r#""proven":true"#);
    ensure!(
        !facts.is_empty() && facts.lines().all(is_proven),
        "a fact is not proven"
    );
    Ok(())
}

/// The batch's facts lie evenly among the others, so each has a proof of its own.
async fn export(bench: &Bench, in_flight: usize) -> Result<()> {
    let [source, destination] = start(signed(bench)?).await?;
    let step = bench.scaled(10 * MILLION / BATCH_FACTS);
    for first in (0..BATCH_FACTS).map(|part| part * step) {
        let (facts, mut batch) = (
            Facts::numbered(first..first + step.min(1000)),
            Batch::default(),
        );
        for (index, fact) in facts.iter().enumerate() {
            let mut draft = draft(&fact);
            draft.correlation_id = (index == 0).then_some(BATCH);
            batch.push(&draft);
        }
        source.send(batch).await?;
        fill(
            &source,
            &Facts::numbered(first + facts.count()..first + step),
            in_flight,
        )
        .await?;
    }
    arrival(&destination, BATCH_FACTS * step).await?;
    background_time(bench, &destination).await?;
    let (file, cert) = (
        destination.zone.dir().join(BATCH),
        source.zone.dir().join("zone.crt"),
    );
    let time = |_| {
        let mut export =
            destination
                .zone
                .command(&["evidence", "export", "--correlation", BATCH, "--out"]);
        let start = Instant::now();
        output(export.arg(&file))?;
        Ok(start.elapsed().as_secs_f64())
    };
    let seconds = median((0..EXPORTS).map(time).collect::<Result<Vec<_>>>()?);
    let verdict = output(
        source
            .zone
            .command(&["evidence", "check", "--cert"])
            .args([&cert, &file]),
    )?;
    ensure!(
        verdict.starts_with(&format!("PROVEN: {BATCH_FACTS} facts")),
        "{verdict}"
    );
    let work = format!(
        "`evidence export` of {BATCH_FACTS} facts among {}",
        amount(BATCH_FACTS * step)
    );
    Row::new(work, Unit::Seconds, seconds).print(Target::AtMost(1.0));
    Ok(())
}
