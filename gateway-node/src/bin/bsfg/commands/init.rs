//! `bsfg init`: a new zone's folder.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context as _, Result, anyhow, ensure};
use bsfg_base::names::CONFIG_FILE;
use bsfg_base::os::files::{make_folder, make_folder_with_mode, sync_name, write_durably};
use bsfg_base::text::printable;
use bsfg_base::tls::identity::{CURRENT, Fingerprint};
use bsfg_zone::config::{Config, template};

use crate::context::Context;

#[derive(clap::Args)]
pub struct Args {
    /// The folder to make
    #[arg(value_name = "DIR")]
    pub folder: PathBuf,
    /// The name that facts for this zone are addressed to
    #[arg(long, value_name = "NAME")]
    pub zone: String,
    /// Let peers dial this zone at IP:PORT; without it, the zone opens no port
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<SocketAddr>,
    /// Serve /metrics, /healthz and /readyz at IP:PORT
    #[arg(long, value_name = "ADDR")]
    pub metrics: Option<SocketAddr>,
    /// Send this zone's alerts to ZONE too, in the audit stream; repeatable
    #[arg(long, value_name = "ZONE")]
    pub alerts_to: Vec<String>,
    /// Keep the zone in this PostgreSQL database, and not in files
    #[arg(long, value_name = "URL")]
    pub postgres: Option<String>,
}

pub async fn run(args: Args, _: &Context) -> Result<ExitCode> {
    let key = make(&args)?;
    eprintln!(
        "Made the zone {} in {dir}. Give {dir}/zone.crt to its peers, and start it with `bsfg run --dir {dir}`.",
        printable(&args.zone),
        dir = args.folder.display(),
    );
    eprintln!("Its key is {key}, which `bsfg peer add` must print at each peer.");
    Ok(ExitCode::SUCCESS)
}

/// Gives the new zone's key.
pub fn make(args: &Args) -> Result<Fingerprint> {
    if let Some(url) = &args.postgres {
        bsfg_store::postgres::check_url(url)?;
    }
    let dir = &args.folder;
    let text = template::render(
        &args.zone,
        args.listen,
        args.metrics,
        &args.alerts_to,
        args.postgres.as_deref(),
    );
    let config = Config::parse(dir, &text).map_err(|mistake| anyhow!(mistake.reason))?;
    let path = dir.join(CONFIG_FILE);
    ensure!(
        !path.exists(),
        "{} already holds a zone; nothing was changed",
        dir.display()
    );

    make_folder(dir).with_context(|| format!("cannot make {}", dir.display()))?;
    make_folder_with_mode(&config.data_dir(), 0o700)
        .with_context(|| format!("cannot write in {} as this user", dir.display()))?;
    bsfg_base::tls::identity::generate(dir, &args.zone)?;
    // Last, since it is what makes the folder a zone.
    write_durably(&path, text.as_bytes(), 0o644)
        .and_then(|()| sync_name(dir))
        .with_context(|| format!("cannot write {}", path.display()))?;
    Fingerprint::read(&dir.join(CURRENT.certificate))
}
