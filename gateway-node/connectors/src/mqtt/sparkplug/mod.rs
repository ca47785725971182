//! The `sparkplug` input. Edge nodes publish at QoS 0, so it cannot prevent losses, and reports them.

mod births;
mod flat;
mod rebirths;
mod schema;
mod tracker;
mod value;

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Result, ensure};
use bsfg_base::{Code, unix_ms};
use bsfg_client::Batch;
use bsfg_client::proto::Refusal;
use itertools::Itertools;
use rumqttc::v5::mqttbytes::v5::{Packet, PubAck};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use self::births::Nodes;
use self::rebirths::Rebirths;
use self::tracker::{NAMESPACE, Tracker};
use super::broker::{self, Broker};
use super::inbound::subscription::{Retained, Subscription};
use super::message::Message;
use super::packet::{Incoming, TAKEN_OVER};
use super::session::Session;
use super::topic;
use crate::equipment::{self, Facts, Reading, hash};
use crate::mapping::{Payload, fresh_id};
use crate::runtime::{Link, Source, Trouble};

/// A batch ends at the first of these.
const BATCH_MESSAGES_MAX: usize = 500;
const BATCH_READINGS: usize = 5000;
/// A broker drops messages for a client that reads none for long.
const UNREAD_TIME_MAX: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[group(id = "sparkplug")]
pub struct Options {
    #[command(flatten)]
    broker: broker::Options,
    #[arg(long)]
    client_id: Option<String>,
    #[arg(long, value_parser = filter)]
    nodes: Vec<String>,
    #[arg(long)]
    rebirth: bool,
    #[command(flatten)]
    facts: equipment::Options,
}

fn filter(text: &str) -> Result<String, &'static str> {
    let is_name = |level: &&str| !level.is_empty() && *level != NAMESPACE && topic::is_plain(level);
    match text.trim().trim_matches('/').split('/').collect_vec()[..] {
        [group] if is_name(&group) => Ok(format!("{NAMESPACE}/{group}/#")),
        [group, node] if [group, node].iter().all(is_name) => {
            Ok(format!("{NAMESPACE}/{group}/+/{node}/#"))
        }
        _ => Err("write GROUP or GROUP/NODE, with no wildcard"),
    }
}

pub struct Host {
    broker: Broker,
    client_id: Option<String>,
    subscription: Subscription,
    asks_for_rebirth: bool,
    facts: Facts,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum Item {
    Reading(Reading),
    Unreadable {
        topic: String,
        #[serde(flatten)]
        payload: Payload,
        why: String,
    },
}

impl Host {
    pub fn new(name: &str, mut options: Options) -> Result<Self> {
        ensure!(
            (options.client_id.as_deref())
                .is_none_or(|id| !id.is_empty() && topic::is_sendable(id)),
            "--client-id is empty, or has a control character"
        );
        if options.nodes.is_empty() {
            options.nodes.push(format!("{NAMESPACE}/#"));
        }
        let facts = Facts::new(name, options.facts)?;
        facts.require_point()?;
        Ok(Self {
            broker: Broker::new(options.broker)?,
            client_id: options.client_id,
            // A retained birth may be older than the one that holds.
            subscription: Subscription::new(options.nodes, Retained::Never),
            asks_for_rebirth: options.rebirth,
            facts,
        })
    }
}

impl Source for Host {
    type Message = Item;

    fn push(&self, item: &Item, batch: &mut Batch) -> Result<(), Refusal> {
        match item {
            Item::Reading(reading) => self.facts.push(reading, batch),
            Item::Unreadable { why, .. } => {
                return Err(Refusal::new(Code::InvalidFact, why.clone()));
            }
        }
        Ok(())
    }

