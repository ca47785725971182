//! The state of a zone at one moment, as `bsfg status --json` shows it.

pub use bsfg_base::connector::ConnectorStatus;
use bsfg_base::{Alert, AlertCode};
use serde::{Deserialize, Serialize};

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
    /// Unknown on PostgreSQL.
    pub disk: Option<DiskStatus>,
    pub alerts: Vec<Alert>,
    /// The conditions that still hold, and are not in `alerts` since they were acknowledged.
    #[serde(default)]
    pub acknowledged: Vec<Alert>,
    /// The zones that this one has routes to. Release 0.1.0 gives none.
    #[serde(default)]
    pub zones: Vec<ZoneStatus>,
    #[serde(default)]
    pub holds: Vec<HoldStatus>,
    #[serde(default)]
    pub connectors: Vec<ConnectorStatus>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub evidence: Vec<EvidenceStatus>,
}

/// One stream with a destination that this zone signs for, or with an origin that it trusts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EvidenceStatus {
    pub zone: String,
    pub stream: String,
    pub role: EvidenceRole,
    /// Several are set apart by spaces.
    pub key: String,
    /// Facts that have been signed here, or else proven.
    pub proven: u64,
    /// Facts in the origin's name that are in quarantine for want of a proof.
    pub unproven: u64,
    /// Signed facts that have not come, though later ones have.
    pub missing: u64,
    /// Signed facts that may still be on their way.
    pub waiting: u64,
    /// Whether the origin's signed word of how far it has got has come. If not, a cut tail shows
    /// only with its next fact.
    pub tail_proven: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EvidenceRole {
    Signs,
    Trusts,
}

/// A siding in which facts wait, because the next zone could not take their flow.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HoldStatus {
    pub stream: String,
    pub peer: String,
    /// Its name among the logs.
    pub siding: String,
    /// Each as its origin and its destination.
    pub flows: Vec<(String, String)>,
    pub waiting: u64,
    /// Absent while they are on the move again, or the link is down.
    pub cause: Option<String>,
}

/// Another zone. The fields from `version` on are known only if this one is in its `alerts_to`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ZoneStatus {
    pub zone: String,
    /// The neighbour that the route to it leads through, which may be itself.
    pub via: Option<String>,
    /// Unknown if it has no route to this zone, or a gateway on the way is too old to report.
    pub reachable: Option<bool>,
    pub last_heard_unix_ms: Option<u64>,
    /// Facts between it and this zone that are known to be held on the way.
    pub waiting: u64,
    pub trouble: Option<String>,
    /// Where the flows between it and this zone stop, the cause first.
    #[serde(default)]
    pub stops: Vec<FlowStop>,
    pub version: Option<String>,
    pub links: Option<u32>,
    pub links_up: Option<u32>,
    /// Facts in its outboxes that their peers have not confirmed.
    pub backlog: Option<u64>,
    pub alerts: Vec<AlertCode>,
}

/// A zone that a flow does not get past.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FlowStop {
    /// Absent for every stream.
    pub stream: Option<String>,
    pub from: String,
    pub to: String,
    pub at: String,
    /// The neighbour of `at` that the flow should go on to, if it has one.
    pub next: Option<String>,
    /// How many facts are known to wait there.
    pub waiting: u64,
    /// Whether the cause is that the link to `next` is down.
    pub link_down: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DiskStatus {
    pub total_bytes: u64,
    /// What facts could still take, once those that may be deleted have made way.
    pub available_bytes: u64,
}

/// What `bsfg ping --json` shows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ping {
    pub to: String,
    pub stream: String,
    /// Unknown if a gateway on the way is too old to be asked.
    pub arrives: Option<bool>,
    pub hops: Vec<PingHop>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PingHop {
    pub zone: String,
    /// `forwards`, `arrives`, `stops` or `unknown`.
    pub verdict: String,
    pub message: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ArtifactStatus {
    pub count: u64,
    /// What counts against the quota, transfers under way included.
    pub bytes: u64,
    /// How many no retained fact lists.
    pub unlisted: u64,
    pub damaged: u64,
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
    /// Inside UDP or TCP, since this gateway started. Absent for a device.
    pub sent_bytes: Option<u64>,
    pub received_bytes: Option<u64>,
    /// What a device last said of itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device: Option<DeviceStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeviceStatus {
    pub version: String,
    /// When it last started, by this gateway's clock, and why.
    pub started_unix_ms: u64,
    pub reset_cause: String,
    /// How often the sectors of its flash's busiest region have been erased.
    pub erase_cycles: u32,
    /// How many erases they are made for, if they wear.
    pub rated_cycles: Option<u32>,
    pub retired_sectors: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogStatus {
    pub stream: String,
    /// The peer, or the name of a siding; absent for the inbox.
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
    /// As the command line's flags.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filter: Option<String>,
    /// The remote client that made it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// Whether a worker holds its lease.
    #[serde(default)]
    pub leased: bool,
}
