//! Which files another program has open for writing.
//!
//! `/proc` shows that, but in a container only for the container's own processes. There the file's
//! owner can ask for a lease, which the kernel refuses while anyone has the file open for writing.

use std::collections::HashSet;
use std::ffi::c_int;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use nix::libc;
use rustix::fs::{fstatfs, statfs};
use rustix::process::geteuid;

use crate::os::open::{FileId, to_read};

/// The kernel's number for the namespace that has every process.
const FIRST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;
static IS_CONTAINED: LazyLock<bool> = LazyLock::new(|| {
    !fs::metadata("/proc/self/ns/pid").is_ok_and(|it| it.ino() == FIRST_PID_NAMESPACE)
});
static HAS_LEASES: LazyLock<bool> =
    LazyLock::new(|| !fs::read("/proc/sys/fs/leases-enable").is_ok_and(|it| it == b"0\n"));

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
    match *IS_CONTAINED {
        true => geteuid().as_raw() == uid && *HAS_LEASES,
        false => geteuid().is_root() || geteuid().as_raw() == uid,
    }
}

pub fn is_being_written(file: &File) -> io::Result<bool> {
    let id = file.metadata().map(|file| (file.dev(), file.ino()))?;
    Ok(open_for_writing().any(|open| open == id) || (*IS_CONTAINED && is_lease_refused(file)))
}

/// Those of `files` that are being written.
pub fn being_written(files: Vec<(PathBuf, FileId)>) -> HashSet<PathBuf> {
    let open: HashSet<_> = open_for_writing().collect();
    let has_outside_writer =
        |path: &Path| *IS_CONTAINED && to_read(path).is_ok_and(|file| is_lease_refused(&file));
    let files = files.into_iter();
    let written = files.filter(|(path, id)| open.contains(id) || has_outside_writer(path));
    written.map(|(path, _)| path).collect()
}

/// A writer that comes meanwhile waits for that instant, and the kernel tells us with a signal.
#[allow(unsafe_code)]
fn is_lease_refused(file: &File) -> bool {
    const F_SETSIG: c_int = 10;
    // SAFETY: the descriptor is open, and each of these commands takes a number.
    let set = |command, value: c_int| unsafe { libc::fcntl(file.as_raw_fd(), command, value) };
    // The usual one, SIGIO, would end this process. SIGURG is ignored.
    if set(F_SETSIG, libc::SIGURG) != 0 || set(libc::F_SETLEASE, libc::F_RDLCK) != 0 {
        return io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock;
    }
    set(libc::F_SETLEASE, libc::F_UNLCK);
    false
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
