//! `bsfg peer`: the neighbouring gateways in `bsfg.toml`.

mod behind;
pub mod certificate;
mod line;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context as _, Result, ensure};
use bsfg_base::tls::identity::Fingerprint;
use bsfg_zone::config::Config;
use bsfg_zone::config::edit::{Edit, strings};
use toml_edit::{Table, value};

pub use self::behind::refuse_patterns;
pub use self::certificate::Certificate;
use super::change;
use crate::context::Context;
use crate::output::table;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Trust another zone's gateway; it must add this one too
    Add {
        /// The peer's zone
        name: String,
        #[command(flatten)]
        settings: Settings,
        /// Go ahead even if the certificate seems to be another zone's, or waiting facts lose their route
        #[arg(long)]
        force: bool,
    },
    /// List the peers
    List,
    /// Replace those of a peer's settings that are given
    Set {
        name: String,
        #[command(flatten)]
        settings: Settings,
        #[command(flatten)]
        amendment: behind::Amendment,
        /// Take a setting away
        #[arg(long, value_name = "SETTING")]
        unset: Vec<Setting>,
        /// Go ahead even if a list drops a zone, the certificate seems to be another zone's, or
        /// waiting facts lose their route
        #[arg(long)]
        force: bool,
    },
    /// Stop trusting a peer, and cut it off
    Remove {
        name: String,
        /// Go ahead even if waiting facts lose their route
        #[arg(long)]
        force: bool,
    },
}

#[derive(clap::Args)]
struct Settings {
    /// The peer's zone.crt, whose key is pinned; give two while it rotates its key
    #[arg(long, value_name = "FILE")]
    cert: Vec<PathBuf>,
    /// Know the peer by this name under the site's CA
    #[arg(long, value_name = "DNS_NAME")]
    expected_name: Option<String>,
    /// Dial the peer at HOST:PORT; repeat it for standbys. Without it, the peer dials us
    #[arg(long, value_name = "ADDR")]
    dial: Vec<String>,
    /// A zone that is reached through this peer; repeatable
    #[arg(long, value_name = "ZONE")]
    behind: Vec<String>,
    /// Pass this peer's facts on only to this zone; repeatable
    #[arg(long, value_name = "ZONE")]
    may_send_to: Vec<String>,
    /// Exchange only this stream; repeatable
    #[arg(long)]
    stream: Vec<String>,
    /// How to dial this peer; auto is QUIC, or TCP while QUIC does not get through
    #[arg(long, value_parser = ["auto", "quic", "tcp"])]
    transport: Option<String>,
    #[command(flatten)]
    line: line::Settings,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Setting {
    Cert,
    ExpectedName,
    Dial,
    Behind,
    MaySendTo,
    Stream,
    Transport,
    Proxy,
    ProxyUser,
    ProxyPasswordFile,
    MaxRate,
    Metered,
    Compress,
}

impl Setting {
    fn key(self) -> &'static str {
        match self {
            Self::Cert => "certs",
            Self::ExpectedName => "expected_name",
            Self::Dial => "dial",
            Self::Behind => "behind",
            Self::MaySendTo => "may_send_to",
            Self::Stream => "streams",
            Self::Transport => "transport",
            Self::Proxy => "proxy",
            Self::ProxyUser => "proxy_user",
            Self::ProxyPasswordFile => "proxy_password_file",
            Self::MaxRate => "max_rate",
            Self::Metered => "metered",
            Self::Compress => "compress",
        }
    }
}

