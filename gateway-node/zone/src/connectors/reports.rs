//! What connectors have last said of themselves, and which process has each name.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bsfg_base::connector::State;
use bsfg_base::{Code, Refusal, unix_ms};
use bsfg_store::table::encode;

use super::{Kept, Name, Row, brief, decoded};
use crate::rows::RowKind;
use crate::{Session, Zone};

/// A connector that has not reported for so long has stopped.
pub(super) const SILENCE_MAX: Duration = Duration::from_secs(10);
const CLIENT_CONNECTORS_MAX: usize = 256;
/// One report's orders end at the first of these.
const RETRY_BYTES: usize = 1 << 20;
const RETRY_COUNT: usize = 1000;

#[derive(Clone, Default)]
pub struct Report {
    pub instance: u64,
    pub kind: String,
    pub is_output: bool,
    pub stream: String,
    pub state: State,
    pub trouble: String,
    pub trouble_for: Duration,
    pub notice: String,
    pub unread: String,
    pub facts: u64,
    pub silent_after: Option<Duration>,
    /// By id: why it stays, if it does.
    pub retried: HashMap<String, Option<String>>,
}

/// For the process that has the name.
pub struct Orders {
    /// Each with its content.
    pub retry: Vec<(Kept, String)>,
}

#[derive(PartialEq)]
pub(super) enum Retry {
    Asked,
    Handed,
    /// With why it stays, if it does.
    Done(Option<String>),
}

#[derive(Default)]
pub(super) struct Live {
    pub report: Report,
    reported_at: Option<Instant>,
    session: Weak<()>,
    /// The zone's uptime when it last said that it was running or standing by.
    pub well_at: Duration,
    /// The zone's uptime at its first report.
    pub began_at: Duration,
    /// The zone's uptime and the time of day.
    pub progress_at: Option<(Duration, u64)>,
    pub facts: u64,
    pub last_error: Option<String>,
    pub retries: HashMap<String, Retry>,
}

impl Live {
    pub fn is_alive(&self) -> bool {
        self.session.strong_count() > 0
            && self
                .reported_at
                .is_some_and(|at| at.elapsed() < SILENCE_MAX)
    }

    pub fn has_reported(&self) -> bool {
        self.reported_at.is_some()
    }

    fn note(&mut self, mut report: Report, uptime: Duration) {
        if !self.has_reported() {
            self.began_at = uptime;
        }
        let is_same = report.instance == self.report.instance;
        let more = report
            .facts
            .saturating_sub(if is_same { self.report.facts } else { 0 });
        if more > 0 {
            self.facts = self.facts.saturating_add(more);
            self.progress_at = Some((uptime, unix_ms()));
        }
        match report.state {
            State::Running | State::StandingBy => self.well_at = uptime,
            // It had been well until then, unless this is a new process of one that keeps dying.
            State::Waiting if is_same && self.report.state == State::Running => {
                self.well_at = uptime.saturating_sub(report.trouble_for);
            }
            _ => {}
        }
        for text in [&mut report.trouble, &mut report.notice, &mut report.unread] {
            *text = brief(text);
        }
        if !report.trouble.is_empty() {
            self.last_error = Some(report.trouble.clone());
        }
        (self.report, self.reported_at) = (report, Some(Instant::now()));
    }
}

impl Zone {
    /// Takes a connector's report, unless another process has its name.
    pub fn report_connector(
        &self,
        name: &Name,
        mut report: Report,
        session: &Session,
    ) -> Result<Option<Orders>, Refusal> {
        let is_taken = |live: &Live| live.is_alive() && live.report.instance != report.instance;
        if self.connectors.live.lock().get(name).is_some_and(is_taken) {
            return Ok(None);
        }
        let is_forgotten = report.state != State::Starting && self.connector_row(name).is_err();
        self.register(name, &report)?;
        // Turned away once, it starts its work again, from the marks that there are now.
        if is_forgotten {
            return Ok(None);
        }
        let (retried, own) = (
            std::mem::take(&mut report.retried),
            encode(&(RowKind::Rejected, name)),
        );
        if !retried.is_empty() {
            let mut carried = self.rejected_under(&own);
            carried.retain(|kept| retried.get(&kept.id) == Some(&None));
            self.release_rejected(&carried)?;
        }
        let all = &mut *self.connectors.live.lock();
        let live = all.entry(name.clone()).or_insert_with(|| Live {
            well_at: self.uptime(),
            ..Live::default()
        });
        if live.is_alive() && live.report.instance != report.instance {
            return Ok(None);
        }
        live.session = Arc::downgrade(&session.0);
        live.note(report, self.uptime());
        for (id, refusal) in retried {
            (live.retries.entry(id))
                .and_modify(|it| *it = Retry::Done(refusal.as_deref().map(brief)));
            self.connectors.answered.notify_all();
        }
        let (mut retry, mut bytes) = (Vec::new(), 0);
        let is_busy = live.retries.values().any(|it| *it == Retry::Handed);
        if !is_busy && !live.retries.is_empty() {
            for kept in self.rejected_under(&own) {
                if let Some(state @ Retry::Asked) = live.retries.get_mut(&kept.id)
                    && bytes < RETRY_BYTES
                    && retry.len() < RETRY_COUNT
                {
                    let content = self.content_of(&kept);
                    (*state, bytes) = (Retry::Handed, bytes + content.len());
                    retry.push((kept, content));
                }
            }
        }
        Ok(Some(Orders { retry }))
    }

    /// Stores that the connector exists, so that it is missed after a restart too.
    fn register(&self, name: &Name, report: &Report) -> Result<(), Refusal> {
        self.layout().stream(&report.stream)?;
        let wanted = |old: &Row| Row {
            kind: brief(&report.kind),
            is_output: report.is_output,
            stream: report.stream.clone(),
            was_configured: self.is_configured(name),
            ..old.clone()
        };
        if self
            .connector_row(name)
            .is_ok_and(|old| wanted(&old) == old)
        {
            return Ok(());
        }
        let _writing = self.connectors.writing.lock();
        let old = self.connector_row(name).ok();
        let sharing = decoded::<Name, Row>(self.rows(), &name.allowance(RowKind::Connector));
        if old.is_none() && sharing.len() >= CLIENT_CONNECTORS_MAX {
            let why = format!(
                "a client has at most {CLIENT_CONNECTORS_MAX} connectors; see `bsfg connector forget`"
            );
            return Err(Refusal::new(Code::TooLarge, why));
        }
        let row = encode(&wanted(&old.unwrap_or_default()));
        Ok(self
            .table
            .store(&encode(&(RowKind::Connector, name)), &row)?)
    }

    /// Notes why the process of a configured connector has ended.
    pub fn connector_ended(&self, name: &str, why: &str) {
        let all = &mut *self.connectors.live.lock();
        all.entry(Name::local(name)).or_default().last_error = Some(brief(why));
    }

    /// Gives a connector that has just been configured its time to start.
    pub fn connector_begins(&self, name: &str) {
        let all = &mut *self.connectors.live.lock();
        all.entry(Name::local(name)).or_default().well_at = self.uptime();
    }
}
