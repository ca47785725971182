//! One server, filled with a million facts, weighed, killed, and read back.

use std::path::Path;

use anyhow::Result;

use super::MILLION;
use crate::facts::Facts;
use crate::gateway::Gateway;
use crate::nats::{Nats, Syncing};
use crate::server::{SETTLE, Server, consume_rate, fill_rate, restart_time};
use crate::setup::Bench;
use crate::table::{Row, Target, Unit, amount, medians};
use crate::{machine, modes};

const RESTARTS: usize = 3;

pub async fn run(bench: &Bench) -> Result<()> {
    let in_flight = modes::in_flight(bench).await?;
    let (writing, nats_in_flight) = modes::nats_writing(bench).await?;
    let start_bsfg = async || Gateway::alone(bench).await;
    let start_nats = async || Nats::alone(bench, Syncing::Off, writing).await;
    let read_ahead = modes::read_ahead(bench, start_bsfg).await?;
    let nats_read_ahead = modes::read_ahead(bench, start_nats).await?;

    let facts = Facts::numbered(0..bench.scaled(MILLION));
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in bench.rounds() {
        let bsfg = start_bsfg().await?;
        let dir = bsfg.zone.dir().to_owned();
        ours.push(measure(bench, bsfg, &dir, &facts, in_flight, read_ahead).await?);
        let nats = start_nats().await?;
        let dir = nats.store.dir().to_owned();
        theirs.push(measure(bench, nats, &dir, &facts, nats_in_flight, nats_read_ahead).await?);
    }

    let count = amount(facts.count());
    let rows = [
        (
            format!("Durable append to {count} facts, batches of 1,000, {in_flight} in flight"),
            format!("NATS, syncing off, {writing}, {nats_in_flight} in flight"),
            Unit::FactsPerSecond,
            Target::AtLeast(3.5),
        ),
        (
            format!("Memory at {count} ids, anonymous"),
            "NATS".into(),
            Unit::Mib,
            Target::AtMost(0.25),
        ),
        (
            format!("Memory at {count} ids, total resident"),
            "NATS".into(),
            Unit::Mib,
            Target::AtMost(0.25),
        ),
        (
            format!("Disk for each fact, at {count}"),
            "NATS".into(),
            Unit::Bytes,
            Target::None,
        ),
        (
            format!("Ready after `kill -9` at {count} facts"),
            "NATS".into(),
            Unit::Seconds,
            Target::AtMost(0.25),
        ),
        (
            format!("Fetch and confirm, pages of 1,000, {}", reading(read_ahead)),
            format!("NATS, syncing off, {}", reading(nats_read_ahead)),
            Unit::FactsPerSecond,
            Target::AtLeast(2.0),
        ),
    ];
    let figures = medians(&ours).into_iter().zip(medians(&theirs));
    for ((work, other, unit, target), (ours, theirs)) in rows.into_iter().zip(figures) {
        let row = Row::new(work, unit, ours);
        row.beside(other, theirs).print(target);
    }
    Ok(())
}

/// One figure for each row, in their order.
async fn measure(
    bench: &Bench,
    server: impl Server,
    dir: &Path,
    facts: &Facts,
    in_flight: usize,
    read_ahead: bool,
) -> Result<[f64; 6]> {
    let mut sent = facts.tally();
    let append = fill_rate(bench, &server, facts, in_flight).await?;
    tokio::time::sleep(SETTLE).await;
    let memory = machine::memory(server.process().1)?;
    let disk = machine::disk_bytes(dir)? / facts.count() as f64;
    let (server, restart) = restart_time(bench, server, RESTARTS, &mut sent).await?;
    let fetch = consume_rate(bench, &server, sent, read_ahead).await?;
    Ok([append, memory.anonymous, memory.total, disk, restart, fetch])
}

fn reading(read_ahead: bool) -> &'static str {
    if read_ahead {
        "reading ahead"
    } else {
        "one at a time"
    }
}
