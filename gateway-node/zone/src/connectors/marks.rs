//! How far each connector has got. Marks lie in the zone's table, so that a standby has them, and
//! so that a restore takes them back along with the facts.

use bsfg_base::{Code, Refusal, random};
use bsfg_store::table::encode;

use super::{Name, Row, decoded};
use crate::Zone;
use crate::rows::RowKind;

const KEY_BYTES_MAX: usize = 256;
const VALUE_BYTES_MAX: usize = 128 << 10;
/// For a local connector, or for all of one client's.
const BYTES_MAX: u64 = 64 << 20;
/// What a row takes in memory besides its key and its value.
const ROW_BYTES: usize = 96;
const PAGE_BYTES: usize = 1 << 20;

type Mark = (String, Vec<u8>);

impl Zone {
    /// The marks' revision, and a page of those whose keys come `after` this one.
    pub fn marks(&self, name: &Name, after: &str) -> Result<(u64, Vec<Mark>), Refusal> {
        let _steady = self.connectors.writing.lock();
        let (prefix, mut page, mut bytes) = (encode(&(RowKind::Mark, name)), Vec::new(), 0);
        self.rows().scan(&prefix, &mut |key, value| {
            if bytes < PAGE_BYTES && key[prefix.len()..] > *after.as_bytes() {
                bytes += key.len() + value.len();
                let key = String::from_utf8_lossy(&key[prefix.len()..]);
                page.push((key.into(), value.into()));
            }
        });
        Ok((self.connector_row(name)?.revision, page))
    }

    /// Durably changes marks that are still at `revision`, and gives the next. An empty value removes one.
    pub fn set_marks(&self, name: &Name, revision: u64, marks: &[Mark]) -> Result<u64, Refusal> {
        let _writing = self.connectors.writing.lock();
        let mut row = self.connector_row(name)?;
        if row.revision != revision {
            let why =
                "the connector's marks were restored, forgotten or changed by another process";
            return Err(Refusal::new(Code::HistoryMismatch, why));
        }
        let before = row.mark_bytes;
        let (prefix, mut rows) = (encode(&(RowKind::Mark, name)), Vec::new());
        for (key, value) in marks {
            if !(1..=KEY_BYTES_MAX).contains(&key.len()) || value.len() > VALUE_BYTES_MAX {
                return Err(Refusal::new(
                    Code::TooLarge,
                    "a connector's mark is too long",
                ));
            }
            let key = [&prefix, key.as_bytes()].concat();
            if rows.last().is_some_and(|(last, _)| *last >= key) {
                return Err(Refusal::new(
                    Code::OutOfOrder,
                    "marks must be sorted by key",
                ));
            }
            let weight =
                |value: &[u8]| (!value.is_empty()).then(|| ROW_BYTES + key.len() + value.len());
            let old = self
                .table
                .get(&key)
                .and_then(|old| weight(&old))
                .unwrap_or(0);
            row.mark_bytes =
                row.mark_bytes.saturating_sub(old as u64) + weight(value).unwrap_or(0) as u64;
            rows.push((key, &value[..]));
        }
        let sharing = decoded::<Name, Row>(self.rows(), &name.allowance(RowKind::Connector));
        let shared: u64 = sharing.iter().map(|(_, row)| row.mark_bytes).sum();
        if row.mark_bytes > before && shared + row.mark_bytes - before > BYTES_MAX {
            let why = format!("a connector's marks exceed the limit of {BYTES_MAX} bytes");
            return Err(Refusal::new(Code::TooLarge, why));
        }
        row.revision = u64::from_le_bytes(random());
        let encoded = encode(&row);
        rows.push((encode(&(RowKind::Connector, name)), &encoded));
        self.store_rows(rows)?;
        Ok(row.revision)
    }
}
