//! `bsfg append` of a file, beside the same facts through the batch API.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;

use super::MILLION;
use crate::facts::Facts;
use crate::gateway::{DESTINATION, Gateway, PREDICATE};
use crate::machine::output;
use crate::modes;
use crate::server::{Server, check, fill_rate};
use crate::setup::Bench;
use crate::table::{Row, Target, Unit, amount, medians};

pub async fn run(bench: &Bench) -> Result<()> {
    let facts = Facts::numbered(0..bench.scaled(MILLION));
    let folder = bench.folder()?;
    let path = folder.path().join("facts.jsonl");
    write_lines(&path, &facts)?;

    let mut rounds = Vec::new();
    for _ in bench.rounds() {
        rounds.push([
            command_rate(bench, &path, &facts).await?,
            api_rate(bench, &facts).await?,
        ]);
    }
    let [command, api] = medians(&rounds);
    let work = format!("`bsfg append` of a file of {} lines", amount(facts.count()));
    Row::new(work, Unit::FactsPerSecond, command)
        .beside("our batch API", api)
        .print(Target::AtLeast(0.7));
    Ok(())
}

/// Batched appends to a new zone in files.
pub async fn api_rate(bench: &Bench, facts: &Facts) -> Result<f64> {
    let in_flight = modes::in_flight(bench).await?;
    let gateway = Gateway::alone(bench).await?;
    let rate = fill_rate(bench, &gateway, facts, in_flight).await?;
    check(bench, &gateway, facts.tally()).await?;
    Ok(rate)
}

async fn command_rate(bench: &Bench, path: &Path, facts: &Facts) -> Result<f64> {
    let gateway = Gateway::alone(bench).await?;
    let watch = bench.time("bsfg append", &[gateway.process()])?;
    output(gateway.zone.command(&["append"]).arg(path))?;
    let seconds = watch.stop()?;
    check(bench, &gateway, facts.tally()).await?;
    Ok(facts.count() as f64 / seconds)
}

fn write_lines(path: &Path, facts: &Facts) -> Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    for fact in facts.iter() {
        let (id, subject, object) = (fact.id(), fact.subject(), fact.object());
        writeln!(
            file,
            r#"{{"message_id":"{id}","to_zone":"{DESTINATION}","subject":"{subject}","predicate":"{PREDICATE}","object":{object}}}"#
        )?;
    }
    Ok(file.flush()?)
}
