//! Shared moments for keep-alives and chores.
//!
//! An idle gateway wakes once for all of them, and each finds in the cache what the others have read.

use std::sync::LazyLock;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

/// The next multiple of `interval`.
pub fn next_tick(interval: Duration) -> Instant {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    *START + interval * (START.elapsed().div_duration_f64(interval) as u32 + 1)
}

pub async fn tick(interval: Duration) {
    sleep_until(next_tick(interval)).await;
}
