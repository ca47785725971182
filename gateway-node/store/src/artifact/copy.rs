//! Keeps a backup's artifacts whole while its zone goes on removing them.
//!
//! A zone at its quota removes its oldest artifact for each new one, and the logs that were copied a
//! moment ago still list it. So the artifacts that are there already are copied ahead of the logs,
//! and only the new ones after them.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use bsfg_core::fact::Digest;

use super::catalog::{Catalog, Row, read_catalog};
use crate::Backend;
use crate::copy::copy_medium;

/// The artifacts that were copied ahead of the logs.
pub struct CopiedAhead(BTreeMap<Digest, Row>);

impl CopiedAhead {
    pub fn copy(from: &dyn Backend, to: &dyn Backend, progress: &dyn Fn(u64)) -> Result<Self> {
        let mut rows = read_catalog(from)?;
        for row in rows.values() {
            copy_medium(from, to, &row.medium, progress)?;
        }
        remove_partial(from, to, &mut rows)?;
        Ok(Self(rows))
    }

    /// Makes the copy's catalog list just what was copied whole. It follows the rest of the copy.
    pub fn finish(self, from: &dyn Backend, to: &dyn Backend) -> Result<()> {
        let mut later = read_catalog(to)?;
        let mut ahead = self.0;
        let is_ahead = |digest: &Digest, row: &mut Row| {
            ahead.get(digest).is_some_and(|it| it.medium == row.medium)
        };
        let listed: Vec<_> = later.extract_if(.., is_ahead).collect();
        let gone = remove_partial(from, to, &mut later)?;
        for digest in listed.iter().map(|(digest, _)| digest).chain(later.keys()) {
            ahead.remove(digest);
        }
        if gone.is_empty() && ahead.is_empty() {
            return Ok(());
        }
        let catalog = Catalog::open(to)?;
        let mut change = catalog.change();
        change.remove(&gone);
        ahead
            .iter()
            .for_each(|(digest, row)| change.set(*digest, row));
        change.commit()?;
        catalog.close();
        Ok(())
    }
}

/// Removes the copies whose rows have left the zone's catalog, and says which. A row goes before
/// its bytes, so the other copies are whole.
fn remove_partial(
    from: &dyn Backend,
    to: &dyn Backend,
    copied: &mut BTreeMap<Digest, Row>,
) -> Result<HashSet<Digest>> {
    let left = read_catalog(from)?;
    let is_gone =
        |digest: &Digest, row: &mut Row| left.get(digest).is_none_or(|it| it.medium != row.medium);
    let gone = copied.extract_if(.., is_gone);
    gone.map(|(digest, row)| to.remove(&row.medium).map(|()| digest))
        .collect()
}
