//! An exact id index that, like a gateway's, outlives a restart as far as its last checkpoint.

use std::{cell::RefCell, collections::BTreeMap, ops::RangeInclusive, rc::Rc};

use bsfg_core::{
    Offset,
    log::{IdIndex, IndexCorrupt},
    position::Position,
};

/// Clones share their contents.
#[derive(Clone, Default)]
pub struct Index(Rc<RefCell<Contents>>);

#[derive(Clone, Default)]
struct Contents {
    offsets: BTreeMap<Vec<u8>, Vec<Offset>>,
    checkpoint: Position,
    trimmed: Offset,
    is_corrupt: bool,
}

impl Index {
    /// An index that shares nothing with this one.
    pub fn copy(&self) -> Self {
        Self(Rc::new(RefCell::clone(&self.0)))
    }

    /// Loses every entry, which the next look-up notices.
    pub fn corrupt(&self) {
        let mut contents = self.0.borrow_mut();
        contents.offsets.clear();
        contents.is_corrupt = true;
    }

    fn retain(&self, keep: impl Fn(&Offset) -> bool) {
        self.0.borrow_mut().offsets.retain(|_, offsets| {
            offsets.retain(&keep);
            !offsets.is_empty()
        });
    }
}

impl IdIndex for Index {
    fn resume(&mut self, base: Offset) -> Position {
        if self.0.borrow().trimmed > base {
            self.clear();
        }
        let checkpoint = self.0.borrow().checkpoint;
        self.retain(|&offset| offset <= checkpoint.offset);
        checkpoint
    }

    fn clear(&mut self) {
        self.0.take();
    }

    fn insert(&mut self, key: &[u8], offset: Offset, _segment: u64) {
        let offsets = &mut self.0.borrow_mut().offsets;
        offsets.entry(key.into()).or_default().push(offset);
    }

    fn candidates(
        &mut self,
        key: &[u8],
        visit: &mut dyn FnMut(RangeInclusive<Offset>),
    ) -> Result<(), IndexCorrupt> {
        let contents = self.0.borrow();
        if contents.is_corrupt {
            return Err(IndexCorrupt);
        }
        for &offset in contents.offsets.get(key).into_iter().flatten() {
            visit(offset..=offset);
        }
        Ok(())
    }

    /// It is unsure of every third key, as a filter may be.
    fn lacks(&self, keys: &[&[u8]]) -> u32 {
        let contents = self.0.borrow();
        let lacks = |bit: &usize| {
            !contents.is_corrupt && bit % 3 < 2 && !contents.offsets.contains_key(keys[*bit])
        };
        (0..keys.len()).filter(lacks).map(|bit| 1 << bit).sum()
    }

    fn checkpoint(&mut self, through: Position) {
        self.0.borrow_mut().checkpoint = through;
    }

    fn trim(&mut self, through: Offset) {
        self.retain(|&offset| offset > through);
        let trimmed = &mut self.0.borrow_mut().trimmed;
        *trimmed = through.max(*trimmed);
    }
}
