//! Frees the rows of erased segments for new ones. Autovacuum comes once a minute at best, by when
//! a busy log has been through its `max_bytes` many times.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_postgres::SimpleQueryMessage;

use super::pool::Pool;
use super::sql;

/// A vacuum reads the whole index, so it waits for this share of the table to be erased.
const ONE_IN: u64 = 8;
const ERASED_BYTES_MIN: u64 = 2 << 20;
const RETRY_DELAY: Duration = Duration::from_secs(10);

/// Runs until the pool closes. `erased` counts the bytes that have been erased in all.
pub(super) async fn run_maintenance(pool: Arc<Pool>, mut erased: watch::Receiver<u64>) {
    let vacuums = async {
        let mut due_at = ERASED_BYTES_MIN;
        while erased.wait_for(|&bytes| bytes >= due_at).await.is_ok() {
            let so_far = *erased.borrow();
            match vacuum(&pool).await {
                Ok(table_bytes) => due_at = so_far + ERASED_BYTES_MIN.max(table_bytes / ONE_IN),
                Err(error) => {
                    tracing::warn!(reason = ?format!("{error:#}"), "cannot vacuum the tables");
                    sleep(RETRY_DELAY).await;
                }
            }
        }
    };
    tokio::select! {
        biased;
        _ = pool.closed() => {}
        () = vacuums => {}
    }
}

/// Gives the table's size in bytes.
async fn vacuum(pool: &Pool) -> Result<u64> {
    pool.maintain(sql::VACUUM).await?;
    let answer = pool.maintain(sql::TABLE_BYTES).await?;
    let bytes = answer.iter().find_map(|message| match message {
        SimpleQueryMessage::Row(row) => row.get(0),
        _ => None,
    });
    Ok(bytes.unwrap_or_default().parse()?)
}
