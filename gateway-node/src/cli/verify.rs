//! `bsfg verify`: checking everything that a zone has stored.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;

use super::Context;
use super::output::{byte_progress, printable};
use crate::artifact;
use crate::store::verify::{Head, verify};
use crate::store::{self, ARTIFACTS, Access, LOGS, STATE};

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
        let backend = store::open(&config, Access::Read)?;
        store::ensure_whole(&*backend)?;
        let (names, bar) = (backend.names()?, byte_progress(None));
        let progress = |bytes| bar.inc(bytes);
        let absent = args
            .heads
            .iter()
            .filter(|head| !names.contains(&head.medium));
        let mut faults: Vec<_> = absent
            .map(|head| format!("{}: there is no such log", head.medium))
            .collect();
        if names.iter().all(|name| name != STATE) {
            faults
                .push("the zone has no stored state: it has never run, or its data is gone".into());
        }
        let (mut facts, mut heads) = (0, Vec::new());
        for name in names.iter().filter(|name| !name.starts_with(ARTIFACTS)) {
            let report = verify(name, &backend.medium(name), &args.heads, &progress)?;
            faults.extend(report.faults.iter().map(|fault| format!("{name}: {fault}")));
            if name.starts_with(LOGS) {
                facts += report.records;
                heads.extend(report.head);
            }
        }
        faults.extend(artifact::verify(&*backend, &progress)?);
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
