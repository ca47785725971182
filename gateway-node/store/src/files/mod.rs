//! A zone in files: a folder for each medium, and a file for each segment.

mod disk;
mod medium;
mod space;
#[cfg(test)]
mod tests;

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use bsfg_core::room::Space;

use self::disk::{Disk, Os};
use self::medium::{Files, absent_is_none, segment_number};
use self::space::Ballast;
use crate::{
    ARTIFACTS, Access, Backend, CATALOG, COPYING, InUse, LOGS, MIRRORS, Medium, RESTORING, STATE,
};

/// Written ahead in each segment of a table, so that a full disk can still be drained.
const TABLE_RESERVE_BYTES: u32 = 512 << 10;

pub struct Folder {
    root: PathBuf,
    ballast: Ballast,
    _lock: Option<File>,
}

impl Folder {
    pub fn open(root: &Path, access: Access) -> Result<Self> {
        let lock = (access == Access::Write).then(|| lock(root)).transpose()?;
        Ok(Self {
            root: root.into(),
            ballast: Ballast::new(root),
            _lock: lock,
        })
    }

    fn find(&self, name: &str, names: &mut Vec<String>) -> std::io::Result<()> {
        let entries = match Os.list(&self.root.join(name)) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                return Ok(());
            }
            // Whoever opens it finds out why, and the other media are not held up.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                names.push(name.trim_end_matches('/').into());
                return Ok(());
            }
            entries => entries?,
        };
        if entries.iter().any(|entry| segment_number(entry).is_some()) {
            names.push(name.trim_end_matches('/').into());
            return Ok(());
        }
        entries
            .iter()
            .try_for_each(|entry| self.find(&format!("{name}{entry}/"), names))
    }
}

/// Locks the folder itself, which works even where it can only be read.
fn lock(root: &Path) -> Result<File> {
    let about = || format!("cannot open {}", root.display());
    Os.make_folder(root).with_context(about)?;
    match Os.sync_folder(&root.join("..")) {
        // A folder that may not be read is not one that this user has just made an entry in.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {}
        synced => synced.with_context(about)?,
    }
    let folder = File::open(root).with_context(about)?;
    match folder.try_lock() {
        Ok(()) => Ok(folder),
        Err(TryLockError::WouldBlock) => Err(InUse(root.display().to_string()).into()),
        Err(TryLockError::Error(error)) => Err(error).with_context(about),
    }
}

impl Backend for Folder {
    fn names(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        let about = || format!("cannot list {}", self.root.display());
        absent_is_none(Os.list(&self.root)).with_context(about)?;
        // The folder may be a whole file system, with `lost+found` and whatever else.
        for top in [STATE, CATALOG, LOGS, ARTIFACTS, MIRRORS, RESTORING, COPYING] {
            let folder = format!("{}/", top.trim_end_matches('/'));
            self.find(&folder, &mut names).with_context(about)?;
        }
        names.sort();
        Ok(names)
    }

    fn medium(&self, name: &str) -> Arc<dyn Medium> {
        let reserve_bytes = if [STATE, CATALOG].contains(&name) {
            TABLE_RESERVE_BYTES
        } else {
            0
        };
        Arc::new(Files::new(Os, &self.root, name, reserve_bytes))
    }

    fn is_local(&self) -> bool {
        true
    }

    fn space(&self) -> Option<Space> {
        self.ballast.measure()
    }

    fn remove(&self, name: &str) -> Result<()> {
        let path = self.root.join(name);
        let removed = match fs::remove_dir_all(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.and_then(|()| Os.sync_folder(path.parent().unwrap_or(&self.root))),
        };
        removed.with_context(|| format!("cannot remove {}", path.display()))
    }
}
