//! `bsfg config check`: finding the mistakes in `bsfg.toml` before a gateway does.

use std::process::ExitCode;

use anyhow::{Context as _, Result};
use bsfg_base::text::printable;
use bsfg_gateway::device::key;
use bsfg_gateway::service::network;
use bsfg_zone::config::Config;

use crate::commands::peer::{Certificate, refuse_patterns};
use crate::context::Context;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Check bsfg.toml and the keys and certificates that it names; it changes nothing
    Check,
}

pub async fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let Action::Check = args.action;
    let config = context.config()?;
    network::settings(&config).await?;
    bsfg_zone::Keyring::read(&config)?;
    for device in &config.devices {
        (key::read(&device.key_file).await).with_context(|| format!("device {:?}", device.name))?;
    }
    if let Some(postgres) = &config.postgres {
        bsfg_store::postgres::check_url(&postgres.url)?;
    }
    for (connector, is_output) in config.connectors() {
        bsfg_connectors::configured(&connector.to_toml(is_output), None)?;
    }
    for warning in warnings(&config)? {
        eprintln!("warning: {}", printable(&warning));
    }
    eprintln!("bsfg.toml is valid");
    Ok(ExitCode::SUCCESS)
}

/// What a gateway accepts, but `bsfg peer` would have questioned.
fn warnings(config: &Config) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    for peer in &config.peers {
        for path in &peer.certs {
            let doubt = Certificate::read(path)?.doubt(config, &peer.name);
            warnings.extend(doubt.map(|doubt| format!("{} {doubt}", path.display())));
        }
        let pattern = refuse_patterns(&peer.behind, &[]).err();
        warnings.extend(pattern.map(|error| format!("behind {:?}, {error}", peer.name)));
    }
    Ok(warnings)
}
