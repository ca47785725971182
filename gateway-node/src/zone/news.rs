//! A log's last commit, kept in memory for the readers that were waiting for it. They then need
//! neither a search nor a thread that may block.

use bsfg_core::Offset;
use bsfg_core::journal::{Reader, View};
use bsfg_core::storage::{Geometry, Segments, StorageError};

use crate::store::scratch::RECORDS;

/// A larger commit takes so long that the usual way of reading it adds little.
pub const SMALL_BYTES_MAX: usize = 16 << 10;

pub struct News {
    before: View,
    view: View,
    geometry: Geometry,
    /// The frames between the two views.
    bytes: Vec<u8>,
}

impl News {
    /// Copies what was written between two commits, if that is little, and all in one segment.
    pub(super) fn copy(before: View, view: View, source: &mut dyn Segments) -> Option<Self> {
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
    pub(super) fn spans(&self, after: Offset, now: &View) -> bool {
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

impl Segments for &News {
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

#[cfg(test)]
mod tests {
    use bsfg_core::fact::{Draft, FACT_BYTES_MAX};
    use bsfg_core::journal::Item;
    use bsfg_core::route::LogName;

    use super::*;
    use crate::config::Config;
    use crate::store::{self, Access};
    use crate::zone::{Batch, Zone};

    fn records(reader: &mut Reader<'_>, after: Offset) -> Result<Vec<Vec<u8>>, StorageError> {
        let mut records = Vec::new();
        reader.seek(after);
        while let Some(item) = reader.next_item()? {
            let Item::Record(record) = item else {
                panic!("a gap after {after}")
            };
            records.push(record.payload.to_vec());
        }
        Ok(records)
    }

    #[tokio::test]
    async fn news_is_what_the_disk_holds_or_else_absent() {
        let dir = tempfile::tempdir().unwrap();
        // Small enough to start new segments, and to trim, on the way.
        let settings = "zone = 'A'\n[streams.s]\n\
            inbox = { max_bytes = '1 MiB', when_full = 'drop_oldest' }";
        let config = Config::parse(dir.path(), settings).unwrap();
        let backend = store::open(&config, Access::Write).unwrap();
        let zone = Zone::open(config, backend).unwrap();
        let log = zone.layout().log("s", LogName::Inbox).unwrap().clone();
        let (_waiting, mut random) = (log.watch(), fastrand::Rng::with_seed(1));
        let (mut out, mut kept) = (vec![0; FACT_BYTES_MAX], 0);
        for round in 0..200 {
            let (before, mut batch) = (log.view(), Batch::default());
            for number in 0..random.u8(1..5) {
                let (id, object) = (
                    format!("{round}-{number}"),
                    "7".repeat(random.usize(1..7000)),
                );
                let mut draft = Draft::new(&id, "s", "p", &object);
                (draft.from_zone, draft.to_zone) = (Some("A"), Some("A"));
                batch.push(&draft.encode(&mut out, &mut []).unwrap());
            }
            zone.append("s", batch, false).await.unwrap();
            let (after, view) = (before.head().offset, log.view());
            let is_small = view.bytes_written() - before.bytes_written() <= SMALL_BYTES_MAX as u64;
            let is_due = is_small && view.segments().end == before.segments().end;
            assert_eq!(log.news(after).is_some(), is_due, "round {round}");
            assert!(round == 0 || log.news(after.previous()).is_none());
            if let Some(news) = log.news(after) {
                let stored = log.read(|reader| records(reader, after)).unwrap();
                assert_eq!(news.read(|reader| records(reader, after)), Ok(stored));
                kept += 1;
            }
        }
        assert!((100..200).contains(&kept) && log.view().base().offset > Offset(0));
    }
}
