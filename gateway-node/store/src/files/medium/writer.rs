//! Writes a medium's files, in the order that keeps them whole through a power cut.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bsfg_core::storage::{Geometry, Segments, Storage, StorageError};
use parking_lot::Mutex;

use super::{Files, absent_is_none};
use crate::files::disk::{Disk, DiskFile};

const BUFFER_BYTES_MAX: usize = 256 << 10;
/// A sync that grows a file must sync its size too, which doubles the cost of a small one. So
/// zeros are written ahead of small commits; for large ones that would cost more than it saves.
const SMALL_COMMIT_BYTES_MAX: u64 = 32 << 10;
const ZEROS_AHEAD_BYTES_MAX: u64 = 1 << 20;
/// Zeros ahead are at most this fraction of a file, since a closed segment keeps them.
const ZEROS_AHEAD_SHARE: u64 = 4;
/// A file that is deleted, moved or cut still takes writes, so a sync looks for that this often.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);
static ZEROS: [u8; 4096] = [0; 4096];
/// A writer keeps a buffer up to this size between commits. Larger ones are shared, since a zone
/// may have thousands of logs.
const OWN_BUFFER_BYTES_MAX: usize = 1024;
const SPARE_BUFFERS_MAX: usize = 4;
static SPARE_BUFFERS: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

pub(super) struct FileWriter<D: Disk> {
    files: Arc<Files<D>>,
    active: Option<Active<D::File>>,
    /// Bytes not yet written, which end at the active segment's `end`.
    buffer: Vec<u8>,
    /// Whether a file was made since the folder was last synced.
    is_folder_dirty: bool,
}

struct Active<F> {
    segment: u64,
    file: F,
    size: u64,
    end: u64,
    unsynced_bytes: u64,
    checked_at: Instant,
}

impl<D: Disk> FileWriter<D> {
    pub fn new(files: Arc<Files<D>>) -> Self {
        Self {
            files,
            active: None,
            buffer: Vec::new(),
            is_folder_dirty: false,
        }
    }

    fn attempt<T>(
        &mut self,
        segment: Option<u64>,
        act: impl FnOnce(&mut Self) -> io::Result<T>,
    ) -> Result<T, StorageError> {
        let outcome = act(self);
        self.files.check(segment, outcome)
    }

    fn active_segment(&self) -> Option<u64> {
        self.active.as_ref().map(|active| active.segment)
    }

    fn activate(&mut self, segment: u64, is_new: bool) -> io::Result<&mut Active<D::File>> {
        self.write_out()?;
        let file = self
            .files
            .disk
            .open_to_write(&self.files.path(segment), is_new)?;
        let size = file.size()?;
        Ok(self.active.insert(Active {
            segment,
            file,
            size,
            end: 0,
            unsynced_bytes: 0,
            checked_at: Instant::now(),
        }))
    }

    fn write_out(&mut self) -> io::Result<()> {
        if let Some(active) = self.active.as_mut().filter(|_| !self.buffer.is_empty()) {
            active
                .file
                .write(active.end - self.buffer.len() as u64, &self.buffer)?;
            active.size = active.size.max(active.end);
            self.buffer.clear();
        }
        Ok(())
    }

    fn stage(&mut self, bytes: &[u8]) {
        if self.buffer.capacity() == 0 {
            self.buffer = SPARE_BUFFERS.lock().pop().unwrap_or_default();
        }
        self.buffer.extend_from_slice(bytes);
    }

    fn release_buffer(&mut self) {
        if self.buffer.is_empty() && self.buffer.capacity() > OWN_BUFFER_BYTES_MAX {
            let (buffer, mut spares) = (std::mem::take(&mut self.buffer), SPARE_BUFFERS.lock());
            if spares.len() < SPARE_BUFFERS_MAX {
                spares.push(buffer);
            }
        }
    }

    /// Makes the medium's folder, and makes each step of its path durable.
    fn make_folder(&self) -> io::Result<()> {
        let Files {
            disk, root, folder, ..
        } = &*self.files;
        let steps: Vec<_> = folder.ancestors().take_while(|step| step != root).collect();
        for step in steps.into_iter().rev() {
            disk.make_folder(step)?;
            disk.sync_folder(step.parent().unwrap_or(root))?;
        }
        Ok(())
    }
}

