//! Who may read and write a file: its mode and its owner.

use std::fs::{self, DirBuilder, File, Metadata, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{
    DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, chown, fchown,
};
use std::path::Path;

use rustix::process::geteuid;
use tempfile::NamedTempFile;

/// A file that these create has `mode`, less the umask.
pub fn file_options(mode: u32) -> OpenOptions {
    let mut options = OpenOptions::new();
    options.mode(mode);
    options
}

pub fn folder_builder(mode: u32) -> DirBuilder {
    let mut builder = DirBuilder::new();
    builder.mode(mode);
    builder
}

/// Gives `new` the mode and the owner of the file that it is to replace, or else `mode`.
pub fn succeed(new: &File, old: Option<Metadata>, mode: u32) -> io::Result<()> {
    if let Some(old) = &old
        && geteuid().is_root()
    {
        fchown(new, Some(old.uid()), Some(old.gid()))?;
    }
    new.set_permissions(old.map_or(Permissions::from_mode(mode), |old| old.permissions()))
}

/// A file in `folder` that is at least as private as the one that it is to replace.
pub fn draft_in(folder: &Path, old: Option<Metadata>) -> io::Result<NamedTempFile> {
    let mode = old.map_or(Permissions::from_mode(0o666), |old| old.permissions());
    let mut builder = tempfile::Builder::new();
    builder.prefix(".bsfg-").permissions(mode);
    builder.tempfile_in(folder)
}

/// If root has made the file, gives it to the owner of `folder`.
pub fn give_to_owner_of(folder: &Path, file: &Path) -> io::Result<()> {
    let folder = fs::metadata(folder)?;
    match geteuid().is_root() {
        true => chown(file, Some(folder.uid()), Some(folder.gid())),
        false => Ok(()),
    }
}

pub fn check_writable(folder: &Path) -> io::Result<()> {
    let access = rustix::fs::Access::WRITE_OK;
    Ok(rustix::fs::access(folder.join("."), access)?)
}
