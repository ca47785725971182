//! `bsfg verify`: checking everything that a zone has stored.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use bsfg_base::text::printable;
use bsfg_store::verify::Head;
use bsfg_store::{self as store, Access, STATE};
use bsfg_zone::verify::{Verdict, verify};

use crate::context::Context;
use crate::output::byte_progress;

/// Prints each log's head, one a line, and exits 1 on damage. The gateway may be running or not.
/// Keep heads somewhere else: only against those does the chain show tampering.
#[derive(clap::Args)]
pub struct Args {
    /// A head printed earlier, which must still be in its log's history
    #[arg(long = "head", value_name = "HEAD", num_args = 1..)]
    heads: Vec<Head>,
}

pub async fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let config = context.config()?;
    tokio::task::block_in_place(|| {
        let backend = config.location().open(Access::Read)?;
        store::ensure_whole(&*backend)?;
        let bar = byte_progress(None);
        let Verdict {
            facts,
            heads,
            mut faults,
        } = verify(&*backend, &args.heads, &|bytes| bar.inc(bytes))?;
        if faults.is_empty() && backend.medium(STATE).segments()?.is_empty() {
            faults
                .push("the zone has no stored state: it has never run, or its data is gone".into());
        }
        bar.finish_and_clear();

        heads
            .iter()
            .try_for_each(|head| writeln!(io::stdout(), "{head}"))?;
        faults
            .iter()
            .for_each(|fault| eprintln!("{}", printable(fault)));
        eprintln!("{facts} facts checked, {} faults", faults.len());
        Ok(if faults.is_empty() {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    })
}