pub async fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let dir = context.local_dir()?;
    let (edit, force, note, keys) = match args.action {
        Action::List => return list(&context.config()?),
        Action::Add {
            name,
            settings,
            force,
        } => {
            let mut edit = Edit::begin(dir)?;
            ensure!(
                edit.before.peer(&name).is_none(),
                "{name:?} is already a peer; change it with `bsfg peer set`"
            );
            let identified = !settings.cert.is_empty() || settings.expected_name.is_some();
            ensure!(
                identified,
                "give --cert with a copy of the peer's zone.crt, or --expected-name"
            );
            let mut peer = Table::new();
            peer["name"] = value(&name);
            let keys = settings.apply(&mut peer, &name, &edit.before, force)?;
            edit.push("peers", peer);
            (edit, force, format!("added the peer {name}"), keys)
        }
        Action::Set {
            name,
            settings,
            amendment,
            unset,
            force,
        } => {
            let mut edit = Edit::begin(dir)?;
            let before = edit.before.clone();
            let index = find(&before, &name)?;
            let peer = edit
                .tables("peers")
                .get_mut(index)
                .expect("a table for each peer");
            for setting in unset {
                peer.remove(setting.key());
                if let Setting::Proxy = setting {
                    peer.remove(Setting::ProxyUser.key());
                    peer.remove(Setting::ProxyPasswordFile.key());
                }
            }
            amendment.apply(peer, &before.peers[index])?;
            let keys = settings.apply(peer, &name, &before, force)?;
            (edit, force, format!("changed the peer {name}"), keys)
        }
        Action::Remove { name, force } => {
            let mut edit = Edit::begin(dir)?;
            edit.remove("peers", find(&edit.before, &name)?);
            (edit, force, format!("removed the peer {name}"), Vec::new())
        }
    };
    change::commit_and_tell(edit, force, &note).await?;
    for key in keys {
        eprintln!("Its key is {key}; compare that with `bsfg key show` in its zone.");
    }
    Ok(ExitCode::SUCCESS)
}

fn find(config: &Config, name: &str) -> Result<usize> {
    let index = config.peers.iter().position(|peer| peer.name == name);
    index.with_context(|| format!("there is no peer {name:?}; see `bsfg peer list`"))
}

impl Settings {
    /// Writes the settings into the table of the peer `name`, and gives the keys that they pin.
    fn apply(
        self,
        peer: &mut Table,
        name: &str,
        config: &Config,
        force: bool,
    ) -> Result<Vec<Fingerprint>> {
        let listed = config.peer(name).map_or(&[][..], |peer| &peer.behind);
        refuse_patterns(&self.behind, listed)?;
        refuse_patterns(&self.may_send_to, &[])?;
        if !force {
            let allowed = config.peer(name).map(|peer| peer.may_send_to.listed());
            behind::refuse_drops("behind", &self.behind, listed)?;
            behind::refuse_drops(
                "may-send-to",
                &self.may_send_to,
                allowed.unwrap_or_default(),
            )?;
        }
        let accept = |path: &PathBuf| Certificate::accept(path, config, name, force);
        let certs = self.cert.iter().map(accept).collect::<Result<Vec<_>>>()?;
        let kept = certs.iter().map(|cert| cert.keep(&config.dir));
        for (setting, list) in [
            (Setting::Cert, kept.collect::<Result<_>>()?),
            (Setting::Dial, self.dial),
            (Setting::Behind, self.behind),
            (Setting::MaySendTo, self.may_send_to),
            (Setting::Stream, self.stream),
        ] {
            if !list.is_empty() {
                peer[setting.key()] = strings(list);
            }
        }
        if let Some(name) = self.expected_name {
            peer[Setting::ExpectedName.key()] = value(name);
        }
        if let Some(transport) = self.transport {
            peer[Setting::Transport.key()] = value(transport);
        }
        self.line.apply(peer)?;
        Ok(certs.iter().map(|cert| cert.key).collect())
    }
}

fn list(config: &Config) -> Result<ExitCode> {
    let or = |list: &[String], otherwise: &str| match list {
        [] => otherwise.to_owned(),
        list => list.join(", "),
    };
    let rows = config.peers.iter().map(|peer| {
        let certs = peer
            .certs
            .iter()
            .map(|cert| cert.strip_prefix(&config.dir).unwrap_or(cert));
        let certs = certs.map(|cert| cert.display().to_string());
        [
            peer.name.clone(),
            or(&peer.dial, "(dials us)"),
            line::describe(peer, config),
            or(&peer.behind, "-"),
            peer.streams
                .0
                .as_ref()
                .map_or("all".to_owned(), |streams| or(streams, "none")),
            certs
                .chain(peer.expected_name.clone())
                .collect::<Vec<_>>()
                .join(", "),
        ]
    });
    table(
        ["PEER", "DIAL", "TRANSPORT", "BEHIND", "STREAMS", "KNOWN BY"],
        rows,
    )?;
    Ok(ExitCode::SUCCESS)
}
