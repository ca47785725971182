//! The few file operations that the store needs, behind a trait so that tests can cut the power.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

pub const FILE_MODE: u32 = 0o600;
const CACHE_UNIT_BYTES_MAX: u64 = 2 << 20;

pub trait Disk: Clone + Send + Sync + 'static {
    type File: DiskFile;

    fn open(&self, path: &Path) -> io::Result<Self::File>;
    /// Opens a file for writing, and makes it or empties it if `is_new`.
    fn open_to_write(&self, path: &Path, is_new: bool) -> io::Result<Self::File>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Makes one folder, unless it exists.
    fn make_folder(&self, path: &Path) -> io::Result<()>;
    fn sync_folder(&self, path: &Path) -> io::Result<()>;
    fn list(&self, path: &Path) -> io::Result<Vec<String>>;
}

pub trait DiskFile: Send + Sync + 'static {
    /// Reads less than asked for only at the end of the file.
    fn read(&self, at: u64, buffer: &mut [u8]) -> io::Result<usize>;
    fn write(&self, at: u64, bytes: &[u8]) -> io::Result<()>;
    fn size(&self) -> io::Result<u64>;
    fn sync(&self) -> io::Result<()>;
    /// Whether the file is still the one at this path, and has at least this size.
    fn is_whole(&self, _path: &Path, _size: u64) -> io::Result<bool> {
        Ok(true)
    }
    /// Drops cached pages. After a failed sync Linux keeps pages that the disk never got.
    fn forget_cache(&self) -> io::Result<()>;
    /// Readies the file for small writes from `at` on. It is only advice.
    fn expect_writes(&self, _at: u64) {}
}

/// The operating system's files.
#[derive(Clone, Copy)]
pub struct Os;

impl Disk for Os {
    type File = File;

    fn open(&self, path: &Path) -> io::Result<File> {
        File::open(path)
    }

    fn open_to_write(&self, path: &Path, is_new: bool) -> io::Result<File> {
        OpenOptions::new()
            .write(true)
            .create(is_new)
            .truncate(is_new)
            .mode(FILE_MODE)
            .open(path)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn make_folder(&self, path: &Path) -> io::Result<()> {
        match DirBuilder::new().mode(0o700).create(path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            made => made,
        }
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        File::open(path)?.sync_all()
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
        fs::read_dir(path)?.map(|entry| entry.map(name)).collect()
    }
}

impl DiskFile for File {
    fn read(&self, at: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            match self.read_at(&mut buffer[filled..], at + filled as u64) {
                Ok(0) => break,
                Ok(read) => filled += read,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(filled)
    }

    fn write(&self, at: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, at)
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn is_whole(&self, path: &Path, size: u64) -> io::Result<bool> {
        let (open, named) = (self.metadata()?, fs::metadata(path)?);
        Ok((open.dev(), open.ino()) == (named.dev(), named.ino()) && open.len() >= size)
    }

    /// Reading ahead fills the cache in large units, and a small write dirties a whole one.
    fn expect_writes(&self, at: u64) {
        let from = at - at % CACHE_UNIT_BYTES_MAX;
        let _ = rustix::fs::fadvise(self, from, None, rustix::fs::Advice::DontNeed);
    }

    fn forget_cache(&self) -> io::Result<()> {
        Ok(rustix::fs::fadvise(
            self,
            0,
            None,
            rustix::fs::Advice::DontNeed,
        )?)
    }
}
