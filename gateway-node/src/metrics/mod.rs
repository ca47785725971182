//! Metrics and health checks.

use std::time::Duration;

use tokio::sync::watch;

use crate::config::Config;
use crate::zone::{Appended, Refusal, Zone};

#[derive(Default)]
pub struct Counters {}

impl Counters {
    /// `stream` is as the caller gave it, and may be unknown.
    pub fn appended(
        &self,
        _stream: &str,
        _took: Duration,
        _outcomes: &Result<Vec<Result<Appended, Refusal>>, Refusal>,
    ) {
    }

    pub fn fetched(&self, _stream: &str) {}

    /// `stream` is as the caller gave it, and may be unknown.
    pub fn confirmed(&self, _stream: &str) {}
}

/// Binds the listener, if there is one, and returns what serves it until it is dropped. `zone`
/// is empty while the gateway recovers or stands by.
pub async fn listen(
    _config: &Config,
    _zone: watch::Receiver<Option<Zone>>,
) -> anyhow::Result<impl Future<Output = ()> + Send + use<>> {
    Ok(async {})
}
