//! Keeps a standby's id indexes within a segment of their logs, so that a takeover has little to
//! read. It only reads the database, and the zone checks each index before it trusts it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bsfg_core::journal::Reader;
use bsfg_core::log::{IdIndex, Standing, standing, stored_fact};
use bsfg_core::position::Position;
use bsfg_core::storage::StorageError;
use tokio::runtime::Handle;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::copy::{examine, explain};
use crate::index::Fingerprints;
use crate::postgres::{Database, Server};
use crate::scratch::RECORDS;
use crate::{Backend, LOGS, Medium};

const INTERVAL: Duration = Duration::from_secs(1);
/// Bounds the fingerprints in RAM, and the work that a takeover throws away.
const CHECKPOINT_FACTS: u64 = 100_000;

/// Blocks until `stop`, and leaves nothing running in `indexes`.
pub fn keep_warm(server: &Arc<Server>, indexes: &Path, stop: &CancellationToken) {
    while pause(stop) {
        if let Err(error) = follow(server, indexes, stop) {
            tracing::debug!(reason = ?format!("{error:#}"), "the indexes are not being kept warm");
        }
    }
}

/// Says whether to go on.
fn pause(stop: &CancellationToken) -> bool {
    let pause = async { sleep(INTERVAL).await };
    Handle::current()
        .block_on(stop.run_until_cancelled(pause))
        .is_some()
}

fn follow(server: &Arc<Server>, indexes: &Path, stop: &CancellationToken) -> Result<()> {
    let database = Database::to_read(server, stop)?;
    let mut followers = HashMap::new();
    loop {
        for (name, newest) in database.newest_segments(LOGS)? {
            let follower = followers
                .entry(name.clone())
                .or_insert_with(|| Follower::new(indexes.join(&name)));
            if follower.newest_segment.replace(newest) != Some(newest) {
                follower.catch_up(&database.medium(&name))?;
                tracing::debug!(
                    log = name,
                    through = follower.covered.unwrap_or_default().offset.0,
                    "warmed an index"
                );
            }
        }
        if !pause(stop) {
            return Ok(());
        }
    }
}

struct Follower {
    index: Fingerprints,
    /// Unknown until the log has been seen.
    covered: Option<Position>,
    newest_segment: Option<u64>,
}

impl Follower {
    fn new(folder: PathBuf) -> Self {
        Self {
            index: Fingerprints::new(folder),
            covered: None,
            newest_segment: None,
        }
    }

    fn catch_up(&mut self, medium: &Arc<dyn Medium>) -> Result<()> {
        let view = examine(medium)?.view;
        let (mut source, mut window) = (medium.clone().reader(), RECORDS.take());
        let mut reader = Reader::new(&view, &mut *source, &mut window);
        self.read(&mut reader).map_err(explain(medium))
    }

    fn read(&mut self, reader: &mut Reader<'_>) -> Result<(), StorageError> {
        let view = reader.view();
        let base = view.base();
        let covered = self
            .covered
            .get_or_insert_with(|| self.index.resume(base.offset));
        if standing(reader, *covered)? != Standing::Retained {
            self.index.clear();
            self.index.trim(base.offset);
            *covered = base;
        }
        reader.seek(covered.offset);
        while let Some(item) = reader.next_item()? {
            let end = item.end();
            if let Some(fact) = stored_fact(&item) {
                // This index has no use for the segment.
                self.index.insert(fact.key(), end.offset, 0);
            }
            if end.offset == view.head().offset
                || end.offset.since(covered.offset) >= CHECKPOINT_FACTS
            {
                self.index.checkpoint(end);
                *covered = end;
            }
        }
        self.index.trim(base.offset);
        Ok(())
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.index.finish_merge();
    }
}
