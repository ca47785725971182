//! The durable record of which artifact is in which medium, and of the names that lead to it.

use std::collections::{BTreeMap, HashSet};

use bsfg_base::{Alert, AlertCode, Code, Refusal};
use bsfg_core::fact::Digest;
use bsfg_core::table::{DAMAGE_KEY, Damage, Rows};
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use super::{COUNT_MAX, storage_failed};
use crate::Backend;
use crate::peek::read_table;
use crate::table::{SharedTable, encode};

/// Followed by a bucket, [`SEPARATOR`] and a key. The value is a digest.
const NAME: u8 = 1;
/// Followed by a digest. The value is a [`Row`].
const ARTIFACT: u8 = 2;
/// Followed by a digest, and the name of a remote client that has put it. The value is one byte.
const PUT_BY: u8 = 3;
/// No UTF-8 text has this byte.
const SEPARATOR: u8 = 0xFF;

const BUCKET_BYTES_MAX: usize = 128;
const KEY_BYTES_MAX: usize = 1024;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub medium: String,
    pub size: u64,
    /// Whether any fact has listed it, here or in the zone that it came from.
    pub was_listed: bool,
    pub is_damaged: bool,
}

/// Any text. It is only ever part of a row's key, never of a medium's name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Name {
    pub bucket: String,
    pub key: String,
}

impl Name {
    /// `None` if both are empty.
    pub fn new(bucket: &str, key: &str) -> Result<Option<Self>, Refusal> {
        for (field, text, bytes_max) in [
            ("bucket", bucket, BUCKET_BYTES_MAX),
            ("key", key, KEY_BYTES_MAX),
        ] {
            if text.len() > bytes_max {
                let why = format!("{field}: exceeds the limit of {bytes_max} bytes");
                return Err(Refusal::new(Code::TooLarge, why));
            }
        }
        if bucket.is_empty() != key.is_empty() {
            let why = "give both bucket and key, or neither";
            return Err(Refusal::new(Code::InvalidObject, why));
        }
        Ok((!key.is_empty()).then(|| Self {
            bucket: bucket.into(),
            key: key.into(),
        }))
    }

    pub fn row_key(&self) -> Vec<u8> {
        [&bucket_prefix(&self.bucket), self.key.as_bytes()].concat()
    }

    pub fn of_row(key: &[u8]) -> Option<Self> {
        let parts = key.strip_prefix(&[NAME])?.split(|byte| *byte == SEPARATOR);
        let mut parts = parts.map(|part| String::from_utf8(part.into()).ok());
        Some(Self {
            bucket: parts.next()??,
            key: parts.next()??,
        })
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the key {:?} in the bucket {:?}", self.key, self.bucket)
    }
}

fn bucket_prefix(bucket: &str) -> Vec<u8> {
    [&[NAME], bucket.as_bytes(), &[SEPARATOR]].concat()
}

pub fn artifact_key(digest: Digest) -> Vec<u8> {
    [&[ARTIFACT], &digest.0[..]].concat()
}

fn put_by_key(digest: Digest, client: &str) -> Vec<u8> {
    [&[PUT_BY], &digest.0[..], &encode(&client)].concat()
}

/// In the order of their digests.
pub fn artifacts(rows: &dyn Rows) -> Vec<(Digest, Row)> {
    let mut all = Vec::new();
    rows.scan(&[ARTIFACT], &mut |key, value| {
        let digest = key[1..].try_into().ok().map(Digest);
        all.extend(digest.zip(postcard::from_bytes(value).ok()));
    });
    all
}

/// Visits the row keys of the names in `bucket`, or in all if that is empty, in order.
pub fn each_name(rows: &dyn Rows, bucket: &str, mut visit: impl FnMut(&[u8], Digest)) {
    let prefix = match bucket {
        "" => vec![NAME],
        _ => bucket_prefix(bucket),
    };
    rows.scan(&prefix, &mut |key, value| {
        if let Ok(digest) = value.try_into() {
            visit(key, Digest(digest));
        }
    });
}

pub struct Catalog {
    table: SharedTable,
    was_damaged: bool,
    /// How many names there are. Whoever holds it may change the catalog.
    names: Mutex<usize>,
}

impl Catalog {
    pub fn open(backend: &dyn Backend) -> anyhow::Result<Self> {
        let (table, mut names) = (SharedTable::open(backend, crate::CATALOG, false)?, 0);
        each_name(table.rows(), "", |_, _| names += 1);
        let names = Mutex::new(names);
        Ok(Self {
            was_damaged: Damage::of(table.rows()).is_some(),
            table,
            names,
        })
    }

