//! `bsfg demo`: a small site on loopback, and one batch's way through it.

mod cable;
mod device;
mod forgery;
mod site;
mod story;
mod zone;

use std::process::ExitCode;

use anyhow::{Context as _, Result};
use bsfg_base::os::stop;

use self::site::Site;
use crate::context::Context;

#[derive(clap::Args)]
pub struct Args {
    /// Leave the zones running afterwards, until Ctrl-C
    #[arg(long)]
    keep: bool,
}

pub async fn run(args: Args, _: &Context) -> Result<ExitCode> {
    let folder = tempfile::Builder::new().prefix("bsfg-demo-").tempdir()?;
    let mut stop = Box::pin(stop::requested()?);
    let mut site = Site::start(folder.path())
        .await
        .context("cannot set up the demo's zones")?;
    let outcome = tokio::select! {
        outcome = story::tell(&mut site, args.keep) => outcome.map(|()| ExitCode::SUCCESS),
        () = &mut stop => Ok(ExitCode::FAILURE),
    };
    if args.keep && matches!(outcome, Ok(ExitCode::SUCCESS)) {
        stop.await;
    }
    // Before the folder is removed from under them.
    site.stop().await;
    outcome
}
