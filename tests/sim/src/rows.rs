//! A table's rows, in memory.

use bsfg_core::table::{Rows, RowsMut};

/// In the order of their keys. A run spends much of its time here, and there are few rows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RowMap(pub Vec<(Vec<u8>, Vec<u8>)>);

impl RowMap {
    pub fn get(&self, key: &[u8]) -> Option<&[u8]> {
        Some(&self.0[self.find(key).ok()?].1)
    }

    fn find(&self, key: &[u8]) -> Result<usize, usize> {
        // Most keys differ in their first byte, which takes no call to compare.
        self.0.binary_search_by(|(other, _)| {
            (other.first().cmp(&key.first())).then_with(|| other[..].cmp(key))
        })
    }
}

impl Rows for RowMap {
    fn scan(&self, prefix: &[u8], visit: &mut dyn FnMut(&[u8], &[u8])) {
        let (Ok(first) | Err(first)) = self.find(prefix);
        (self.0[first..].iter())
            .take_while(|(key, _)| key.starts_with(prefix))
            .for_each(|(key, value)| visit(key, value));
    }
}

impl RowsMut for RowMap {
    fn set(&mut self, key: &[u8], value: &[u8]) {
        match (self.find(key), value.is_empty()) {
            (Ok(at), true) => drop(self.0.remove(at)),
            (Ok(at), false) => value.clone_into(&mut self.0[at].1),
            (Err(_), true) => {}
            (Err(at), false) => self.0.insert(at, (key.into(), value.into())),
        }
    }

    fn clear(&mut self) {
        self.0.clear();
    }
}
