//! The gateway as the core's [`Host`]: one thread's work on one stream.

use std::sync::Arc;

use bsfg_base::unix_ms;
use bsfg_core::evidence::{Keys, Leaf, Manifest};
use bsfg_core::fact::Fact;
use bsfg_core::journal::{Reader, View};
use bsfg_core::log::{Appended, Arrival, Context, Proven, Room};
use bsfg_core::route::{LogName, Routes};
use bsfg_core::storage::StorageError;
use bsfg_core::table::{Rows, RowsMut};
use bsfg_core::zone::holds::{LogHolds, Notes};
use bsfg_core::zone::reconfigure::Outboxes;
use bsfg_core::zone::{Alert, Artifacts, Event, Finding, Host, Limits, Role, siding, start};
use bsfg_store::artifact::Claims;
use bsfg_store::group::{Round, Turn};
use bsfg_store::log::LogWriter;
use bsfg_store::recent::RecentCommit;
use bsfg_store::scratch::{RECORDS, Scratch};
use bsfg_store::table::{RowMap, Staged};
use bsfg_store::{SharedLog, log_medium};
use parking_lot::MutexGuard;

use crate::evidence::Groundwork;
use crate::incident::{Extras, Report};
use crate::layout::{Layout, Neighbour, Stream};
use crate::{Zone, index_dir};

