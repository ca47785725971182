//! `bsfg key`: replacing the zone's key while peers trust both the old one and the new.

use std::fs;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context as _, Result, ensure};
use bsfg_base::os::files::{remove_durably, write_durably};
use bsfg_base::tls::identity::{self, CURRENT, Files, Fingerprint, Identity, NEXT};
use bsfg_zone::config::edit::Edit;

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
    /// Print the key's fingerprint, to compare with what a peer was given
    Show,
    /// Make the next key, which is not used yet; give zone.next.crt to every peer and client
    Next,
    /// Start using the next key, and destroy the old one
    Switch,
}

pub async fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let config = context.config()?;
    match args.action {
        Action::Show => show(&config.dir)?,
        Action::Next => {
            next(&config.dir, &config.zone)?;
            if let zones @ [_, ..] = &config.evidence.sign_for[..] {
                eprintln!(
                    "This zone signs for {zones:?}. Give both certificates to `bsfg evidence trust` there before the switch too."
                );
            }
        }
        Action::Switch => switch(&config.dir).await?,
    }
    Ok(ExitCode::SUCCESS)
}

fn show(dir: &Path) -> Result<()> {
    let rows = identity::certificates(dir).map(|path| {
        let name = path.strip_prefix(dir)?.display().to_string();
        Ok([name, Fingerprint::read(&path)?.to_string()])
    });
    Ok(table(
        ["CERTIFICATE", "KEY"],
        rows.collect::<Result<Vec<_>>>()?,
    )?)
}

fn next(dir: &Path, zone: &str) -> Result<()> {
    ensure!(
        !dir.join(NEXT.key).exists(),
        "there is a next key already; use it with `bsfg key switch`, or delete {} and {}",
        NEXT.key,
        NEXT.certificate
    );
    NEXT.generate(dir, zone)?;
    eprintln!(
        "Made {}, with the key {}. Have each peer pin it beside {}, add it to each client's credentials, then run `bsfg key switch`.",
        NEXT.certificate,
        Fingerprint::read(&dir.join(NEXT.certificate))?,
        CURRENT.certificate
    );
    Ok(())
}

async fn switch(dir: &Path) -> Result<()> {
    let edit = Edit::begin(dir)?;
    ensure!(
        dir.join(NEXT.key).exists(),
        "there is no next key; make one with `bsfg key next`"
    );
    Identity::read(dir, NEXT)?;
    let note = format!(
        "switched to the key {}",
        Fingerprint::read(&dir.join(NEXT.certificate))?
    );
    let old = read(dir, CURRENT)?;
    // The next files go last, so that running this again finishes a switch that was interrupted.
    install(dir, &read(dir, NEXT)?)?;
    if let Err(error) = change::commit(edit, false, &note).await {
        install(dir, &old)?;
        return Err(error);
    }
    for name in [NEXT.key, NEXT.certificate] {
        remove_durably(&dir.join(name)).with_context(|| format!("cannot remove {name}"))?;
    }
    eprintln!("This zone has {note}. Have each peer and client drop the old certificate.");
    Ok(())
}

fn read(dir: &Path, files: Files) -> Result<[Vec<u8>; 2]> {
    let read = |name| fs::read(dir.join(name)).with_context(|| format!("cannot read {name}"));
    Ok([read(files.key)?, read(files.certificate)?])
}

/// Writes and does not rename, so that the files keep the owner that the gateway runs as.
fn install(dir: &Path, [key, certificate]: &[Vec<u8>; 2]) -> Result<()> {
    for (name, bytes) in [(CURRENT.key, key), (CURRENT.certificate, certificate)] {
        write_durably(&dir.join(name), bytes, 0o600)
            .with_context(|| format!("cannot write {name}"))?;
    }
    Ok(())
}
