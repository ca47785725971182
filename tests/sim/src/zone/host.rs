//! What the core's rules ask of a zone.

use bsfg_core::{
    Refusal,
    evidence::Keys,
    fact::Fact,
    journal::Reader,
    log::{Appended, Arrival, Proven, Room},
    route::LogName,
    storage::StorageError,
    table::{Rows, RowsMut},
    zone::{Alert, Artifacts, Finding, Host, Limits, state::Moved},
};

use super::Zone;
use crate::STREAMS;

/// Written for every alert, so that raising one can fail as it does on a real zone.
const ALERT_KEY: [u8; 1] = [128];

impl Zone {
    fn log_name(&self, log: LogName<'_>) -> LogName<'static> {
        self.logs[self.slot(self.stream, log)].name
    }

    fn append_with(
        &mut self,
        log: LogName<'_>,
        (fact, proven): (&Fact<'_>, Option<Proven<'_>>),
        arrival: Arrival,
    ) -> Result<Appended, Refusal> {
        let slot = self.slot(self.stream, log);
        let bytes = fact.as_bytes().len() + proven.map_or(0, |proven| proven.proof.len());
        let room = match arrival {
            Arrival::Settled(_) | Arrival::Repeated => Room::AMPLE,
            _ => self.room_for(slot, bytes, matches!(arrival, Arrival::SetAside(_))),
        };
        let (answer, broke_log) = self.change(slot, room, |log, context| {
            let was_sound = !log.is_failed();
            let answer = log.append_with((fact, proven), arrival, context);
            (answer, was_sound && log.is_failed())
        });
        let (id, to, stream) = (fact.message_id(), fact.to_zone(), STREAMS[self.stream]);
        trace!(
            "{} {stream} {log:?}: {id} for {to}, {arrival:?}: {answer:?}",
            self.plan.name
        );
        self.logs[slot].is_staged = true;
        let place = (self.plan.name, self.logs[slot].name);
        let mut model = self.models[self.stream].borrow_mut();
        if let Some(peer) = log.peer() {
            model.history(place.0, place.1).moved = Moved::of(&self.rows, stream, peer);
        }
        let arrival = match arrival {
            Arrival::Settled(via) => {
                model.signed(fact, answer.is_ok());
                via.map_or(Arrival::Local, Arrival::Pulled)
            }
            arrival => arrival,
        };
        model.appended(place, (fact, arrival), &answer, broke_log);
        drop(model);
        if matches!(answer, Err(Refusal::StorageFailed)) {
            self.chains.clear();
        }
        self.observe(slot);
        answer
    }
}

impl Host for Zone {
    fn rows(&self) -> &dyn Rows {
        &self.rows
    }

