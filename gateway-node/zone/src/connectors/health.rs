//! The connectors' status and alerts.

use std::collections::BTreeMap;
use std::time::Duration;

use bsfg_base::connector::{ConnectorStatus, State};
use bsfg_base::text::counted;
use bsfg_base::{Alert, AlertCode};
use bsfg_store::table::encode;

use super::reports::{Live, SILENCE_MAX};
use super::{Name, Row, decoded};
use crate::Zone;
use crate::rows::RowKind;

/// A connector may wait, start or be away for this long, as in a restart, before that is an alert.
const UNWELL_TIME_MAX: Duration = SILENCE_MAX;

impl Zone {
    pub fn connectors(&self) -> Vec<ConnectorStatus> {
        let mut all = Vec::new();
        self.each_connector(|status, _, _| all.push(status));
        all
    }

    pub(crate) fn connector_conditions(&self, alerts: &mut Vec<Alert>) {
        self.each_connector(|status, live, newest| {
            let ConnectorStatus {
                name, direction, ..
            } = &status;
            let mut raise = |code, topic: &str, ranges, what: String| {
                let message = format!("{direction} {name:?} {what}");
                alerts.push(Alert {
                    id: Alert::id_of(format!("{code} {name} {topic}").as_bytes()),
                    ranges,
                    ..Alert::condition(code, &status.stream, None, message)
                });
            };
            let is_overdue = self.uptime() > live.well_at + UNWELL_TIME_MAX;
            if let Some(what) =
                stoppage(&status).filter(|_| is_overdue || status.state == State::Failed)
            {
                raise(AlertCode::ConnectorStopped, "", Vec::new(), what);
            } else if let Some(time) = live.report.silent_after
                && self.uptime()
                    > live
                        .progress_at
                        .map_or(live.began_at, |(at, _)| at)
                        .saturating_add(time)
            {
                let time = humantime::format_duration(time);
                let what = format!("has had nothing for {time}; check its source");
                raise(AlertCode::ConnectorSilent, "", Vec::new(), what);
            }
            if !live.report.unread.is_empty() && live.is_alive() {
                let unread = &live.report.unread;
                let code = match &*status.kind {
                    "folder" => AlertCode::UnreadFile,
                    _ => AlertCode::ConnectorSilent,
                };
                raise(code, unread, Vec::new(), unread.clone());
            }
            if let count @ 1.. = status.quarantined {
                let what = format!(
                    "has {} in quarantine; see `bsfg quarantine list`",
                    counted(count, "message")
                );
                raise(AlertCode::Quarantined, "", vec![[newest; 2]], what);
            }
        });
    }

    /// Visits each with the number of its newest message in quarantine.
    fn each_connector(&self, mut visit: impl FnMut(ConnectorStatus, &Live, u64)) {
        let mut rows = BTreeMap::from_iter(decoded::<Name, Row>(
            self.rows(),
            &encode(&RowKind::Connector),
        ));
        for (connector, is_output) in self.layout().config.connectors() {
            let row = Row {
                kind: connector.kind.clone(),
                is_output,
                stream: connector.stream.clone(),
                was_configured: true,
                ..Row::default()
            };
            rows.insert(Name::local(&connector.name), row);
        }
        let (all, unheard) = (self.connectors.live.lock(), Live::default());
        for (name, row) in rows {
            let (live, supervised) = (
                all.get(&name).unwrap_or(&unheard),
                self.is_configured(&name),
            );
            let (mut quarantined, mut newest) = (0, 0);
            self.rows()
                .scan(&encode(&(RowKind::Rejected, &name)), &mut |key, _| {
                    quarantined += 1;
                    newest = key
                        .last_chunk()
                        .map_or(0, |bytes| u64::from_be_bytes(*bytes));
                });
            if row.was_configured && !supervised && quarantined == 0 {
                continue;
            }
            let is_expected =
                !live.has_reported() && self.uptime() < live.well_at + UNWELL_TIME_MAX;
            let status = ConnectorStatus {
                name: name.to_string(),
                kind: row.kind,
                direction: if row.is_output { "output" } else { "input" }.into(),
                stream: row.stream,
                state: match live.is_alive() || is_expected {
                    true => live.report.state,
                    false => State::Stopped,
                },
                supervised,
                facts: live.facts,
                last_progress_unix_ms: live.progress_at.map(|(_, unix_ms)| unix_ms),
                last_error: live.last_error.clone(),
                notice: Some(live.report.notice.clone()).filter(|it| !it.is_empty()),
                quarantined,
            };
            visit(status, live, newest);
        }
    }
}

/// Why facts are not moving, if they are not.
fn stoppage(status: &ConnectorStatus) -> Option<String> {
    let cause = status.last_error.as_deref().unwrap_or("it gives no cause");
    Some(match status.state {
        State::Running | State::StandingBy => return None,
        State::Starting => "has not finished starting".into(),
        State::Waiting => format!("is waiting: {cause}"),
        State::Failed => format!("has failed: {cause}"),
        State::Stopped if status.supervised => {
            format!("is not running, and is being restarted: {cause}")
        }
        State::Stopped => {
            "is not running; start it, or if it is no longer wanted, run `bsfg connector forget`"
                .into()
        }
    })
}
