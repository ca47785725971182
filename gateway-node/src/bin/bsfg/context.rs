//! Which zone a command is about, and how to reach it.

use std::path::PathBuf;

use anyhow::Result;
use bsfg_client::{Client, Gateway, Remote};
#[cfg(unix)]
use bsfg_zone::config::Config;
use clap::ArgMatches;
use clap::parser::ValueSource;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Which zone")]
pub struct Context {
    /// The zone's folder
    #[arg(long, global = true, env = "BSFG_DIR", default_value = ".")]
    pub dir: PathBuf,
    /// Use the gateway at HOST:PORT, not the one in --dir; repeat it for standbys
    #[arg(
        long,
        value_name = "ADDR",
        global = true,
        env = "BSFG_REMOTE",
        value_delimiter = ','
    )]
    pub remote: Vec<String>,
    /// What `bsfg client add` issued, for --remote
    #[arg(long, value_name = "FILE", global = true, env = "BSFG_CREDENTIALS")]
    credentials: Option<PathBuf>,
}

impl Context {
    /// A `--dir` that is typed beats a `BSFG_REMOTE` that is only in the environment. On Windows it
    /// cannot mean a gateway.
    pub fn prefer_flags(&mut self, given: &ArgMatches) {
        if cfg!(unix)
            && given.value_source("dir") == Some(ValueSource::CommandLine)
            && given.value_source("remote") == Some(ValueSource::EnvVariable)
        {
            self.remote.clear();
        }
    }

    /// The zone's folder, for a command that cannot work through the API.
    #[cfg(unix)]
    pub fn local_dir(&self) -> Result<&std::path::Path> {
        anyhow::ensure!(
            self.remote.is_empty(),
            "this command works on the zone's folder; run it on the gateway, without --remote"
        );
        Ok(&self.dir)
    }

    pub fn remote(&self) -> Remote {
        Remote {
            addresses: self.remote.clone(),
            credentials: self.credentials.clone(),
        }
    }

    #[cfg(unix)]
    pub fn config(&self) -> Result<Config> {
        Ok(Config::load(self.local_dir()?)?)
    }

    /// The gateway, for a command that outlasts its restarts.
    pub fn gateway(&self) -> Gateway {
        Gateway::at(self.dir.clone(), self.remote())
    }

    /// Connects to the gateway. A local one that is stopped gives [`bsfg_client::NotRunning`].
    pub async fn connect(&self) -> Result<Client> {
        bsfg_client::connect(&self.dir, &self.remote()).await
    }
}
