//! A table's rows, in memory.

use std::{collections::BTreeMap, ops::Bound};

use bsfg_core::table::{Rows, RowsMut};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RowMap(pub BTreeMap<Vec<u8>, Vec<u8>>);

impl Rows for RowMap {
    fn scan(&self, prefix: &[u8], visit: &mut dyn FnMut(&[u8], &[u8])) {
        self.0
            .range::<[u8], _>((Bound::Included(prefix), Bound::Unbounded))
            .take_while(|(key, _)| key.starts_with(prefix))
            .for_each(|(key, value)| visit(key, value));
    }
}

impl RowsMut for RowMap {
    fn set(&mut self, key: &[u8], value: &[u8]) {
        if value.is_empty() {
            self.0.remove(key);
        } else {
            self.0.insert(key.into(), value.into());
        }
    }

    fn clear(&mut self) {
        self.0.clear();
    }
}
