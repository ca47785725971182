//! `bsfg device`: the edge nodes in `bsfg.toml`, and their provisioning blocks.

mod instrument;

use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, Result, ensure};
use bsfg_base::text::printable;
use bsfg_core::link::{Key, Provisioning};
use bsfg_core::route::lies_in;
use bsfg_gateway::device::key;
use bsfg_zone::config::edit::{Edit, strings};
use bsfg_zone::config::{Config, Device};
use tempfile::NamedTempFile;
use toml_edit::{Table, value};

use super::change;
use crate::context::Context;
use crate::output::table;
use instrument::InstrumentFlags;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add a device, and write its provisioning block
    Add {
        /// Its name within this zone, such as filler-3
        name: String,
        #[command(flatten)]
        settings: Settings,
        /// Where to write the provisioning block, which holds the device's key
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
        #[command(flatten)]
        instrument: InstrumentFlags,
    },
    /// List the devices
    List,
    /// Give a device a new key, for a new board or a leaked block; the old key stops working
    Replace {
        name: String,
        /// Change where its facts go when they name no zone
        #[arg(long, value_name = "ZONE")]
        to: Option<String>,
        /// Where to write the new provisioning block
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
        #[command(flatten)]
        instrument: InstrumentFlags,
    },
    /// Cut a device off, and forget its key
    Remove {
        name: String,
        /// Go ahead even if facts are waiting for it
        #[arg(long)]
        force: bool,
    },
}

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("line").required(true)))]
struct Settings {
    /// The serial port that it is wired to
    #[arg(long, value_name = "PATH", group = "line")]
    serial: Option<PathBuf>,
    /// The HOST:PORT of a Linux node, or of a serial device server
    #[arg(long, value_name = "ADDR", group = "line")]
    dial: Option<String>,
    /// The speed of its serial line [default: 115200]
    #[arg(long)]
    baud: Option<u32>,
    /// Where its facts go when they name no zone
    #[arg(long, value_name = "ZONE")]
    to: String,
    /// The one stream that it takes part in [default: operational]
    #[arg(long)]
    stream: Option<String>,
    /// A zone besides this one whose facts may reach it; repeatable
    #[arg(long, value_name = "ZONE")]
    accept_from: Vec<String>,
}

pub async fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let dir = context.local_dir()?;
    match args.action {
        Action::List => list(&context.config()?)?,
        Action::Add {
            name,
            settings,
            out,
            instrument,
        } => {
            let mut edit = Edit::begin(dir)?;
            ensure!(
                edit.before.device(&name).is_none(),
                "{name:?} is already a device; give it a new key with `bsfg device replace`"
            );
            let (device, index) = (
                settings.into_table(&name, &edit.before)?,
                edit.before.devices.len(),
            );
            edit.push("devices", device);
            provision(edit, (index, instrument), &out, "added").await?;
        }
        Action::Replace {
            name,
            to,
            out,
            instrument,
        } => {
            let mut edit = Edit::begin(dir)?;
            let (index, old) = find(&edit.before, &name)?;
            if let Some(to) = to {
                entry(&mut edit, index)["to"] = value(to);
            }
            provision(edit, (index, instrument), &out, "gave a new key to").await?;
            forget_key(dir, &old.key_file);
        }
        Action::Remove { name, force } => {
            let mut edit = Edit::begin(dir)?;
            let (index, device) = find(&edit.before, &name)?;
            edit.remove("devices", index);
            let note = format!("removed the device {}", device.name);
            change::commit(edit, force, &note).await?;
            forget_key(dir, &device.key_file);
            eprintln!("{}", printable(&note));
        }
    }
    Ok(ExitCode::SUCCESS)
}

impl Settings {
    fn into_table(self, name: &str, config: &Config) -> Result<Table> {
        let serial = self.serial.map(std::path::absolute).transpose()?;
        let sharer = config
            .devices
            .iter()
            .find(|other| (&other.serial, &other.dial) == (&serial, &self.dial));
        if let Some(other) = sharer {
            anyhow::bail!(
                "{:?} is already on that line, and a line carries one device",
                other.name
            );
        }
        let mut device = Table::new();
        device["name"] = value(name);
        let serial = serial.map(|path| path.to_string_lossy().into_owned());
        for (key, text) in [
            ("serial", serial),
            ("dial", self.dial),
            ("to", Some(self.to)),
            ("stream", self.stream),
        ] {
            if let Some(text) = text {
                device[key] = value(text);
            }
        }
        if let Some(baud) = self.baud {
            device["baud"] = value(i64::from(baud));
        }
        if !self.accept_from.is_empty() {
            device["accept_from"] = strings(self.accept_from);
        }
        Ok(device)
    }
}

