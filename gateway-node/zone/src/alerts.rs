//! What needs an operator now: stored incidents, and conditions that clear by themselves.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use bsfg_base::names::DEFAULT_STREAM;
use bsfg_base::{Alert, AlertCode, Code, Refusal, unix_ms};
use bsfg_core::table::Rows;
use bsfg_core::zone::{holds, start};
use itertools::Itertools;
use parking_lot::MutexGuard;
use serde_json::json;

use crate::Zone;
use crate::incident::Incident;
use crate::open_alerts::{self, OpenAlerts};

/// An alert that keeps changing, or comes and goes, is audited no more often than this.
const AUDIT_INTERVAL: Duration = Duration::from_secs(60);
const UNRECORDED_MAX: usize = 256;

type Ranges = Vec<[u64; 2]>;

/// The start or the end of an alert, for the audit stream.
#[derive(Clone)]
pub(crate) enum Notice {
    Raised(Alert),
    Cleared(Alert),
}

#[derive(Default)]
pub(crate) struct Conditions {
    /// Since when each has held, and the ranges that it was acknowledged with. A restart forgets both.
    holding: HashMap<String, (u64, Option<Ranges>)>,
    /// Announced, but not yet in the audit stream, by the zone that they are for.
    unrecorded: HashMap<String, VecDeque<Notice>>,
    /// When each alert was last audited, and as what.
    audited: HashMap<String, (Instant, Alert)>,
    /// Announced, and not yet seen to have ended.
    open: OpenAlerts,
}

impl Conditions {
    pub fn resume(rows: &dyn Rows) -> Self {
        Self {
            open: open_alerts::load(rows),
            ..Self::default()
        }
    }

    /// The alerts whose end is not yet in every audit log that it is for.
    fn unfinished(&self) -> OpenAlerts {
        let queued = self.unrecorded.values().flatten();
        let ended = queued.filter_map(|notice| match notice {
            Notice::Raised(_) => None,
            Notice::Cleared(alert) => Some((alert.id.clone(), alert.clone())),
        });
        ended.chain(self.open.clone()).collect()
    }
}

impl Zone {
    /// Replaces the conditions that `owner` has raised: those which the zone cannot see for itself.
    pub fn set_conditions(&self, owner: &str, alerts: impl IntoIterator<Item = Alert>) {
        let pushed = &mut *self.pushed.lock();
        pushed.insert(owner.into(), alerts.into_iter().collect());
        pushed.retain(|_, alerts| !alerts.is_empty());
    }

    /// The alerts that have neither cleared nor been acknowledged. It does not block.
    pub fn alerts(&self) -> Vec<Alert> {
        self.alerts_and_acknowledged().0
    }

    /// Those, and the conditions that have been acknowledged and still hold.
    pub fn alerts_and_acknowledged(&self) -> (Vec<Alert>, Vec<Alert>) {
        let (mut current, mut hidden) = (self.conditions(), Vec::new());
        let holding = &mut self.conditions.lock().holding;
        holding.retain(|id, _| current.iter().any(|alert| alert.id == *id));
        current.retain_mut(|alert| {
            let (since, acknowledged) =
                holding.entry(alert.id.clone()).or_insert((unix_ms(), None));
            alert.since_unix_ms = *since;
            let is_hidden = acknowledged.as_ref() == Some(&alert.ranges);
            hidden.extend(is_hidden.then(|| alert.clone()));
            !is_hidden
        });
        let incidents = Incident::all(self.table.rows())
            .into_iter()
            .map(|(incident, details)| incident.alert(&details));
        let shown = incidents.chain(current);
        (
            shown.sorted_by_key(|alert| alert.since_unix_ms).collect(),
            hidden,
        )
    }

    /// Acknowledges the alerts with these ids or codes, or all if there are none, and returns them.
    pub fn acknowledge(&self, which: &[String], by: &str) -> Result<Vec<Alert>, Refusal> {
        let is = |alert: &Alert, name: &String| alert.id == *name || name.parse() == Ok(alert.code);
        let mut alerts = self.alerts();
        if let Some(unknown) = which
            .iter()
            .find(|name| !alerts.iter().any(|alert| is(alert, name)))
        {
            return Err(Refusal::new(
                Code::NotFound,
                format!("no alert {unknown:?}; `bsfg status` lists them"),
            ));
        }
        alerts.retain(|alert| which.is_empty() || which.iter().any(|name| is(alert, name)));
        for alert in &alerts {
            self.audited(("alert_acknowledged", by), json!(alert), |_| {
                self.dismiss(alert)
            })?;
        }
        Ok(alerts)
    }

