//! How much of the disk is free, and the file that keeps some of it from other programs.

use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use bsfg_core::room::Space;
use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, fallocate, statvfs};

/// Covers what is written besides facts: new segments of the tables, indexes, and zeros ahead.
const RESERVE_BYTES_MIN: u64 = 2 << 20;

pub(super) struct Ballast {
    root: PathBuf,
    path: PathBuf,
    /// Also after a failure to make it, so that an idle zone does not try for ever.
    is_kept: Mutex<bool>,
}

impl Ballast {
    pub fn new(root: &Path) -> Self {
        let path = root.join("reserve");
        let is_kept = fs::metadata(&path).is_ok_and(|file| file.len() >= RESERVE_BYTES_MIN / 2);
        Self {
            root: root.into(),
            path,
            is_kept: Mutex::new(is_kept),
        }
    }

    /// The disk, once the ballast has been made or removed as it needs.
    pub fn measure(&self) -> Option<Space> {
        let mut is_kept = self.is_kept.lock();
        let space = self.space()?;
        if space.keeps_ballast(*is_kept) == *is_kept {
            return Some(space);
        }
        *is_kept = !*is_kept;
        let _ = fs::remove_file(&self.path);
        if *is_kept && let Err(error) = self.make(space.ballast_bytes()) {
            tracing::debug!(%error, "no room is set aside against a full disk");
        }
        self.space()
    }

    fn make(&self, bytes: u64) -> io::Result<()> {
        let mut options = OpenOptions::new();
        let file = (options.write(true).create_new(true).mode(0o600)).open(&self.path)?;
        Ok(fallocate(&file, FallocateFlags::empty(), 0, bytes)?)
    }

    /// A file system that states no size has none to run out of.
    fn space(&self) -> Option<Space> {
        let disk = statvfs(&self.root).ok().filter(|disk| disk.f_blocks > 0)?;
        Some(Space {
            total_bytes: disk.f_blocks * disk.f_frsize,
            free_bytes: disk.f_bavail * disk.f_frsize,
            reserve_bytes_min: RESERVE_BYTES_MIN,
        })
    }
}