impl<F: DiskFile> Active<F> {
    /// A page at a time, so that the cache does not keep them as one unit to be synced whole.
    fn write_zeros_until(&mut self, size: u64) -> io::Result<()> {
        while self.size < size {
            let bytes = ZEROS.len() - self.size as usize % ZEROS.len();
            self.file.write(self.size, &ZEROS[..bytes])?;
            self.size += bytes as u64;
        }
        Ok(())
    }
}

impl<D: Disk> Segments for FileWriter<D> {
    fn geometry(&self) -> Geometry {
        Geometry::DISK
    }

    fn read(&mut self, segment: u64, at: u32, buffer: &mut [u8]) -> Result<(), StorageError> {
        self.flush()?;
        self.files.read(segment, at, buffer)
    }

    fn extent(&mut self, segment: u64) -> Result<u32, StorageError> {
        self.flush()?;
        self.files.extent(segment)
    }
}

impl<D: Disk> Storage for FileWriter<D> {
    fn mount(&mut self) -> Result<Range<u64>, StorageError> {
        (self.active, self.buffer, self.is_folder_dirty) = (None, Vec::new(), false);
        let files = &self.files;
        let segments = files.check(None, files.list())?;
        files.reopen(segments.start);
        if let Some(newest) = segments.clone().next_back()
            && let Some(file) = files.check_read(newest, 0, files.file(newest))?
        {
            files.check(Some(newest), file.sync().and_then(|()| file.forget_cache()))?;
            files.check(None, files.disk.sync_folder(&files.folder))?;
        }
        Ok(segments)
    }

    fn create(&mut self, segment: u64) -> Result<(), StorageError> {
        self.attempt(Some(segment), |this| {
            if this.active.is_none() {
                this.make_folder()?;
            }
            this.is_folder_dirty = true;
            let reserve_bytes = this.files.reserve_bytes.into();
            // Without room for the reserve there may still be room for the rows.
            let _ = this
                .activate(segment, true)?
                .write_zeros_until(reserve_bytes);
            Ok(())
        })
    }

    fn write(&mut self, segment: u64, at: u32, bytes: &[u8]) -> Result<(), StorageError> {
        self.attempt(Some(segment), |this| {
            match &this.active {
                Some(active) if active.segment == segment => {
                    if active.end != u64::from(at) || this.buffer.len() >= BUFFER_BYTES_MAX {
                        this.write_out()?
                    }
                }
                _ => this.activate(segment, false)?.file.expect_writes(at.into()),
            }
            let active = this
                .active
                .as_mut()
                .expect("a segment was just made active");
            active.end = u64::from(at) + bytes.len() as u64;
            active.unsynced_bytes += bytes.len() as u64;
            this.stage(bytes);
            Ok(())
        })
    }

    fn sync(&mut self) -> Result<(), StorageError> {
        self.attempt(self.active_segment(), |this| {
            if let Some(active) = &mut this.active
                && active.checked_at.elapsed() > CHECK_INTERVAL
            {
                active.checked_at = Instant::now();
                if !(active.file).is_whole(&this.files.path(active.segment), active.size)? {
                    return Err(io::Error::other("the file was replaced or cut short"));
                }
            }
            this.write_out()?;
            if let Some(active) = &mut this.active {
                if active.unsynced_bytes < SMALL_COMMIT_BYTES_MAX && active.end >= active.size {
                    // The commit is written, so a full disk is no reason to fail it.
                    let ahead = (active.end / ZEROS_AHEAD_SHARE).min(ZEROS_AHEAD_BYTES_MAX);
                    let _ = active.write_zeros_until(active.end + ahead);
                }
                active.unsynced_bytes = 0;
                active.file.sync()?;
            }
            if std::mem::take(&mut this.is_folder_dirty) {
                this.files.disk.sync_folder(&this.files.folder)?;
            }
            Ok(())
        })
    }

    fn flush(&mut self) -> Result<(), StorageError> {
        self.attempt(self.active_segment(), Self::write_out)?;
        self.release_buffer();
        Ok(())
    }

    fn erase(&mut self, segment: u64) -> Result<(), StorageError> {
        self.attempt(Some(segment), |this| {
            this.files.close_from(segment + 1);
            absent_is_none(this.files.disk.remove(&this.files.path(segment)))?;
            this.files.disk.sync_folder(&this.files.folder)
        })
    }
}
