//! Puts a zone's status together.

use bsfg_base::unix_ms;
use bsfg_core::Offset;
use bsfg_core::journal::Item;
use bsfg_core::peer::PullState;
use bsfg_core::zone::holds;
use bsfg_core::zone::siding::{is_siding, peer_of, sendable_after};
use bsfg_proto::Filter;
use bsfg_proto::status::{
    ArtifactStatus, ConsumerStatus, DeviceStatus, DiskStatus, EvidenceRole, EvidenceStatus,
    FlowStop, HoldStatus, LinkStatus, LogStatus, Status, ZoneStatus,
};
use bsfg_store::SharedLog;
use bsfg_zone::{DeviceState, FarZone, LogRef, Neighbour, Standing, Stream, Zone};
use itertools::Itertools;

/// It may block.
pub fn status(zone: &Zone) -> Status {
    zone.measure();
    let (layout, spare_bytes) = (zone.layout(), zone.spare_bytes());
    let (mut logs, mut holds) = (Vec::<LogStatus>::new(), Vec::new());
    for (stream, log) in layout.logs() {
        let status = log_status(zone, stream, log, spare_bytes);
        if is_siding(log.name()) && status.consumers[0].unconfirmed > 0 {
            let hold = hold_status(zone, log, status.consumers[0].unconfirmed);
            // No confirmation covers a held fact, though the outbox's stored cursor has passed it.
            let is_its_outbox = |it: &&mut LogStatus| {
                it.stream == hold.stream && it.outbox.as_ref() == Some(&hold.peer)
            };
            if let Some((outbox, since)) = logs
                .iter_mut()
                .rfind(is_its_outbox)
                .zip(zone.held_since(log))
            {
                let cursor = &mut outbox.consumers[0].cursor;
                *cursor = since.previous().0.min(*cursor);
            }
            holds.push(hold);
        }
        logs.push(status);
    }
    let mut links: Vec<_> = layout
        .neighbours
        .iter()
        .map(|peer| link_status(zone, peer, &logs))
        .collect();
    for ((_, peer), offsets) in zone.quarantined_offsets() {
        let count = offsets.len() as u64;
        links
            .iter_mut()
            .filter(|link| link.peer == peer)
            .for_each(|link| link.quarantined += count);
    }
    let usage = zone.artifact_usage();
    let (alerts, acknowledged) = zone.alerts_and_acknowledged();
    Status {
        zone: layout.config.zone.clone(),
        version: env!("CARGO_PKG_VERSION").into(),
        uptime_seconds: zone.uptime().as_secs(),
        now_unix_ms: unix_ms(),
        links,
        logs,
        holds,
        connectors: zone.connectors(),
        evidence: zone.evidence().into_iter().map(evidence_status).collect(),
        artifacts: ArtifactStatus {
            count: usage.count,
            bytes: usage.bytes,
            unlisted: usage.unlisted,
            damaged: usage.damaged,
            quota_bytes: layout.config.artifacts.quota_bytes,
        },
        disk: zone.disk_space().map(|space| DiskStatus {
            total_bytes: space.total_bytes,
            available_bytes: space.available_bytes(spare_bytes),
        }),
        alerts,
        acknowledged,
        zones: zone.fleet().into_iter().map(zone_status).collect(),
    }
}

fn hold_status(zone: &Zone, log: &SharedLog, waiting: u64) -> HoldStatus {
    let siding = log.peer.clone().unwrap_or_default();
    HoldStatus {
        stream: log.stream.clone(),
        peer: peer_of(&siding).into(),
        flows: zone.held_flows(&log.stream, &siding),
        siding,
        waiting,
        cause: zone.why_held(log),
    }
}

fn evidence_status(standing: Standing) -> EvidenceStatus {
    EvidenceStatus {
        zone: standing.zone,
        stream: standing.stream,
        role: match standing.is_trusted {
            true => EvidenceRole::Trusts,
            false => EvidenceRole::Signs,
        },
        key: standing.keys.iter().join(" "),
        proven: standing.proven,
        unproven: standing.unproven,
        missing: standing.missing,
        waiting: standing.waiting,
        tail_proven: standing.has_heads,
    }
}

fn zone_status((zone, far): (String, FarZone)) -> ZoneStatus {
    let summary = far.summary.as_ref();
    let stops = far.stops.into_iter().map(|stop| FlowStop {
        stream: stop.stream,
        from: stop.from,
        to: stop.to,
        at: stop.at,
        next: stop.next,
        waiting: stop.facts,
        link_down: stop.is_link_down,
    });
    ZoneStatus {
        zone,
        via: far.via,
        reachable: far.is_reachable,
        last_heard_unix_ms: far.heard_unix_ms,
        waiting: far.waiting,
        trouble: far.trouble,
        stops: stops.collect(),
        version: summary.map(|it| it.version.clone()),
        links: summary.map(|it| it.links),
        links_up: summary.map(|it| it.links_up),
        backlog: summary.map(|it| it.backlog),
        alerts: summary.map_or(Vec::new(), |it| it.alerts.clone()),
    }
}

