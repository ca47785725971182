//! `bsfg restore`: bringing a zone back from a backup.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use bsfg_base::text::printable;
use bsfg_base::tls::identity::{CURRENT, Fingerprint};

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
    let key_in = |folder: &Path| Fingerprint::read(&folder.join(CURRENT.certificate)).ok();
    if key_in(&args.backup).is_some_and(|saved| Some(saved) != key_in(dir)) {
        eprintln!(
            "warning: the folder keeps its own key, which is not the backup's, and its own bsfg.toml. \
             Peers that know only the backup's key will refuse it. To have the backup's key and \
             peers, restore into an empty folder"
        );
    }
    Ok(ExitCode::SUCCESS)
}
