//! What a zone does by itself: retention, witnesses, recovery after a failure, and announcing alerts.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bsfg_base::AlertCode;
use bsfg_base::clock::{next_tick, tick};
use bsfg_base::names::DEFAULT_STREAM;
use bsfg_core::evidence::chain;
use bsfg_core::journal::Item;
use bsfg_core::log::Room;
use bsfg_core::position::GapReason;
use bsfg_core::storage::StorageError;
use bsfg_core::table::Damage;
use bsfg_core::zone::{Host, damage, start, witness};
use bsfg_store::SharedLog;
use tokio::time::sleep_until;

use crate::{StreamHost, Zone, artifact, trends};

const INTERVAL: Duration = Duration::from_secs(1);
/// However many logs fall quiet in turn, upkeep comes no more often than this.
const INTERVAL_MIN: Duration = Duration::from_millis(250);
/// A file must have been unreadable for this long before anything is done about it.
const UNREADABLE_TIME_MIN: Duration = Duration::from_secs(2);

impl Zone {
    /// Runs until it is dropped. An idle zone writes nothing.
    pub async fn run_maintenance(self: Arc<Self>) {
        // Each on its own, so that a write that hangs is still announced.
        tokio::join!(
            self.run_upkeep(),
            self.repeat(INTERVAL, Self::announce_alerts),
            self.repeat(trends::INTERVAL, |zone| zone
                .trends
                .sample(zone, Instant::now())),
            self.repeat(INTERVAL, Self::review_evidence),
            self.run_reviews(),
            artifact::run_maintenance(&self)
        );
    }

    /// Comes round early for a journal that falls quiet, so that its witness is in time.
    async fn run_upkeep(&self) {
        loop {
            let (soonest, latest) = (Instant::now() + INTERVAL_MIN, next_tick(INTERVAL).into());
            let quiet_at = self.blocking(|zone| zone.maintain(false)).await;
            let due = quiet_at.map_or(latest, |at| at.min(latest));
            sleep_until(due.max(soonest).into()).await;
        }
    }

    async fn repeat(&self, interval: Duration, chore: fn(&Self)) {
        loop {
            self.blocking(chore).await;
            tick(interval).await;
        }
    }

    /// Says when the next journal falls quiet. At a stop everything counts as quiet.
    pub(crate) fn maintain(&self, is_stopping: bool) -> Option<Instant> {
        let table_quiet_at = self.table.quiet_at();
        let mut quiet_times = vec![table_quiet_at, self.artifacts.catalog.quiet_at()];
        self.start_table();
        for (_, log) in self.layout().logs() {
            let is_unused = log.is_started()
                && log.is_blank()
                && matches!(log.health(), health if !health.is_failed && health.full.is_none());
            if !is_unused && !log.is_busy() {
                let quiet_at = log.quiet_at();
                match quiet_at {
                    Some(_) => quiet_times.push(quiet_at),
                    None => log.forget_recent(),
                }
                // A failure shows in the log's health.
                self.try_on_stream(&log.stream, |host| {
                    let log = host.stream.log(log.name())?;
                    host.maintain(log, is_stopping || quiet_at.is_none()).ok()
                });
            }
        }
        self.record_audits();
        self.table.maintain(is_stopping || table_quiet_at.is_none());
        self.maintain_catalog(is_stopping);
        quiet_times.into_iter().flatten().min()
    }

    pub(crate) fn maintain_catalog(&self, is_stopping: bool) {
        let what =
            "data/catalog was damaged; `bsfg verify` shows any artifacts that must be put again";
        let report = || self.report(AlertCode::StateDamaged, "", None, what.into());
        self.artifacts.catalog.maintain(is_stopping, report);
    }

    /// Deals with a restore, and with damage that the table has found.
    pub(crate) fn start_table(&self) {
        let is_damaged = Damage::of(self.table.rows()).is_some();
        let layout = self.layout();
        if let Ok(stream) = layout.stream(DEFAULT_STREAM)
            && start::table(&mut StreamHost::new(self, &layout, stream)).is_ok()
            && is_damaged
        {
            self.table.rewrite();
        }
    }
}

