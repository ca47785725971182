//! Connectors draining a backlog, each beside the far end's own tool.

mod bridge;
mod mqtt;
mod postgres;

use anyhow::Result;

use crate::facts::Facts;
use crate::gateway::Gateway;
use crate::modes;
use crate::server::fill;
use crate::setup::Bench;
use crate::table::{Row, Target, Unit, medians};

/// Our rate, the other's rate, and the connector's peak memory.
type Round = [f64; 3];

pub async fn run(bench: &Bench) -> Result<()> {
    postgres::run(bench).await?;
    mqtt::run(bench).await?;
    bridge::run(bench).await
}

/// A new zone that holds `facts`.
async fn filled(bench: &Bench, facts: &Facts) -> Result<Gateway> {
    let in_flight = modes::in_flight(bench).await?;
    let gateway = Gateway::alone(bench).await?;
    fill(&gateway, facts, in_flight).await?;
    Ok(gateway)
}

fn print(work: &str, other: &str, rounds: &[Round]) {
    let [ours, theirs, peak] = medians(rounds);
    Row::new(work, Unit::FactsPerSecond, ours)
        .beside(other, theirs)
        .print(Target::AtLeast(0.5));
    Row::new(format!("{work}, peak memory"), Unit::Mib, peak).print(Target::AtMost(32.0));
}
