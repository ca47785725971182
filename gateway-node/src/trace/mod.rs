//! Puts a piece of work's story together from the facts in this zone.

use crate::config::Config;
use crate::proto::TraceRequest;
use crate::zone::{Refusal, Zone};

pub struct Lineage;

impl Lineage {
    pub fn new(_config: &Config) -> Self {
        Self
    }
}

/// Runs until it is dropped.
pub async fn keep_up(_zone: Zone) {}

/// The trace as JSON. It may block.
pub fn query(_zone: &Zone, _request: &TraceRequest) -> Result<String, Refusal> {
    Err(Refusal::new(
        "not_found",
        "this release has no lineage index",
    ))
}
