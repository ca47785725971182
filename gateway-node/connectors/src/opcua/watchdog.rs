//! Noticing an item that has fallen silent. A server need not say that a node was deleted, or was
//! replaced when a program was loaded, so quiet nodes are read now and then.

use std::time::Duration;

use opcua_types::AttributeId;
use tokio::time::Instant;

use super::collector::Collector;
use super::value::Ticks;
use crate::runtime::Trouble;

/// Looked at in each round.
const NODES_MAX: usize = 500;

#[derive(Clone, Copy, Default)]
pub struct Visit {
    /// The time and the digest of the node's last sample, at the last visit.
    last: (Option<Ticks>, Option<u32>),
    /// Since when the node has had another value than that sample.
    differs_since: Option<Instant>,
}

impl Collector<'_> {
    /// Visits the next nodes in turn. `delay` is how long a change may take to be notified.
    pub async fn watch(&mut self, delay: Duration) -> Result<(), Trouble> {
        let (count, mut quiet) = (self.found.nodes.len(), Vec::new());
        for _ in 0..count.min(NODES_MAX) {
            self.visited = (self.visited + 1) % count;
            let node = &mut self.found.nodes[self.visited];
            let track = &self.ledger.tracks()[&node.key];
            if node.visit.last != (track.time, track.digest) {
                node.visit = Visit {
                    last: (track.time, track.digest),
                    differs_since: None,
                };
            } else if track.item.is_some() && !node.has_events {
                quiet.push(self.visited);
            }
        }
        for (index, data) in self.read(&quiet, AttributeId::Value).await? {
            let Some((_, sample)) = self.sample(index, &data) else {
                continue;
            };
            let node = &mut self.found.nodes[index];
            if data.value.is_none() || self.ledger.tracks()[&node.key].digest == Some(sample.digest)
            {
                node.visit.differs_since = None;
            } else if node
                .visit
                .differs_since
                .get_or_insert_with(Instant::now)
                .elapsed()
                > delay
            {
                node.visit.differs_since = None;
                self.ledger.track(node.key).give_up_item();
            }
        }
        Ok(())
    }
}
