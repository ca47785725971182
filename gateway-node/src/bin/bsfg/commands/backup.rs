//! `bsfg backup`: copying a zone.

use std::path::PathBuf;
use std::process::ExitCode;

use bsfg_base::text::printable;

use crate::context::Context;
use crate::output::byte_progress;

/// The copy holds the zone's keys, so guard it as you do the zone.
#[derive(clap::Args)]
pub struct Args {
    /// A new or empty folder
    to: PathBuf,
}

pub async fn run(args: Args, context: &Context) -> anyhow::Result<ExitCode> {
    let (config, bar) = (context.config()?, byte_progress(None));
    let faults = tokio::task::block_in_place(|| {
        bsfg_zone::backup::back_up(&config, &args.to, &|bytes| bar.inc(bytes))
    })?;
    bar.finish_and_clear();
    if !faults.is_empty() {
        eprintln!("warning: the zone is damaged, so restoring this backup will need --force");
        (faults.iter()).for_each(|fault| eprintln!("warning: {}", printable(fault)));
    }
    eprintln!(
        "backed up {} to {}",
        bytesize::ByteSize(bar.position()),
        args.to.display()
    );
    Ok(ExitCode::SUCCESS)
}