impl<'a> StreamHost<'a> {
    fn maintain(&mut self, log: &'a SharedLog, is_quiet: bool) -> Result<(), StorageError> {
        let (name, health) = (log.name(), log.health());
        self.mend_unreadable(log);
        if health.is_failed {
            // Taking a turn is what lets it recover.
            drop(log.group.enter());
        }
        self.start(log);
        // Each step is tried whatever came of the others, since the room that it frees may mend them.
        let _ = chain::keep(self, &self.routes(), name, is_quiet);
        let _ = self.write((name, Room::AMPLE), |writer, context| {
            writer.log.expire(context)
        })?;
        let is_witnessed = witness::keep(self, (&log.stream, name), is_quiet).is_ok();
        while self.write((name, Room::AMPLE), |writer, context| {
            writer.log.note_confirmed(is_quiet, context)
        })? == Ok(true)
        {
            self.stop_writing();
        }
        // Nobody sends facts to a zone that says it is unhealthy, so it must find out by itself.
        if health.is_failed && self.room(log, 0).is_granted {
            self.write((name, Room::AMPLE), |writer, _| writer.probe())?;
        }
        self.retry_refused(log);
        if is_quiet && is_witnessed && has_lost_its_end(log) {
            log.group.enter().reload();
            self.start(log);
        }
        damage::forget_trimmed(self, &log.stream, name)
    }

    /// Clears a log's refusal if it would now have room for that fact.
    pub(crate) fn retry_refused(&mut self, log: &SharedLog) {
        if let Some((_, bytes)) = log.health().full {
            let room = self.room(log, bytes);
            let _ = self.write((log.name(), room), |writer, context| {
                writer.full = writer
                    .full
                    .filter(|_| writer.log.reserve(bytes, context).is_err());
            });
        }
        self.stop_writing();
    }

    /// Deals with the files that stay unreadable, unless their log must wait for an operator.
    fn mend_unreadable(&mut self, log: &SharedLog) {
        log.medium.retry_reads();
        for file in log.medium.unreadable() {
            let (rows, routes) = (self.rows(), self.routes());
            let name = (&*log.stream, log.name());
            if file.since.elapsed() < UNREADABLE_TIME_MIN {
                continue;
            } else if file.is_denied {
                let reach = witness::of(rows, name.0, name.1).reach.unwrap_or_default();
                if damage::is_all_pulled(rows, name, reach) {
                    log.medium.reset_mode(file.segment);
                }
            } else if let Ok(last) = log.read(|reader| reader.last_in(file.segment))
                && damage::may_give_up(rows, &routes, log.name(), &log.view(), last)
                && let Ok(aside) = log.medium.set_aside(file.segment)
            {
                let what = format!(
                    "{log} has given up a file that could not be read ({}), which is kept as {aside}",
                    file.cause
                );
                self.zone
                    .report(AlertCode::Gap, &log.stream, log.peer.as_deref(), what);
                log.group.enter().reload();
            }
        }
    }
}

/// Whether the newest fact has been deleted or overwritten. A quiet log has no write to show that,
/// and if the table has gone back with it, only this process knows how far it reached.
/// The caller may not hold the log's turn.
fn has_lost_its_end(log: &SharedLog) -> bool {
    let view = log.view();
    let head = view.head();
    if head.offset == view.base().offset || !log.medium.has_changed(view.segments().end - 1) {
        return false;
    }
    let last = log.read(|reader| {
        reader.seek(head.offset.previous());
        Ok(reader.next_item()?.map(|item| match item {
            Item::Record(record) => record.position == head,
            Item::Gap(gap, _) => gap.reason == GapReason::Trimmed,
        }))
    });
    last.is_ok_and(|is_whole| is_whole != Some(true))
}
