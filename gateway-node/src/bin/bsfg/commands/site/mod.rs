//! The commands that set a site up, and show whether it works.

#[cfg(unix)]
mod config;
mod hold;
mod ping;
mod reload;
#[cfg(unix)]
mod stream;

use std::process::ExitCode;

use anyhow::Result;

#[cfg(windows)]
use super::{linux_only as config, linux_only as stream};
use crate::context::Context;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Ask each zone on the way what it would do with a fact, without sending one
    Ping(ping::Args),
    /// List or discard the flows that wait here because the next zone cannot take them
    Hold(hold::Args),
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
            Self::Ping(args) => ping::run(args, context).await,
            Self::Hold(args) => hold::run(args, context).await,
            Self::Stream(args) => stream::run(args, context).await,
            Self::Config(args) => config::run(args, context).await,
            Self::Reload(args) => reload::run(args, context).await,
        }
    }
}
