//! Which files another program has open for writing.
//!
//! Windows refuses to open such a file for a reader that would allow no writers, whoever the writer
//! is. A writer that comes in that instant is refused in turn, so ask only about a file that seems
//! to be finished.
#![allow(unsafe_code)]

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::{AsRawHandle, HandleOrInvalid, OwnedHandle};
use std::path::{Path, PathBuf};

use windows_sys::Win32::Foundation::GENERIC_READ;
use windows_sys::Win32::Storage::FileSystem::{
    FILE_FLAG_BACKUP_SEMANTICS, FILE_SHARE_DELETE, FILE_SHARE_READ, GetFinalPathNameByHandleW,
    ReOpenFile,
};

use super::open::is_held;
use crate::os::open::FileId;

const NO_WRITERS: u32 = FILE_SHARE_READ | FILE_SHARE_DELETE;
/// The longest name that a file can have.
const NAME_UNITS_MAX: u32 = 1 << 15;

/// Whether another machine may be writing it unseen, as a NAS may take files by FTP or NFS.
pub fn is_shared(file: &File) -> io::Result<bool> {
    let (handle, mut name) = (file.as_raw_handle(), vec![0; NAME_UNITS_MAX as usize]);
    // SAFETY: the handle is open, and the buffer has that length.
    let length = unsafe { GetFinalPathNameByHandleW(handle, name.as_mut_ptr(), NAME_UNITS_MAX, 0) };
    Ok(length == 0 || name.starts_with(&Vec::from_iter(r"\\?\UNC\".encode_utf16())))
}

pub fn is_shared_folder(folder: &Path) -> io::Result<bool> {
    let mut options = File::options();
    options
        .access_mode(0)
        .custom_flags(FILE_FLAG_BACKUP_SEMANTICS);
    is_shared(&options.open(folder)?)
}

pub fn sees_processes_of(_owner: u32) -> bool {
    true
}

pub fn is_being_written(file: &File) -> io::Result<bool> {
    // SAFETY: the first handle is open, and the call gives a new one or the invalid one.
    let again = unsafe {
        let again = ReOpenFile(file.as_raw_handle(), GENERIC_READ, NO_WRITERS, 0);
        HandleOrInvalid::from_raw_handle(again)
    };
    match OwnedHandle::try_from(again).map_err(|_| io::Error::last_os_error()) {
        Ok(_) => Ok(false),
        Err(error) if is_held(&error) => Ok(true),
        Err(error) => Err(error),
    }
}

/// Those of `files` that are being written.
pub fn being_written(files: Vec<(PathBuf, FileId)>) -> HashSet<PathBuf> {
    let mut options = File::options();
    options.read(true).share_mode(NO_WRITERS);
    let paths = files.into_iter().map(|(path, _)| path);
    paths
        .filter(|path| options.open(path).is_err_and(|error| is_held(&error)))
        .collect()
}
