//! One medium's folder, and reading from it.

mod writer;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use anyhow::Context;
use bsfg_core::storage::{Geometry, Segments, StorageError};
use parking_lot::Mutex;
use rustix::io::Errno;

use self::writer::FileWriter;
use super::disk::{Disk, DiskFile, FILE_MODE};
use crate::scratch::RECORDS;
use crate::{Medium, Unreadable, Writer};

const OPEN_FILES_MAX: usize = 4;

pub(super) struct Files<D: Disk> {
    pub disk: D,
    pub root: PathBuf,
    pub folder: PathBuf,
    pub reserve_bytes: u32,
    open: Mutex<Open<D::File>>,
    last_error: Mutex<String>,
    unreadable: Mutex<BTreeMap<u64, Unreadable>>,
    /// The inode, size and time of change of the file that was last asked about.
    seen: Mutex<Option<(u64, u64, i64, i64)>>,
}

struct Open<F> {
    /// The most recently opened comes last.
    files: Vec<(u64, Arc<F>)>,
    /// Earlier segments have been erased.
    floor: u64,
}

pub(super) fn segment_number(file_name: &str) -> Option<u64> {
    file_name.strip_suffix(".seg")?.parse().ok()
}

impl<D: Disk> Files<D> {
    pub fn new(disk: D, root: &Path, name: &str, reserve_bytes: u32) -> Self {
        Self {
            disk,
            root: root.into(),
            folder: root.join(name),
            reserve_bytes,
            open: Mutex::new(Open {
                files: Vec::new(),
                floor: 0,
            }),
            last_error: Mutex::default(),
            unreadable: Mutex::default(),
            seen: Mutex::default(),
        }
    }

    pub fn path(&self, segment: u64) -> PathBuf {
        self.folder.join(format!("{segment:012}.seg"))
    }

    pub fn list(&self) -> io::Result<Range<u64>> {
        let names = absent_is_none(self.disk.list(&self.folder))?.unwrap_or_default();
        let numbers = || names.iter().filter_map(|name| segment_number(name));
        Ok(numbers().min().unwrap_or(0)..numbers().max().map_or(0, |newest| newest + 1))
    }

    /// A segment's file. One that has gone missing reads as blank, and so as damage.
    pub fn file(&self, segment: u64) -> io::Result<Option<Arc<D::File>>> {
        let mut open = self.open.lock();
        if segment < open.floor {
            return Err(io::Error::other("the segment has been trimmed"));
        }
        if let Some((_, file)) = open.files.iter().find(|(number, _)| *number == segment) {
            return Ok(Some(file.clone()));
        }
        let file = absent_is_none(self.disk.open(&self.path(segment)))?.map(Arc::new);
        if open.files.len() == OPEN_FILES_MAX {
            open.files.remove(0);
        }
        open.files.extend(file.clone().map(|file| (segment, file)));
        Ok(file)
    }

    /// Closes the files, and turns readers away from segments before `floor`.
    pub fn close_from(&self, floor: u64) {
        *self.open.lock() = Open {
            files: Vec::new(),
            floor,
        };
    }

    /// Closes the files. A segment before `oldest` that this process has not erased is missing, and
    /// so reads as blank.
    pub fn reopen(&self, oldest: u64) {
        let floor = self.open.lock().floor;
        self.close_from(floor.min(oldest));
    }

    /// Keeps the cause of a failure, which the core has no room for. It names the segment's file.
    pub fn check<T>(
        &self,
        segment: Option<u64>,
        outcome: io::Result<T>,
    ) -> Result<T, StorageError> {
        outcome.map_err(|error| {
            let path = segment.map_or(self.folder.clone(), |segment| self.path(segment));
            *self.last_error.lock() = format!("{}: {error}", path.display());
            StorageError::Failed
        })
    }

