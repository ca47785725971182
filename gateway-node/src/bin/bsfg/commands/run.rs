//! `bsfg run`: the process around a gateway.

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use bsfg_gateway::service;
use bsfg_zone::config::LogFormat;
use rustix::fs::Mode;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit, umask};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

use super::first_start::FirstStart;
use crate::context::Context;

/// quinn warns of each datagram that it cannot send, and links report their own state.
const DEFAULT_FILTER: &str = "warn,bsfg=info,quinn_udp=error";

/// SIGTERM or Ctrl-C stops it cleanly, and SIGHUP reads bsfg.toml again. It logs to standard
/// error; BSFG_LOG=debug says more.
#[derive(clap::Args)]
pub struct Args {
    /// Start an empty zone if the data of one that has run before is gone, since that was meant
    #[arg(long)]
    wiped: bool,
    #[command(flatten)]
    first_start: FirstStart,
}

pub async fn run(args: Args, context: &Context) -> anyhow::Result<ExitCode> {
    args.first_start.prepare(context.local_dir()?)?;
    let config = context.config()?;
    start_logging(config.log_format);
    // Nobody else may write what the gateway makes, whatever umask it was started under.
    let others_write = Mode::WGRP | Mode::WOTH;
    umask(umask(others_write) | others_write);
    if args.wiped {
        tracing::warn!(
            "with --wiped, missing data passes for a wipe; leave it out of the next start"
        );
    }
    // Each log keeps a few files open, and a zone may have hundreds of logs.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: files.maximum,
            ..files
        },
    );

    let stop = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signals, stop) = (signal(kind)?, stop.clone());
        tokio::spawn(async move {
            signals.recv().await;
            stop.cancel();
        });
    }
    let check = |table: &str| bsfg_connectors::configured(table, None).map(drop);
    service::run(config, args.wiped, check, stop).await?;
    Ok(ExitCode::SUCCESS)
}

fn start_logging(format: LogFormat) {
    let filter = EnvFilter::try_from_env("BSFG_LOG").unwrap_or_else(|_| DEFAULT_FILTER.into());
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_writer(io::stderr);
    // A full disk under standard error must not stop the zone.
    let logs = logs.log_internal_errors(false);
    match format {
        LogFormat::Text => logs.with_ansi(io::stderr().is_terminal()).init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
}
