//! What needs an operator's attention.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    /// What `bsfg alert ack` takes.
    pub id: String,
    pub code: AlertCode,
    pub stream: Option<String>,
    pub peer: Option<String>,
    pub message: String,
    /// The first and last offset of each run of facts affected.
    pub ranges: Vec<[u64; 2]>,
    pub since_unix_ms: u64,
}

impl Alert {
    /// An alert that lasts as long as its cause. There is one for each code, stream and peer.
    pub fn condition(code: AlertCode, stream: &str, peer: Option<&str>, message: String) -> Self {
        let name = format!("{code} {stream} {}", peer.unwrap_or_default());
        Self {
            id: Self::id_of(name.as_bytes()),
            code,
            stream: (!stream.is_empty()).then(|| stream.into()),
            peer: peer.filter(|peer| !peer.is_empty()).map(String::from),
            message,
            ranges: Vec::new(),
            since_unix_ms: 0,
        }
    }

    pub fn id_of(name: &[u8]) -> String {
        hex::encode(&Sha256::digest(name)[..4])
    }
}

/// The stable name of a kind of alert. It is stored and sent as text, so the order here is free.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
)]
#[serde(from = "String", into = "&str")]
#[strum(serialize_all = "snake_case")]
pub enum AlertCode {
    ArtifactDamaged,
    ArtifactExpired,
    ArtifactTooLarge,
    ArtifactUnlisted,
    ArtifactsFailed,
    ArtifactsNearlyFull,
    ArtifactsWaiting,
    ClonedZone,
    ConfigDiffers,
    ConnectorSilent,
    ConnectorStopped,
    ConsumerStalled,
    DeviceStopped,
    DeviceWorn,
    DiskLow,
    Expired,
    FlowHeld,
    Gap,
    Healing,
    HistoryMismatch,
    ListenFailed,
    LostAtEdge,
    NearlyFull,
    NoProgress,
    NoRoute,
    Paused,
    Quarantined,
    QuarantinedByPeer,
    RerouteFailed,
    Stalled,
    StateDamaged,
    StorageFailed,
    Stranded,
    StreamFull,
    TornTail,
    Unproven,
    Unreachable,
    UnreadFile,
    /// One that only a newer gateway knows.
    Unknown,
}

impl AlertCode {
    /// Whether it means that facts are not moving, and so makes the zone unhealthy.
    pub fn stops_facts(self) -> bool {
        use AlertCode::*;
        matches!(
            self,
            StorageFailed
                | StreamFull
                | Stalled
                | Paused
                | NoProgress
                | ArtifactsWaiting
                | FlowHeld
                | ConnectorStopped
                | DeviceStopped
        )
    }
}

impl From<String> for AlertCode {
    fn from(name: String) -> Self {
        name.parse().unwrap_or(Self::Unknown)
    }
}