    /// As [`check`](Self::check), and remembers a segment whose own file is at fault.
    pub fn check_read<T>(
        &self,
        segment: u64,
        at: u32,
        outcome: io::Result<T>,
    ) -> Result<T, StorageError> {
        if let Err(error) = &outcome
            && let Some(errno) = Errno::from_io_error(error)
            && ![Errno::MFILE, Errno::NFILE, Errno::NOMEM].contains(&errno)
        {
            let cause = format!("{}: {error}", self.path(segment).display());
            let since = Instant::now();
            (self.unreadable.lock().entry(segment)).or_insert(Unreadable {
                segment,
                at,
                cause,
                is_denied: error.kind() == ErrorKind::PermissionDenied,
                since,
            });
        }
        self.check(Some(segment), outcome)
    }

    pub fn read(&self, segment: u64, at: u32, buffer: &mut [u8]) -> Result<(), StorageError> {
        let read = (self.file(segment))
            .and_then(|file| file.map_or(Ok(0), |file| file.read(at.into(), buffer)));
        let read = self.check_read(segment, at, read)?;
        buffer[read..].fill(Geometry::DISK.blank);
        Ok(())
    }

    pub fn extent(&self, segment: u64) -> Result<u32, StorageError> {
        let size = (self.file(segment)).and_then(|file| file.map_or(Ok(0), |file| file.size()));
        let size = self.check_read(segment, 0, size)?;
        Ok(size.min(Geometry::DISK.segment_bytes.into()) as u32)
    }
}

pub(super) fn absent_is_none<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

impl<D: Disk> Medium for Files<D> {
    fn writer(self: Arc<Self>) -> Writer {
        Writer(Box::new(FileWriter::new(self)))
    }

    fn reader(self: Arc<Self>) -> Box<dyn Segments + Send> {
        Box::new(FileReader(self))
    }

    fn segments(&self) -> anyhow::Result<Range<u64>> {
        self.list()
            .with_context(|| format!("cannot list {}", self.folder.display()))
    }

    fn last_error(&self) -> String {
        self.last_error.lock().clone()
    }

    fn unreadable(&self) -> Vec<Unreadable> {
        self.unreadable.lock().values().cloned().collect()
    }

    fn has_changed(&self, segment: u64) -> bool {
        let file = std::fs::metadata(self.path(segment)).ok();
        let now = file.map_or((0, 0, 0, 0), |it| {
            (it.ino(), it.len(), it.ctime(), it.ctime_nsec())
        });
        let has_changed = self.seen.lock().replace(now) != Some(now);
        if has_changed {
            self.open.lock().files.retain(|(open, _)| *open != segment);
        }
        has_changed
    }

    fn forget_cache(&self, segment: u64) {
        let _ = (self.disk.open(&self.path(segment))).and_then(|file| file.forget_cache());
    }

    fn retry_reads(&self) {
        for Unreadable { segment, at, .. } in self.unreadable() {
            // The file may have been replaced, or moved away.
            self.open.lock().files.retain(|(open, _)| *open != segment);
            let is_trimmed = segment < self.open.lock().floor;
            if is_trimmed || self.read(segment, at, &mut RECORDS.take()).is_ok() {
                self.unreadable.lock().remove(&segment);
            }
        }
    }

    fn reset_mode(&self, segment: u64) -> bool {
        let path = self.path(segment);
        if std::fs::set_permissions(&path, PermissionsExt::from_mode(FILE_MODE)).is_ok() {
            tracing::warn!(?path, "reset the mode of a file that could not be read");
            self.retry_reads();
        }
        !self.unreadable.lock().contains_key(&segment)
    }

    fn set_aside(&self, segment: u64) -> anyhow::Result<String> {
        let path = self.path(segment);
        let aside = path.with_extension("unreadable");
        std::fs::rename(&path, &aside)
            .with_context(|| format!("cannot rename {}", path.display()))?;
        self.retry_reads();
        self.disk.sync_folder(&self.folder)?;
        Ok(aside.display().to_string())
    }
}

struct FileReader<D: Disk>(Arc<Files<D>>);

impl<D: Disk> Segments for FileReader<D> {
    fn geometry(&self) -> Geometry {
        Geometry::DISK
    }

    fn read(&mut self, segment: u64, at: u32, buffer: &mut [u8]) -> Result<(), StorageError> {
        self.0.read(segment, at, buffer)
    }

    fn extent(&mut self, segment: u64) -> Result<u32, StorageError> {
        self.0.extent(segment)
    }
}
