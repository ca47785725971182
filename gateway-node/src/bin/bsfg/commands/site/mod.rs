//! The commands that set a site up, and show whether it works.

mod reload;

use std::process::ExitCode;

use anyhow::Result;

use crate::context::Context;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Put an edited bsfg.toml in force
    Reload(reload::Args),
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        match self {
            Self::Reload(args) => reload::run(args, context).await,
        }
    }
}