    fn dismiss(&self, alert: &Alert) -> Result<(), Refusal> {
        let mut incidents = Incident::all(self.table.rows()).into_iter();
        let Some((incident, _)) =
            incidents.find(|(incident, _)| Alert::id_of(&incident.key()) == alert.id)
        else {
            self.write_off_gap(alert)?;
            let holding = &mut self.conditions.lock().holding;
            (holding.entry(alert.id.clone()))
                .and_modify(|held| held.1 = Some(alert.ranges.clone()));
            return Ok(());
        };
        if incident.freezes() && holds::is_frozen(self.table.rows()) {
            self.on_stream(DEFAULT_STREAM, |host| Ok(start::thaw(host)?))?;
        }
        Ok(self.table.store(&incident.key(), &[])?)
    }

    /// Announces a shortage of room at once, unless one has been already.
    pub(crate) fn announce_shortage(&self) {
        let is_shortage = |alert: &Alert| {
            matches!(
                alert.code,
                AlertCode::DiskLow | AlertCode::ArtifactsNearlyFull
            )
        };
        let is_known =
            (self.conditions.lock().audited.values()).any(|(_, alert)| is_shortage(alert));
        if !is_known {
            self.announce_alerts();
        }
    }

    /// Logs the alerts that are new, or that now cover more, and queues them for the audit stream.
    /// With `alerts_to`, it queues their ends too.
    pub(crate) fn announce_alerts(&self) {
        self.measure();
        // Taken first, so that an alert which another thread announces meanwhile is not missed below.
        let open: Vec<_> = self.conditions.lock().open.keys().cloned().collect();
        let mut alerts = self.alerts();
        for id in open {
            if alerts.iter().all(|alert| alert.id != id) {
                self.announce_end(&id);
            }
        }
        {
            let audited = &mut self.conditions.lock().audited;
            let is_recent = |at: &Instant| at.elapsed() < AUDIT_INTERVAL;
            audited
                .retain(|id, (at, _)| is_recent(at) || alerts.iter().any(|alert| alert.id == *id));
            alerts.retain(|alert| {
                audited.get(&alert.id).is_none_or(|(at, last)| {
                    !is_recent(at)
                        && (last.since_unix_ms, &last.ranges)
                            != (alert.since_unix_ms, &alert.ranges)
                })
            });
            audited.extend(
                alerts
                    .iter()
                    .map(|alert| (alert.id.clone(), (Instant::now(), alert.clone()))),
            );
        }
        for alert in alerts {
            tracing::warn!(code = <&str>::from(alert.code), "{}", alert.message);
            let conditions = &mut *self.conditions.lock();
            (conditions.open).insert(alert.id.clone(), open_alerts::brief(&alert));
            self.queue(conditions, &Notice::Raised(alert));
        }
    }

    fn announce_end(&self, id: &str) {
        let conditions = &mut *self.conditions.lock();
        // A condition that was acknowledged is hidden, but has not ended.
        if !conditions.holding.contains_key(id)
            && let Some(alert) = conditions.open.remove(id)
            && self.announces_ends()
        {
            self.queue(conditions, &Notice::Cleared(alert));
        }
    }

    fn announces_ends(&self) -> bool {
        !self.layout().config.alerts_to.is_empty()
    }

    fn queue(&self, conditions: &mut Conditions, notice: &Notice) {
        for zone in self.audit_zones() {
            let queue = conditions.unrecorded.entry(zone).or_default();
            if queue.len() < UNRECORDED_MAX {
                queue.push_back(notice.clone());
            }
        }
    }

    /// Appends the announced alerts to the audit stream, as far as each of its logs takes them.
    pub(crate) fn record_alerts(&self) {
        let unrecorded = || MutexGuard::map(self.conditions.lock(), |it| &mut it.unrecorded);
        let zones: Vec<_> = unrecorded().keys().cloned().collect();
        for zone in zones {
            let next = || unrecorded().get(&zone)?.front().cloned();
            while next().is_some_and(|notice| self.audit_alert(&notice, &zone)) {
                unrecorded().get_mut(&zone).map(VecDeque::pop_front);
            }
        }
        let unfinished = (self.announces_ends()).then(|| self.conditions.lock().unfinished());
        open_alerts::store(&self.table, &unfinished.unwrap_or_default());
    }
}
