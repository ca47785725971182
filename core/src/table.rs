//! A small durable map, for a zone's cursors, positions and quarantine.
//!
//! It has a journal of its own, so that a full log never keeps a cursor from moving. Each segment
//! opens with a copy of every row, and goes on with the changes.

use crate::{
    journal::{Identity, Item, Journal, Stamp},
    position::Offset,
    storage::{Storage, StorageError},
};

/// A segment may grow this far past twice its opening copy.
const SLACK_BYTES: u32 = 256 << 10;

/// Read access to a table's rows. Only committed changes show.
pub trait Rows {
    /// Visits the rows whose keys start with `prefix`, in an order that only new rows disturb.
    fn scan(&self, prefix: &[u8], visit: &mut dyn FnMut(&[u8], &[u8]));
}

/// The memory in which a table keeps its rows.
pub trait RowsMut: Rows {
    /// Whether there is room for this row.
    fn admits(&self, _key: &[u8], _value: &[u8]) -> bool {
        true
    }

    /// Sets a row, or removes it if `value` is empty.
    fn set(&mut self, key: &[u8], value: &[u8]);

    fn clear(&mut self);
}

pub struct Table<S> {
    journal: Journal<S>,
    /// The last record that the rows reflect.
    applied: Offset,
    copy_bytes: u32,
    is_loaded: bool,
}

impl<S: Storage> Table<S> {
    /// A table that counts as failed until it has recovered. `fresh` must be random.
    pub fn new(storage: S, fresh: Identity) -> Self {
        let journal = Journal::new(storage, fresh);
        Self {
            journal,
            applied: Offset(0),
            copy_bytes: 0,
            is_loaded: false,
        }
    }

    /// Loads `rows` from what is really stored, and says whether a change was lost to damage.
    /// The row that it was for then has its earlier value, where one is to be had. After an error
    /// `rows` may lack any row, and must not be used.
    pub fn recover(
        &mut self,
        rows: &mut dyn RowsMut,
        scratch: &mut [u8],
    ) -> Result<bool, StorageError> {
        self.is_loaded = false;
        self.journal.recover(scratch)?;
        rows.clear();
        self.applied = self.journal.view().closed_through();
        let is_damaged = self.apply(rows, scratch)?;
        if is_damaged {
            rows.clear();
            self.applied = self.journal.view().base().offset;
            self.apply(rows, scratch)?;
        }
        self.is_loaded = true;
        Ok(is_damaged)
    }

    /// Whether the table must [`recover`](Self::recover) before it takes a change.
    pub fn is_failed(&self) -> bool {
        self.journal.is_failed() || !self.is_loaded
    }

    pub fn journal(&mut self) -> &mut Journal<S> {
        &mut self.journal
    }

    /// Stages a row, or its removal if `value` is empty. Changes become durable in order.
    pub fn put(
        &mut self,
        key: &[u8],
        value: &[u8],
        rows: &mut dyn RowsMut,
        scratch: &mut [u8],
    ) -> Result<(), StorageError> {
        if self.is_failed() || !rows.admits(key, value) {
            return Err(StorageError::Failed);
        }
        let is_bloated = self.journal.staged().active_bytes() > 2 * self.copy_bytes + SLACK_BYTES;
        if is_bloated || !self.journal.fits(2 + key.len() + value.len()) {
            self.compact(rows, scratch)?;
        }
        stage(&mut self.journal, key, value, scratch)
    }

    /// Makes the staged changes durable, and then shows them in `rows`.
    pub fn commit(
        &mut self,
        rows: &mut dyn RowsMut,
        scratch: &mut [u8],
    ) -> Result<(), StorageError> {
        self.journal.commit()?;
        // What was just written cannot be read back, so the medium is not to be trusted.
        self.is_loaded &= self.apply(rows, scratch) == Ok(false);
        if self.is_loaded {
            Ok(())
        } else {
            Err(StorageError::Failed)
        }
    }

    /// Copies the rows to a new segment. The one before is kept, to stand in for damage.
    pub fn compact(
        &mut self,
        rows: &mut dyn RowsMut,
        scratch: &mut [u8],
    ) -> Result<(), StorageError> {
        self.commit(rows, scratch)?;
        while self.journal.staged().segments().count() > 1 {
            self.journal.erase_oldest(scratch)?;
        }
        self.journal.begin_segment()?;
        // A failure here fails the journal, and so the commit.
        rows.scan(&[], &mut |key, value| {
            _ = stage(&mut self.journal, key, value, scratch)
        });
        self.journal.commit()?;
        let view = self.journal.view();
        (self.applied, self.copy_bytes) = (view.head().offset, view.active_bytes());
        Ok(())
    }

    /// Applies the records that `rows` lacks, and says whether any was damaged.
    fn apply(&mut self, rows: &mut dyn RowsMut, scratch: &mut [u8]) -> Result<bool, StorageError> {
        let mut reader = self.journal.read_staged(scratch);
        reader.seek(self.applied);
        let mut is_damaged = false;
        while let Some(item) = reader.next_item()? {
            self.applied = item.end().offset;
            match change(&item) {
                Some((key, value)) => rows.set(key, value),
                None => is_damaged = true,
            }
        }
        Ok(is_damaged)
    }
}

fn stage<S: Storage>(
    journal: &mut Journal<S>,
    key: &[u8],
    value: &[u8],
    scratch: &mut [u8],
) -> Result<(), StorageError> {
    let key_bytes = (key.len() as u16).to_le_bytes();
    journal
        .append(Stamp::default(), &[&key_bytes, key, value], scratch)
        .map(drop)
}

fn change<'a>(item: &Item<'a>) -> Option<(&'a [u8], &'a [u8])> {
    let Item::Record(record) = item else {
        return None;
    };
    let (key_bytes, rest) = record.payload.split_first_chunk()?;
    rest.split_at_checked(u16::from_le_bytes(*key_bytes).into())
}
