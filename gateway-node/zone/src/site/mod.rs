//! What a zone knows of the rest of the site, from its neighbours' reports. None of it is stored.

mod fleet;
mod observe;
mod probe;
mod report;
mod sort;
mod stops;
#[cfg(test)]
mod tests;
mod words;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bsfg_base::clock::next_tick;
use bsfg_base::names::DEFAULT_STREAM;
use bsfg_base::{Alert, AlertCode, unix_ms};
use bsfg_core::zone::siding;
use bsfg_core::zone::state::Pulled;
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout_at};

pub use self::fleet::{FarZone, Fleet, Stoppage};
use self::observe::{Observed, Tallies};
pub use self::probe::{Hop, Probe, Verdict};
pub use self::report::Report;
use crate::{Layout, Zone};

/// How often a zone looks at itself. News from a neighbour brings that forward.
const REVIEW_INTERVAL: Duration = Duration::from_secs(2);
const REVIEW_INTERVAL_MIN: Duration = Duration::from_millis(250);
/// A link elsewhere may be down this long, as in a restart, before it is an alert.
const UNREACHABLE_TIME_MAX: Duration = Duration::from_secs(15);
/// A flow may be held this long, as by a consumer that is catching up, before it is an alert.
const HELD_TIME_MAX: Duration = Duration::from_secs(2);

type Reports = BTreeMap<String, Report>;

#[derive(Default)]
pub(crate) struct Site {
    /// By neighbour, and changed by copying, so that a review can tell at once that nothing is new.
    heard: Mutex<Arc<Reports>>,
    news: Notify,
    hearings: watch::Sender<()>,
    review: Mutex<Review>,
    fleet: Mutex<Fleet>,
    told: watch::Sender<Reports>,
}

#[derive(Default)]
struct Review {
    tallies: Tallies,
    /// What the last sorting went by.
    inputs: Option<(Weak<Layout>, Arc<Reports>, Observed)>,
    alerts: Vec<Alert>,
    /// When each of those was first found.
    since: HashMap<String, Instant>,
}

impl Zone {
    /// Takes a neighbour's report, or forgets it if the connection has ended.
    pub fn hear(&self, peer: &str, report: Option<Report>) {
        let heard = &mut *self.site.heard.lock();
        if heard.get(peer) != report.as_ref() {
            // Every connection wakes at that, so a peer that comes or goes with none is no news.
            let [before, now] = [heard.get(peer), report.as_ref()]
                .map(|report| report.map_or(&[][..], |it| &it.sidings));
            let has_other_sidings = before != now;
            match report {
                Some(report) => Arc::make_mut(heard).insert(peer.into(), report),
                None => Arc::make_mut(heard).remove(peer),
            };
            self.review_soon();
            self.site.hearings.send_if_modified(|()| has_other_sidings);
        }
    }

    pub(crate) fn review_soon(&self) {
        self.site.news.notify_one();
    }

    /// Ticks when a neighbour tells of other sidings.
    pub fn hearings(&self) -> watch::Receiver<()> {
        self.site.hearings.subscribe()
    }

    /// The sidings of `peer` to pull, by stream and slot: those in use, and then any that it once used.
    pub fn sidings_of(&self, peer: &str) -> Vec<(String, u8)> {
        let (heard, layout) = (self.site.heard.lock().clone(), self.layout());
        let told = heard.get(peer).into_iter().flat_map(|it| &it.sidings);
        let told = told.sorted_by_key(|it| !it.is_in_use);
        let mut sidings = told.map(|it| (it.stream.clone(), it.slot)).collect_vec();
        for stream in &layout.streams {
            let was_pulled = |&slot: &u8| {
                let key = Pulled::key(&stream.name, &siding::name(peer, slot));
                self.table.get(key.as_bytes()).is_some()
            };
            let slots = (0..siding::SIDINGS_MAX).filter(was_pulled);
            sidings.extend(slots.map(|slot| (stream.name.clone(), slot)));
        }
        sidings.retain(|(stream, _)| layout.neighbour(stream, peer).is_some());
        sidings.into_iter().unique().collect()
    }

    /// What each neighbour is to be told.
    pub fn reports(&self) -> watch::Receiver<Reports> {
        self.site.told.subscribe()
    }

    pub fn fleet(&self) -> Fleet {
        self.site.fleet.lock().clone()
    }

    /// Runs until it is dropped.
    pub(crate) async fn run_reviews(&self) {
        loop {
            self.blocking(Self::review_site).await;
            let due = next_tick(REVIEW_INTERVAL);
            sleep(REVIEW_INTERVAL_MIN).await;
            let _ = timeout_at(due, self.site.news.notified()).await;
        }
    }

    fn review_site(&self) {
        let (site, layout) = (&self.site, self.layout());
        let (review, heard) = (&mut *site.review.lock(), site.heard.lock().clone());
        let observed = self.observe(&layout, &heard, &mut review.tallies);
        let is_known = (review.inputs.as_ref()).is_some_and(|known| {
            known.0.ptr_eq(&Arc::downgrade(&layout))
                && Arc::ptr_eq(&known.1, &heard)
                && known.2 == observed
        });
        if !is_known {
            let routes = layout.routes_in(DEFAULT_STREAM);
            let sorted = sort::sort(&layout, &observed, &heard);
            let fleet = fleet::fleet(&routes, (&observed, &sorted), &self.fleet());
            *site.fleet.lock() = fleet;
            review.alerts = fleet::alerts(&routes, &sorted.troubles);
            for (peer, stops) in &observed.stops {
                review.alerts.extend(self.stop_alerts(&layout, peer, stops));
            }
            review.inputs = Some((Arc::downgrade(&layout), heard, observed));
            self.evidence.hear_heads(&layout, sorted.heads);
            site.told.send_replace(sorted.reports);
        }
        for far in site.fleet.lock().values_mut() {
            if far.is_reachable == Some(true) {
                far.heard_unix_ms = Some(unix_ms());
            }
        }
        self.set_conditions("site", review.lasting_alerts());
    }
}

impl Review {
    fn lasting_alerts(&mut self) -> Vec<Alert> {
        let (before, mut lasting) = (std::mem::take(&mut self.since), Vec::new());
        for alert in &self.alerts {
            let since = before.get(&alert.id).copied().unwrap_or_else(Instant::now);
            let grace = match alert.code {
                AlertCode::Unreachable => UNREACHABLE_TIME_MAX,
                AlertCode::FlowHeld => HELD_TIME_MAX,
                _ => Duration::ZERO,
            };
            lasting.extend((since.elapsed() >= grace).then(|| alert.clone()));
            self.since.insert(alert.id.clone(), since);
        }
        lasting
    }
}
