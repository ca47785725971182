//! `bsfg mqtt`: adapters between a broker and the zone.

use std::process::ExitCode;

use bsfg_connectors::mqtt::{inbound, outbound};
use tokio::signal::unix::{SignalKind, signal};

use crate::context::Context;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    direction: Direction,
}

#[derive(clap::Subcommand)]
enum Direction {
    /// Subscribe, and acknowledge each message once its fact is durable
    In(inbound::Options),
    /// Publish a consumer's facts, and confirm each once the broker has acknowledged it
    Out(outbound::Options),
}

pub async fn run(args: Args, context: &Context) -> anyhow::Result<ExitCode> {
    let gateway = context.gateway();
    let adapter = async {
        match args.direction {
            Direction::In(options) => inbound::run(options, gateway, &context.dir).await,
            Direction::Out(options) => outbound::run(options, gateway).await,
        }
    };
    // Stopping at any moment is safe: whatever was not acknowledged comes again.
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        failure = adapter => failure?,
        _ = terminate.recv() => {}
        _ = tokio::signal::ctrl_c() => {}
    }
    Ok(ExitCode::SUCCESS)
}
