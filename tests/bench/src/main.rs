//! Runs BSFG and NATS JetStream in turn, and prints the table of `docs/internals/performance.md`.

mod connector;
mod facts;
mod gateway;
mod http1;
mod machine;
mod modes;
mod mqtt;
mod nats;
mod rows;
mod server;
mod setup;
mod table;

use std::process::ExitCode;
use std::time::Instant;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use rows::Group;
use setup::{Bench, Options};

// One thread, so that the clients leave the other cores to the servers.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    let bench = Bench::new(Options::parse())?;
    // Returning, unlike dying of the signal, stops the servers and removes their data.
    tokio::select! {
        biased;
        _ = tokio::signal::ctrl_c() => Ok(ExitCode::FAILURE),
        code = run(&bench) => code,
    }
}

async fn run(bench: &Bench) -> Result<ExitCode> {
    let start = Instant::now();
    println!("{}\n", bench.describe()?);
    table::print_heading();
    let groups = match bench.options.rows.as_slice() {
        [] => Group::value_variants(),
        chosen => chosen,
    };
    let mut code = ExitCode::SUCCESS;
    for group in groups {
        if let Err(error) = group.run(bench).await {
            table::print_failure(&format!("{group:?}"));
            eprintln!("{group:?} failed: {error:#}");
            code = ExitCode::FAILURE;
        }
    }
    println!("\nThe run took {} s.", start.elapsed().as_secs());
    Ok(code)
}
