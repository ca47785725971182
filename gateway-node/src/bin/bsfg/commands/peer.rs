//! `bsfg peer`: the neighbouring gateways in `bsfg.toml`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, Result, ensure};
use bsfg_base::os::files::{make_folder, write_durably};
use bsfg_base::text::printable;
use bsfg_base::tls::identity;
use bsfg_zone::config::Config;
use bsfg_zone::config::edit::{Edit, strings};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use sha2::{Digest, Sha256};
use toml_edit::{Table, value};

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
    },
    /// List the peers
    List,
    /// Replace those of a peer's settings that are given
    Set {
        name: String,
        #[command(flatten)]
        settings: Settings,
        /// Take a setting away
        #[arg(long, value_name = "SETTING")]
        unset: Vec<Setting>,
        /// Go ahead even if waiting facts lose their route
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
    /// Exchange only this stream; repeatable
    #[arg(long)]
    stream: Vec<String>,
    /// How to dial this peer; auto is QUIC, or TCP while QUIC does not get through
    #[arg(long, value_parser = ["auto", "quic", "tcp"])]
    transport: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Setting {
    Cert,
    ExpectedName,
    Dial,
    Behind,
    Stream,
    Transport,
}

impl Setting {
    fn key(self) -> &'static str {
        match self {
            Self::Cert => "certs",
            Self::ExpectedName => "expected_name",
            Self::Dial => "dial",
            Self::Behind => "behind",
            Self::Stream => "streams",
            Self::Transport => "transport",
        }
    }
}

pub async fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let dir = context.local_dir()?;
    let (edit, force, note) = match args.action {
        Action::List => return list(&context.config()?),
        Action::Add { name, settings } => {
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
            settings.apply(&mut peer, dir)?;
            edit.push("peers", peer);
            (edit, false, format!("added the peer {name}"))
        }
        Action::Set {
            name,
            settings,
            unset,
            force,
        } => {
            let mut edit = Edit::begin(dir)?;
            let index = find(&edit.before, &name)?;
            let peer = edit
                .tables("peers")
                .get_mut(index)
                .expect("a table for each peer");
            for setting in unset {
                peer.remove(setting.key());
            }
            settings.apply(peer, dir)?;
            (edit, force, format!("changed the peer {name}"))
        }
        Action::Remove { name, force } => {
            let mut edit = Edit::begin(dir)?;
            edit.remove("peers", find(&edit.before, &name)?);
            (edit, force, format!("removed the peer {name}"))
        }
    };
    let zone = edit.before.zone.clone();
    change::commit(edit, force, &note).await?;
    eprintln!("{}", printable(&format!("{zone}: {note}")));
    Ok(ExitCode::SUCCESS)
}

fn find(config: &Config, name: &str) -> Result<usize> {
    let index = config.peers.iter().position(|peer| peer.name == name);
    index.with_context(|| format!("there is no peer {name:?}; see `bsfg peer list`"))
}

impl Settings {
    fn apply(self, peer: &mut Table, dir: &Path) -> Result<()> {
        let certs = self.cert.iter().map(|cert| keep_certificate(cert, dir));
        for (setting, list) in [
            (Setting::Cert, certs.collect::<Result<_>>()?),
            (Setting::Dial, self.dial),
            (Setting::Behind, self.behind),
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
        Ok(())
    }
}

/// Copies a certificate into the zone's folder, under a name made from its content.
fn keep_certificate(source: &Path, dir: &Path) -> Result<String> {
    let file =
        fs::File::open(source).with_context(|| format!("cannot read {}", source.display()))?;
    let certificate = CertificateDer::from_pem_reader(bsfg_base::text::decoded(file))
        .ok()
        .filter(|der| rustls::server::ParsedCertificate::try_from(der).is_ok())
        .with_context(|| {
            format!(
                "{} is not a PEM certificate; give the peer's zone.crt",
                source.display()
            )
        })?;
    let own = CertificateDer::from_pem_file(dir.join("zone.crt"));
    ensure!(
        own.ok().as_ref() != Some(&certificate),
        "{} is this zone's own certificate; give the peer's zone.crt",
        source.display()
    );

    // Written anew, so that a private key in the same file is left behind.
    let pem = identity::to_pem(&certificate);
    let name = format!(
        "peers/{}.crt",
        hex::encode(&Sha256::digest(&certificate)[..8])
    );
    make_folder(&dir.join("peers"))
        .and_then(|()| write_durably(&dir.join(&name), pem.as_bytes(), 0o644))
        .with_context(|| format!("cannot write {name}"))?;
    Ok(name)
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
            peer.transport
                .unwrap_or(config.transport)
                .as_str()
                .to_owned(),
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
