//! The `mqtt` output: a fact is confirmed only once the broker has acknowledged it.

use std::cell::Cell;
use std::collections::VecDeque;

use anyhow::{Result, anyhow, ensure};
use bsfg_client::LineWriter;
use clap::builder::NonEmptyStringValueParser;
use itertools::Itertools;
use rumqttc::v5::mqttbytes::QoS;
use rumqttc::v5::mqttbytes::v5::{Packet, Publish};

use super::broker::{self, Broker};
use super::message::Properties;
use super::packet::{self, FAILURE, Incoming, NOT_AUTHORIZED, Version};
use super::session::Session;
use super::{label, topic};
use crate::formats::template::Template;
use crate::mapping::{Payload, fresh_id};
use crate::runtime::{Link, Sink, Stored, Target, Trouble, Verdicts, line, say};

const OFFER_MAX: usize = 200;
/// On a slow link, confirmations come at least this often.
const OFFER_BYTES: usize = 256 << 10;
/// A broker that has hung up so often on one fact, sent alone, will never take it.
const HANG_UPS_MAX: u32 = 3;
const OLD_NOTICE: &str = "MQTT 3.1.1 acknowledges what an access list or a limit of size drops, \
    cannot show a loop, and has no properties";

#[derive(clap::Args)]
#[group(id = "outbound")]
pub struct Options {
    /// Where to publish, such as 'bsfg/{from_zone}/{predicate}' or 'site/{subject.path}'
    #[arg(long, value_name = "TEMPLATE", value_parser = topic::template, required_unless_present = "bridge")]
    topic: Option<Template<topic::Field>>,
    /// Publish only each fact's object, and not its whole line
    #[arg(long)]
    object_only: bool,
    /// Have the broker retain the latest on each topic
    #[arg(long)]
    retain: bool,
    /// Publish the messages of `mqtt in --bridge` as they were, and no other facts
    #[arg(long, conflicts_with_all = ["topic", "object_only", "retain"])]
    bridge: bool,
    /// What goes before each topic of a bridge, such as 'plants/{from_zone}/'
    #[arg(long, value_name = "TEMPLATE", value_parser = topic::template, conflicts_with = "topic")]
    prefix: Option<Template<topic::Field>>,
    /// The adapter's name at the broker [default: a random one]
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    client_id: Option<String>,
    #[command(flatten)]
    broker: broker::Options,
}

pub struct Publisher {
    broker: Broker,
    client_id: String,
    /// For a bridge, the prefix.
    topic: Option<Template<topic::Field>>,
    is_bridge: bool,
    is_object_only: bool,
    retains: bool,
    /// After a hang-up facts go one at a time, through this offset, to find one that caused it.
    careful_through: Cell<u64>,
    /// An offset, and how often the broker has hung up on it.
    suspect: Cell<(u64, u32)>,
}

impl Publisher {
    pub fn new(options: Options) -> Result<Self> {
        let client_id = options.client_id.unwrap_or_else(random_id);
        ensure!(
            topic::is_sendable(&client_id),
            "--client-id has a control character"
        );
        Ok(Self {
            broker: Broker::new(options.broker)?,
            client_id,
            topic: options.topic.or(options.prefix),
            is_bridge: options.bridge,
            is_object_only: options.object_only,
            retains: options.retain,
            careful_through: Cell::default(),
            suspect: Cell::default(),
        })
    }

    fn has_one_topic(&self) -> bool {
        !self.is_bridge
            && self
                .topic
                .iter()
                .flat_map(Template::fields)
                .next()
                .is_none()
    }
}

fn random_id() -> String {
    format!("bsfg{}", &fresh_id()[..16])
}

struct Connection<'a> {
    publisher: &'a Publisher,
    link: &'a Link<'a>,
    zone: String,
    session: Session,
    lines: LineWriter,
    last_id: u16,
    in_flight_max: usize,
    packet_bytes_max: usize,
    can_retain: bool,
}

impl Sink for Publisher {
    fn offer_max(&self) -> usize {
        OFFER_MAX
    }

    fn label(&self) -> Option<&str> {
        self.is_bridge.then_some("mqtt_bridge=true")
    }

    async fn connect<'a>(&'a self, link: &'a Link<'a>) -> Result<impl Target + 'a, Trouble> {
        let client_id = if link.is_check() {
            random_id()
        } else {
            self.client_id.clone()
        };
        let accepted = self
            .broker
            .connect(&client_id, false)
            .await
            .inspect_err(|_| self.suspect.set((0, 0)))?;
        let (session, limits) = (accepted.session, accepted.limits.as_deref());
        let can_retain = limits.and_then(|it| it.retain_available) != Some(0);
        if limits.and_then(|it| it.max_qos) == Some(0) || (self.retains && !can_retain) {
            return Err(anyhow!("the broker has no QoS 1, or retains nothing").into());
        }
        say("connected to the broker");
        link.set_notice(if session.version == Version::Old {
            OLD_NOTICE
        } else {
            ""
        });
        Ok(Connection {
            publisher: self,
            link,
            zone: link.zone(),
            session,
            lines: LineWriter::default(),
            last_id: 0,
            in_flight_max: limits
                .and_then(|it| it.receive_max)
                .map_or(OFFER_MAX, |it| it.max(1).into()),
            packet_bytes_max: limits
                .and_then(|it| it.max_packet_size)
                .map_or(usize::MAX, |it| it as usize),
            can_retain,
        })
    }
}

