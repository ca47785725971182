//! The alerts that hold for as long as their cause does. Finding them does not block.

use std::cell::LazyCell;
use std::time::Duration;

use bsfg_base::text::{agreeing, counted};
use bsfg_base::{Alert, AlertCode};
use bsfg_core::peer::{Pause, PullState};
use bsfg_core::route::Peer;
use bsfg_core::table::Damage;
use bsfg_core::zone::consumer::Consumer;
use bsfg_core::zone::damage::Replay;
use bsfg_core::zone::siding::{self, is_siding, peer_of, sendable_after};
use bsfg_store::{SharedLog, WARN_AT_PERCENT};
use bytesize::ByteSize;
use itertools::Itertools;

use crate::{Layout, Stream, Zone, audit};

/// A link may be down this long, as in a restart, before it is an alert.
const DOWN_TIME_MAX: Duration = Duration::from_secs(30);
/// A connected peer may take neither a fact nor a part of an artifact for this long.
const NO_PROGRESS_TIME_MAX: Duration = Duration::from_secs(300);
/// A consumer may leave facts waiting for this long, unless it has a setting of its own.
const STOPPED_TIME_MAX: Duration = Duration::from_secs(300);
/// The same for any consumer, once the log must keep a quarter of what it has room for.
const FILLING_TIME_MAX: Duration = Duration::from_secs(60);
/// How many causes one alert spells out.
const CAUSES_MAX: usize = 4;

fn facts_wait(count: u64) -> String {
    format!(
        "{} {}",
        counted(count, "fact"),
        agreeing(count, "waits", "wait")
    )
}

impl Zone {
    /// Every condition that holds now, acknowledged or not.
    pub fn conditions(&self) -> Vec<Alert> {
        let (layout, mut alerts) = (self.layout(), self.artifacts.alerts());
        alerts.extend(self.pushed.lock().values().flatten().cloned());
        self.storage_conditions(&mut alerts);
        for (stream, log) in layout.logs() {
            let mut raise = |code, message| {
                alerts.push(Alert::condition(
                    code,
                    &log.stream,
                    log.peer.as_deref().map(peer_of),
                    message,
                ));
            };
            self.log_conditions(stream, log, &mut raise);
            if log.is_blank() {
                continue;
            }
            if let Some(peer) = &log.peer {
                self.outbox_conditions(&layout, log, peer, &mut raise);
            }
            self.consumer_conditions(stream, log, &mut alerts);
        }
        route_conditions(&layout, &mut alerts);
        self.quarantine_conditions(&mut alerts);
        self.link_conditions(&layout, &mut alerts);
        self.connector_conditions(&mut alerts);
        // Several causes may share a code, a stream and a peer, and so one alert.
        alerts.sort_by(|a, b| a.id.cmp(&b.id));
        alerts.chunk_by(|a, b| a.id == b.id).map(merge).collect()
    }

    fn storage_conditions(&self, alerts: &mut Vec<Alert>) {
        let mut raise = |code, message| alerts.push(Alert::condition(code, "", None, message));
        if let Some(failure) = self.table.failure() {
            raise(
                AlertCode::StorageFailed,
                format!("the table of cursors {failure}"),
            );
            if Damage::of(self.table.rows()).is_some() {
                raise(
                    AlertCode::StateDamaged,
                    "data/state is damaged, and cannot be mended until it can be written".into(),
                );
            }
        }
        if let Some(space) = self.disk.space().filter(|space| space.is_low(0))
            && let spare_bytes = self.spare_bytes()
            && space.is_low(spare_bytes)
        {
            let [left, total] =
                [space.available_bytes(spare_bytes), space.total_bytes].map(ByteSize);
            let message = format!(
                "the disk has room for {left} more, of {total}, and then the largest logs are refused; \
                let peers and consumers catch up, or free space"
            );
            raise(AlertCode::DiskLow, message);
        }
    }

