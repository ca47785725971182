//! What stands on Windows for each command that works on a zone's folder.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use clap::CommandFactory;

use super::Cli;
use crate::context::Context;

#[derive(clap::Args)]
#[command(hide = true, disable_help_flag = true)]
pub struct Args {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    _whatever: Vec<OsString>,
}

pub async fn run(_: Args, _: &Context) -> Result<ExitCode> {
    Err(refusal())
}

pub mod evidence {
    pub use super::{Args as Sign, Args as Trust};
    use super::{Context, Result, refusal};

    pub async fn sign(_: Sign, _: &Context) -> Result<()> {
        Err(refusal())
    }

    pub use self::sign as trust;
}

fn refusal() -> anyhow::Error {
    let (given, mut command) = (Cli::command().get_matches(), String::from("bsfg"));
    let mut level = &given;
    while let Some((name, below)) = level.subcommand() {
        (command, level) = (format!("{command} {name}"), below);
    }
    anyhow!(
        "`{command}` needs a zone's folder, and the gateway does not run on Windows; run it on the gateway's Linux machine"
    )
}
