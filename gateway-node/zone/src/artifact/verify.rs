//! Checks a zone's artifacts without writing, even while its gateway runs.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use bsfg_store::artifact::catalog::read_catalog;
use bsfg_store::artifact::read::{Fault, Reader, compare};
use bsfg_store::copy::examine;
use bsfg_store::{Backend, LOGS};

use super::listing::LogScan;

/// Checks that every artifact matches its digest, and that none that a fact lists is absent.
/// Returns a line on each that fails.
pub fn verify(backend: &dyn Backend, progress: &dyn Fn(u64)) -> Result<Vec<String>> {
    // Logs come first: an artifact is in the catalog before any fact lists it.
    let mut absent = BTreeMap::new();
    for log in backend.names()? {
        if log.starts_with(LOGS) {
            for (digest, offset) in LogScan::of_medium(backend, &log)?.listed {
                absent.insert(digest, (log.clone(), offset));
            }
        }
    }
    let mut damaged = Vec::new();
    for (digest, row) in read_catalog(backend)? {
        absent.remove(&digest);
        let hasher = Reader::new(backend.medium(&row.medium), 0, row.size).hash(progress);
        match hasher.and_then(|hasher| compare(&hasher, digest)) {
            Ok(()) => {}
            Err(Fault::Damaged(cause)) => damaged.push((digest, row.medium, cause)),
            Err(Fault::Unreachable(cause)) => bail!("cannot read {digest}: {cause}"),
        }
    }
    // One that was cleaned up while it was being read is not damaged.
    let rows = read_catalog(backend)?;
    damaged.retain(|(digest, medium, _)| rows.get(digest).is_some_and(|row| row.medium == *medium));

    // Nor is one absent whose fact has been trimmed since.
    absent.retain(|_, (log, offset)| {
        !examine(&backend.medium(log)).is_ok_and(|found| *offset <= found.view.base().offset)
    });

    let damaged = damaged.iter().map(|(digest, medium, cause)| {
        format!("artifact {digest} in {medium} is damaged: {cause}; put its file again")
    });
    let absent = absent.iter().map(|(digest, (log, offset))| {
        format!("artifact {digest} is absent, though offset {offset} of {log} lists it; put its file again")
    });
    Ok(damaged.chain(absent).collect())
}
