//! What needs an operator now: stored incidents, and conditions that clear by themselves.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use bsfg_core::log::{Holds, WhenFull};
use bsfg_core::peer::{Pause, PullState};
use bsfg_core::route::Peer;
use bsfg_core::zone::state::{LogHolds, waiting_after};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::incident::Incident;
use super::{Layout, Refusal, SharedLog, Stream, Zone, audit, unix_ms};

/// A link may be down this long, as in a restart, before it is an alert.
const DOWN_TIME_MAX: Duration = Duration::from_secs(30);
const WARN_AT_PERCENT: u64 = 80;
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
    /// Announced, but not yet in the audit stream, which was full or could not be written.
    unrecorded: VecDeque<Alert>,
    /// When each alert was last audited, and as what.
    audited: HashMap<String, (Instant, Alert)>,
}

impl Zone {
    /// The alerts that have neither cleared nor been acknowledged. It does not block.
    pub fn alerts(&self) -> Vec<Alert> {
        let mut current = self.conditions_now(&self.layout());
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
            self.audit_change("alert_acknowledged", by, &json!(alert));
            self.conditions
                .lock()
                .holding
                .entry(alert.id.clone())
                .and_modify(|held| held.1 = Some(alert.ranges.clone()));
        }
        for (incident, _) in Incident::all(self.table.rows()) {
            if alerts
                .iter()
                .any(|alert| alert.id == Alert::of(&incident).id)
            {
                self.table.store(&incident.key(), &[])?;
            }
        }
        Ok(alerts)
    }

    /// Logs and audits the alerts that are new, or that now cover more.
    pub(super) fn announce_alerts(&self) {
        let mut alerts = self.alerts();
        let can_record = alerts.iter().all(|alert| alert.code != "storage_failed");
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
        let mut unrecorded = std::mem::take(&mut self.conditions.lock().unrecorded);
        for alert in alerts {
            tracing::warn!(code = alert.code, "{}", alert.message);
            if !self.audit_alert(&alert) && unrecorded.len() < UNRECORDED_MAX {
                unrecorded.push_back(alert);
            }
        }
        while can_record
            && unrecorded
                .pop_front_if(|alert| self.audit_alert(alert))
                .is_some()
        {}
        self.conditions.lock().unrecorded = unrecorded;
    }

    fn conditions_now(&self, layout: &Layout) -> Vec<Alert> {
        let mut alerts = self.artifacts.alerts();
        alerts.extend(self.outside.alerts());
        if let Some(cause) = self.table.failure() {
            alerts.push(Alert::condition(
                "storage_failed",
                "",
                None,
                format!("cursors cannot be stored: {cause}"),
            ));
        }
        for (stream, log) in layout.logs() {
            let conditions = self
                .log_conditions(layout, stream, log)
                .into_iter()
                .flatten();
            alerts.extend(conditions.map(|(code, message)| {
                Alert::condition(code, &log.stream, log.peer.as_deref(), message)
            }));
        }
        let audit = layout
            .stream(audit::STREAM)
            .map(|stream| layout.routes(stream));
        for zone in layout
            .config
            .alerts_to
            .iter()
            .filter(|&zone| *zone != layout.config.zone)
        {
            let peer = audit.as_ref().ok().and_then(|routes| routes.side_of(zone));
            if peer.is_none_or(|peer| !peer.carries(audit::STREAM)) {
                let message =
                    format!("alerts_to names {zone:?}, to which the audit stream has no route");
                alerts.push(Alert::condition(
                    "no_route",
                    audit::STREAM,
                    Some(zone),
                    message,
                ));
            }
        }
        for ((stream, peer), offsets) in self.quarantined_offsets() {
            let count = offsets.len();
            let runs = offsets.into_iter().map(|offset| [offset; 2]);
            let ranges = runs
                .coalesce(|a, b| {
                    if a[1] + 1 == b[0] {
                        Ok([a[0], b[1]])
                    } else {
                        Err((a, b))
                    }
                })
                .collect();
            let message = format!(
                "{count} {stream} facts on the link with {peer:?} are in quarantine; see `bsfg quarantine list`"
            );
            alerts.push(Alert {
                ranges,
                ..Alert::condition("quarantined", &stream, Some(&peer), message)
            });
        }
        for peer in layout.neighbours.iter().map(|neighbour| &neighbour.name) {
            let link = self.links.get(peer);
            let down_for = link.changed_at.map_or(self.uptime(), |at| at.elapsed());
            if link.transport.is_none() && down_for > DOWN_TIME_MAX {
                let cause = link.last_error.as_deref().unwrap_or("it has not connected");
                alerts.push(Alert::condition(
                    "stalled",
                    "",
                    Some(peer),
                    format!("the link with {peer:?} is down: {cause}"),
                ));
            }
            for (stream, pull) in &link.pulls {
                let (code, why) = match pull.state {
                    PullState::Stalled => ("stalled", "the peer does not answer"),
                    PullState::Paused(Pause::LogFull) => ("paused", "a log here is full"),
                    PullState::Paused(Pause::QuarantineFull) => {
                        ("paused", "its quarantine is full")
                    }
                    PullState::Paused(Pause::StorageFailed) => {
                        ("paused", "storage here has failed")
                    }
                    PullState::Starting | PullState::Flowing { .. } => continue,
                };
                let message = format!("no {stream} facts are coming from {peer:?}: {why}");
                alerts.push(Alert::condition(code, stream, Some(peer), message));
            }
        }
        alerts
    }

    fn log_conditions(
        &self,
        layout: &Layout,
        stream: &Stream,
        log: &SharedLog,
    ) -> [Option<(&'static str, String)>; 3] {
        let (health, view, policy) = (log.health(), log.view(), stream.policy(log.name()));
        let failed = health.is_failed.then(|| {
            (
                "storage_failed",
                format!("{log} cannot be written: {}", log.medium.last_error()),
            )
        });
        let is_gone = |peer: &&String| layout.neighbour(&log.stream, peer).is_none();
        let stranded = log.peer.as_ref().filter(is_gone).and_then(|peer| {
            let waiting_after = waiting_after(self.table.rows(), &log.stream, peer);
            let count = view.head().offset.since(waiting_after);
            let what = format!("{count} facts wait in {log}, which is no longer a peer");
            (count > 0).then(|| ("stranded", what + "; add a route for them"))
        });
        let is_high = |bytes: u64| bytes >= policy.max_bytes / 100 * WARN_AT_PERCENT;
        let full = if let Some((fullness, _)) = health
            .full
            .filter(|_| self.is_still_held(log, policy.when_full))
        {
            Some((
                "stream_full",
                format!("appends are refused: {}", self.what_holds(log, fullness)),
            ))
        } else {
            (is_high(view.bytes()) && is_high(self.held_bytes(log, policy.when_full))).then(|| {
                (
                    "nearly_full",
                    format!("{log} is past {WARN_AT_PERCENT}% of its max_bytes"),
                )
            })
        };
        [failed, stranded, full]
    }

    /// About how much of a log cannot make way for new facts.
    pub fn held_bytes(&self, log: &SharedLog, when_full: WhenFull) -> u64 {
        let view = log.view();
        if when_full == WhenFull::Refuse {
            return view.bytes();
        }
        let confirmed = LogHolds {
            rows: self.table.rows(),
            stream: &log.stream,
            log: log.name(),
        }
        .confirmed();
        let (base, head) = (view.base().offset, view.head().offset);
        let share = head.since(confirmed.max(base)) as f64 / head.since(base).max(1) as f64;
        (view.bytes() as f64 * share) as u64
    }

    /// Whether a log that refused an append would still: confirming frees room only when it is needed.
    fn is_still_held(&self, log: &SharedLog, when_full: WhenFull) -> bool {
        self.held_bytes(log, when_full) >= log.view().bytes() / 2
    }
}
