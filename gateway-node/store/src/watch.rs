//! Notices a medium that neither finishes a write nor fails it.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bsfg_core::storage::{Geometry, Segments, Storage, StorageError};
use parking_lot::Mutex;

use crate::Writer;

/// Since when a writer has been waiting for its medium. Clones share it.
#[derive(Clone, Default)]
pub struct Stopwatch(Arc<Mutex<Option<Instant>>>);

impl Stopwatch {
    pub fn watch(&self, writer: Writer) -> Writer {
        Writer(Box::new(Watched(writer, self.clone())))
    }

    /// How long the call that is under way has taken. It does not block.
    pub fn elapsed(&self) -> Duration {
        self.0.lock().map_or(Duration::ZERO, |at| at.elapsed())
    }
}

struct Watched(Writer, Stopwatch);

impl Watched {
    fn timed<T>(&mut self, call: impl FnOnce(&mut Writer) -> T) -> T {
        let Self(writer, Stopwatch(since)) = self;
        *since.lock() = Some(Instant::now());
        let outcome = call(writer);
        *since.lock() = None;
        outcome
    }
}

impl Segments for Watched {
    fn geometry(&self) -> Geometry {
        self.0.geometry()
    }

    fn read(&mut self, segment: u64, at: u32, buffer: &mut [u8]) -> Result<(), StorageError> {
        self.0.read(segment, at, buffer)
    }

    fn extent(&mut self, segment: u64) -> Result<u32, StorageError> {
        self.0.extent(segment)
    }
}

impl Storage for Watched {
    fn mount(&mut self) -> Result<Range<u64>, StorageError> {
        self.timed(Writer::mount)
    }

    fn create(&mut self, segment: u64) -> Result<(), StorageError> {
        self.timed(|writer| writer.create(segment))
    }

    /// It nearly always goes to a buffer, and is too frequent to time.
    fn write(&mut self, segment: u64, at: u32, bytes: &[u8]) -> Result<(), StorageError> {
        self.0.write(segment, at, bytes)
    }

    fn sync(&mut self) -> Result<(), StorageError> {
        self.timed(Writer::sync)
    }

    fn flush(&mut self) -> Result<(), StorageError> {
        self.timed(Writer::flush)
    }

    fn erase(&mut self, segment: u64) -> Result<(), StorageError> {
        self.timed(|writer| writer.erase(segment))
    }
}