    fn log_conditions(
        &self,
        stream: &Stream,
        log: &SharedLog,
        raise: &mut impl FnMut(AlertCode, String),
    ) {
        if let Some(failure) = log.failure() {
            raise(AlertCode::StorageFailed, format!("{log} {failure}"));
        }
        let high_bytes = stream.policy(log.name()).max_bytes / 100 * WARN_AT_PERCENT;
        if let Some((fullness, _)) = log.health().full {
            raise(
                AlertCode::StreamFull,
                format!("appends are refused: {}", self.what_holds(log, fullness)),
            );
        } else if log.view().bytes() >= high_bytes && self.held_bytes(stream, log) >= high_bytes {
            raise(
                AlertCode::NearlyFull,
                format!("{log} is past {WARN_AT_PERCENT}% of its max_bytes"),
            );
        }
    }

    fn consumer_conditions(&self, stream: &Stream, log: &SharedLog, alerts: &mut Vec<Alert>) {
        let is_filling = LazyCell::new(|| {
            let (held, max) = (
                self.held_bytes(stream, log),
                stream.policy(log.name()).max_bytes,
            );
            3 * held >= self.room_bytes(max, held, self.spare_bytes())
        });
        for (name, cursor, time) in self.trends.stopped_consumers(log) {
            let consumer = Consumer::new(&log.stream, log.name(), &name).ok();
            // It may have moved, or gone, since the last sample.
            let Some(consumer) = consumer.filter(|it| it.cursor(self.rows()) == Some(cursor))
            else {
                continue;
            };
            let own = consumer.settings(self.rows(), &mut [0; _]).stalled_after_s;
            let time_max = own.map_or(STOPPED_TIME_MAX, |it| Duration::from_secs(it.into()));
            if time > time_max || (time > FILLING_TIME_MAX && *is_filling) {
                let waiting = facts_wait(log.view().head().offset.since(cursor));
                let message = format!(
                    "consumer {name:?} has stopped, and {waiting} for it in {log}; start its program, \
                    or if it has none, end it with `bsfg consumer remove`"
                );
                let peer = log.peer.as_deref().map(peer_of);
                alerts.push(Alert {
                    id: Alert::id_of(format!("{log} {name}").as_bytes()),
                    ..Alert::condition(AlertCode::ConsumerStalled, &log.stream, peer, message)
                });
            }
        }
    }

    fn outbox_conditions(
        &self,
        layout: &Layout,
        log: &SharedLog,
        peer: &str,
        raise: &mut impl FnMut(AlertCode, String),
    ) {
        let (stream, head) = (&log.stream, log.view().head().offset);
        if head.0 == 0 {
            return;
        }
        let count = head.since(sendable_after(self.table.rows(), stream, peer));
        if count == 0 {
            return;
        }
        let (waiting, them) = (facts_wait(count), agreeing(count, "it", "them"));
        let no_progress_for = self.trends.no_progress_for(log).unwrap_or_default();
        if layout.neighbour(stream, peer).is_none() {
            raise(
                AlertCode::Stranded,
                format!(
                    "{waiting} in {log}, which is no longer a peer in that stream; add a route for {them}"
                ),
            );
        } else if self.trends.is_unasked(log) {
            let remedy = match is_siding(log.name()) {
                true => "upgrade it, or end other holds: see `bsfg hold list`".into(),
                false => format!("give it the stream {stream} in its bsfg.toml"),
            };
            raise(
                AlertCode::Stalled,
                format!(
                    "{waiting} in {log}, which is connected but does not ask for {them}; {remedy}"
                ),
            );
        } else if no_progress_for > NO_PROGRESS_TIME_MAX
            && !(is_siding(log.name()) && self.why_held(log).is_some())
        {
            raise(
                AlertCode::NoProgress,
                format!("{waiting} in {log}, which is connected but confirms none; see its alerts"),
            );
        }
    }

    fn quarantine_conditions(&self, alerts: &mut Vec<Alert>) {
        for ((stream, peer), offsets) in self.quarantined_offsets() {
            let count = offsets.len() as u64;
            let runs = offsets.into_iter().map(|offset| [offset; 2]);
            let join = |a: [u64; 2], b: [u64; 2]| {
                if a[1].saturating_add(1) == b[0] {
                    Ok([a[0], b[1]])
                } else {
                    Err((a, b))
                }
            };
            let remedy = self.first_remedy(&stream, &peer);
            let remedy = remedy.map_or(String::new(), |remedy| remedy + "; ");
            let message = format!(
                "{} on the link with {peer:?} {} in quarantine; {remedy}see `bsfg quarantine list`",
                counted(count, &format!("{stream} fact")),
                agreeing(count, "is", "are")
            );
            alerts.push(Alert {
                ranges: runs.coalesce(join).collect(),
                ..Alert::condition(AlertCode::Quarantined, &stream, Some(&peer), message)
            });
        }
    }

