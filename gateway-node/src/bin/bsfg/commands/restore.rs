//! `bsfg restore`: bringing a zone back from a backup.

use std::path::PathBuf;
use std::process::ExitCode;

use bsfg_base::text::printable;

use crate::context::Context;
use crate::output::byte_progress;

/// The zone's folder may be new. If it has a bsfg.toml and keys, those stay, and the data goes
/// where that file says: this is also how a zone moves between files and PostgreSQL.
#[derive(clap::Args)]
pub struct Args {
    /// A folder that `bsfg backup` made
    backup: PathBuf,
    /// Even if the zone holds unconfirmed facts, or the backup is damaged
    #[arg(long)]
    force: bool,
}

pub async fn run(args: Args, context: &Context) -> anyhow::Result<ExitCode> {
    let (dir, bar) = (context.local_dir()?, byte_progress(None));
    let by = bsfg_base::os::own_user_name().await;
    let faults = tokio::task::block_in_place(|| {
        bsfg_zone::backup::restore(&args.backup, dir, (args.force, &by), &|bytes| {
            bar.inc(bytes)
        })
    })?;
    bar.finish_and_clear();
    faults
        .iter()
        .for_each(|fault| eprintln!("warning: {}", printable(fault)));
    eprintln!(
        "restored {} to {}",
        bytesize::ByteSize(bar.position()),
        dir.display()
    );
    Ok(ExitCode::SUCCESS)
}
