//! Backups. One is a zone's folder with its data in files, and a list of what that holds, written last.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use bsfg_base::names::{CONFIG_FILE, DATA_DIR};
use bsfg_base::os::files::{make_folder_with_mode, write_durably};
use bsfg_core::backup;
use bsfg_core::route::LogName;
use bsfg_core::storage::Storage;
use bsfg_core::zone::holds;
use bsfg_core::zone::state::Cursor;
use bsfg_store::artifact::CopiedAhead;
use bsfg_store::copy::{copy_all, examine, explain};
use bsfg_store::files::Folder;
use bsfg_store::peek::read_table;
use bsfg_store::table::SharedTable;
use bsfg_store::{
    self as store, Access, Backend, COPYING, LOGS, MIRRORS, RESTORING, STATE, log_medium,
};
use serde_json::json;

use crate::config::Config;
use crate::quarantine::each_kept;
use crate::verify::verify;
use crate::{audit, index_dir};

const COMPLETE_FILE: &str = "backup-complete";
/// A backup holds keys, so other users are kept out.
const FOLDER_MODE: u32 = 0o750;

/// Copies a zone, running or not, to the new folder `to`. Returns the damage that it has copied.
pub fn back_up(config: &Config, to: &Path, progress: &dyn Fn(u64)) -> Result<Vec<String>> {
    let is_empty = fs::read_dir(to).map_or(true, |mut entries| entries.next().is_none());
    ensure!(
        is_empty,
        "{} is not empty; give each backup a folder of its own",
        to.display()
    );
    let is_inside = std::path::absolute(to)?.starts_with(std::path::absolute(config.data_dir())?);
    ensure!(
        !is_inside,
        "a backup cannot go inside the data that it copies"
    );
    crate::wipe::ensure_data(config)?;
    let from = config.location().open(Access::Read)?;
    store::ensure_whole(&*from)?;
    make_folder_with_mode(to, FOLDER_MODE)
        .with_context(|| format!("cannot make {}", to.display()))?;
    let copy = Folder::open(&to.join(DATA_DIR), Access::Write)?;
    mark(&copy, COPYING)?;
    copy_files(&settings(config), &config.dir, to)?;
    copy_files(&keys(&config.dir)?, &config.dir, to)?;
    let artifacts = CopiedAhead::copy(&*from, &copy, progress)?;
    copy_all(&*from, &copy, progress)?;
    artifacts.finish(&*from, &copy)?;
    amend(&copy, |table, store| backup::finish(table.rows(), store))?.close();
    let faults = verify(&copy, &[], &|_| {})?.faults;
    ensure!(
        faults.is_empty() || !verify(&*from, &[], &|_| {})?.faults.is_empty(),
        "the copy is not whole, though the zone is; make another\n{}",
        faults.join("\n")
    );
    copy.remove(COPYING)?;
    write_durably(&to.join(COMPLETE_FILE), contents(&copy)?.as_bytes(), 0o644)?;
    Ok(faults)
}

/// Replaces the data of the stopped zone in `dir` with a backup's, wherever that zone's own
/// `bsfg.toml` keeps it. Settings and keys that the folder lacks come from the backup too.
/// Returns the damage that the backup had, which only `force` lets through.
pub fn restore(
    backup: &Path,
    dir: &Path,
    (force, by): (bool, &str),
    progress: &dyn Fn(u64),
) -> Result<Vec<String>> {
    let listed = fs::read_to_string(backup.join(COMPLETE_FILE)).with_context(|| {
        format!(
            "{} is not a backup, or `bsfg backup` did not finish it",
            backup.display()
        )
    })?;
    let source = Folder::open(&backup.join(DATA_DIR), Access::Read)?;
    let found = contents(&source)?;
    if let Some(line) = listed
        .lines()
        .find(|line| found.lines().all(|other| other != *line))
    {
        bail!("the backup has lost or gained data since it was made: it listed {line}");
    }
    let faults = verify(&source, &[], &|_| {})?.faults;
    ensure!(
        force || faults.is_empty(),
        "the backup is damaged; --force restores the rest\n{}",
        faults.join("\n")
    );
    ensure!(
        fs::canonicalize(dir).ok() != Some(fs::canonicalize(backup)?),
        "name the zone's folder with --dir"
    );
    let saved = Config::load(backup)?;
    if dir.join(CONFIG_FILE).exists() {
        let zone = Config::load(dir)?.zone;
        ensure!(
            zone == saved.zone,
            "this is a backup of {:?}, and the folder is {zone:?}",
            saved.zone
        );
    }
    copy_files(&settings(&saved), backup, dir)?;
    let config = Config::load(dir)?;
    let target = config
        .location()
        .open(Access::Write)
        .context("stop the gateway before a restore")?;

    let is_whole = target.medium(RESTORING).segments()?.is_empty();
    if !force && is_whole {
        let count = unconfirmed(&config, &target)
            .context("cannot count what a restore would discard; use --force")?;
        ensure!(
            count == 0,
            "the zone holds {count} unconfirmed facts, which are lost unless the backup has them; use --force"
        );
    }
    if is_whole {
        mark(&*target, RESTORING)?;
    }
    // Only now, or an interruption could leave an empty zone that passes for the real one.
    copy_files(&keys(backup)?, backup, dir)?;
    target
        .names()?
        .iter()
        .filter(|name| *name != RESTORING)
        .try_for_each(|name| target.remove(name))?;
    if index_dir(&config).exists() {
        fs::remove_dir_all(index_dir(&config))?;
    }
    copy_all(&source, &*target, progress)?;
    let table = amend(&*target, |_, store| backup::restored(store))?;
    let object = json!({ "backup": backup.display().to_string(), "faults": faults.len() });
    (audit::Change::new("zone_restored", by, &object).store(&table))
        .map_err(explain(&table.medium))?;
    table.close();
    target.remove(RESTORING)?;
    Ok(faults)
}