    fn link_conditions(&self, layout: &Layout, alerts: &mut Vec<Alert>) {
        let is_healing = Replay::any(self.table.rows());
        for neighbour in &layout.neighbours {
            let peer = &neighbour.name;
            if !is_healing && self.is_link_well(peer) {
                continue;
            }
            let mut raise = |code, stream, message| {
                alerts.push(Alert::condition(code, stream, Some(peer), message))
            };
            let link = self.link(peer);
            let down_for = link.changed_at.map_or(self.uptime(), |at| at.elapsed());
            if link.transport.is_none() && down_for > DOWN_TIME_MAX {
                let cause = link.last_error.as_deref().unwrap_or("it has not connected");
                raise(
                    AlertCode::Stalled,
                    "",
                    format!("the link with {peer:?} is down: {cause}"),
                );
            }
            for ((stream, slot), pull) in &link.pulls {
                let (code, why) = match pull.state {
                    PullState::Stalled => (
                        AlertCode::Stalled,
                        "the peer does not answer, or cannot read its log",
                    ),
                    // Those are alerts of the flow's own.
                    PullState::Paused(Pause::Misrouted) => continue,
                    PullState::Paused(_) if slot.is_some() => continue,
                    PullState::Paused(Pause::NoRoomForArtifacts) => {
                        (AlertCode::Paused, "there is no room here for an artifact")
                    }
                    PullState::Paused(Pause::LogFull) => (AlertCode::Paused, "a log here is full"),
                    PullState::Paused(Pause::QuarantineFull) => {
                        (AlertCode::Paused, "its quarantine is full")
                    }
                    PullState::Paused(Pause::StorageFailed) => {
                        (AlertCode::Paused, "storage here has failed")
                    }
                    PullState::Starting | PullState::Flowing { .. } => continue,
                };
                raise(
                    code,
                    stream,
                    format!("no {stream} facts are coming from {peer:?}: {why}"),
                );
            }
            for stream in neighbour
                .streams
                .iter()
                .filter(|_| is_healing && !neighbour.is_device)
            {
                let sidings =
                    (0..siding::SIDINGS_MAX).map(|slot| siding::name(peer, slot).to_string());
                let mut links = sidings.chain([peer.clone()]);
                if links.any(|link| Replay::next(self.table.rows(), stream, &link).is_some()) {
                    let message = format!(
                        "{stream} facts that were damaged here are to be pulled again from {peer:?}; \
                        if this lasts, check that it is connected, and upgrade it if it is older than this gateway"
                    );
                    raise(AlertCode::Healing, stream, message);
                }
            }
        }
    }
}

fn merge(same: &[Alert]) -> Alert {
    let mut causes = same.iter().map(|alert| &alert.message).unique();
    let mut message = causes.by_ref().take(CAUSES_MAX).join("; and ");
    if let more @ 1.. = causes.count() {
        message += &format!("; and {more} more");
    }
    Alert {
        message,
        ..same[0].clone()
    }
}

fn route_conditions(layout: &Layout, alerts: &mut Vec<Alert>) {
    let (config, routes) = (
        &layout.config,
        layout
            .stream(audit::STREAM)
            .map(|stream| layout.routes(stream)),
    );
    for zone in config.alerts_to.iter().filter(|&zone| *zone != config.zone) {
        let peer = routes.as_ref().ok().and_then(|routes| routes.side_of(zone));
        if peer.is_none_or(|peer| !peer.carries(audit::STREAM)) {
            let message =
                format!("alerts_to names {zone:?}, to which the audit stream has no route");
            alerts.push(Alert::condition(
                AlertCode::NoRoute,
                audit::STREAM,
                Some(zone),
                message,
            ));
        }
    }
}
