//! A device's key, as the gateway keeps it: hexadecimal, in a file that only its owner can read.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::Path;

use anyhow::{Context, Result};
use bsfg_base::os::files::{make_folder, write_durably};
use bsfg_core::link::Key;
use hex::FromHex;

/// Where in a zone's folder the keys that we make are kept.
pub const FOLDER: &str = "devices";

pub async fn read(path: &Path) -> Result<Key> {
    let text = tokio::fs::read(path).await;
    let text = text.with_context(|| format!("cannot read {}", path.display()))?;
    Key::from_hex(text.trim_ascii()).with_context(|| {
        format!(
            "{} is not a key; make one with `bsfg device replace`",
            path.display()
        )
    })
}

/// Makes a key in the zone's folder, and returns it with its path there. Each has a new name, so
/// that the old key stays in force until the configuration names this one.
pub fn create(dir: &Path) -> Result<(Key, String)> {
    let (mut key, mut name) = (Key::default(), [0; 8]);
    getrandom::fill(&mut key)
        .and(getrandom::fill(&mut name))
        .context("no randomness")?;
    let name = format!("{FOLDER}/{}.key", hex::encode(name));
    let write = || {
        make_folder(&dir.join(FOLDER))?;
        write_durably(
            &dir.join(&name),
            format!("{}\n", hex::encode(key)).as_bytes(),
            0o600,
        )?;
        // The gateway runs as the folder's owner, even if root adds the device.
        if rustix::process::geteuid().is_root() {
            let owner = fs::metadata(dir)?;
            for path in [FOLDER, &name] {
                chown(dir.join(path), Some(owner.uid()), Some(owner.gid()))?;
            }
        }
        std::io::Result::Ok(())
    };
    write().with_context(|| format!("cannot write {name}"))?;
    Ok((key, name))
}
