//! How a connector is, as it reports and as status shows.

use serde::{Deserialize, Serialize};

/// The most of one message that a quarantine keeps.
pub const REJECTED_BYTES_MAX: usize = 8 << 20;

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum State {
    #[default]
    Starting,
    Running,
    /// Another worker has its consumer.
    StandingBy,
    /// For the far end, or for room in a log.
    Waiting,
    /// Until someone mends the cause. It keeps trying.
    Failed,
    /// Its process has ended, is frozen, or cannot reach the gateway.
    Stopped,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConnectorStatus {
    /// A remote client's is `CLIENT/NAME`.
    pub name: String,
    pub kind: String,
    /// `input` or `output`.
    pub direction: String,
    pub stream: String,
    pub state: State,
    /// Whether it is in this gateway's `bsfg.toml`.
    pub supervised: bool,
    /// Carried since the gateway started.
    pub facts: u64,
    pub last_progress_unix_ms: Option<u64>,
    pub last_error: Option<String>,
    /// What it cannot guarantee as things are.
    pub notice: Option<String>,
    pub quarantined: u64,
}
