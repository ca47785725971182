//! The state of a zone at one moment, as `bsfg status --json` shows it.

use bsfg_core::peer::PullState;
use bsfg_core::zone::state::{Cursor, waiting_after};
use serde::{Deserialize, Serialize};

use super::{Alert, SharedLog, Stream, Zone};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub zone: String,
    pub links: Vec<LinkStatus>,
    pub logs: Vec<LogStatus>,
    pub alerts: Vec<Alert>,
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
    /// An outbox's peer comes first.
    pub consumers: Vec<ConsumerStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConsumerStatus {
    pub name: String,
    pub is_peer: bool,
    pub cursor: u64,
    pub unconfirmed: u64,
}

impl Zone {
    pub fn status(&self) -> Status {
        let layout = self.layout();
        let logs: Vec<_> = layout
            .logs()
            .map(|(stream, log)| self.log_status(stream, log))
            .collect();
        let links = layout.neighbours.iter().map(|peer| {
            let link = self.links.get(&peer.name);
            let states = || link.pulls.values().map(|pull| pull.state);
            let backlog = |state| {
                if let PullState::Flowing { backlog } = state {
                    Some(backlog)
                } else {
                    None
                }
            };
            let outboxes = logs
                .iter()
                .filter(|log| log.outbox.as_ref() == Some(&peer.name));
            LinkStatus {
                peer: peer.name.clone(),
                kind: if peer.is_device { "device" } else { "peer" }.into(),
                state: match link.transport {
                    None => "down",
                    Some(_) if states().any(|state| state == PullState::Stalled) => "stalled",
                    Some(_) if states().any(|state| matches!(state, PullState::Paused(_))) => {
                        "paused"
                    }
                    Some(_) => "up",
                }
                .into(),
                transport: link.transport.clone(),
                waiting: outboxes.map(|log| log.consumers[0].unconfirmed).sum(),
                incoming: states()
                    .map(backlog)
                    .sum::<Option<u64>>()
                    .filter(|_| link.transport.is_some() && !link.pulls.is_empty()),
                last_progress_unix_ms: link.progress_unix_ms,
                last_error: link.last_error,
            }
        });
        Status {
            zone: layout.config.zone.clone(),
            links: links.collect(),
            logs,
            alerts: self.alerts(),
        }
    }

    fn log_status(&self, stream: &Stream, log: &SharedLog) -> LogStatus {
        let (rows, view) = (self.table.rows(), log.view());
        let (base, head) = (view.base().offset, view.head().offset);
        let consumer = |name: &str, is_peer, cursor: bsfg_core::Offset| ConsumerStatus {
            name: name.into(),
            is_peer,
            cursor: cursor.0,
            unconfirmed: head.since(cursor.max(base)),
        };
        let peer = log
            .peer
            .iter()
            .map(|peer| consumer(peer, true, waiting_after(rows, &log.stream, peer)));
        let mut consumers: Vec<_> = peer.collect();
        Cursor::each(rows, &log.stream, log.name(), |name, cursor| {
            consumers
                .extend((!name.is_empty()).then(|| consumer(name, false, cursor.position.offset)));
        });
        LogStatus {
            stream: log.stream.clone(),
            outbox: log.peer.clone(),
            first_offset: base.next().0,
            head_offset: head.0,
            bytes: view.bytes(),
            max_bytes: stream.policy(log.name()).max_bytes,
            consumers,
        }
    }
}
