//! Bounds on what callers can cost before we know who they are: places to shake hands, and reports.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::ending::Ending;
use super::limits::{HANDSHAKE_TIME_MAX, HANDSHAKES_MAX};

const REPORT_INTERVAL: Duration = Duration::from_secs(60);
const STRANGER_REPORTS_MAX: usize = 10;
const REPORTS_MAX: usize = 1000;

/// The handshakes in progress on one socket, oldest first.
///
/// A full gate makes room by dropping the oldest caller from the busiest address. Refusing the newest
/// would let idle connections lock a real peer out.
#[derive(Clone, Default)]
pub struct Gate(Arc<Mutex<Vec<(IpAddr, CancellationToken)>>>);

impl Gate {
    pub fn waiting(&self) -> usize {
        self.0
            .lock()
            .iter()
            .filter(|(_, place)| !place.is_cancelled())
            .count()
    }

    /// Takes a place at once, and runs `handshake` for as long as it keeps the place.
    pub fn pass<T, F: Future<Output = Result<T, Ending>>>(
        &self,
        source: IpAddr,
        handshake: F,
    ) -> impl Future<Output = Result<T, Ending>> + use<T, F> {
        let place = self.enter(source);
        let leave = place.clone().drop_guard();
        async move {
            let _leave = leave;
            match place
                .run_until_cancelled(tokio::time::timeout(HANDSHAKE_TIME_MAX, handshake))
                .await
            {
                Some(Ok(outcome)) => outcome,
                Some(Err(_)) => Err(Ending::lost("the handshake took too long")),
                None => Err(Ending::lost("too many handshakes at once")),
            }
        }
    }

    fn enter(&self, source: IpAddr) -> CancellationToken {
        let mut places = self.0.lock();
        places.retain(|(_, place)| !place.is_cancelled());
        if places.len() >= HANDSHAKES_MAX {
            let mut counts = HashMap::<IpAddr, usize>::new();
            for (address, _) in places.iter() {
                *counts.entry(*address).or_default() += 1;
            }
            // Of equals, `max_by_key` gives the last.
            if let Some((_, place)) = places
                .iter()
                .rev()
                .max_by_key(|(address, _)| counts[address])
            {
                place.cancel();
            }
        }
        let place = CancellationToken::new();
        places.push((source, place.clone()));
        place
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
    fn flood_from_one_address_displaces_only_its_own_callers() {
        let gate = Gate::default();
        let peer = gate.enter([127, 0, 0, 2].into());
        let flood: Vec<_> = (0..1000)
            .map(|_| gate.enter([127, 0, 0, 3].into()))
            .collect();
        assert_eq!(gate.waiting(), HANDSHAKES_MAX);
        assert!(!peer.is_cancelled());
        assert!(flood[0].is_cancelled() && !flood[999].is_cancelled());
    }

    #[test]
    fn strangers_get_few_reports_and_crowd_out_no_peer() {
        let throttle = Throttle::default();
        let reported = (0..1000).filter(|n| throttle.allows_stranger(n.to_string()));
        assert_eq!(reported.count(), STRANGER_REPORTS_MAX);
        assert!(throttle.allows("cloned".into()));
        assert!(!throttle.allows("cloned".into()));
    }
}
