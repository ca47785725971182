//! One zone, filled once with ten million facts, beside a new zone and itself at one million.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bsfg_client::Batch;
use bsfg_tests::harness::PATIENCE;
use serde_json::Value;

use super::MILLION;
use crate::facts::{Fact, Facts, Tally};
use crate::gateway::{Gateway, draft};
use crate::machine::{self, output};
use crate::modes;
use crate::server::{SETTLE, Server, check, fill_rate, restart_time};
use crate::setup::Bench;
use crate::table::{Row, Target, Unit, amount, median};

const REPEATS: usize = 5;
const TURNS: u64 = 10;
const STORY: &str = "B1042-release";
/// Ten chapters of ten facts, one chapter in each million.
const CHAPTER_FACTS: u64 = 10;
const STORY_FACTS: u64 = 10 * CHAPTER_FACTS;
/// Far above the numbers of the load.
const STORY_FIRST_NUMBER: u64 = 1 << 41;

pub async fn run(bench: &Bench) -> Result<()> {
    let (step, in_flight) = (bench.scaled(MILLION), modes::in_flight(bench).await?);
    let (one, nine, ten) = (amount(step), amount(9 * step), amount(10 * step));
    let mut sent = Tally::default();
    // Millions that are loaded together follow one another without a rest for background work.
    let load = async |gateway: &Gateway, millions: &[u64], sent: &mut Tally| {
        let generate = |&million| Facts::numbered(million * step..(million + 1) * step);
        let loads: Vec<_> = millions.iter().map(generate).collect();
        loads.iter().for_each(|facts| *sent += facts.tally());
        let mut last_rate = 0.0;
        for (&million, facts) in millions.iter().zip(&loads) {
            *sent += append_chapter(gateway, million).await?;
            last_rate = fill_rate(bench, gateway, facts, in_flight).await?;
        }
        anyhow::Ok(last_rate)
    };

    let gateway = Gateway::alone(bench).await?;
    let own_first_rate = load(&gateway, &[0], &mut sent).await?;
    tokio::time::sleep(SETTLE).await;
    let (mut gateway, first_restart) = restart_time(bench, gateway, REPEATS, &mut sent).await?;
    load(&gateway, &[1, 2, 3], &mut sent).await?;
    load(&gateway, &[4, 5, 6], &mut sent).await?;
    let turn = |turn: u64| 9 * step + turn * step / TURNS;
    let turns = (0..TURNS).map(|number| Facts::numbered(turn(number)..turn(number + 1)));
    let turns: Vec<_> = turns.collect();
    turns.iter().for_each(|facts| sent += facts.tally());
    load(&gateway, &[7, 8], &mut sent).await?;
    sent += append_chapter(&gateway, 9).await?;
    let [last_rate, first_rate] = beside_new_zone(bench, &mut gateway, &turns, in_flight).await?;
    tokio::time::sleep(SETTLE).await;
    let memory = machine::memory(gateway.process().1)?;
    let (gateway, last_restart) = restart_time(bench, gateway, REPEATS, &mut sent).await?;
    let indexing = background_time(bench, &gateway).await?;
    check(bench, &gateway, sent).await?;

    let work = format!("Durable append from {nine} to {ten} retained facts");
    Row::new(&work, Unit::FactsPerSecond, last_rate)
        .beside(format!("a new zone's first {one}, in turns"), first_rate)
        .print(Target::AtLeast(0.7));
    Row::new(work, Unit::FactsPerSecond, last_rate)
        .beside(format!("its own first {one}, earlier"), own_first_rate)
        .print(Target::None);
    for (kind, mib) in [
        ("anonymous", memory.anonymous),
        ("total resident", memory.total),
    ] {
        let work = format!("Memory at {ten} ids, {kind}");
        Row::new(work, Unit::Mib, mib).print(Target::AtMost(160.0));
    }
    let work = format!("Ready after `kill -9` at {ten} facts");
    Row::new(work, Unit::Seconds, last_restart)
        .beside(format!("ours at {one}"), first_restart)
        .print(Target::AtMost(2.0));

    let work = format!("`bsfg trace` of {STORY_FACTS} facts among {ten}");
    Row::new(work, Unit::Seconds, trace_time(bench, &gateway)?).print(Target::AtMost(0.1));
    let work = format!("Background work left after {ten} appends at full speed");
    Row::new(work, Unit::Seconds, indexing).print(Target::None);
    let disk = machine::disk_bytes(gateway.zone.dir())? / sent.count as f64;
    Row::new(format!("Disk for each fact, at {ten}"), Unit::Bytes, disk).print(Target::None);
    Ok(())
}

