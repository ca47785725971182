//! Shared moments for keep-alives.

use std::sync::LazyLock;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

/// Waits for the next multiple of `interval`. All connections share these moments, so that an idle
/// gateway wakes once for all of them.
pub async fn tick(interval: Duration) {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    sleep_until(*START + interval * (START.elapsed().div_duration_f64(interval) as u32 + 1)).await;
}
