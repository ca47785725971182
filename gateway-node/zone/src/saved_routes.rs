//! The routes that a zone's logs were last sorted by, and the outboxes that exist.

use bsfg_base::Refusal;
use bsfg_core::table::Rows;
use bsfg_store::table::encode;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::rows::RowKind;
use crate::{Layout, Neighbour, Zone};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct SavedRoutes {
    pub zone: String,
    /// Those whose outboxes are known to follow these routes; none while facts are being moved.
    pub neighbours: Vec<Neighbour>,
    /// By stream and peer.
    pub outboxes: Vec<(String, String)>,
}

impl SavedRoutes {
    pub fn load(rows: &dyn Rows) -> Self {
        // It is split over rows, since one row is no larger than a fact.
        let mut bytes = Vec::new();
        rows.scan(&encode(&RowKind::Layout), &mut |_, part| {
            bytes.extend_from_slice(part)
        });
        let mut saved: Self = postcard::from_bytes(&bytes).unwrap_or_default();
        saved.outboxes.sort();
        saved
    }

    pub fn of(layout: &Layout) -> Self {
        let outboxes = layout
            .logs()
            .filter_map(|(stream, log)| Some((stream.name.clone(), log.peer.clone()?)));
        Self {
            zone: layout.config.zone.clone(),
            neighbours: layout.neighbours.clone(),
            outboxes: outboxes.sorted().collect(),
        }
    }

    /// The outboxes of `layout`, with no routes that their facts are known to follow.
    pub fn dirty(layout: &Layout) -> Self {
        Self {
            neighbours: Vec::new(),
            ..Self::of(layout)
        }
    }

    /// The same, but for peers whose outboxes hold facts with no route: any change may give them one.
    pub fn except(mut self, peers: &[String]) -> Self {
        self.neighbours
            .retain(|neighbour| !peers.contains(&neighbour.name));
        self
    }

    pub fn matches(&self, layout: &Layout) -> bool {
        encode(self) == encode(&Self::of(layout))
    }

    pub fn store(&self, zone: &Zone) -> Result<(), Refusal> {
        for (index, part) in encode(self).chunks(128 << 10).enumerate() {
            zone.table
                .store(&encode(&(RowKind::Layout, index as u8)), part)?;
        }
        Ok(())
    }
}
