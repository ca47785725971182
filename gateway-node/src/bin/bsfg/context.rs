//! Which zone a command is about, and how to reach it.

use std::path::PathBuf;

use anyhow::Result;
use bsfg_client::{Client, Gateway, Remote};
use bsfg_zone::config::Config;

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
    /// The zone's folder, for a command that cannot work through the API.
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
