//! The commands that set a site up, and show whether it works.

mod config;
mod reload;
mod stream;

use std::process::ExitCode;

use anyhow::Result;

use crate::context::Context;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add, list or change streams
    Stream(stream::Args),
    /// Check bsfg.toml
    Config(config::Args),
    /// Put an edited bsfg.toml in force
    Reload(reload::Args),
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<ExitCode> {
        match self {
            Self::Stream(args) => stream::run(args, context).await,
            Self::Config(args) => config::run(args, context).await,
            Self::Reload(args) => reload::run(args, context).await,
        }
    }
}
