//! The fact that a message becomes, and telling a repeat from a new reading with the same id.

use anyhow::Result;
use bsfg_base::Code;
use bsfg_client::proto::Refusal;
use bsfg_client::{Appended, Batch};

use crate::mapping::{self, Mapping, Names, fresh_id};
use crate::mqtt::label;
use crate::mqtt::message::Message;
use crate::runtime::{Link, Trouble};

pub struct Facts {
    mapping: Mapping,
    is_bridge: bool,
}

impl Facts {
    pub fn new(mut options: mapping::Options, is_bridge: bool) -> Result<Self> {
        if is_bridge {
            options.fresh_id = options.id.is_none();
            options.subject = options.subject.or("mqtt:{topic}".parse().ok());
            options.predicate = options.predicate.or("published".parse().ok());
        }
        let mapping = options.resolve(Names::TopicAndPayload)?;
        Ok(Self { mapping, is_bridge })
    }

    /// Why a message is to be no fact, if it is not.
    pub fn objection(&self, message: &Message, zone: &str) -> Option<&'static str> {
        if message
            .via
            .iter()
            .any(|it| it == zone || *it == self.mapping.to)
        {
            Some("messages that would go round in a loop")
        } else if message.retain && message.payload.0.is_empty() && !self.is_bridge {
            Some("messages that only clear a retained one")
        } else {
            None
        }
    }

    /// Whether only the broker can tell a repeat from a new reading, since the two may be equal.
    fn may_recur(&self) -> bool {
        self.mapping.has_id() && !self.mapping.has_time()
    }

    /// `suffix` goes after the id that the template gives.
    pub fn push(&self, message: &Message, suffix: &str, batch: &mut Batch) -> Result<(), Refusal> {
        let parsed = message.payload.object()?;
        let mut mapped = self.mapping.map(&message.topic, &parsed)?;
        mapped.id += suffix;
        let object = if self.is_bridge {
            message.payload.exact()?
        } else {
            parsed
        };
        let has_properties = self.is_bridge && !message.properties.is_empty();
        let optional = [
            (label::RETAIN, message.retain.then(|| "true".into())),
            (label::BRIDGE, self.is_bridge.then(|| "true".into())),
            // It is content, so that a delivery is a duplicate only of itself.
            (
                label::PACKET,
                self.may_recur().then(|| message.packet_id.to_string()),
            ),
            (
                label::PROPERTIES,
                has_properties.then(|| json(&message.properties)),
            ),
            (
                label::VIA,
                (!message.via.is_empty()).then(|| json(&message.via)),
            ),
        ];
        // So is the topic, so that equal readings from two topics are never taken for one.
        let mut labels = vec![(label::TOPIC, &*message.topic)];
        labels.extend(
            optional
                .iter()
                .filter_map(|(name, value)| Some((*name, value.as_deref()?))),
        );
        let mut draft = self.mapping.draft(&mapped, &object);
        draft.labels = &labels;
        if self.is_bridge && !self.mapping.has_time() {
            draft.valid_for_ms = message
                .expiry_seconds
                .map(|seconds| u64::from(seconds.max(1)) * 1000);
            draft.produced_at_unix_ms = Some(message.received_at_unix_ms);
        }
        batch.push(&draft);
        Ok(())
    }

    /// Appends each. A new reading whose id is taken, as after a counter has wrapped, gets a suffix:
    /// first one that its redelivery would get too, and failing that a random one.
    pub async fn append(
        &self,
        link: &Link<'_>,
        messages: &[Message],
    ) -> Result<Vec<Result<Appended, Refusal>>, Trouble> {
        let suffixes: [&dyn Fn(&Message) -> String; 3] = [
            &|_| String::new(),
            &|message| match self.may_recur() {
                true => format!("~{}", message.packet_id),
                false => format!(
                    "~{}",
                    bsfg_base::Alert::id_of(
                        &[message.topic.as_bytes(), &message.payload.0].concat()
                    )
                ),
            },
            &|_| format!("~{}", &fresh_id()[..16]),
        ];
        let (mut results, mut open) = (
            vec![None; messages.len()],
            Vec::from_iter(0..messages.len()),
        );
        for suffix in suffixes {
            let hold_ups = link.hold_ups();
            let push = |&index: &usize, batch: &mut Batch| {
                self.push(&messages[index], &suffix(&messages[index]), batch)
            };
            let mut outcomes = link.append_each(&open, push).await?.into_iter();
            let was_sent_once = link.hold_ups() == hold_ups;
            open.retain(|&index| {
                match results[index].insert(outcomes.next().expect("one for each")) {
                    Ok(stored) => {
                        stored.duplicate
                            && self.may_recur()
                            && was_sent_once
                            && !messages[index].is_redelivery
                    }
                    Err(refusal) => refusal.known_code() == Some(Code::ConflictingDuplicate),
                }
            });
        }
        Ok(results.into_iter().flatten().collect())
    }
}

fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("plain data")
}
