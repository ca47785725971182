//! Keeping a monitored item for each node that is wanted, and saying which have none.

use std::collections::HashSet;

use itertools::Itertools;
use opcua_types::{
    AttributeId, CreateMonitoredItemsRequest, DeleteMonitoredItemsRequest, ExtensionObject,
    MonitoredItemCreateRequest, MonitoringMode, MonitoringParameters, ReadValueId,
    TimestampsToReturn,
};

use super::collector::{Collector, SHORT_QUEUE};
use super::ledger::{Doubt, Item};
use super::sample::event_filter;
use super::value::{self, Ticks};
use crate::equipment;
use crate::runtime::Trouble;

/// The server is asked to queue this many samples in all, and for each node within these bounds.
const QUEUED_MAX: usize = 1_000_000;
const QUEUE: std::ops::RangeInclusive<usize> = 100..=10_000;

impl Collector<'_> {
    /// Looks for the nodes, and gives each a track. Gives the time at which the server started.
    pub async fn find_nodes(&mut self) -> Result<Option<Ticks>, Trouble> {
        let (about, selection) = (self.session.about().await?, &self.client.selection);
        self.namespaces = about.namespaces;
        let found = (selection.find(&mut self.session, &self.namespaces, &mut self.ledger)).await?;
        let earlier = std::mem::replace(&mut self.found, found);
        self.found.keep_unlisted(earlier);
        let mut taken: HashSet<_> = self.ledger.tracks().values().map(|it| it.handle).collect();
        self.handles.clear();
        for (index, node) in self.found.nodes.iter().enumerate() {
            // It comes from the key, so an item that was made just before a crash has the same.
            if !self.ledger.tracks().contains_key(&node.key) {
                let free = (node.key as u32 >> 1..).find(|&it| it > 0 && taken.insert(it));
                self.ledger.track(node.key).handle = free.expect("most are free");
            }
            (self.handles).insert(self.ledger.tracks()[&node.key].handle, index);
        }
        let mut gone = 0;
        for key in self.watched(|_, index| index.is_none()) {
            self.ledger.track(key).suspect(Doubt::Unwatched);
            gone += 1;
        }
        let is_same = self.ledger.position.selection == selection.hash();
        self.ledger.position.selection = selection.hash();
        if gone > 0 && is_same && self.found.missing.is_empty() {
            let what = format!(
                "the server no longer has {gone} of the nodes that were under the input's paths"
            );
            self.link.report_loss(what).await?;
        }
        Ok(about.started)
    }

    /// The keys of the tracks that have an item and meet a condition, which gets the node's index.
    fn watched(&self, condition: impl Fn(Item, Option<usize>) -> bool) -> Vec<u64> {
        let tracks = self.ledger.tracks().iter().filter(|(_, track)| {
            let index = self.handles.get(&track.handle).copied();
            track.item.is_some_and(|item| condition(item, index))
        });
        tracks.map(|(key, _)| *key).collect()
    }

    /// Deletes the items that are of no more use, and tries to make those that are missing.
    pub async fn renew_items(&mut self, subscription_id: u32) -> Result<(), Trouble> {
        let is_resampled = self.ledger.position.asked_ms != self.client.sampling_ms;
        let useless = self.watched(|item, index| is_resampled || item.is_dead || index.is_none());
        let mut ids = Vec::new();
        for key in useless {
            let track = self.ledger.track(key);
            ids.extend(track.item.take().map(|it| it.id));
            track.suspect(Doubt::Unwatched);
        }
        if is_resampled {
            let position = &mut self.ledger.position;
            (position.asked_ms, position.granted_ms) = (self.client.sampling_ms, 0);
        }
        // First, so that no track is ever believed to have an item that is gone.
        if is_resampled || !ids.is_empty() {
            self.ledger.save(self.link).await?;
        }
        for ids in ids.chunks(self.session.batch) {
            let request = DeleteMonitoredItemsRequest {
                subscription_id,
                monitored_item_ids: Some(ids.into()),
                ..Default::default()
            };
            _ = self.session.try_call(request).await?;
        }
        let lacking = (0..self.found.nodes.len()).filter(|&index| {
            self.ledger.tracks()[&self.found.nodes[index].key]
                .item
                .is_none()
        });
        for indexes in lacking.collect_vec().chunks(self.session.batch) {
            self.create_items(subscription_id, indexes).await?;
        }
        self.tell_limits();
        Ok(())
    }

    async fn create_items(
        &mut self,
        subscription_id: u32,
        indexes: &[usize],
    ) -> Result<(), Trouble> {
        let request = CreateMonitoredItemsRequest {
            subscription_id,
            timestamps_to_return: TimestampsToReturn::Both,
            items_to_create: Some(indexes.iter().map(|&it| self.item_request(it)).collect()),
            ..Default::default()
        };
        let reply = self.session.call(request).await?;
        let now = value::ticks(reply.response_header.timestamp).unwrap_or(self.now);
        let (mut results, mut has_made_any) = (reply.results.into_iter().flatten(), false);
        for &index in indexes {
            let node = &mut self.found.nodes[index];
            match results.next() {
                Some(result) if !result.status_code.is_bad() => {
                    let track = self.ledger.track(node.key);
                    track.time.get_or_insert(now);
                    track.item = Some(Item {
                        id: result.monitored_item_id,
                        queue: result.revised_queue_size.max(1),
                        is_dead: false,
                    });
                    if !node.has_events {
                        let granted = &mut self.ledger.position.granted_ms;
                        *granted = (*granted).max(result.revised_sampling_interval as u64);
                    }
                    // A server may grant an item and then refuse its value, so the trouble ends with one.
                    node.trouble = node.trouble.take().filter(|_| !node.has_events);
                    has_made_any = true;
                }
                Some(result) => node.trouble = Some(value::status(result.status_code)),
                None => node.trouble = Some("the server's reply leaves it out".into()),
            }
        }
        match has_made_any {
            true => self.ledger.save(self.link).await,
            false => Ok(()),
        }
    }

    fn item_request(&self, index: usize) -> MonitoredItemCreateRequest {
        let node = &self.found.nodes[index];
        let queue = (QUEUED_MAX / self.found.nodes.len()).clamp(*QUEUE.start(), *QUEUE.end());
        let (attribute, filter, sampling_ms) = match node.has_events {
            true => (
                AttributeId::EventNotifier,
                ExtensionObject::new(event_filter()),
                0,
            ),
            false => (
                AttributeId::Value,
                ExtensionObject::null(),
                self.client.sampling_ms,
            ),
        };
        MonitoredItemCreateRequest {
            item_to_monitor: ReadValueId::new(node.id.clone(), attribute),
            monitoring_mode: MonitoringMode::Reporting,
            requested_parameters: MonitoringParameters {
                client_handle: self.ledger.tracks()[&node.key].handle,
                sampling_interval: sampling_ms as f64,
                filter,
                queue_size: queue as u32,
                discard_oldest: true,
            },
        }
    }

    fn tell_limits(&self) {
        let (position, mut limits) = (&self.ledger.position, Vec::new());
        if position.granted_ms > position.asked_ms {
            limits.push(format!("samples only every {} ms", position.granted_ms));
        }
        if !self.watched(|item, _| item.queue < SHORT_QUEUE).is_empty() {
            limits.push(format!("queues fewer than {SHORT_QUEUE} values of a node"));
        }
        self.link.set_notice(&match limits.join(", and ").as_str() {
            "" => String::new(),
            limits => format!("the server {limits}, so faster changes are not seen"),
        });
    }

    /// Raises the alert about nodes that give nothing. If that is all of them, it is a fault.
    pub fn tell_troubles(&self) -> Result<(), Trouble> {
        let nodes = (self.found.nodes.iter())
            .filter_map(|it| Some(format!("{} ({})", it.name, it.trouble.as_ref()?)));
        let troubles = self
            .found
            .missing
            .iter()
            .cloned()
            .chain(nodes)
            .collect_vec();
        if self.found.nodes.iter().all(|it| it.trouble.is_some()) {
            equipment::set_unread(self.link, &[]);
            return Err(Trouble::Fault(format!(
                "no node can be read: {}; `bsfg connector browse` shows what the server has",
                equipment::some_of(&troubles)
            )));
        }
        equipment::set_unread(self.link, &troubles);
        Ok(())
    }
}
