//! Bounds on what callers can cost before we know who they are: places to shake hands, and reports.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use bsfg_base::close::CloseReason;
use bsfg_base::os::places::Place;
use parking_lot::Mutex;

use crate::limits::HANDSHAKE_TIME_MAX;

const REPORT_INTERVAL: Duration = Duration::from_secs(60);
const STRANGER_REPORTS_MAX: usize = 10;
const REPORTS_MAX: usize = 1000;

/// Runs `handshake` for as long as it keeps its place. That is never marked as used, so a newcomer
/// always gets one: refusing the newest would let idle connections lock a real peer out.
pub async fn pass<T>(
    place: Place<IpAddr>,
    handshake: impl Future<Output = Result<T, CloseReason>>,
) -> Result<T, CloseReason> {
    match place
        .hold(tokio::time::timeout(HANDSHAKE_TIME_MAX, handshake))
        .await
    {
        Some(Ok(outcome)) => outcome,
        Some(Err(_)) => Err(CloseReason::lost("the handshake took too long")),
        None => Err(CloseReason::lost("too many handshakes at once")),
    }
}

/// Lets the same report through once a minute.
#[derive(Default)]
pub struct Throttle {
    peers: Recent,
    /// Apart, so that strangers cannot crowd out what we have to say about peers.
    strangers: Recent,
}

impl Throttle {
    pub fn allows(&self, report: String) -> bool {
        self.peers.add(report, REPORTS_MAX)
    }

    pub fn allows_stranger(&self, report: String) -> bool {
        self.strangers.add(report, STRANGER_REPORTS_MAX)
    }
}

#[derive(Default)]
struct Recent(Mutex<HashMap<String, Instant>>);

impl Recent {
    fn add(&self, report: String, limit: usize) -> bool {
        let mut recent = self.0.lock();
        recent.retain(|_, made| made.elapsed() < REPORT_INTERVAL);
        recent.len() < limit
            && !recent.contains_key(&report)
            && recent.insert(report, Instant::now()).is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strangers_get_few_reports_and_crowd_out_no_peer() {
        let throttle = Throttle::default();
        let reported = (0..1000).filter(|n| throttle.allows_stranger(n.to_string()));
        assert_eq!(reported.count(), STRANGER_REPORTS_MAX);
        assert!(throttle.allows("cloned".into()));
        assert!(!throttle.allows("cloned".into()));
    }
}
