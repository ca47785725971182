//! What needs an operator now: stored incidents, and conditions that clear by themselves.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use bsfg_core::zone::{holds, start};
use itertools::Itertools;
use parking_lot::MutexGuard;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::incident::Incident;
use super::{Refusal, Zone, unix_ms};
use crate::config::DEFAULT_STREAM;

/// An alert that keeps changing, or comes and goes, is audited no more often than this.
const AUDIT_INTERVAL: Duration = Duration::from_secs(60);
const UNRECORDED_MAX: usize = 256;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    /// What `bsfg alert ack` takes.
    pub id: String,
    pub code: String,
    pub stream: Option<String>,
    pub peer: Option<String>,
    pub message: String,
    /// The first and last offset of each run of facts affected.
    pub ranges: Ranges,
    pub since_unix_ms: u64,
}

impl Alert {
    /// A condition, of which there is one for each code, stream and peer.
    pub fn condition(code: &str, stream: &str, peer: Option<&str>, message: String) -> Self {
        Self {
            message,
            ..Self::of(&Incident::new(code, stream, peer, String::new()))
        }
    }

    fn of(incident: &Incident) -> Self {
        let named = |name: &String| Some(name.clone()).filter(|name| !name.is_empty());
        Self {
            id: hex::encode(&Sha256::digest(incident.key())[..4]),
            code: incident.code.clone(),
            stream: named(&incident.stream),
            peer: named(&incident.peer),
            message: String::new(),
            ranges: Vec::new(),
            since_unix_ms: 0,
        }
    }
}

type Ranges = Vec<[u64; 2]>;

#[derive(Default)]
pub(super) struct Conditions {
    /// Since when each has held, and the ranges that it was acknowledged with. A restart forgets both.
    holding: HashMap<String, (u64, Option<Ranges>)>,
    /// Announced, but not yet in the audit stream, by the zone that they are for.
    unrecorded: HashMap<String, VecDeque<Alert>>,
    /// When each alert was last audited, and as what.
    audited: HashMap<String, (Instant, Alert)>,
}

impl Zone {
    /// The alerts that have neither cleared nor been acknowledged. It does not block.
    pub fn alerts(&self) -> Vec<Alert> {
        let mut current = self.conditions();
        let holding = &mut self.conditions.lock().holding;
        holding.retain(|id, _| current.iter().any(|alert| alert.id == *id));
        current.retain_mut(|alert| {
            let (since, acknowledged) =
                holding.entry(alert.id.clone()).or_insert((unix_ms(), None));
            alert.since_unix_ms = *since;
            acknowledged.as_ref() != Some(&alert.ranges)
        });
        let incidents = Incident::all(self.table.rows())
            .into_iter()
            .map(|(incident, details)| Alert {
                message: incident.message(&details),
                ranges: details.ranges(),
                since_unix_ms: details.since_unix_ms,
                ..Alert::of(&incident)
            });
        incidents
            .chain(current)
            .sorted_by_key(|alert| alert.since_unix_ms)
            .collect()
    }

    /// Acknowledges the alerts with these ids or codes, or all if there are none, and returns them.
    pub fn acknowledge(&self, which: &[String], by: &str) -> Result<Vec<Alert>, Refusal> {
        let is = |alert: &Alert, name: &String| alert.id == *name || alert.code == *name;
        let mut alerts = self.alerts();
        if let Some(unknown) = which
            .iter()
            .find(|name| !alerts.iter().any(|alert| is(alert, name)))
        {
            return Err(Refusal::new(
                "not_found",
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
            incidents.find(|(incident, _)| Alert::of(incident).id == alert.id)
        else {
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
    pub(super) fn announce_shortage(&self) {
        let is_shortage =
            |alert: &Alert| matches!(&*alert.code, "disk_low" | "artifacts_nearly_full");
        let is_known =
            (self.conditions.lock().audited.values()).any(|(_, alert)| is_shortage(alert));
        if !is_known {
            self.announce_alerts();
        }
    }

    /// Logs the alerts that are new, or that now cover more, and queues them for the audit stream.
    pub(super) fn announce_alerts(&self) {
        self.measure();
        let mut alerts = self.alerts();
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
            tracing::warn!(code = alert.code, "{}", alert.message);
            let unrecorded = &mut self.conditions.lock().unrecorded;
            for zone in self.audit_zones() {
                let queue = unrecorded.entry(zone).or_default();
                if queue.len() < UNRECORDED_MAX {
                    queue.push_back(alert.clone());
                }
            }
        }
    }

    /// Appends the announced alerts to the audit stream, as far as each of its logs takes them.
    pub(super) fn record_alerts(&self) {
        let unrecorded = || MutexGuard::map(self.conditions.lock(), |it| &mut it.unrecorded);
        let zones: Vec<_> = unrecorded().keys().cloned().collect();
        for zone in zones {
            let next = || unrecorded().get(&zone)?.front().cloned();
            while next().is_some_and(|alert| self.audit_alert(&alert, &zone)) {
                unrecorded().get_mut(&zone).map(VecDeque::pop_front);
            }
        }
    }
}
