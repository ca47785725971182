//! Windows' half of `os::open`. Every file is opened so that others may still write, rename and
//! delete it.

use std::fs::{DirEntry, File, Metadata};
use std::io::{self, Seek, SeekFrom};
use std::os::windows::fs::{FileExt as _, MetadataExt, OpenOptionsExt};
use std::path::Path;

use windows_sys::Win32::Foundation::{
    ERROR_INVALID_FUNCTION, ERROR_INVALID_PARAMETER, ERROR_LOCK_VIOLATION, ERROR_NOT_SUPPORTED,
    ERROR_SHARING_VIOLATION,
};
use windows_sys::Win32::Storage::FileSystem::{
    FILE_FLAG_BACKUP_SEMANTICS, FILE_FLAG_OPEN_REPARSE_POINT, FILE_READ_ATTRIBUTES,
};

use super::is_one_of;
use crate::os::open::{Details, Kind, created_unix_ns};

/// Windows counts tenths of a microsecond from 1601.
const TICKS_PER_SECOND: u64 = 10_000_000;
const SECONDS_BEFORE_1970: i64 = 11_644_473_600;

/// Reading at a place, which leaves the file's position where it was.
pub trait FileExt {
    fn read_at(&self, out: &mut [u8], at: u64) -> io::Result<usize>;

    fn read_exact_at(&self, out: &mut [u8], at: u64) -> io::Result<()> {
        let mut done = 0;
        while done < out.len() {
            match self.read_at(&mut out[done..], at + done as u64)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                bytes => done += bytes,
            }
        }
        Ok(())
    }
}

impl FileExt for File {
    fn read_at(&self, out: &mut [u8], at: u64) -> io::Result<usize> {
        let mut file = self;
        let position = file.stream_position()?;
        let read = file.seek_read(out, at);
        file.seek(SeekFrom::Start(position))?;
        read
    }
}

/// Follows no link.
pub fn to_read(path: &Path) -> io::Result<File> {
    refuse_link(path)?;
    File::open(path)
}

/// A file, made if need be, that can be read, cut short, and written at its end after a seek to
/// there. It follows no link.
pub fn to_extend(path: &Path) -> io::Result<File> {
    refuse_link(path)?;
    // One that is opened to append cannot be cut short.
    let mut options = File::options();
    options.read(true).write(true).create(true).truncate(false);
    options.open(path)
}

/// The flag that opens a link itself would also hide the contents of a deduplicated file.
fn refuse_link(path: &Path) -> io::Result<()> {
    match path.is_symlink() {
        true => Err(io::Error::other("it is a link")),
        false => Ok(()),
    }
}

/// Whether the error means that another program has the file, or a part of it, to itself.
pub fn is_held(error: &io::Error) -> bool {
    is_one_of(error, &[ERROR_SHARING_VIOLATION, ERROR_LOCK_VIOLATION])
}

/// A file whose lock stands for the folder's.
pub fn lock_of(folder: &Path) -> io::Result<File> {
    to_extend(&folder.join(".bsfg-lock"))
}

/// A share may have no way to, and a folder in which this user may not add files cannot be opened for it.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    let mut options = File::options();
    options.write(true).custom_flags(FILE_FLAG_BACKUP_SEMANTICS);
    let impossible = [
        ERROR_INVALID_FUNCTION,
        ERROR_INVALID_PARAMETER,
        ERROR_NOT_SUPPORTED,
    ];
    match options.open(folder).and_then(|folder| folder.sync_all()) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::IsADirectory => Ok(()),
        Err(error) if is_one_of(&error, &impossible) => Ok(()),
        outcome => outcome,
    }
}

pub fn kind(file: &File) -> io::Result<Kind> {
    // A pipe's metadata is that of a plain file.
    Ok(match winapi_util::file::typ(file)? {
        it if it.is_disk() => describe(&file.metadata()?).kind,
        it if it.is_pipe() => Kind::Pipe,
        _ => Kind::Other,
    })
}

pub fn details(file: &File) -> io::Result<Details> {
    let more = winapi_util::file::information(file)?;
    Ok(Details {
        id: (more.volume_serial_number(), more.file_index()),
        names: more.number_of_links(),
        ..describe(&file.metadata()?)
    })
}

/// Of a link, and not of what it points at. It works on a file that is held, and hinders no program.
pub fn details_at(path: &Path) -> io::Result<Details> {
    let mut options = File::options();
    options.access_mode(FILE_READ_ATTRIBUTES);
    options.custom_flags(FILE_FLAG_BACKUP_SEMANTICS | FILE_FLAG_OPEN_REPARSE_POINT);
    details(&options.open(path)?)
}

/// The size and the time in the entry itself are stale while a writer has the file open. They serve
/// only for a file that cannot be opened, which must not hide the rest of its folder.
pub fn details_of_entry(entry: &DirEntry) -> io::Result<Details> {
    match details_at(&entry.path()) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Ok(describe(&entry.metadata()?)),
        outcome => outcome,
    }
}

fn describe(file: &Metadata) -> Details {
    let unix_s = |ticks: u64| (ticks / TICKS_PER_SECOND) as i64 - SECONDS_BEFORE_1970;
    let written = file.last_write_time();
    Details {
        kind: match file.file_type() {
            it if it.is_file() => Kind::File,
            it if it.is_dir() => Kind::Folder,
            _ => Kind::Other,
        },
        id: (0, 0),
        size: file.len(),
        modified: (unix_s(written), (written % TICKS_PER_SECOND * 100) as i64),
        created_unix_ns: created_unix_ns(file),
        changed_unix_s: unix_s(written.max(file.creation_time())),
        names: 1,
        owner: 0,
    }
}
