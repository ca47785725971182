//! `bsfg run` making its own zone, as in a container.

use std::fs;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bsfg_base::names::CONFIG_FILE;
use bsfg_base::text::printable;
use bsfg_zone::config::Config;

use super::init::{Args, make};

#[derive(clap::Args)]
pub struct FirstStart {
    /// If the folder is empty, first make this zone in it, as `bsfg init --zone` does
    #[arg(long, value_name = "NAME", env = "BSFG_INIT_ZONE")]
    init_zone: Option<String>,
    /// As `bsfg init --listen`
    #[arg(long, value_name = "ADDR", env = "BSFG_INIT_LISTEN")]
    init_listen: Option<SocketAddr>,
    /// As `bsfg init --metrics`
    #[arg(long, value_name = "ADDR", env = "BSFG_INIT_METRICS")]
    init_metrics: Option<SocketAddr>,
    /// As `bsfg init --alerts-to`
    #[arg(
        long,
        value_name = "ZONE",
        env = "BSFG_INIT_ALERTS_TO",
        value_delimiter = ','
    )]
    init_alerts_to: Vec<String>,
}

impl FirstStart {
    /// Makes the zone unless it is there. What is left of one is never made over, and another
    /// zone's folder is not run in its place.
    pub fn prepare(self, dir: &Path) -> Result<()> {
        let Some(zone) = self.init_zone else {
            return Ok(());
        };
        if dir.join(CONFIG_FILE).exists() {
            let found = Config::load(dir)?.zone;
            ensure!(
                found == zone,
                "{} holds the zone {found:?}, and not {zone:?}; mount the right volume, or correct BSFG_INIT_ZONE",
                dir.display()
            );
            return Ok(());
        }
        let entries = match fs::read_dir(dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            entries => entries.and_then(Iterator::collect),
        };
        let entries = entries.with_context(|| format!("cannot read {}", dir.display()))?;
        let mut names = entries.iter().map(fs::DirEntry::file_name);
        if let Some(name) = names.find(|name| name != "lost+found") {
            bail!(
                "{} has {name:?} but no {CONFIG_FILE}, so it may be what is left of a zone; nothing was changed. \
                 Restore a backup, or give a new zone an empty folder",
                dir.display()
            );
        }
        let key = make(&Args {
            folder: dir.into(),
            zone: zone.clone(),
            listen: self.init_listen,
            metrics: self.init_metrics,
            alerts_to: self.init_alerts_to,
            postgres: None,
        })?;
        eprintln!("Made the zone {}. Its key is {key}.", printable(&zone));
        Ok(())
    }
}
