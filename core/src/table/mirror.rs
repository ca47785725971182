//! A second copy of a table, made when the table falls quiet.
//!
//! It is the table's witness: nothing else could show that the end of the table is gone. It also
//! has the rows, so that the loss of one file costs a quiet zone no cursor.

use super::{Damage, RowsMut, Table, change, copy, encode, erase_closed, stage};
use crate::{
    journal::{Identity, Reach, Reader, Witness},
    storage::{Storage, StorageError},
};

/// The row of a mirror that says how far the table had reached.
const REACH_KEY: [u8; 1] = [126];

pub struct Mirror<S> {
    copy: Table<S>,
    /// What the copy is of, if further changes can be added to it.
    copied: Option<Reach>,
}

impl<S: Storage> Mirror<S> {
    /// `fresh` must be random.
    pub fn new(storage: S, fresh: Identity) -> Self {
        Self {
            copy: Table::new(storage, fresh),
            copied: None,
        }
    }

    /// Takes the place of the first [`Table::recover`].
    pub fn load(
        &mut self,
        table: &mut Table<S>,
        rows: &mut dyn RowsMut,
        scratch: &mut [u8],
    ) -> Result<(), StorageError> {
        let reach = self.read(rows, scratch)?;
        let is_sound = !self.copy.must_compact;
        table.load(Witness { front: None, reach }, rows, scratch)?;
        let view = table.journal.view();
        let Some(reach) = reach.filter(|reach| is_sound && reach.head.log == view.log()) else {
            return Ok(());
        };
        self.copied = Some(reach);
        // A copy from before the table's oldest segment would bring back rows that were removed.
        let is_recent = reach.segments_end > view.segments().start || reach.head == view.head();
        if table.must_compact && is_recent {
            table.is_loaded = false;
            self.read(rows, scratch)?;
            table.applied = reach.head.offset;
            table.apply(rows, scratch)?;
            table.note_damage(Damage::Lossy, rows);
            table.is_loaded = true;
        }
        Ok(())
    }

    /// Loads `rows` from the copy, and gives the state of the table that they are from.
    fn read(
        &mut self,
        rows: &mut dyn RowsMut,
        scratch: &mut [u8],
    ) -> Result<Option<Reach>, StorageError> {
        self.copy.load(Witness::NONE, rows, scratch)?;
        let mut reach = None;
        rows.scan(&REACH_KEY, &mut |_, value| {
            reach = postcard::from_bytes(value).ok()
        });
        rows.set(&REACH_KEY, &[]);
        Ok(reach)
    }

    /// How far the copy goes, if it is sound.
    pub fn copied(&self) -> Option<Reach> {
        self.copied
    }

    /// Whether the copy has every committed change.
    pub fn is_current(&self, table: &Table<S>) -> bool {
        let reach = table.journal.reach();
        let is_copied = self.copied.is_some_and(|copied| copied.head == reach.head);
        reach.segments_end == 0 || (is_copied && !table.journal.has_unfinished())
    }

    /// Durably copies what the table has committed. It needs two buffers.
    pub fn follow(
        &mut self,
        table: &mut Table<S>,
        rows: &mut dyn RowsMut,
        [scratch, window]: [&mut [u8]; 2],
    ) -> Result<(), StorageError> {
        if table.is_failed() || table.must_compact {
            return Err(StorageError::Failed);
        } else if self.is_current(table) {
            return Ok(());
        }
        // Were the segment before it lost, half of a compaction would pass for the whole table.
        if table.journal.has_unfinished() {
            table.compact(rows, scratch)?;
        }
        let (view, reach) = (table.journal.view(), table.journal.reach());
        let (journal, copied) = (&mut self.copy.journal, self.copied.take());
        if journal.is_failed() {
            journal.recover(Witness::NONE, scratch)?;
        }
        match copied.filter(|copied| copied.segments_end == reach.segments_end && journal.fits(0)) {
            Some(copied) => {
                let mut reader = Reader::new(&view, table.journal.storage(), window);
                reader.seek(copied.head.offset);
                while let Some(item) = reader.next_item()? {
                    let (key, value) = change(&item).ok_or(StorageError::Failed)?;
                    stage(journal, key, value, scratch)?;
                }
            }
            None => copy(journal, rows, scratch)?,
        }
        stage(journal, &REACH_KEY, &encode(&reach), scratch)?;
        journal.commit()?;
        erase_closed(journal, scratch)?;
        self.copied = Some(reach);
        Ok(())
    }
}
