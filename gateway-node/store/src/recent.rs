//! A log's last commit, kept in memory for the readers that were waiting for it. They then need
//! neither a search nor a thread that may block.

use bsfg_core::Offset;
use bsfg_core::journal::{Reader, View};
use bsfg_core::storage::{Geometry, Segments, StorageError};

use crate::scratch::RECORDS;

/// A larger commit takes so long that the usual way of reading it adds little.
pub const SMALL_BYTES_MAX: usize = 16 << 10;

pub struct RecentCommit {
    before: View,
    view: View,
    geometry: Geometry,
    /// The frames between the two views.
    bytes: Vec<u8>,
}

impl RecentCommit {
    /// Copies what was written between two commits, if that is little, and all in one segment.
    pub fn copy(before: View, view: View, source: &mut dyn Segments) -> Option<Self> {
        let segment = before.segments().next_back()?;
        let length = view.active_bytes().checked_sub(before.active_bytes())? as usize;
        if view.segments().end != segment + 1 || length > SMALL_BYTES_MAX {
            return None;
        }
        let mut bytes = vec![0; length];
        source
            .read(segment, before.active_bytes(), &mut bytes)
            .ok()?;
        Some(Self {
            before,
            view,
            geometry: source.geometry(),
            bytes,
        })
    }

    /// Whether this is all that follows `after` in the log as it is `now`, and none of it is trimmed.
    pub fn spans(&self, after: Offset, now: &View) -> bool {
        self.before.head().offset == after
            && self.view.head() == now.head()
            && now.base().offset <= after
    }

    /// The reader stands before the first new fact, and fails if it goes back.
    pub fn read<R>(
        &self,
        read: impl FnOnce(&mut Reader<'_>) -> Result<R, StorageError>,
    ) -> Result<R, StorageError> {
        let (mut source, mut window) = (self, RECORDS.take());
        let mut reader = Reader::new(&self.view, &mut source, &mut window);
        reader.resume(self.before.head().offset, self.before.bookmark())?;
        read(&mut reader)
    }
}

impl Segments for &RecentCommit {
    fn geometry(&self) -> Geometry {
        self.geometry
    }

    fn read(&mut self, segment: u64, at: u32, buffer: &mut [u8]) -> Result<(), StorageError> {
        let start = at.checked_sub(self.before.active_bytes());
        let start = start.filter(|_| segment + 1 == self.view.segments().end);
        let bytes = start.and_then(|start| self.bytes.get(start as usize..)?.get(..buffer.len()));
        buffer.copy_from_slice(bytes.ok_or(StorageError::Failed)?);
        Ok(())
    }

    fn extent(&mut self, _: u64) -> Result<u32, StorageError> {
        Err(StorageError::Failed)
    }
}