    async fn run(&self, link: &Link<'_>) -> Result<Infallible, Trouble> {
        let tracker = Tracker {
            nodes: Nodes::load(link).await?,
            ..Default::default()
        };
        // The session lasts so that deaths, which come at QoS 1, are not missed.
        let client_id = match &self.client_id {
            _ if link.is_check() => format!("bsfg{}", &fresh_id()[..16]),
            Some(id) => id.clone(),
            None => format!(
                "bsfg{:016x}",
                hash(format!("{}\0{}", link.zone(), link.identity.name))
            ),
        };
        let mut session = self
            .broker
            .connect(&client_id, !link.is_check())
            .await?
            .session;
        self.subscription.ask(&mut session, &[])?;
        let Err(trouble) = self.receive(link, &mut session, tracker).await;
        Err(match session.hang_up {
            Some(TAKEN_OVER) => {
                Trouble::Fault(format!("{trouble}; give each input its own --client-id"))
            }
            _ => trouble,
        })
    }
}

impl Host {
    async fn receive(
        &self,
        link: &Link<'_>,
        session: &mut Session,
        mut tracker: Tracker,
    ) -> Result<Infallible, Trouble> {
        let (mut rebirths, mut is_subscribed) = (Rebirths::new(self.asks_for_rebirth), false);
        let mut heard_unix_ms = tracker.nodes.heard_unix_ms;
        loop {
            let (mut items, mut ids, mut oversize) = (Vec::new(), Vec::new(), Vec::new());
            let mut next = Some(session.receive().await?);
            while let Some(packet) = next.take() {
                match packet {
                    Incoming::SubAck(grants) => {
                        self.subscription.check(&grants)?;
                        self.note_absence(
                            &mut tracker,
                            heard_unix_ms,
                            "the input was not connected",
                        );
                        is_subscribed = true;
                    }
                    Incoming::Publish(publish) => {
                        let message = Message::from(*publish);
                        ids.push(message.packet_id);
                        if self
                            .subscription
                            .objection(&message, session.version, &[])
                            .is_none()
                        {
                            items.extend(items_of(&mut tracker, message));
                        }
                    }
                    Incoming::Oversize(message) => {
                        ids.push(message.id);
                        oversize.push(message.describe());
                    }
                    _ => {}
                }
                if ids.len() < BATCH_MESSAGES_MAX && items.len() < BATCH_READINGS {
                    next = session.take()?;
                }
            }
            let is_new = is_subscribed && (heard_unix_ms.is_none() || !tracker.losses.is_empty());
            if ids.is_empty() && !is_new {
                continue;
            }
            rebirths.see_to(link, session, &tracker)?;
            // What the broker had queued comes first, and must not hide the absence before it.
            heard_unix_ms = if is_subscribed {
                Some(unix_ms())
            } else {
                heard_unix_ms
            };
            let began = Instant::now();
            let work = async {
                equipment::store(link, self, &items).await?;
                for what in oversize {
                    link.report_loss(what).await?;
                }
                tracker.losses.report(link).await?;
                tracker.nodes.save(link, heard_unix_ms).await
            };
            tokio::select! {
                biased;
                stored = work => stored?,
                trouble = session.hold() => return Err(trouble),
            }
            if is_subscribed {
                link.running();
            }
            if session.is_backed_up() && began.elapsed() > UNREAD_TIME_MAX {
                self.note_absence(&mut tracker, heard_unix_ms, "the input was held up");
            }
            (ids.into_iter().filter(|&id| id != 0))
                .try_for_each(|id| session.send(Packet::PubAck(PubAck::new(id, None))))?;
        }
    }

    /// `seq` cannot show all that was missed: it wraps at 256, and some nodes have not been seen yet.
    fn note_absence(&self, tracker: &mut Tracker, since_unix_ms: Option<u64>, cause: &str) {
        for (filter, since) in self
            .subscription
            .filters
            .iter()
            .cartesian_product(since_unix_ms)
        {
            tracker.losses.add(cause, filter, since, unix_ms());
        }
    }
}

fn items_of(tracker: &mut Tracker, message: Message) -> Vec<Item> {
    match tracker.take(&message) {
        Ok(readings) => readings.into_iter().map(Item::Reading).collect(),
        Err(why) => vec![Item::Unreadable {
            topic: message.topic,
            payload: message.payload,
            why,
        }],
    }
}
