//! The `postgres` output, beside `\copy` of the rows that it wrote.

use anyhow::{Result, ensure};
use bsfg_tests::postgres::Postgres;

use super::{Round, filled, print};
use crate::connector::Connector;
use crate::facts::Facts;
use crate::rows::MILLION;
use crate::server::Server;
use crate::setup::Bench;
use crate::table::amount;

pub async fn run(bench: &Bench) -> Result<()> {
    let facts = Facts::numbered(0..bench.scaled(MILLION));
    let mut rounds = Vec::new();
    for _ in bench.rounds() {
        rounds.push(round(bench, &facts).await?);
    }
    let work = format!("PostgreSQL output of {} facts", amount(facts.count()));
    print(&work, r"psql's `\copy` of the same rows", &rounds);
    Ok(())
}

async fn round(bench: &Bench, facts: &Facts) -> Result<Round> {
    let (postgres, count) = (Postgres::start(), facts.count());
    let (ours, peak) = output(bench, &postgres, facts).await?;
    must_hold(&postgres, "facts", count)?;

    postgres.sql(r"\copy facts TO 'rows'");
    postgres.sql("CREATE TABLE copied (LIKE facts INCLUDING ALL)");
    // Otherwise the copy pays for vacuuming and writing out the first table.
    postgres.sql("DROP TABLE facts");
    postgres.sql("CHECKPOINT");
    let watch = bench.time(r"\copy", &[])?;
    postgres.sql(r"\copy copied FROM 'rows'");
    let theirs = watch.stop()?;
    must_hold(&postgres, "copied", count)?;
    Ok([count as f64 / ours, count as f64 / theirs, peak])
}

/// The seconds taken, and the connector's peak memory.
async fn output(bench: &Bench, postgres: &Postgres, facts: &Facts) -> Result<(f64, f64)> {
    let (gateway, url) = (filled(bench, facts).await?, postgres.url());
    let keys = format!("kind = 'postgres'\nurl = '{url}'\ntable = 'facts'");
    let mut watch = bench.time("PostgreSQL output", &[gateway.process()])?;
    let mut connector = Connector::output(&gateway, &keys)?;
    watch.include(connector.process());
    connector.confirmed(facts.count()).await?;
    Ok((watch.stop()?, connector.peak_memory()?))
}

fn must_hold(postgres: &Postgres, table: &str, count: u64) -> Result<()> {
    let query = format!("SELECT count(*), count(DISTINCT message_id) FROM {table}");
    let found = postgres.sql(&query);
    ensure!(
        found == format!("{count}|{count}"),
        "sent {count}, but {table} has these rows and ids: {found}"
    );
    Ok(())
}
