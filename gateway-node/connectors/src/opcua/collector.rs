//! From notifications to durable facts.

use std::collections::{BTreeMap, HashMap};

use bsfg_core::fact::line::Quoted;
use opcua_types::type_loader::ByteStringBody;
use opcua_types::{
    AttributeId, DataChangeNotification, DataValue, DateTime, EventNotificationList,
    NotificationMessage, StatusCode, Variant,
};

use super::Client;
use super::history::Gap;
use super::ledger::{Doubt, Ledger};
use super::sample::Sample;
use super::selection::Found;
use super::session::Session;
use super::value::{self, Namespaces, Ticks};
use crate::equipment::{self, Losses, Reading};
use crate::runtime::{Link, Trouble};

/// A shorter queue is often full with nothing dropped, as long as it is emptied on time.
pub const SHORT_QUEUE: u32 = 10;
/// These say nothing of the process: the node is gone, has no value, or is closed to this user.
const UNREADABLE: [StatusCode; 5] = [
    StatusCode::BadAttributeIdInvalid,
    StatusCode::BadNodeIdInvalid,
    StatusCode::BadNodeIdUnknown,
    StatusCode::BadNotReadable,
    StatusCode::BadUserAccessDenied,
];

/// Each with its node's index.
type Samples = Vec<(usize, Sample)>;

/// One connection's work. After any trouble it is dropped, and the next starts from the marks.
pub struct Collector<'a> {
    pub client: &'a Client,
    pub link: &'a Link<'a>,
    pub session: Session,
    pub ledger: Ledger,
    pub namespaces: Namespaces,
    pub found: Found,
    /// Indexes of nodes, by their handles.
    pub handles: HashMap<u32, usize>,
    /// The server's clock, at its last message.
    pub now: Ticks,
    /// Whether the server has had to wait for a Publish request.
    pub is_late: bool,
    /// The index of the node that the watchdog has looked at last.
    pub visited: usize,
    pub readings: Vec<Reading>,
    pub losses: Losses,
}

impl<'a> Collector<'a> {
    pub fn new(client: &'a Client, link: &'a Link<'a>, session: Session, ledger: Ledger) -> Self {
        Self {
            client,
            link,
            session,
            ledger,
            namespaces: Namespaces::default(),
            found: Found::default(),
            handles: HashMap::new(),
            now: DateTime::now().ticks(),
            is_late: true,
            visited: 0,
            readings: Vec::new(),
            losses: Losses::default(),
        }
    }

    /// Makes readings of a message, and of what history has before them. The caller commits.
    pub async fn take(&mut self, message: NotificationMessage) -> Result<(), Trouble> {
        let mut samples = Samples::new();
        for data in message.notification_data.into_iter().flatten() {
            if let Some(changes) = data.inner_as::<DataChangeNotification>() {
                for change in changes.monitored_items.iter().flatten() {
                    let index = self.handles.get(&change.client_handle).copied();
                    samples.extend(index.and_then(|index| self.sample(index, &change.value)));
                }
            } else if let Some(list) = data.inner_as::<EventNotificationList>() {
                for event in list.events.iter().flatten() {
                    let Some(&index) = self.handles.get(&event.client_handle) else {
                        continue;
                    };
                    let fields = event.event_fields.as_deref().unwrap_or_default();
                    match Sample::of_event(fields, self.now, &self.namespaces) {
                        Some(sample) => samples.push((index, sample)),
                        None => (self.ledger.track(self.found.nodes[index].key))
                            .suspect(Doubt::Overflow),
                    }
                }
            } else if data.inner_is::<ByteStringBody>() {
                self.ledger.change_each(|it| it.suspect(Doubt::Dropped));
            }
        }
        self.suspect_full_queues(&samples);
        self.take_samples(samples).await
    }

    /// Absent if it only says that the node cannot be read.
    pub fn sample(&mut self, index: usize, data: &DataValue) -> Option<(usize, Sample)> {
        let node = &mut self.found.nodes[index];
        let is_unreadable =
            |it: &StatusCode| UNREADABLE.iter().any(|bad| bad.sub_code() == it.sub_code());
        node.trouble = data.status.filter(is_unreadable).map(value::status);
        if node.trouble.is_some() {
            self.ledger.track(node.key).give_up_item();
            return None;
        }
        Some((index, Sample::of_value(data, self.now, &self.namespaces)))
    }

