//! Changes to files that a power cut leaves either whole or undone.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::access;
use super::open::sync_folder;

/// Durably creates a file that must not exist yet.
pub fn write_new(path: &Path, text: &str, mode: u32) -> anyhow::Result<()> {
    let mut options = access::file_options(mode);
    options.write(true).create_new(true);
    options
        .open(path)
        .and_then(|mut file| {
            file.write_all(text.as_bytes())?;
            file.sync_all()?;
            sync_name(path)
        })
        .with_context(|| format!("cannot create {}", path.display()))
}

/// Writes a whole file atomically. A new one gets `mode`; an old one keeps its mode and owner.
pub fn write_durably(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    // Write through a symbolic link, not over it.
    let path: PathBuf = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let folder = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    access::succeed(file.as_file(), fs::metadata(&path).ok(), mode)?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    sync_folder(folder)
}

/// Durably makes a folder and any that are missing above it. Whatever the umask, only their owner
/// can write them.
pub fn make_folder(path: &Path) -> io::Result<()> {
    make_folder_with_mode(path, 0o755)
}

pub fn make_folder_with_mode(path: &Path, mode: u32) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing = path.ancestors().take_while(|folder| !folder.exists());
    let missing: Vec<_> = missing.collect();
    access::folder_builder(mode).recursive(true).create(&path)?;
    missing.into_iter().try_for_each(sync_name)
}

/// Durably removes a file, if it is there.
pub fn remove_durably(path: &Path) -> io::Result<()> {
    if path.exists() {
        fs::remove_file(path)?;
        sync_name(path)?;
    }
    Ok(())
}

/// Syncs the folder that `path` is in. One that this user may not read cannot be synced.
pub fn sync_name(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    match sync_folder(path.parent().unwrap_or(&path)) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
        outcome => outcome,
    }
}
