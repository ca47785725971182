//! `bsfg completions`: a completion script for a shell.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::Shell;

use super::Cli;
use crate::context::Context;

#[derive(clap::Args)]
pub struct Args {
    shell: Shell,
}

pub async fn run(args: Args, _: &Context) -> anyhow::Result<ExitCode> {
    // The generator panics if it cannot write, as it could not to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "bsfg", &mut script);
    io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}