/// The rates at which `full` and a new zone take the same facts.
///
/// They take turns, since a virtual machine that has handed its free memory back to its host writes
/// files more slowly, and gets into that state as the page cache grows.
async fn beside_new_zone(
    bench: &Bench,
    full: &mut Gateway,
    turns: &[Facts],
    in_flight: usize,
) -> Result<[f64; 2]> {
    let mut new = full.frozen_during(Gateway::alone(bench)).await?;
    let (mut seconds, mut sent) = ([0.0; 2], Tally::default());
    for facts in turns {
        let time = async |gateway: &Gateway| {
            anyhow::Ok(facts.count() as f64 / fill_rate(bench, gateway, facts, in_flight).await?)
        };
        seconds[0] += new.frozen_during(time(full)).await?;
        seconds[1] += full.frozen_during(time(&new)).await?;
        sent += facts.tally();
    }
    full.frozen_during(check(bench, &new, sent)).await?;
    Ok(seconds.map(|seconds| sent.count as f64 / seconds))
}

/// Appends the next facts of the story, each caused by the one before.
async fn append_chapter(gateway: &Gateway, chapter: u64) -> Result<Tally> {
    let (mut batch, mut sent) = (Batch::default(), Tally::default());
    let first = STORY_FIRST_NUMBER + chapter * CHAPTER_FACTS;
    for number in first..first + CHAPTER_FACTS {
        let (fact, cause) = (Fact::numbered(number), Fact::numbered(number - 1));
        let mut draft = draft(&fact);
        draft.subject = "batch:PlantA/B1042";
        draft.correlation_id = Some(STORY);
        draft.causation_id = (number > STORY_FIRST_NUMBER).then(|| cause.id());
        batch.push(&draft);
        sent += fact.tally();
    }
    gateway.send(batch).await?;
    Ok(sent)
}

/// The seconds until the gateway rests, which is when the index that trails the log has caught up.
pub async fn background_time(bench: &Bench, gateway: &Gateway) -> Result<f64> {
    const LOOK: Duration = Duration::from_secs(2);
    let busy = || {
        anyhow::Ok(
            machine::cpu_seconds(gateway.process().1)?
                .iter()
                .sum::<f64>(),
        )
    };
    let watch = bench.time("background work", &[gateway.process()])?;
    let start = Instant::now();
    loop {
        let (waited, before) = (start.elapsed(), busy()?);
        ensure!(waited < 5 * PATIENCE, "the gateway does not come to rest");
        tokio::time::sleep(LOOK).await;
        if busy()? - before < 0.008 * LOOK.as_secs_f64() {
            watch.stop()?;
            return Ok(waited.as_secs_f64());
        }
    }
}

/// The median seconds of the whole command.
fn trace_time(bench: &Bench, gateway: &Gateway) -> Result<f64> {
    let trace = || {
        let args = ["trace", "--correlation", STORY, "--json"];
        let start = Instant::now();
        let trace = output(&mut gateway.zone.command(&args))?;
        let seconds = start.elapsed().as_secs_f64();
        let trace: Value = serde_json::from_str(&trace)?;
        let found = trace["facts"].as_array().map_or(0, Vec::len) as u64;
        ensure!(found == STORY_FACTS, "the trace has {found} facts");
        Ok(seconds)
    };
    let watch = bench.time(&format!("{REPEATS} traces"), &[gateway.process()])?;
    let seconds: Vec<_> = (0..REPEATS).map(|_| trace()).collect::<Result<_>>()?;
    watch.stop()?;
    Ok(median(seconds))
}
