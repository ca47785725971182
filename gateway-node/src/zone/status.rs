//! The state of a zone at one moment, as `bsfg status --json` shows it.

use bsfg_core::Offset;
use bsfg_core::journal::Item;
use bsfg_core::peer::PullState;
use bsfg_core::zone::holds;
use serde::{Deserialize, Serialize};

use super::{Alert, Neighbour, SharedLog, Stream, Zone, unix_ms};
use crate::artifact::Usage;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub zone: String,
    pub version: String,
    pub uptime_seconds: u64,
    /// The gateway's clock, against which the other times are to be read.
    pub now_unix_ms: u64,
    pub links: Vec<LinkStatus>,
    pub logs: Vec<LogStatus>,
    pub artifacts: ArtifactStatus,
    pub alerts: Vec<Alert>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ArtifactStatus {
    #[serde(flatten)]
    pub usage: Usage,
    pub quota_bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LinkStatus {
    pub peer: String,
    /// `peer` or `device`.
    pub kind: String,
    /// `up`, `stalled`, `paused` or `down`.
    pub state: String,
    pub transport: Option<String>,
    pub last_error: Option<String>,
    /// Facts here that the peer has not confirmed.
    pub waiting: u64,
    /// Facts there that are not committed here. Unknown unless the peer is answering.
    pub incoming: Option<u64>,
    pub last_progress_unix_ms: Option<u64>,
    /// The age of the oldest waiting fact. With none it is 0 if the link is up, and else unknown.
    pub lag_seconds: Option<f64>,
    /// Facts of this link that are in this zone's quarantine.
    pub quarantined: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogStatus {
    pub stream: String,
    /// The peer; absent for the inbox.
    pub outbox: Option<String>,
    pub first_offset: u64,
    pub head_offset: u64,
    pub bytes: u64,
    pub max_bytes: u64,
    /// The share of its room, under `max_bytes` and on the disk, that cannot make way for new facts.
    pub fill_percent: f64,
    /// Until it is full, if it goes on filling as it has lately.
    pub seconds_left: Option<u64>,
    /// The age of the oldest retained fact: how far back duplicates are caught.
    pub duplicate_horizon_seconds: Option<f64>,
    /// An outbox's peer comes first.
    pub consumers: Vec<ConsumerStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConsumerStatus {
    pub name: String,
    pub is_peer: bool,
    pub cursor: u64,
    pub unconfirmed: u64,
    /// The age of the oldest fact that it has not confirmed.
    pub lag_seconds: Option<f64>,
}

impl Zone {
    /// It may block.
    pub fn status(&self) -> Status {
        self.measure();
        let (layout, spare_bytes) = (self.layout(), self.spare_bytes());
        let logs: Vec<_> = layout
            .logs()
            .map(|(stream, log)| self.log_status(stream, log, spare_bytes))
            .collect();
        let mut links: Vec<_> = layout
            .neighbours
            .iter()
            .map(|peer| self.link_status(peer, &logs))
            .collect();
        for ((_, peer), offsets) in self.quarantined_offsets() {
            let count = offsets.len() as u64;
            links
                .iter_mut()
                .filter(|link| link.peer == peer)
                .for_each(|link| link.quarantined += count);
        }
        Status {
            zone: layout.config.zone.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            uptime_seconds: self.uptime().as_secs(),
            now_unix_ms: unix_ms(),
            links,
            logs,
            artifacts: ArtifactStatus {
                usage: self.artifacts.usage(),
                quota_bytes: layout.config.artifacts.quota_bytes,
            },
            alerts: self.alerts(),
        }
    }

    fn link_status(&self, peer: &Neighbour, logs: &[LogStatus]) -> LinkStatus {
        let link = self.links.get(&peer.name);
        let pulls = || link.pulls.values().map(|pull| pull.state);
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
            .filter(|log| log.outbox.as_ref() == Some(&peer.name));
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
            last_error: link.last_error,
        }
    }

    fn log_status(&self, stream: &Stream, log: &SharedLog, spare_bytes: u64) -> LogStatus {
        let mut cursors = Vec::new();
        holds::each_holder(
            self.table.rows(),
            &log.stream,
            log.name(),
            |name, offset| {
                let peer = log.peer.as_deref().filter(|_| name.is_empty());
                cursors.push((peer.unwrap_or(name).to_owned(), peer.is_some(), offset));
            },
        );
        let (view, policy) = (log.view(), stream.policy(log.name()));
        let (base, head) = (view.base().offset, view.head().offset);
        let age_after =
            |offset: Offset| (offset.max(base) < head).then(|| age_seconds(log, offset))?;
        let consumer = |(name, is_peer, cursor): (_, _, Offset)| ConsumerStatus {
            name,
            is_peer,
            cursor: cursor.0,
            unconfirmed: head.since(cursor.max(base)),
            lag_seconds: age_after(cursor),
        };
        let held_bytes = self.held_bytes(stream, log);
        let on_disk = self
            .disk
            .space()
            .map(|space| space.room_bytes(held_bytes, spare_bytes));
        let room_bytes =
            (policy.max_bytes.saturating_sub(held_bytes)).min(on_disk.unwrap_or(u64::MAX));
        let growth = self.counters.trends.bytes_per_second(log, held_bytes);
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
