//! Whether something is still writing a file, so that half a line is never taken for a whole one.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;
use std::{io, thread};

use rustix::fs::fstatfs;
use rustix::process::geteuid;

/// How long a file must rest, for the sake of a writer that closes it between writes.
pub const REST: Duration = Duration::from_secs(2);
/// The same where an open file would not be seen. A slow logger takes minutes to fill its buffer.
pub const UNSEEN_REST: Duration = Duration::from_secs(3600);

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

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Unfinished {
    #[error(
        "the last line has no line end and the file is still being written, so that line is left for the next run"
    )]
    Growing,
    #[error(
        "the last line has no line end, and another user or machine may still be writing the file; \
         if it is complete, give --finished"
    )]
    Unseen,
}

/// Whether `file` is finished at the `size` that has been read. May wait for [`REST`].
pub fn check(file: &File, size: u64) -> io::Result<Result<(), Unfinished>> {
    let metadata = file.metadata()?;
    // A file without a name has no next run.
    if metadata.nlink() == 0 {
        return Ok(Ok(()));
    }
    if open_for_writing().any(|open| open == (metadata.dev(), metadata.ino())) {
        return Ok(Err(Unfinished::Growing));
    }
    let age = metadata.modified()?.elapsed().unwrap_or_default();
    thread::sleep(REST.saturating_sub(age));
    if file.metadata()?.len() != size {
        return Ok(Err(Unfinished::Growing));
    }
    let would_be_seen = !is_shared(file)? && sees_processes_of(metadata.uid());
    Ok(if would_be_seen || age >= UNSEEN_REST {
        Ok(())
    } else {
        Err(Unfinished::Unseen)
    })
}

/// Whether another machine may be writing there.
pub fn is_shared(file: &File) -> io::Result<bool> {
    Ok(SHARED_FILE_SYSTEMS.contains(&(fstatfs(file)?.f_type as u32)))
}

pub fn sees_processes_of(uid: u32) -> bool {
    geteuid().is_root() || geteuid().as_raw() == uid
}

/// The device and inode of each, among the processes that this user may see.
pub fn open_for_writing() -> impl Iterator<Item = (u64, u64)> {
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
