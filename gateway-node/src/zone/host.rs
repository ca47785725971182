//! The gateway as the core's [`Host`]: one thread's work on one stream.

use bsfg_core::fact::Fact;
use bsfg_core::journal::Reader;
use bsfg_core::log::{Appended, Arrival, Context};
use bsfg_core::route::{LogName, Routes};
use bsfg_core::storage::StorageError;
use bsfg_core::table::Rows;
use bsfg_core::zone::state::LogHolds;
use bsfg_core::zone::{Alert, Artifacts, Host, Limits};

use super::layout::{Layout, Neighbour, Stream};
use super::log::LogWriter;
use super::{News, SharedLog, Zone, incident, unix_ms};
use crate::artifact::Claims;
use crate::store::group::{Round, Turn};
use crate::store::scratch::{RECORDS, Scratch};

pub struct StreamHost<'a> {
    pub zone: &'a Zone,
    pub layout: &'a Layout,
    pub stream: &'a Stream,
    /// The artifacts that the facts of this work list.
    pub claims: Claims,
    /// Stands in for the one log that this work reads.
    pub(super) news: Option<&'a News>,
    /// The log last appended to. Its turn is kept while facts keep coming for it.
    writing: Option<Writing<'a>>,
    /// What this work has staged, and must see committed.
    log_rounds: Vec<(&'a SharedLog, Round)>,
    table_rounds: Vec<Round>,
}

struct Writing<'a> {
    log: &'a SharedLog,
    turn: Turn<'a, LogWriter>,
    scratch: Scratch,
    unix_ms: u64,
    uptime_s: u32,
}

impl<'a> StreamHost<'a> {
    pub fn new(zone: &'a Zone, layout: &'a Layout, stream: &'a Stream) -> Self {
        let (log_rounds, table_rounds) = (Vec::new(), Vec::new());
        Self {
            zone,
            layout,
            stream,
            claims: Claims::default(),
            news: None,
            writing: None,
            log_rounds,
            table_rounds,
        }
    }

    pub fn routes(&self) -> Routes<'a, Neighbour> {
        self.layout.routes(self.stream)
    }

    /// Trims what a log need keep no longer.
    pub(super) fn expire(&mut self, name: LogName<'_>) -> Result<(), StorageError> {
        self.write(name, |writer, context| writer.log.expire(context))?
    }

    fn write<R>(
        &mut self,
        name: LogName<'_>,
        write: impl FnOnce(&mut LogWriter, &mut Context<'_>) -> R,
    ) -> Result<R, StorageError> {
        if self
            .writing
            .as_ref()
            .is_none_or(|writing| writing.log.name() != name)
        {
            self.stop_writing();
            let log = self.stream.log(name).ok_or(StorageError::Failed)?;
            let (turn, uptime_s) = (log.group.enter(), self.zone.uptime().as_secs() as u32);
            self.writing = Some(Writing {
                log,
                turn,
                scratch: RECORDS.take(),
                unix_ms: unix_ms(),
                uptime_s,
            });
        }
        let Writing {
            turn,
            scratch,
            unix_ms,
            uptime_s,
            ..
        } = self.writing.as_mut().expect("just set");
        let holds = LogHolds {
            rows: self.zone.table.rows(),
            stream: &self.stream.name,
            log: name,
        };
        let policy = self.stream.policy(name);
        Ok(write(
            turn,
            &mut Context {
                policy,
                holds: &holds,
                unix_ms: Some(*unix_ms),
                uptime_s: *uptime_s,
                scratch,
            },
        ))
    }

    /// No other lock may be waited for during a turn.
    fn stop_writing(&mut self) {
        if let Some(Writing { log, turn, .. }) = self.writing.take() {
            let round = turn.round();
            if self.log_rounds.iter().all(|(_, known)| *known != round) {
                self.log_rounds.push((log, round));
            }
        }
    }
}

impl Host for StreamHost<'_> {
    fn rows(&self) -> &dyn Rows {
        self.zone.table.rows()
    }

    fn read<R>(
        &mut self,
        log: LogName<'_>,
        read: impl FnMut(&mut Reader<'_>) -> Result<R, StorageError>,
    ) -> Result<R, StorageError> {
        self.stop_writing();
        match self.news {
            Some(news) => news.read(read),
            None => self.stream.log(log).ok_or(StorageError::Failed)?.read(read),
        }
    }

    fn append(
        &mut self,
        log: LogName<'_>,
        fact: &Fact<'_>,
        arrival: Arrival,
    ) -> Result<Appended, bsfg_core::Refusal> {
        self.write(log, |writer, context| {
            let outcome = writer.log.append(fact, arrival, context);
            match (&outcome, arrival) {
                (Err(bsfg_core::Refusal::StreamFull(fullness)), _) => writer.full = Some(*fullness),
                (
                    Ok(Appended {
                        duplicate: false, ..
                    }),
                    Arrival::Local | Arrival::Pulled(_),
                ) => writer.full = None,
                _ => {}
            }
            outcome
        })?
    }

    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<(), StorageError> {
        self.stop_writing();
        let round = self.zone.table.put(key, value)?;
        if self.table_rounds.last() != Some(&round) {
            self.table_rounds.push(round);
        }
        Ok(())
    }

    fn put_with(&mut self, key: &[u8], value: &[u8], fact: &[u8]) -> Result<(), StorageError> {
        self.put(key, &[value, fact].concat())
    }

    fn raise(&mut self, alert: Alert<'_>) -> Result<(), StorageError> {
        match incident::of_link(self.rows(), &self.stream.name, alert) {
            Some((key, value)) => self.put(&key, &value),
            None => Ok(()),
        }
    }

    fn commit(&mut self) -> Result<(), StorageError> {
        let last = self.writing.take().map(|writing| writing.turn.commit());
        let logs = self
            .log_rounds
            .drain(..)
            .map(|(log, round)| log.group.commit(&round));
        let table = self
            .table_rounds
            .drain(..)
            .map(|round| self.zone.table.commit(&round));
        // Every round is seen through, so that none is left staged after another's failure.
        let outcomes: Vec<_> = last.into_iter().chain(logs).chain(table).collect();
        outcomes.into_iter().collect()
    }

    fn artifacts(&mut self, fact: &Fact<'_>) -> Artifacts {
        if fact.artifacts().next().is_none() {
            return Artifacts::Present;
        }
        self.stop_writing();
        self.zone.artifacts.claim(fact, &mut self.claims)
    }

    fn limits(&self) -> Limits {
        Limits::GATEWAY
    }
}
