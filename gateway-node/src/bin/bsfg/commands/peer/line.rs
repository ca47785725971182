//! A peer's settings for the line that leads to it: a proxy, a cap, and what bytes cost.

use std::path::PathBuf;

use anyhow::{Context, Error, Result};
use bsfg_zone::config::{Config, Peer, Rate, proxy_address};
use itertools::Itertools;
use toml_edit::{Table, value};

use super::Setting;

#[derive(clap::Args)]
#[group(id = "line")]
pub struct Settings {
    /// Dial through this HTTP proxy, as http://HOST:PORT
    #[arg(long, value_name = "URL")]
    proxy: Option<String>,
    /// The user to give the proxy
    #[arg(long, value_name = "NAME")]
    proxy_user: Option<String>,
    /// A file with that user's password on its first line
    #[arg(long, value_name = "FILE")]
    proxy_password_file: Option<PathBuf>,
    /// The most that the link carries in each direction, such as "2 Mbit/s"
    #[arg(long, value_name = "RATE")]
    max_rate: Option<Rate>,
    /// Keep the idle link almost silent; a break is then noticed after minutes
    #[arg(long)]
    metered: bool,
    /// Whether the link may compress what it carries; by default it may
    #[arg(long, value_name = "BOOL")]
    compress: Option<bool>,
}

impl Settings {
    pub fn apply(self, peer: &mut Table) -> Result<()> {
        // Checked here, since clap would repeat a URL that has a password in it.
        let proxy = self.proxy.as_deref().map(proxy_address).transpose();
        let proxy = proxy.map_err(Error::msg)?.map(|it| format!("http://{it}"));
        let file = self.proxy_password_file.map(|file| {
            bsfg_base::text::read(&file)?;
            let file = std::path::absolute(file)?;
            anyhow::Ok(value(
                file.to_str().context("the file's name is not UTF-8")?,
            ))
        });
        for (setting, item) in [
            (Setting::Proxy, proxy.map(value)),
            (Setting::ProxyUser, self.proxy_user.map(value)),
            (Setting::ProxyPasswordFile, file.transpose()?),
            (
                Setting::MaxRate,
                self.max_rate.map(|it| value(it.to_string())),
            ),
            (Setting::Metered, self.metered.then(|| value(true))),
            (Setting::Compress, self.compress.map(value)),
        ] {
            if let Some(item) = item {
                peer[setting.key()] = item;
            }
        }
        Ok(())
    }
}

/// The transport, and whatever else is set.
pub fn describe(peer: &Peer, config: &Config) -> String {
    let parts = [
        Some(peer.transport(config).as_str().into()),
        peer.proxy.as_ref().map(|proxy| format!("through {proxy}")),
        peer.max_rate.map(|rate| format!("at most {rate}")),
        peer.metered.then(|| "metered".into()),
        (!peer.compress).then(|| "not compressed".into()),
    ];
    parts.into_iter().flatten().join(", ")
}