fn link_status(zone: &Zone, peer: &Neighbour, logs: &[LogStatus]) -> LinkStatus {
    let link = zone.link(&peer.name);
    let pulls = || {
        let outboxes = link
            .pulls
            .iter()
            .filter(|((_, siding), _)| siding.is_none());
        outboxes.map(|(_, pull)| pull.state)
    };
    let state = match link.transport {
        None => "down",
        Some(_) if pulls().any(|pull| pull == PullState::Stalled) => "stalled",
        Some(_) if pulls().any(|pull| matches!(pull, PullState::Paused(_))) => "paused",
        Some(_) => "up",
    };
    let backlog = |pull| match pull {
        PullState::Flowing { backlog } => Some(backlog),
        _ => None,
    };
    let outboxes = logs
        .iter()
        .filter(|log| log.outbox.as_deref().map(peer_of) == Some(&peer.name));
    let cursors = outboxes.map(|log| &log.consumers[0]);
    let waiting = cursors.clone().map(|cursor| cursor.unconfirmed).sum();
    LinkStatus {
        peer: peer.name.clone(),
        kind: if peer.is_device { "device" } else { "peer" }.into(),
        state: state.into(),
        transport: link.transport.clone(),
        waiting,
        incoming: pulls()
            .map(backlog)
            .try_fold(0u64, |sum, backlog| Some(sum.saturating_add(backlog?)))
            .filter(|_| link.transport.is_some() && !link.pulls.is_empty()),
        last_progress_unix_ms: link.progress_unix_ms,
        lag_seconds: match waiting {
            0 => (state == "up").then_some(0.0),
            _ => cursors
                .filter_map(|cursor| cursor.lag_seconds)
                .reduce(f64::max),
        },
        quarantined: 0,
        sent_bytes: link.traffic.map(|(sent, _)| sent),
        received_bytes: link.traffic.map(|(_, received)| received),
        last_error: link.last_error,
        device: link.device.map(device_status),
    }
}

fn device_status(state: DeviceState) -> DeviceStatus {
    let up_ms = u64::from(state.uptime_s) * 1000 + state.heard_at.elapsed().as_millis() as u64;
    DeviceStatus {
        version: state.version,
        started_unix_ms: unix_ms().saturating_sub(up_ms),
        reset_cause: state.reset_cause,
        erase_cycles: state.erase_cycles,
        rated_cycles: state.rated_cycles,
        retired_sectors: state.retired_sectors,
    }
}

fn log_status(zone: &Zone, stream: &Stream, log: &SharedLog, spare_bytes: u64) -> LogStatus {
    let mut cursors = Vec::new();
    holds::each_holder(zone.rows(), &log.stream, log.name(), |name, offset| {
        let peer = log.peer.as_deref().map(peer_of).filter(|_| name.is_empty());
        cursors.push((peer.unwrap_or(name).to_owned(), peer.is_some(), offset));
    });
    let (view, policy) = (log.view(), stream.policy(log.name()));
    let (base, head) = (view.base().offset, view.head().offset);
    let age_after = |offset: Offset| (offset.max(base) < head).then(|| age_seconds(log, offset))?;
    let named = LogRef {
        stream: log.stream.clone(),
        outbox: log.peer.clone(),
    };
    let consumer = |(name, is_peer, cursor): (String, bool, Offset)| {
        let siding = (log.peer.as_deref()).filter(|_| is_peer && is_siding(log.name()));
        let after = siding.map_or(cursor, |it| sendable_after(zone.rows(), &log.stream, it));
        let buffer = &mut [0; _];
        let own = zone.consumer(&named, &name).ok().filter(|_| !is_peer);
        let settings = own
            .map(|it| it.settings(zone.rows(), buffer))
            .unwrap_or_default();
        let filter = Filter::from(settings.filter());
        ConsumerStatus {
            filter: (!filter.is_empty()).then(|| filter.to_string()),
            owner: (!settings.owner.is_empty()).then(|| settings.owner.into()),
            leased: !is_peer && zone.is_leased(&named, &name),
            name,
            is_peer,
            cursor: cursor.0,
            unconfirmed: head.since(after.max(base)),
            lag_seconds: age_after(after),
        }
    };
    let held_bytes = zone.held_bytes(stream, log);
    let room_bytes = zone.room_bytes(policy.max_bytes, held_bytes, spare_bytes);
    let growth = zone.bytes_per_second(log, held_bytes);
    LogStatus {
        stream: log.stream.clone(),
        outbox: log.peer.clone(),
        first_offset: base.next().0,
        head_offset: head.0,
        bytes: view.bytes(),
        max_bytes: policy.max_bytes,
        fill_percent: 100.0 * held_bytes as f64
            / (held_bytes + room_bytes).min(policy.max_bytes).max(1) as f64,
        seconds_left: growth.map(|growth| (room_bytes as f64 / growth) as u64),
        duplicate_horizon_seconds: age_after(base),
        consumers: cursors.into_iter().map(consumer).collect(),
    }
}

/// How long ago the first fact after `offset` was committed. Unknown if the log cannot be read, or
/// if the clock has since been set back past it.
fn age_seconds(log: &SharedLog, offset: Offset) -> Option<f64> {
    let committed_at = log.read(|reader| {
        reader.seek(offset);
        while let Some(item) = reader.next_item()? {
            if let Item::Record(record) = item {
                return Ok(record.stamp.committed_at_unix_ms);
            }
        }
        Ok(None)
    });
    Some(unix_ms().checked_sub(committed_at.ok()??)? as f64 / 1000.0)
}