    fn read<R>(
        &mut self,
        log: LogName<'_>,
        read: impl FnMut(&mut Reader<'_>) -> Result<R, StorageError>,
    ) -> Result<R, StorageError> {
        let slot = self
            .find_slot(self.stream, log)
            .ok_or(StorageError::Failed)?;
        self.logs[slot].log.read(&mut self.scratch, read)
    }

    fn append(
        &mut self,
        log: LogName<'_>,
        fact: &Fact<'_>,
        arrival: Arrival,
    ) -> Result<Appended, Refusal> {
        self.append_with(log, (fact, None), arrival)
    }

    fn append_proven(
        &mut self,
        log: LogName<'_>,
        fact: &Fact<'_>,
        arrival: Arrival,
        proven: Proven<'_>,
    ) -> Result<Appended, Refusal> {
        self.append_with(log, (fact, Some(proven)), arrival)
    }

    fn keys(&self) -> Option<&dyn Keys> {
        self.plan.limits.is_gateway.then_some(self)
    }

    fn lacks(&mut self, log: LogName<'_>, keys: &[&[u8]]) -> u32 {
        self.logs[self.slot(self.stream, log)].log.lacks(keys)
    }

    fn chains(&mut self) -> Option<&mut dyn RowsMut> {
        Some(&mut self.chains)
    }

    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<(), StorageError> {
        self.is_table_staged = true;
        (self.table).put(key, value, &mut self.rows, &mut self.scratch)
    }

    fn put_with(&mut self, key: &[u8], value: &[u8], fact: &[u8]) -> Result<(), StorageError> {
        self.put(key, &[value, fact].concat())
    }

    fn raise(&mut self, alert: Alert<'_>) -> Result<(), StorageError> {
        self.put(&ALERT_KEY, &[1])?;
        let peer = self.log_name(LogName::Outbox(alert.peer)).peer();
        let alert = Alert {
            peer: peer.expect("an outbox"),
            role: alert.role,
            event: alert.event,
        };
        self.staged_alerts.push((self.stream, alert));
        Ok(())
    }

    fn report(&mut self, finding: Finding<'_>) -> Result<(), StorageError> {
        self.put(&ALERT_KEY, &[1])?;
        let finding = match finding {
            Finding::TableDamaged(damage) => Finding::TableDamaged(damage),
            Finding::Damaged(log, gap) => Finding::Damaged(self.log_name(log), gap),
            Finding::CursorReset(log) => Finding::CursorReset(self.log_name(log)),
            Finding::Expired(log, _, gap) => {
                let (log, now_unix_ms) = (self.log_name(log), self.epoch_unix_ms + self.now_ms);
                let mut model = self.models[self.stream].borrow_mut();
                model.expired((self.plan.name, log), gap, now_unix_ms);
                return Ok(());
            }
            Finding::Missed(..) | Finding::TornTail(..) => return Ok(()),
        };
        let is_harmed = self.models[self.stream].borrow().is_harmed(self.plan.name);
        assert!(is_harmed, "{finding:?} without a cause");
        self.staged_findings.push(finding);
        Ok(())
    }

    fn commit(&mut self) -> Result<(), StorageError> {
        // The rules may assume no order here, so the table goes first, which is the riskier one.
        if self.is_table_staged {
            self.table.commit(&mut self.rows, &mut self.scratch)?;
            self.is_table_staged = false;
        }
        for (stream, alert) in self.staged_alerts.drain(..) {
            trace!("{}: {alert:?}", self.plan.name);
            (self.models[stream].borrow_mut()).alerted(self.plan.name, alert);
            self.alerts.push(alert);
        }
        for finding in self.staged_findings.drain(..) {
            trace!("{}: {finding:?}", self.plan.name);
            self.findings.push(finding);
        }
        for slot in 0..self.logs.len() {
            if self.logs[slot].is_staged {
                self.logs[slot].log.commit()?;
                self.logs[slot].is_staged = false;
                self.observe(slot);
            }
        }
        Ok(())
    }

    fn artifacts(&mut self, fact: &Fact<'_>) -> Artifacts {
        let mut listed = fact.artifacts();
        match listed.find(|digest| !self.artifacts.contains(digest)) {
            None => Artifacts::Present,
            Some(absent) if self.unobtainable.contains(&absent) => Artifacts::Lost,
            Some(_) if self.has_no_room_for_artifacts => Artifacts::NoRoom,
            absent => {
                self.wanted = absent;
                Artifacts::Absent
            }
        }
    }

    fn random(&mut self) -> u32 {
        self.machine.rng().u32(..)
    }

    fn has_sidings(&self) -> bool {
        self.plan.sidings > 0
    }

    fn reserve(&mut self, log: LogName<'_>, bytes: usize, arrival: Arrival) -> Result<(), Refusal> {
        let slot = self.slot(self.stream, log);
        let room = self.room_for(slot, bytes, false);
        let reserved = self.change(slot, room, |log, context| {
            log.reserve_for((bytes, arrival), context)
        });
        self.observe(slot);
        reserved
    }

    fn configured<'z>(&self, zone: &'z str) -> &'z str {
        self.plan.routes(self.stream).configured(zone)
    }

    fn unix_ms(&self) -> Option<u64> {
        (self.plan.limits.is_gateway).then_some(self.epoch_unix_ms + self.now_ms)
    }

    fn limits(&self) -> Limits {
        self.plan.limits
    }
}