/// Durably makes the changes that `change` gives to the table of a zone that is not running.
fn amend(
    backend: &dyn Backend,
    change: impl FnOnce(&SharedTable, &mut dyn FnMut(&[u8], &[u8])),
) -> Result<SharedTable> {
    let has_logs = backend.names()?.iter().any(|name| name.starts_with(LOGS));
    let (table, mut rows) = (SharedTable::open(backend, STATE, has_logs)?, Vec::new());
    change(&table, &mut |key, value| {
        rows.push((key.to_vec(), value.to_vec()))
    });
    let stored = rows
        .iter()
        .try_for_each(|(key, value)| table.store(key, value));
    stored.map_err(explain(&table.medium))?;
    Ok(table)
}

/// Makes a medium that means something by existing.
fn mark(backend: &dyn Backend, name: &str) -> Result<()> {
    let medium = backend.medium(name);
    let mut writer = medium.clone().writer();
    let made = writer.mount().and_then(|_| writer.create(0));
    made.and_then(|()| writer.sync()).map_err(explain(&medium))
}

/// A line for each medium, with its segments. A mirror is left out, since it can be made again.
fn contents(backend: &dyn Backend) -> Result<String> {
    let line = |name: &String| Ok(format!("{name} {:?}\n", backend.medium(name).segments()?));
    let names = backend.names()?;
    (names
        .iter()
        .filter(|name| !name.starts_with(MIRRORS))
        .map(line))
    .collect()
}

/// How many facts are in quarantine, or have yet to be confirmed by a consumer or peer. An audit
/// inbox that nobody consumes does not count, or no zone could ever be restored unforced.
fn unconfirmed(config: &Config, backend: &Arc<dyn Backend>) -> Result<u64> {
    let rows = &read_table(&**backend, STATE)?;
    let peers = config
        .peers
        .iter()
        .map(|peer| &peer.name)
        .chain(config.devices.iter().map(|device| &device.name));
    let logs: Vec<_> = peers
        .map(|peer| LogName::Outbox(peer))
        .chain([LogName::Inbox])
        .collect();
    let mut count = 0;
    each_kept(rows, |_, _, _, _| count += 1);
    for name in backend
        .names()?
        .iter()
        .filter(|name| name.starts_with(LOGS))
    {
        let view = examine(&backend.medium(name))?.view;
        let stream = name.split('/').nth(1).unwrap_or_default();
        let log = logs.iter().find(|&&log| log_medium(stream, log) == *name);
        let mut is_consumed = false;
        Cursor::each(rows, stream, LogName::Inbox, |_, _| is_consumed = true);
        if *name == log_medium("audit", LogName::Inbox) && !is_consumed {
            continue;
        }
        let confirmed = log.map(|&log| holds::confirmed(rows, stream, log));
        count += view
            .head()
            .offset
            .since(confirmed.unwrap_or_default().max(view.base().offset));
    }
    Ok(count)
}

fn keys(dir: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if name.starts_with("zone.") {
            files.push(path);
        }
    }
    Ok(files)
}

/// `bsfg.toml`, and the files that it names.
fn settings(config: &Config) -> Vec<PathBuf> {
    let mut files = vec![config.dir.join(CONFIG_FILE)];
    files.extend(config.peers.iter().flat_map(|peer| &peer.certs).cloned());
    files.extend(
        config
            .evidence
            .trust
            .values()
            .flat_map(|certs| &certs.0)
            .cloned(),
    );
    files.extend(config.devices.iter().map(|device| device.key_file.clone()));
    files.extend(config.clients.iter().map(|client| client.cert.clone()));
    files.extend(
        config
            .pki
            .iter()
            .flat_map(|pki| [&pki.ca].into_iter().chain(&pki.crl))
            .cloned(),
    );
    files.extend(
        config
            .postgres
            .iter()
            .flat_map(|db| db.password_file.iter().chain(&db.ca))
            .cloned(),
    );
    files
}

/// Copies those of `files` that are inside `from`. Whatever `to` has already stays.
fn copy_files(files: &[PathBuf], from: &Path, to: &Path) -> Result<()> {
    for file in files.iter().filter(|file| file.is_file()) {
        let inside = file
            .strip_prefix(from)
            .ok()
            .filter(|path| path.components().all(|part| part.as_os_str() != ".."));
        let Some(copy) = inside
            .map(|path| to.join(path))
            .filter(|copy| !copy.exists())
        else {
            continue;
        };
        let copied = || {
            make_folder_with_mode(copy.parent().unwrap_or(to), FOLDER_MODE)?;
            write_durably(
                &copy,
                &fs::read(file)?,
                fs::metadata(file)?.permissions().mode() & 0o777,
            )
        };
        copied()
            .with_context(|| format!("cannot copy {} to {}", file.display(), copy.display()))?;
    }
    Ok(())
}
