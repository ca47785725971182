//! A bound on one listener's connections, under which a caller with many cannot lock out the rest.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

/// How long a newcomer waits for the connection that it displaced to close.
const HANDOVER_TIME_MAX: Duration = Duration::from_secs(2);

/// `K` says whose a connection is: an address, a process or a client.
///
/// When all places are taken, a newcomer displaces the oldest unused connection of whoever has the
/// most. If all are in use, it displaces one only of an owner who has more than its own would.
pub struct Places<K> {
    count: usize,
    taken: Arc<Mutex<Taken<K>>>,
    /// A displaced connection keeps its permit until it has closed, so the bound is exact.
    open: Arc<Semaphore>,
}

struct Taken<K> {
    /// Oldest first.
    holders: BTreeMap<u64, Holder<K>>,
    arrivals: u64,
}

struct Holder<K> {
    owner: K,
    is_used: bool,
    lost: CancellationToken,
}

/// Keep it for as long as the connection is open.
pub struct Place<K> {
    taken: Arc<Mutex<Taken<K>>>,
    number: u64,
    lost: CancellationToken,
    _open: Option<OwnedSemaphorePermit>,
}

impl<K: Eq + Hash> Places<K> {
    pub fn new(count: usize) -> Self {
        let taken = Taken {
            holders: BTreeMap::new(),
            arrivals: 0,
        };
        Self {
            count,
            taken: Arc::new(Mutex::new(taken)),
            open: Arc::new(Semaphore::new(count)),
        }
    }

    pub fn taken(&self) -> usize {
        self.taken.lock().holders.len()
    }

    pub fn are_all_taken(&self) -> bool {
        self.taken() >= self.count
    }

    /// `None` if the newcomer has to be turned away.
    pub async fn take(&self, owner: K) -> Option<Place<K>> {
        let mut place = self.reserve(owner)?;
        let open = timeout(HANDOVER_TIME_MAX, self.open.clone().acquire_owned());
        place._open = Some(open.await.ok()?.ok()?);
        Some(place)
    }

    fn reserve(&self, owner: K) -> Option<Place<K>> {
        let mut taken = self.taken.lock();
        if taken.holders.len() >= self.count {
            let number = taken.first_to_go(&owner)?;
            taken.holders.remove(&number)?.lost.cancel();
        }
        taken.arrivals += 1;
        let (number, lost) = (taken.arrivals, CancellationToken::new());
        let holder = Holder {
            owner,
            is_used: false,
            lost: lost.clone(),
        };
        taken.holders.insert(number, holder);
        Some(Place {
            taken: self.taken.clone(),
            number,
            lost,
            _open: None,
        })
    }
}

impl<K: Eq + Hash> Taken<K> {
    fn first_to_go(&self, newcomer: &K) -> Option<u64> {
        let mut counts = HashMap::from([(newcomer, 1)]);
        for holder in self.holders.values() {
            *counts.entry(&holder.owner).or_default() += 1;
        }
        // Of equals, `max_by_key` gives the last.
        let newest_first = self.holders.iter().rev();
        let (number, holder) =
            newest_first.max_by_key(|(_, holder)| (!holder.is_used, counts[&holder.owner]))?;
        (!holder.is_used || counts[&holder.owner] > counts[newcomer]).then_some(*number)
    }
}

impl<K> Place<K> {
    /// Notes that the caller has done more than connect.
    pub fn mark_used(&self) {
        if let Some(holder) = self.taken.lock().holders.get_mut(&self.number) {
            holder.is_used = true;
        }
    }

    /// Runs `work`, unless the place is lost first.
    pub async fn hold<F: Future>(&self, work: F) -> Option<F::Output> {
        self.lost.run_until_cancelled(work).await
    }
}

impl<K> Drop for Place<K> {
    fn drop(&mut self) {
        self.taken.lock().holders.remove(&self.number);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn flood_from_one_owner_displaces_only_its_own_connections() {
        let places = Places::new(8);
        let peer = places.reserve("peer").unwrap();
        let flood: Vec<_> = (0..100).map(|_| places.reserve("flood").unwrap()).collect();
        assert_eq!(places.taken(), 8);
        assert!(!peer.lost.is_cancelled());
        assert!(flood[0].lost.is_cancelled() && !flood[99].lost.is_cancelled());
    }

    #[test]
    fn used_connection_gives_way_only_to_an_owner_with_fewer() {
        let places = Places::new(3);
        let used = |owner| places.reserve(owner).inspect(Place::mark_used);
        let leaked = ["leak"; 3].map(|owner| used(owner).unwrap());
        assert!(used("leak").is_none());
        let _others = ["a", "b"].map(|owner| used(owner).unwrap());
        let lost = leaked.each_ref().map(|place| place.lost.is_cancelled());
        assert_eq!(lost, [true, true, false]);
        assert!(used("c").is_none());
    }

    #[tokio::test]
    async fn newcomer_waits_until_the_displaced_connection_has_closed() {
        let places = Places::new(1);
        let old = places.take("old").await.unwrap();
        let mut new = std::pin::pin!(places.take("new"));
        assert!(new.as_mut().now_or_never().is_none() && old.lost.is_cancelled());
        drop(old);
        assert!(new.await.is_some());
    }
}
