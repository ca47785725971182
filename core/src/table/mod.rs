//! A small durable map, for a zone's cursors, positions and quarantine.
//!
//! It has a journal of its own, so that a full log never keeps a cursor from moving. Each segment
//! opens with a copy of every row, and goes on with the changes.

mod mirror;

pub use mirror::Mirror;

use serde::Serialize;

use crate::{
    journal::{Bookmark, Identity, Item, Journal, Stamp, Witness},
    position::Offset,
    storage::{Storage, StorageError},
};

/// A segment may grow this far past twice its opening copy.
const SLACK_BYTES: u32 = 256 << 10;
const VALUE_BYTES_MAX: usize = 56;

/// The row that a table gives itself on finding damage. It is part of the copy that mends the
/// table, so that no crash can leave the damage unreported. Its owner removes it.
pub const DAMAGE_KEY: [u8; 1] = [127];

/// What damage has cost a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Damage {
    /// Nothing, since the rows were in memory.
    Harmless,
    /// Rows may have gone back to earlier values, or be gone.
    Lossy,
}

impl Damage {
    /// The damage that has yet to be dealt with.
    pub fn of(rows: &dyn Rows) -> Option<Self> {
        let mut found = None;
        rows.scan(&DAMAGE_KEY, &mut |_, value| {
            let is_harmless = value == [Self::Harmless as u8];
            found = Some(if is_harmless {
                Self::Harmless
            } else {
                Self::Lossy
            });
        });
        found
    }
}

/// The bytes of a row's value.
pub fn encode(value: &impl Serialize) -> heapless::Vec<u8, VALUE_BYTES_MAX> {
    let mut bytes = heapless::Vec::from_array([0; VALUE_BYTES_MAX]);
    let Ok(used) = postcard::to_slice(value, &mut bytes).map(|used| used.len()) else {
        panic!("a row is larger than any that is defined")
    };
    bytes.truncate(used);
    bytes
}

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
    /// Where that record ends, until the journal next recovers or is compacted.
    bookmark: Option<Bookmark>,
    copy_bytes: u32,
    /// Whether the rows have ever been loaded. From then on they outlast any failure.
    has_rows: bool,
    /// Whether the rows reflect every committed record.
    is_loaded: bool,
    /// Whether the journal lacks something that the rows have.
    must_compact: bool,
}

impl<S: Storage> Table<S> {
    /// A table that counts as failed until it has recovered. `fresh` must be random.
    pub fn new(storage: S, fresh: Identity) -> Self {
        let journal = Journal::new(storage, fresh);
        Self {
            journal,
            applied: Offset(0),
            bookmark: None,
            copy_bytes: 0,
            has_rows: false,
            is_loaded: false,
            must_compact: false,
        }
    }

    /// Brings `rows` up to what is really stored, and notes any [`Damage`] in them. They must be
    /// the same rows every time, and must not be used until this has succeeded once.
    pub fn recover(
        &mut self,
        rows: &mut dyn RowsMut,
        scratch: &mut [u8],
    ) -> Result<(), StorageError> {
        if !self.has_rows {
            return self.load(Witness::NONE, rows, scratch);
        }
        (self.is_loaded, self.bookmark) = (false, None);
        self.journal.recover(Witness::NONE, scratch)?;
        self.apply(rows, scratch)?;
        if self.journal.view().suspect().is_some() {
            self.note_damage(Damage::Harmless, rows);
        }
        self.is_loaded = true;
        Ok(())
    }

    /// A row whose change is lost has its earlier value, where one is to be had.
    fn load(
        &mut self,
        witness: Witness,
        rows: &mut dyn RowsMut,
        scratch: &mut [u8],
    ) -> Result<(), StorageError> {
        self.bookmark = None;
        self.journal.recover(witness, scratch)?;
        let view = self.journal.view();
        let is_damaged = view.suspect().is_some();
        rows.clear();
        self.applied = if is_damaged {
            view.base().offset
        } else {
            view.closed_through()
        };
        if self.apply(rows, scratch)? || is_damaged {
            self.note_damage(Damage::Lossy, rows);
        }
        (self.has_rows, self.is_loaded) = (true, true);
        Ok(())
    }

    /// The next change writes the rows afresh.
    pub fn note_damage(&mut self, damage: Damage, rows: &mut dyn RowsMut) {
        if Damage::of(rows) != Some(Damage::Lossy) {
            rows.set(&DAMAGE_KEY, &[damage as u8]);
        }
        self.must_compact = true;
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
        if self.must_compact || is_bloated || !self.journal.fits(2 + key.len() + value.len()) {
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
        // Where the newest segment is damaged, the one before is needed until the copy is made.
        let is_damaged = self.must_compact || self.journal.may_lack_seal();
        if !is_damaged || !self.journal.has_free_segment() {
            erase_closed(&mut self.journal, scratch)?;
        }
        copy(&mut self.journal, rows, scratch)?;
        self.journal.commit()?;
        let view = self.journal.view();
        if view.segments().count() == 1 {
            // Without that seal there would be no table, though logs may now be begun.
            self.journal.sync_seal()?;
        }
        self.must_compact = false;
        self.bookmark = None;
        (self.applied, self.copy_bytes) = (view.head().offset, view.active_bytes());
        Ok(())
    }

    /// Applies the records that `rows` lacks, and says whether any was damaged.
    fn apply(&mut self, rows: &mut dyn RowsMut, scratch: &mut [u8]) -> Result<bool, StorageError> {
        let mut reader = self.journal.read_staged(scratch);
        reader.resume(self.applied, self.bookmark.take())?;
        let mut is_damaged = false;
        while let Some(item) = reader.next_item()? {
            self.applied = item.end().offset;
            match change(&item) {
                Some((key, value)) => rows.set(key, value),
                None => is_damaged = true,
            }
        }
        self.bookmark = reader.bookmark();
        Ok(is_damaged)
    }
}

fn erase_closed<S: Storage>(
    journal: &mut Journal<S>,
    scratch: &mut [u8],
) -> Result<(), StorageError> {
    while journal.staged().segments().count() > 1 {
        journal.erase_oldest(scratch, &mut |_, _| Ok(()))?;
    }
    Ok(())
}

/// Begins a segment with every row. A failure on the way fails the journal, and so its commit.
fn copy<S: Storage>(
    journal: &mut Journal<S>,
    rows: &dyn Rows,
    scratch: &mut [u8],
) -> Result<(), StorageError> {
    journal.begin_segment()?;
    rows.scan(&[], &mut |key, value| {
        _ = stage(journal, key, value, scratch)
    });
    Ok(())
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