impl Target for Connection<'_> {
    async fn deliver(
        &mut self,
        mut facts: &[Stored<'_>],
        verdicts: &mut Verdicts,
    ) -> Result<(), Trouble> {
        let (publisher, first) = (self.publisher, facts[0].offset);
        if publisher.suspect.get() == (first, HANG_UPS_MAX) {
            verdicts.push(Err(
                "the broker hangs up at this fact, which may be too large for it".into(),
            ));
            publisher.suspect.take();
            publisher.careful_through.take();
            return Ok(());
        }
        if first <= publisher.careful_through.get() {
            facts = &facts[..1];
        }
        let outcome = self.publish(facts, verdicts).await;
        if self.session.hang_up.is_some() {
            let (offset, count) = publisher.suspect.get();
            let count = if offset == first { count } else { 0 };
            publisher
                .suspect
                .set((first, count + u32::from(facts.len() == 1)));
            publisher
                .careful_through
                .update(|it| it.max(facts[facts.len() - 1].offset));
        }
        outcome
    }

    async fn idle(&mut self) -> Trouble {
        loop {
            if let Err(trouble) = self.session.receive().await {
                return trouble;
            }
        }
    }
}

impl Connection<'_> {
    async fn publish(
        &mut self,
        facts: &[Stored<'_>],
        verdicts: &mut Verdicts,
    ) -> Result<(), Trouble> {
        // Each is a packet's id, or why none was sent.
        let (mut facts, mut awaited, mut bytes) = (facts.iter(), VecDeque::new(), 0);
        loop {
            while awaited.len() < self.in_flight_max
                && bytes < OFFER_BYTES
                && let Some(fact) = facts.next()
            {
                awaited.push_back(match self.message(fact) {
                    Ok(message) => {
                        bytes += message.size();
                        self.session.send(Packet::Publish(message))?;
                        Ok(self.last_id)
                    }
                    Err(why) => Err(why),
                });
            }
            verdicts.push(match awaited.pop_front() {
                None => return Ok(()),
                Some(Ok(id)) => self.acknowledgement(id).await?,
                Some(Err(why)) => Err(why),
            });
        }
    }

    /// A broker acknowledges in the order of publishing.
    async fn acknowledgement(&mut self, awaited: u16) -> Result<Result<(), String>, Trouble> {
        loop {
            let Incoming::PubAck { id, reason } = self.session.receive().await? else {
                continue;
            };
            self.link.busy();
            let why = || format!("the broker refused it: {}", packet::reason(reason));
            return match reason {
                _ if id != awaited => Err(Trouble::Outage(
                    "the broker acknowledges out of order".into(),
                )),
                ..FAILURE => Ok(Ok(())),
                NOT_AUTHORIZED if self.publisher.has_one_topic() => Err(Trouble::Fault(why())),
                0x91 | 0x97 => Err(Trouble::Outage(why())),
                _ => Ok(Err(why())),
            };
        }
    }

    fn message(&mut self, fact: &Stored<'_>) -> Result<Publish, String> {
        let (publisher, envelope) = (self.publisher, &fact.envelope);
        let mut topic = publisher
            .topic
            .as_ref()
            .map_or(Ok(String::new()), |it| topic::render(it, fact))?;
        let (payload, retain, properties) = if publisher.is_bridge {
            let own = topic::label(fact, label::TOPIC).filter(|it| topic::is_plain(it));
            topic += own
                .filter(|it| !topic.is_empty() || !it.starts_with('$'))
                .ok_or("its topic cannot be published on")?;
            let payload = Payload::of_exact(fact.fact.object_json, envelope.object_media_type);
            let properties = topic::label(fact, label::PROPERTIES)
                .map_or(Ok(Properties::default()), serde_json::from_str);
            let (payload, properties) = payload
                .zip(properties.ok())
                .ok_or("it is not a message that a bridge has stored")?;
            (
                payload.0,
                topic::label(fact, label::RETAIN).is_some(),
                properties,
            )
        } else {
            let mut text = String::new();
            match publisher.is_object_only {
                true => text += fact.fact.object_json,
                false => line(&mut self.lines, &mut text, fact).map_err(|it| it.to_string())?,
            }
            (text.into(), publisher.retains, Properties::default())
        };
        let earlier = topic::label(fact, label::VIA)
            .and_then(|it| serde_json::from_str::<Vec<String>>(it).ok());
        let via = earlier
            .into_iter()
            .flatten()
            .chain([envelope.from_zone.into(), self.zone.clone()]);
        let mut properties = properties
            .into_packet(via.unique())
            .ok_or("its properties cannot be published")?;
        let end = envelope
            .produced_at_unix_ms
            .zip(envelope.valid_for_ms)
            .map(|(start, span)| start.saturating_add(span));
        let seconds_left = end.map(|end| {
            end.saturating_sub(bsfg_base::unix_ms())
                .div_ceil(1000)
                .max(1)
        });
        properties.message_expiry_interval =
            seconds_left.map(|it| it.try_into().unwrap_or(u32::MAX));
        if topic.is_empty() || !topic::is_sendable(&topic) {
            return Err("its topic is empty, or too long".into());
        }
        self.last_id = self.last_id.wrapping_add(1).max(1);
        let message = Publish {
            retain,
            pkid: self.last_id,
            ..Publish::new(topic, QoS::AtLeastOnce, payload, Some(properties))
        };
        match (message.size(), self.packet_bytes_max) {
            (size, max) if size > max => Err(format!(
                "it takes {size} bytes, and the broker's limit is {max}"
            )),
            _ if retain && !self.can_retain => Err("the broker retains nothing".into()),
            _ => Ok(message),
        }
    }
}