    /// Some servers flag no overflow, and none does for a queue of one.
    fn suspect_full_queues(&mut self, samples: &Samples) {
        let mut counts = HashMap::<usize, u32>::new();
        for (index, _) in samples {
            *counts.entry(*index).or_default() += 1;
        }
        for (index, count) in counts {
            let track = self.ledger.track(self.found.nodes[index].key);
            let is_full = |queue| count >= queue && (self.is_late || queue >= SHORT_QUEUE);
            if track.item.is_some_and(|item| is_full(item.queue)) {
                track.suspect(Doubt::Overflow);
            }
        }
    }

    async fn take_samples(&mut self, samples: Samples) -> Result<(), Trouble> {
        let mut gaps = BTreeMap::new();
        for (index, sample) in &samples {
            let track = self.ledger.track(self.found.nodes[*index].key);
            if sample.is_after_overflow {
                track.suspect(Doubt::Overflow);
            }
            if track.doubt.is_some() && (sample.is_after_overflow || !gaps.contains_key(index)) {
                gaps.insert(*index, Gap::before(sample, track));
            }
        }
        self.fill(gaps).await?;
        samples
            .iter()
            .for_each(|(index, it)| self.admit(*index, it));
        Ok(())
    }

    /// Ends the doubts about nodes that have sent nothing since, by asking how they are now.
    pub async fn settle(&mut self) -> Result<(), Trouble> {
        let doubted = (0..self.found.nodes.len()).filter(|&index| {
            let node = &self.found.nodes[index];
            let track = &self.ledger.tracks()[&node.key];
            track.doubt.is_some() && track.item.is_some_and(|it| !it.is_dead)
        });
        let (mut unbounded, values): (Vec<_>, _) =
            doubted.partition(|&index| self.found.nodes[index].has_events);
        if unbounded.is_empty() && values.is_empty() {
            return Ok(());
        }
        let mut samples = Samples::new();
        for (index, data) in self.read(&values, AttributeId::Value).await? {
            match self.sample(index, &data) {
                // With no time, it is the request's failure and not the node's state.
                Some(_) if data.server_timestamp.or(data.source_timestamp).is_none() => {
                    unbounded.push(index)
                }
                sample => samples.extend(sample),
            }
        }
        self.take_samples(samples).await?;
        let gaps = unbounded
            .into_iter()
            .map(|index| (index, Gap::Until(self.now)));
        self.fill(gaps.collect()).await?;
        self.commit().await
    }

    pub async fn read(
        &mut self,
        indexes: &[usize],
        attribute: AttributeId,
    ) -> Result<Vec<(usize, DataValue)>, Trouble> {
        let ids = Vec::from_iter(indexes.iter().map(|&it| self.found.nodes[it].id.clone()));
        let values = self.session.read(&ids, attribute).await?;
        Ok(indexes.iter().copied().zip(values).collect())
    }

    /// For a check: the present values, with no subscription.
    pub async fn preview(&mut self) -> Result<Vec<Reading>, Trouble> {
        self.find_nodes().await?;
        let (notifiers, variables): (Vec<_>, _) =
            (0..self.found.nodes.len()).partition(|&it| self.found.nodes[it].has_events);
        for (index, data) in self.read(&notifiers, AttributeId::EventNotifier).await? {
            if !matches!(data.value, Some(Variant::Byte(bits)) if bits & 1 == 1) {
                self.found.nodes[index].trouble = Some("it is no source of events".into());
            }
        }
        for (index, data) in self.read(&variables, AttributeId::Value).await? {
            if let Some((index, sample)) = self.sample(index, &data) {
                self.admit(index, &sample);
            }
        }
        self.tell_troubles()?;
        Ok(std::mem::take(&mut self.readings))
    }

    pub fn admit(&mut self, index: usize, sample: &Sample) {
        let node = &self.found.nodes[index];
        let Some(id) = self
            .ledger
            .track(node.key)
            .advance(sample, !node.has_events)
        else {
            return;
        };
        self.readings.push(Reading {
            id: format!("{:016x}-{id}", node.key),
            point: node.point.clone(),
            predicate: node.has_events.then(|| "reported_event".into()),
            unix_ms: value::unix_ms(sample.time),
            object_json: format!(
                r#"{{"node":{},"time":"{}",{}}}"#,
                Quoted(&node.name),
                value::time(sample.time),
                sample.members
            ),
        });
    }

    /// Makes the readings and the losses durable, and only then the marks that pass them.
    pub async fn commit(&mut self) -> Result<(), Trouble> {
        equipment::store(self.link, self.client, &std::mem::take(&mut self.readings)).await?;
        self.losses.report(self.link).await?;
        self.ledger.save(self.link).await
    }
}
