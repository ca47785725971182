//! Links to devices.

use crate::zone::Zone;

/// Runs until it is dropped.
pub async fn run(_zone: Zone) {}
