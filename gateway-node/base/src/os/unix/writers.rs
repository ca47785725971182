//! Which files another program has open for writing.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{fstatfs, statfs};
use rustix::process::geteuid;

use crate::os::open::FileId;

/// NFS, SMB, CIFS, SMB2, 9P, Ceph, FUSE and VirtualBox's shared folders.
const SHARED_FILE_SYSTEMS: [u32; 8] = [
    0x6969,
    0x517b,
    0xff53_4d42,
    0xfe53_4d42,
    0x0102_1997,
    0x00c3_6400,
    0x6573_5546,
    0x786f_4256,
];

/// Whether another machine may be writing it unseen.
pub fn is_shared(file: &File) -> io::Result<bool> {
    Ok(SHARED_FILE_SYSTEMS.contains(&(fstatfs(file)?.f_type as u32)))
}

pub fn is_shared_folder(folder: &Path) -> io::Result<bool> {
    Ok(SHARED_FILE_SYSTEMS.contains(&(statfs(folder)?.f_type as u32)))
}

pub fn sees_processes_of(uid: u32) -> bool {
    geteuid().is_root() || geteuid().as_raw() == uid
}

pub fn is_being_written(file: &File) -> io::Result<bool> {
    let file = file.metadata()?;
    Ok(open_for_writing().any(|open| open == (file.dev(), file.ino())))
}

/// Those of `files` that are being written.
pub fn being_written(files: Vec<(PathBuf, FileId)>) -> HashSet<PathBuf> {
    let open: HashSet<_> = open_for_writing().collect();
    let written = files.into_iter().filter(|(_, id)| open.contains(id));
    written.map(|(path, _)| path).collect()
}

/// Among the processes that this user may see.
fn open_for_writing() -> impl Iterator<Item = FileId> {
    let entries = |path| fs::read_dir(path).into_iter().flatten().flatten();
    let is_process = |entry: &fs::DirEntry| {
        let name = entry.file_name();
        name.as_encoded_bytes().iter().all(u8::is_ascii_digit)
    };
    entries("/proc".into())
        .filter(is_process)
        .flat_map(move |process| entries(process.path().join("fd")))
        // The link's own permissions say how the file was opened.
        .filter(|link| link.metadata().is_ok_and(|link| link.mode() & 0o200 != 0))
        .filter_map(|link| fs::metadata(link.path()).ok())
        .map(|open| (open.dev(), open.ino()))
}
