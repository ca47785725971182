//! Linux's half of `os::open`.

use std::fs::{DirEntry, File, Metadata};
use std::io;
pub use std::os::unix::fs::FileExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::OFlags;

use crate::os::open::{Details, Kind, created_unix_ns};

/// Neither follows a link nor waits for a pipe.
pub fn to_read(path: &Path) -> io::Result<File> {
    let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32;
    File::options().read(true).custom_flags(flags).open(path)
}

/// A file, made if need be, that can be read, cut short, and written at its end after a seek to
/// there. It follows no link.
pub fn to_extend(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).append(true).create(true);
    options.custom_flags(OFlags::NOFOLLOW.bits() as i32);
    options.open(path)
}

/// Whether the error means that another program has the file to itself, as none has on Linux.
pub fn is_held(_: &io::Error) -> bool {
    false
}

/// A file whose lock stands for the folder's.
pub fn lock_of(folder: &Path) -> io::Result<File> {
    File::open(folder)
}

pub fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

pub fn kind(file: &File) -> io::Result<Kind> {
    Ok(details(file)?.kind)
}

pub fn details(file: &File) -> io::Result<Details> {
    file.metadata().map(describe)
}

/// Of a link, and not of what it points at.
pub fn details_at(path: &Path) -> io::Result<Details> {
    path.symlink_metadata().map(describe)
}

pub fn details_of_entry(entry: &DirEntry) -> io::Result<Details> {
    entry.metadata().map(describe)
}

fn describe(file: Metadata) -> Details {
    Details {
        kind: match file.file_type() {
            it if it.is_file() => Kind::File,
            it if it.is_dir() => Kind::Folder,
            it if it.is_fifo() => Kind::Pipe,
            _ => Kind::Other,
        },
        id: (file.dev(), file.ino()),
        size: file.len(),
        modified: (file.mtime(), file.mtime_nsec()),
        created_unix_ns: created_unix_ns(&file),
        changed_unix_s: file.mtime().max(file.ctime()),
        names: file.nlink(),
        owner: file.uid(),
    }
}