fn find(config: &Config, name: &str) -> Result<(usize, Device)> {
    let zone = config.device_zone(name);
    let found = config
        .devices
        .iter()
        .cloned()
        .enumerate()
        .find(|(_, device)| device.name == zone);
    found.with_context(|| format!("there is no device {name:?}; see `bsfg device list`"))
}

fn entry(edit: &mut Edit, index: usize) -> &mut Table {
    edit.tables("devices")
        .get_mut(index)
        .expect("a table for each device")
}

/// Gives a device a new key. Its block gets its name only once the zone has accepted that key.
async fn provision(
    mut edit: Edit,
    (index, flags): (usize, InstrumentFlags),
    out: &Path,
    verb: &str,
) -> Result<()> {
    let device = entry(&mut edit, index);
    if let Some(instrument) = flags.applied_to(device.get("instrument")) {
        device.insert("instrument", instrument);
    }
    let dir = edit.before.dir.clone();
    let (key, key_file) = key::create(&dir)?;
    entry(&mut edit, index)["key_file"] = value(&key_file);
    let staged = async {
        let config = edit.after()?;
        let block = stage_block(&config, &config.devices[index], key, out)?;
        let note = format!("{verb} the device {}", config.devices[index].name);
        change::commit(edit, false, &note).await?;
        anyhow::Ok((config, block, note))
    };
    let (config, block, note) = staged
        .await
        .inspect_err(|_| forget_key(&dir, &dir.join(&key_file)))?;
    block.persist(out).with_context(|| {
        format!(
            "{note}, but cannot write {}; run `bsfg device replace`",
            out.display()
        )
    })?;
    eprintln!(
        "{}",
        printable(&format!(
            "{note}; {} holds its key, so keep it secret",
            out.display()
        ))
    );

    let to = config.devices[index].to.as_deref().unwrap_or_default();
    let sides = config
        .peers
        .iter()
        .flat_map(|peer| peer.behind.iter().chain([&peer.name]));
    if to != config.zone
        && config.device(to).is_none()
        && !sides.into_iter().any(|side| lies_in(to, side))
    {
        eprintln!(
            "no peer leads to {to:?} yet; until one does, the device's facts for it are quarantined"
        );
    }
    Ok(())
}

/// Writes the block to a temporary file beside `out`, which may hold only this device's older one.
fn stage_block(config: &Config, device: &Device, key: Key, out: &Path) -> Result<NamedTempFile> {
    if out.try_exists()? {
        let mut old = Vec::new();
        if out.is_file() {
            fs::File::open(out)?
                .take(Provisioning::BYTES_MAX as u64)
                .read_to_end(&mut old)?;
        }
        let is_spent = Provisioning::parse(&old).is_ok_and(|old| old.zone == device.name);
        ensure!(
            is_spent || (out.is_file() && old.is_empty()),
            "{} exists, and is not this device's block; name another file",
            out.display()
        );
    }
    let to = device
        .to
        .as_deref()
        .context("the device has no default destination; give --to")?;
    let mut provisioning = Provisioning::new(&device.name, &config.zone, to, key);
    provisioning.baud = device.baud;
    if let Some(instrument) = &device.instrument {
        provisioning.instrument = instrument.settings().map_err(anyhow::Error::msg)?;
    }
    let mut buffer = [0; Provisioning::BYTES_MAX];
    let block = provisioning.encode(&mut buffer)?;
    let write = || {
        let mut file = NamedTempFile::new_in(std::path::absolute(out)?.with_file_name(""))?;
        file.write_all(block)?;
        file.as_file().sync_all().map(|()| file)
    };
    write().with_context(|| format!("cannot write {}", out.display()))
}

/// A key that is no longer configured opens nothing, so failing to delete it is harmless.
/// One that the operator keeps elsewhere is not ours to delete.
fn forget_key(dir: &Path, key_file: &Path) {
    if key_file.parent() == Some(&dir.join(key::FOLDER)) {
        _ = fs::remove_file(key_file);
    }
}

fn list(config: &Config) -> Result<()> {
    let rows = config.devices.iter().map(|device| {
        let serial = device
            .serial
            .as_ref()
            .map(|path| format!("{} at {} baud", path.display(), device.baud));
        let origins = [&config.zone].into_iter().chain(&device.accept_from);
        [
            device.name.clone(),
            serial.or(device.dial.clone()).unwrap_or_default(),
            device.stream.clone(),
            device.to.clone().unwrap_or("-".into()),
            origins.cloned().collect::<Vec<_>>().join(", "),
        ]
    });
    Ok(table(
        ["DEVICE", "LINE", "STREAM", "SENDS TO", "ACCEPTS FROM"],
        rows,
    )?)
}
