//! Keeps trying the ports that could not be opened, and says so meanwhile.

use std::sync::Arc;
use std::time::Duration;

use bsfg_base::clock::tick;
use bsfg_net::Network;
use bsfg_zone::Zone;
use tokio::time::sleep;

use crate::monitor::listening;

const RETRY_DELAY: Duration = Duration::from_millis(200);
/// A reload may leave a port waiting too.
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);

/// Runs until it is dropped.
pub async fn keep_open(zone: Arc<Zone>, network: Arc<Network>) {
    loop {
        match open(&zone, &network).await {
            true => tick(REVIEW_INTERVAL).await,
            false => sleep(RETRY_DELAY).await,
        }
    }
}

/// Says whether every port is open now.
pub async fn open(zone: &Zone, network: &Network) -> bool {
    let failures = network.open_ports().await;
    let are_open = failures.iter().all(|(_, failure)| failure.is_none());
    for (key, failure) in failures {
        listening(zone, key, failure.as_ref());
    }
    are_open
}
