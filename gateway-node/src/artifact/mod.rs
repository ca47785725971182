//! Files that travel with facts.

use std::sync::Arc;

use bsfg_core::fact::Fact;
use bsfg_core::zone::Artifacts;

use crate::config::Config;
use crate::link::Route;
use crate::net::{Channel, Connection};
use crate::proto::{ListObjectsRequest, ListObjectsResponse};
use crate::store::Backend;
use crate::zone::{Alert, Refusal, Zone};

pub struct Store;

/// What one append or page holds on to until it has committed, and knows to be lost at its source.
#[derive(Default)]
pub struct Claims {}

impl Store {
    pub fn open(_config: &Config, _backend: &Arc<dyn Backend>) -> anyhow::Result<Self> {
        Ok(Self)
    }

    /// For a fact that lists artifacts. It is called during no log's turn, and may block.
    pub fn claim(&self, _fact: &Fact<'_>, _claims: &mut Claims) -> Artifacts {
        Artifacts::Lost
    }

    /// It does not block.
    pub fn alerts(&self) -> Vec<Alert> {
        Vec::new()
    }
}

/// Gets what `page`, a peer message, lacks. The page is then handled again with `claims`.
pub async fn pull(
    _route: &Route,
    _connection: Option<&Connection>,
    _page: &[u8],
    _claims: &mut Claims,
) -> anyhow::Result<()> {
    anyhow::bail!("this release carries no artifacts")
}

pub async fn serve(_zone: Zone, _peer: String, _channel: Channel) -> anyhow::Result<()> {
    anyhow::bail!("this release carries no artifacts")
}

/// Runs until it is dropped.
pub async fn keep_up(_zone: Zone) {}

/// It may block.
pub fn list(_zone: &Zone, _request: &ListObjectsRequest) -> Result<ListObjectsResponse, Refusal> {
    Ok(ListObjectsResponse::default())
}

/// Checks every artifact against its digest, and returns a line on each that fails.
pub fn verify(_backend: &dyn Backend, _progress: &dyn Fn(u64)) -> anyhow::Result<Vec<String>> {
    Ok(Vec::new())
}
