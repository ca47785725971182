//! One medium's folder, and reading from it.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use bsfg_core::storage::{Geometry, Segments, StorageError};
use parking_lot::Mutex;

use super::disk::{Disk, DiskFile};
use super::writer::FileWriter;
use crate::store::{Medium, Writer};

const OPEN_FILES_MAX: usize = 4;

pub(super) struct Files<D: Disk> {
    pub disk: D,
    pub root: PathBuf,
    pub folder: PathBuf,
    pub reserve_bytes: u32,
    open: Mutex<Open<D::File>>,
    last_error: Mutex<String>,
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

    /// Keeps the cause of a failure, which the core has no room for.
    pub fn check<T>(&self, outcome: io::Result<T>) -> Result<T, StorageError> {
        outcome.map_err(|error| {
            *self.last_error.lock() = format!("{}: {error}", self.folder.display());
            StorageError::Failed
        })
    }

    pub fn read(&self, segment: u64, at: u32, buffer: &mut [u8]) -> Result<(), StorageError> {
        let file = self.check(self.file(segment))?;
        let read = self.check(file.map_or(Ok(0), |file| file.read(at.into(), buffer)))?;
        buffer[read..].fill(Geometry::DISK.blank);
        Ok(())
    }

    pub fn extent(&self, segment: u64) -> Result<u32, StorageError> {
        let file = self.check(self.file(segment))?;
        let size = self.check(file.map_or(Ok(0), |file| file.size()))?;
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
