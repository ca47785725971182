//! What a zone's table says of who needs a log, and the notes that the log keeps there.

use super::{
    siding::{self, Sidings},
    state::{Cursor, Key, Kind, Moved, Pulled, encode, waiting_after},
};
use crate::{
    journal::{Front, PulledFrom},
    log::Holds,
    position::Offset,
    route::LogName,
    storage::{Storage, StorageError},
    table::{Damage, Rows, RowsMut, Table},
};

/// A zone's table, as a log reaches it in the middle of an append.
pub trait Notes {
    fn rows(&self) -> &dyn Rows;

    fn put(&mut self, key: &[u8], value: &[u8], scratch: &mut [u8]) -> Result<(), StorageError>;

    /// Commits what was put, if anything was.
    fn commit(&mut self, scratch: &mut [u8]) -> Result<(), StorageError>;
}

impl<S: Storage, R: RowsMut> Notes for (&mut Table<S>, &mut R) {
    fn rows(&self) -> &dyn Rows {
        self.1
    }

    fn put(&mut self, key: &[u8], value: &[u8], scratch: &mut [u8]) -> Result<(), StorageError> {
        self.0.put(key, value, self.1, scratch)
    }

    fn commit(&mut self, scratch: &mut [u8]) -> Result<(), StorageError> {
        self.0.commit(self.1, scratch)
    }
}

/// Visits whoever must confirm a log's facts, with how far each has. The empty name is an outbox's
/// peer, which comes first.
pub fn each_holder(
    rows: &dyn Rows,
    stream: &str,
    log: LogName<'_>,
    mut visit: impl FnMut(&str, Offset),
) {
    if let Some(peer) = log.peer() {
        visit("", waiting_after(rows, stream, peer));
    }
    Cursor::each(rows, stream, log, |name, cursor| {
        if !name.is_empty() {
            visit(name, cursor.position.offset);
        }
    });
}

/// The offset through which a log has consumers and all of them have confirmed.
pub fn confirmed(rows: &dyn Rows, stream: &str, log: LogName<'_>) -> Offset {
    let mut least = None;
    each_holder(rows, stream, log, |_, offset| {
        least = Some(offset.min(least.unwrap_or(offset)));
    });
    least.unwrap_or_default()
}

/// Whether rows were lost, and no operator has acknowledged that yet. A consumer may have been
/// among them, so nothing is trimmed.
pub fn is_frozen(rows: &dyn Rows) -> bool {
    Damage::of(rows) == Some(Damage::Lossy) || frozen_key().get::<bool>(rows).is_some()
}

pub fn frozen_key() -> Key {
    Key::new(Kind::Frozen, "")
}

pub struct LogHolds<'a> {
    pub table: &'a mut dyn Notes,
    pub stream: &'a str,
    pub log: LogName<'a>,
}

impl LogHolds<'_> {
    fn key(&self, kind: Kind) -> Key {
        Key::of_log(kind, self.stream, self.log)
    }
}

impl Holds for LogHolds<'_> {
    fn confirmed(&self) -> Offset {
        confirmed(self.table.rows(), self.stream, self.log)
    }

    fn is_moved(&self, offset: Offset) -> bool {
        let moved = |peer| Moved::of(self.table.rows(), self.stream, peer);
        let moved = self.log.peer().map(moved);
        moved.is_some_and(|moved| moved.skips(offset.previous()).is_some())
    }

    fn has_passed(&self, via: PulledFrom) -> bool {
        if let Some((peer, Some(_))) = self.log.peer().map(siding::split) {
            let stream = self.stream;
            return Sidings { stream, peer }.has_passed(self.table.rows(), via);
        }
        // A link has its row before its first fact, so one without has been removed.
        let mut has_passed = true;
        Key::new(Kind::Pulled, self.stream).each(self.table.rows(), |peer, pulled: Pulled, _| {
            if postcard::from_bytes(peer).is_ok_and(|peer| Pulled::link(peer) == via.link) {
                has_passed = pulled.epoch != via.epoch || pulled.position.offset >= via.offset;
            }
        });
        has_passed
    }

    fn is_frozen(&self) -> bool {
        is_frozen(self.table.rows())
    }

    fn noted(&self) -> Option<Offset> {
        let (rows, mut is_fed) = (self.table.rows(), false);
        rows.scan(self.key(Kind::Fed).as_bytes(), &mut |_, _| is_fed = true);
        is_fed.then(|| self.key(Kind::Noted).get(rows).unwrap_or_default())
    }

    fn note_sources(
        &mut self,
        through: Offset,
        latest: &[PulledFrom],
        scratch: &mut [u8],
    ) -> Result<(), StorageError> {
        for via in latest {
            let key = self.key(Kind::Done).and(via.link);
            (self.table).put(key.as_bytes(), &encode(&via.offset), scratch)?;
        }
        let key = self.key(Kind::Noted);
        self.table.put(key.as_bytes(), &encode(&through), scratch)
    }

    fn has_front(&self) -> bool {
        let front: Option<Front> = self.key(Kind::Front).get(self.table.rows());
        front.is_some()
    }

    fn note_front(&mut self, front: Front, scratch: &mut [u8]) -> Result<(), StorageError> {
        let key = self.key(Kind::Front);
        // A power cut can bring erased segments back, in part. They stay given up.
        let stored: Option<Front> = key.get(self.table.rows());
        if stored.is_some_and(|stored| stored.segment > front.segment) {
            return Ok(());
        }
        self.table.put(key.as_bytes(), &encode(&front), scratch)
    }

    fn commit_notes(&mut self, scratch: &mut [u8]) -> Result<(), StorageError> {
        self.table.commit(scratch)
    }
}
