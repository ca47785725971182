//! Batched appends to a zone in PostgreSQL, beside one in files.

use anyhow::Result;
use bsfg_tests::postgres::Postgres;

use super::{MILLION, file};
use crate::facts::Facts;
use crate::gateway::{DESTINATION, Zone};
use crate::modes;
use crate::server::{Server, check, fill, retry};
use crate::setup::Bench;
use crate::table::{Row, Target, Unit, amount, medians};

const WORKERS: &str = "SELECT pid FROM pg_stat_activity \
    WHERE usename = 'bsfg' OR backend_type IN ('walwriter', 'checkpointer')";

pub async fn run(bench: &Bench) -> Result<()> {
    let facts = Facts::numbered(0..bench.scaled(MILLION / 2));
    let mut rounds = Vec::new();
    for _ in bench.rounds() {
        rounds.push([
            rate(bench, &facts).await?,
            file::api_rate(bench, &facts).await?,
        ]);
    }
    let [postgres, files] = medians(&rounds);
    let count = amount(facts.count());
    let work = format!("Durable append to {count} facts in PostgreSQL, batches of 1,000");
    Row::new(work, Unit::FactsPerSecond, postgres)
        .beside("ours in files", files)
        .print(Target::AtLeast(1.0 / 3.0));
    Ok(())
}

async fn rate(bench: &Bench, facts: &Facts) -> Result<f64> {
    let in_flight = modes::in_flight(bench).await?;
    let postgres = Postgres::start();
    let zone = Zone::init(bench, DESTINATION, &["--postgres", &postgres.url()])?;
    let gateway = zone.start().await?;
    retry("the gateway to take over", async || gateway.count().await).await?;

    let mut processes = vec![gateway.process()];
    for pid in postgres.sql(WORKERS).lines() {
        processes.push(("postgres", pid.parse()?));
    }
    let watch = bench.time("append to PostgreSQL", &processes)?;
    fill(&gateway, facts, in_flight).await?;
    let seconds = watch.stop()?;
    check(bench, &gateway, facts.tally()).await?;
    Ok(facts.count() as f64 / seconds)
}