pub struct StreamHost<'a> {
    pub zone: &'a Zone,
    pub layout: &'a Layout,
    pub stream: &'a Stream,
    /// The artifacts that the facts of this work list.
    pub claims: Claims,
    pub(crate) groundwork: Groundwork,
    /// Stands in for the one log that this work reads.
    pub(crate) recent: Option<Arc<RecentCommit>>,
    /// Whether this work's facts may take the disk's reserve.
    pub(crate) uses_reserve: bool,
    /// The log that the start-up rules are checking.
    starting: Option<LogName<'a>>,
    /// The log last appended to. Its turn is kept while facts keep coming for it.
    writing: Option<Writing<'a>>,
    /// What this work has staged, and must see committed.
    log_rounds: Vec<(&'a SharedLog, Round)>,
    /// Those whose commit has failed.
    pub(crate) failed_logs: Vec<LogName<'a>>,
    rows: Staged<'a>,
    /// Whether the commit may give links something to pull again.
    has_found_damage: bool,
    /// The stream's chains, once this work has signed anything.
    signing: Option<(MutexGuard<'a, ()>, RowMap)>,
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
        Self {
            zone,
            layout,
            stream,
            claims: Claims::default(),
            groundwork: Groundwork::default(),
            recent: None,
            uses_reserve: false,
            starting: None,
            writing: None,
            log_rounds: Vec::new(),
            failed_logs: Vec::new(),
            rows: Staged::new(&zone.table),
            has_found_damage: false,
            signing: None,
        }
    }

    pub fn routes(&self) -> Routes<'a, Neighbour> {
        self.layout.routes(self.stream)
    }

    /// Has the start-up rules check a log that has recovered since they last did.
    pub(crate) fn start(&mut self, log: &'a SharedLog) {
        if let Some(torn) = log.take_recovery() {
            self.starting = Some(log.name());
            let started = start::log(self, &log.stream, log.name(), torn.as_ref());
            self.starting = None;
            log.set_started(started.is_ok() || log.is_started());
            if started != Ok(true) {
                log.check_again();
            }
        }
    }

    /// Makes way for a fact of `bytes`, and says whether the disk can take it.
    pub(crate) fn room(&mut self, log: &SharedLog, bytes: usize) -> Room {
        let zone = self.zone;
        zone.room_for(self.stream, Some(log), bytes, || self.stop_writing())
    }

    fn log(&self, name: LogName<'_>) -> Result<&'a SharedLog, StorageError> {
        let log = self.stream.log(name).map(|log| &**log);
        (log.filter(|log| log.is_started() || self.starting == Some(name)))
            .ok_or(StorageError::Failed)
    }

    pub(crate) fn write<R>(
        &mut self,
        (name, room): (LogName<'_>, Room),
        write: impl FnOnce(&mut LogWriter, &mut Context<'_>) -> R,
    ) -> Result<R, StorageError> {
        if self
            .writing
            .as_ref()
            .is_none_or(|writing| writing.log.name() != name)
        {
            self.stop_writing();
            let log = self.log(name)?;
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
        // The table is the one lock that is taken during a turn. Nobody waits for a log under it.
        let holds = &mut LogHolds {
            table: &mut Staged::new(&self.zone.table),
            stream: &self.stream.name,
            log: name,
        };
        let policy = self.stream.policy(name);
        Ok(write(
            turn,
            &mut Context {
                policy,
                holds,
                room,
                unix_ms: Some(*unix_ms),
                uptime_s: *uptime_s,
                scratch,
            },
        ))
    }

    fn append_with(
        &mut self,
        log: LogName<'_>,
        (fact, proven): (&Fact<'_>, Option<Proven<'_>>),
        arrival: Arrival,
    ) -> Result<Appended, bsfg_core::Refusal> {
        let (zone, bytes) = (self.zone, fact.as_bytes().len());
        // Otherwise every link that feeds it would leave a thread waiting for its turn.
        let is_pulled = matches!(arrival, Arrival::Pulled(_) | Arrival::Healed);
        let has_turn = (self.writing.as_ref()).is_some_and(|writing| writing.log.name() == log);
        if is_pulled && !has_turn && self.log(log)?.is_hung() {
            return Err(bsfg_core::Refusal::StorageFailed);
        }
        let is_new = !matches!(arrival, Arrival::Moved | Arrival::SetAside(_));
        let is_repeated = matches!(arrival, Arrival::Repeated);
        // A run of facts has one proof, whose size is less than this for each.
        let proof_bytes = proven.map_or(0, |proven| proven.proof.len().min(512));
        let mut room = match arrival {
            Arrival::Repeated | Arrival::Settled(_) => zone.reserved_room(),
            _ if self.uses_reserve => zone.reserved_room(),
            // The copy frees as much as it takes, so it need leave no margin.
            Arrival::SetAside(_) => zone.room_for(self.stream, None, bytes, || self.stop_writing()),
            _ => self.room(self.log(log)?, bytes + proof_bytes),
        };
        room.artifact_bytes = self.claims.new_bytes_of(fact);
        let appended = self.write((log, room), |writer, context| {
            let outcome = writer.log.append_with((fact, proven), arrival, context);
            match &outcome {
                Err(bsfg_core::Refusal::StreamFull(fullness)) if !is_repeated => {
                    writer.full = Some((*fullness, bytes))
                }
                Ok(appended) if !appended.duplicate && is_new => writer.full = None,
                _ => {}
            }
            outcome
        });
        let appended = appended.unwrap_or(Err(bsfg_core::Refusal::StorageFailed));
        if matches!(appended, Err(bsfg_core::Refusal::StorageFailed)) {
            self.forget_chains();
        }
        let appended = appended?;
        self.claims.note_appended(fact);
        Ok(appended)
    }

    /// What was signed may not all have been written, so the outboxes must be asked.
    fn forget_chains(&mut self) {
        if let Some((_, chains)) = &mut self.signing {
            chains.clear();
        }
    }

    pub(crate) fn stage_report(&mut self, report: &Report) -> Result<(), StorageError> {
        self.stop_writing();
        report
            .stage(self.rows.table)
            .map(|round| self.rows.add(round))
    }

    /// No other log may be waited for during a turn.
    pub(crate) fn stop_writing(&mut self) {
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
        match &self.recent {
            Some(recent) => recent.read(read),
            None => self.log(log)?.read(read),
        }
    }

    fn view(&mut self, log: LogName<'_>) -> Result<View, StorageError> {
        Ok(self.log(log)?.view())
    }

    fn append(
        &mut self,
        log: LogName<'_>,
        fact: &Fact<'_>,
        arrival: Arrival,
    ) -> Result<Appended, bsfg_core::Refusal> {
        self.append_with(log, (fact, None), arrival)
    }

    fn append_proven(
        &mut self,
        log: LogName<'_>,
        fact: &Fact<'_>,
        arrival: Arrival,
        proven: Proven<'_>,
    ) -> Result<Appended, bsfg_core::Refusal> {
        self.append_with(log, (fact, Some(proven)), arrival)
    }

    fn keys(&self) -> Option<&dyn Keys> {
        Some(&*self.layout.keyring)
    }

    fn lacks(&mut self, log: LogName<'_>, keys: &[&[u8]]) -> u32 {
        let lacked = self.write((log, Room::AMPLE), |writer, _| writer.log.lacks(keys));
        lacked.unwrap_or_default()
    }

    fn leaf_ahead(&self, fact: &Fact<'_>) -> Option<Leaf> {
        self.groundwork.leaf(fact)
    }

    fn is_true_ahead(&self, manifest: &Manifest<'_>) -> bool {
        self.groundwork.is_true(&self.layout.keyring, manifest)
    }

    fn chains(&mut self) -> Option<&mut dyn RowsMut> {
        if self.signing.is_none() {
            self.stop_writing();
            let locks = &self.stream.gate.evidence;
            self.signing = Some((locks.signing.lock(), locks.chains.clone()));
        }
        self.signing.as_mut().map(|(_, chains)| chains as _)
    }

    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<(), StorageError> {
        self.stop_writing();
        self.rows.put(key, value, &mut [])
    }

    fn put_with(&mut self, key: &[u8], value: &[u8], fact: &[u8]) -> Result<(), StorageError> {
        self.put(key, &[value, fact].concat())
    }

    fn raise(&mut self, alert: Alert<'_>) -> Result<(), StorageError> {
        let remedy = match alert.event {
            Event::Quarantined(position, reason) if alert.role == Role::Source => {
                self.remedy_at(alert.peer, position, reason)
            }
            _ => None,
        };
        let stream = &self.stream.name;
        let is_aside = siding::is_siding(LogName::Outbox(alert.peer));
        let flows = match (alert.event, alert.role) {
            (Event::Gap(_), Role::Source) if is_aside => {
                Some(self.zone.held_flows(stream, alert.peer)).filter(|flows| !flows.is_empty())
            }
            // The source knows whose facts they were, and tells both ends.
            (Event::Gap(_), Role::Receiver) if is_aside => Some(Vec::new()),
            _ => None,
        };
        Report::of_link(stream, alert).map_or(Ok(()), |report| {
            self.stage_report(&report.with(Extras { remedy, flows }))
        })
    }

    fn report(&mut self, finding: Finding<'_>) -> Result<(), StorageError> {
        if self.recent.is_some() {
            // This work may not block. Whoever gets a gap from it reads again, from the disk.
            return Err(StorageError::Failed);
        } else if let Finding::Expired(log, reader, gap) = finding {
            return self.report_expired(log, reader, gap);
        }
        self.has_found_damage |= matches!(finding, Finding::Damaged(..));
        self.stage_report(&Report::of_finding(&self.stream.name, finding))
    }

    fn commit(&mut self) -> Result<(), StorageError> {
        let last = (self.writing.take()).map(|writing| (writing.log, writing.turn.commit()));
        let earlier =
            (self.log_rounds.drain(..)).map(|(log, round)| (log, log.group.commit(&round)));
        // Every round is seen through, so that none is left staged after another's failure.
        let mut logs = Ok(());
        for (log, outcome) in earlier.chain(last) {
            self.failed_logs
                .extend(outcome.is_err().then(|| log.name()));
            logs = logs.and(outcome);
        }
        let outcome = logs.and(self.rows.commit(&mut []));
        if outcome.is_err() {
            self.forget_chains();
        }
        if std::mem::take(&mut self.has_found_damage) {
            self.zone.links.verdicts.send_replace(());
        }
        outcome
    }

    fn artifacts(&mut self, fact: &Fact<'_>) -> Artifacts {
        if fact.artifacts().next().is_none() {
            return Artifacts::Present;
        }
        self.stop_writing();
        match self.zone.artifacts.claim(fact, &mut self.claims) {
            Artifacts::Absent if self.claims.has_no_room => Artifacts::NoRoom,
            artifacts => artifacts,
        }
    }

    fn random(&mut self) -> u32 {
        u32::from_le_bytes(bsfg_base::random())
    }

    fn has_sidings(&self) -> bool {
        self.stream.has_sidings
    }

    fn reserve(
        &mut self,
        log: LogName<'_>,
        bytes: usize,
        arrival: Arrival,
    ) -> Result<(), bsfg_core::Refusal> {
        let room = match self.uses_reserve {
            true => self.zone.reserved_room(),
            false => self.room(self.log(log)?, bytes),
        };
        self.write((log, room), |writer, context| {
            let outcome = writer.log.reserve_for((bytes, arrival), context);
            writer.full = match outcome {
                Err(bsfg_core::Refusal::StreamFull(fullness)) => Some((fullness, bytes)),
                _ => None,
            };
            outcome
        })?
    }

    fn configured<'z>(&self, zone: &'z str) -> &'z str {
        self.routes().configured(zone)
    }

    fn unix_ms(&self) -> Option<u64> {
        Some(unix_ms())
    }

    fn limits(&self) -> Limits {
        Limits::GATEWAY
    }
}

impl Outboxes for StreamHost<'_> {
    fn erase(&mut self, peer: &str) -> Result<(), StorageError> {
        self.log(LogName::Outbox(peer))?.set_started(false);
        let medium = log_medium(&self.stream.name, LogName::Outbox(peer));
        let _ = std::fs::remove_dir_all(index_dir(&self.layout.config).join(&medium));
        self.zone.backend.remove(&medium).map_err(|error| {
            tracing::error!("{error:#}");
            StorageError::Failed
        })
    }
}
