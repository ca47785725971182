//! Who may read and write a file. Windows has no modes: a new file has its folder's access list.

use std::fs::{DirBuilder, File, Metadata, OpenOptions};
use std::io;
use std::path::Path;

use tempfile::NamedTempFile;

pub fn file_options(_mode: u32) -> OpenOptions {
    OpenOptions::new()
}

pub fn folder_builder(_mode: u32) -> DirBuilder {
    DirBuilder::new()
}

pub fn succeed(_new: &File, _old: Option<Metadata>, _mode: u32) -> io::Result<()> {
    Ok(())
}

pub fn draft_in(folder: &Path, _old: Option<Metadata>) -> io::Result<NamedTempFile> {
    NamedTempFile::with_prefix_in(".bsfg-", folder)
}

pub fn give_to_owner_of(_folder: &Path, _file: &Path) -> io::Result<()> {
    Ok(())
}

/// Only trying takes in the rights of both the folder and its share.
pub fn check_writable(folder: &Path) -> io::Result<()> {
    tempfile::tempfile_in(folder).map(drop)
}
