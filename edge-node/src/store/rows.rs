//! The table's rows in RAM. A device has few, and its names are ours, so they are short.

use bsfg_core::table::{Rows, RowsMut};
use bsfg_core::zone::Limits;
use heapless::Vec;

use super::own::OWN_ROWS_MAX;

/// Two cursors, a position, both ends of each log and a note of damage; then the device's own, the
/// quarantine, and the gateway's verdicts.
const ROWS_MAX: usize =
    8 + OWN_ROWS_MAX + Limits::DEVICE.quarantine_facts_max + Limits::DEVICE.verdicts_max;
const ROW_BYTES_MAX: usize = 64;

#[derive(Default)]
pub struct FixedRows(Vec<Row, ROWS_MAX>);

struct Row {
    key_len: u8,
    bytes: Vec<u8, ROW_BYTES_MAX, u8>,
}

impl Row {
    fn new(key: &[u8], value: &[u8]) -> Option<Self> {
        let mut bytes = Vec::from_slice(key).ok()?;
        bytes.extend_from_slice(value).ok()?;
        Some(Self {
            key_len: key.len() as u8,
            bytes,
        })
    }

    fn split(&self) -> (&[u8], &[u8]) {
        self.bytes.split_at(self.key_len.into())
    }
}

impl FixedRows {
    fn find(&self, key: &[u8]) -> Option<usize> {
        self.0.iter().position(|row| row.split().0 == key)
    }
}

impl Rows for FixedRows {
    fn scan(&self, prefix: &[u8], visit: &mut dyn FnMut(&[u8], &[u8])) {
        for (key, value) in self.0.iter().map(Row::split) {
            if key.starts_with(prefix) {
                visit(key, value);
            }
        }
    }
}

impl RowsMut for FixedRows {
    fn admits(&self, key: &[u8], value: &[u8]) -> bool {
        let has_place = value.is_empty() || !self.0.is_full() || self.find(key).is_some();
        has_place && key.len() + value.len() <= ROW_BYTES_MAX
    }

    fn set(&mut self, key: &[u8], value: &[u8]) {
        match (
            self.find(key),
            Row::new(key, value).filter(|_| !value.is_empty()),
        ) {
            (Some(index), Some(row)) => self.0[index] = row,
            (Some(index), None) => _ = self.0.remove(index),
            (None, Some(row)) => _ = self.0.push(row),
            (None, None) => {}
        }
    }

    fn clear(&mut self) {
        self.0.clear();
    }
}