    pub fn rows(&self) -> &dyn Rows {
        self.table.rows()
    }

    pub fn was_damaged(&self) -> bool {
        self.was_damaged
    }

    /// When it will have fallen quiet, unless it has.
    pub fn quiet_at(&self) -> Option<std::time::Instant> {
        self.table.quiet_at()
    }

    /// Keeps the mirror up. Damage is forgotten once `report` says that an alert is stored for it.
    pub fn maintain(&self, is_stopping: bool, report: impl FnOnce() -> bool) {
        let (table, is_quiet) = (&self.table, is_stopping || self.table.quiet_at().is_none());
        if Damage::of(table.rows()).is_some() && report() && table.store(&DAMAGE_KEY, &[]).is_ok() {
            table.rewrite();
        }
        table.maintain(is_quiet);
        if is_stopping {
            self.close();
        }
    }

    pub fn close(&self) {
        self.table.close();
    }

    pub fn alert(&self) -> Option<Alert> {
        let message = format!("the catalog of artifacts {}", self.table.failure()?);
        Some(Alert::condition(
            AlertCode::StorageFailed,
            "",
            None,
            message,
        ))
    }

    pub fn resolve(&self, name: &Name) -> Option<Digest> {
        let (wanted, mut digest) = (name.row_key(), None);
        self.rows().scan(&wanted, &mut |key, value| {
            if key == wanted {
                digest = value.try_into().ok().map(Digest);
            }
        });
        digest
    }

    pub fn was_put_by(&self, digest: Digest, client: &str) -> bool {
        let mut is_found = false;
        (self.rows()).scan(&put_by_key(digest, client), &mut |_, _| is_found = true);
        is_found
    }

    /// Waits until no other change is under way.
    pub fn change(&self) -> Change<'_> {
        let names = self.names.lock();
        Change {
            catalog: self,
            names_after: *names,
            names,
            rows: Vec::new(),
        }
    }
}

/// Rows that become durable in the order in which they are given.
pub struct Change<'a> {
    catalog: &'a Catalog,
    names: MutexGuard<'a, usize>,
    names_after: usize,
    rows: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Change<'_> {
    pub fn set(&mut self, digest: Digest, row: &Row) {
        self.rows.push((artifact_key(digest), encode(row)));
    }

    pub fn bind(&mut self, name: &Name, digest: Digest) -> Result<(), Refusal> {
        match self.catalog.resolve(name) {
            Some(bound) if bound == digest => return Ok(()),
            Some(_) => {}
            None if self.names_after < COUNT_MAX => self.names_after += 1,
            None => {
                let why = format!("a zone has at most {COUNT_MAX} keys; put it without one");
                return Err(Refusal::new(Code::TooLarge, why));
            }
        }
        self.rows.push((name.row_key(), digest.0.into()));
        Ok(())
    }

    pub fn note_put(&mut self, digest: Digest, client: &str) {
        self.rows.push((put_by_key(digest, client), vec![1]));
    }

    /// Removes artifacts, and first their names and who put them.
    pub fn remove(&mut self, digests: &HashSet<Digest>) {
        if digests.is_empty() {
            return;
        }
        each_name(self.catalog.rows(), "", |key, digest| {
            if digests.contains(&digest) {
                self.rows.push((key.into(), Vec::new()));
                self.names_after = self.names_after.saturating_sub(1);
            }
        });
        for digest in digests {
            let prefix = [&[PUT_BY], &digest.0[..]].concat();
            (self.catalog.rows()).scan(&prefix, &mut |key, _| {
                self.rows.push((key.into(), Vec::new()))
            });
        }
        let keys = digests.iter().copied().map(artifact_key);
        self.rows.extend(keys.map(|key| (key, Vec::new())));
    }

    /// After a failure, any first part of the rows may yet turn out to be durable.
    pub fn commit(&mut self) -> Result<(), Refusal> {
        let table = &self.catalog.table;
        let failed = |_| storage_failed(table.medium.last_error());
        let staged = self.rows.drain(..);
        let rounds = staged.map(|(key, value)| table.put(&key, &value));
        let rounds: Vec<_> = rounds.collect::<Result<_, _>>().map_err(failed)?;
        let committed = rounds.iter().try_for_each(|round| table.commit(round));
        committed.map_err(failed)?;
        *self.names = self.names_after;
        Ok(())
    }
}

/// The artifacts in a catalog that another process may be writing.
pub fn read_catalog(backend: &dyn Backend) -> anyhow::Result<BTreeMap<Digest, Row>> {
    Ok(artifacts(&read_table(backend, crate::CATALOG)?)
        .into_iter()
        .collect())
}
