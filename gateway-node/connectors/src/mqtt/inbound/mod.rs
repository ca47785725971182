//! The `mqtt` input: a message is acknowledged only once it is durable, as a fact or in quarantine.

mod facts;
pub(super) mod subscription;

use std::cell::Cell;
use std::convert::Infallible;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bsfg_client::Batch;
use bsfg_client::proto::Refusal;
use clap::builder::NonEmptyStringValueParser;
use rumqttc::v5::mqttbytes::v5::{Packet, PubAck};
use tokio::task::spawn_blocking;
use tokio::time::Instant;

use self::facts::Facts;
use self::subscription::{Retained, Subscription};
use super::broker::{self, Broker, UNACKNOWLEDGED_MAX};
use super::message::Message;
use super::packet::{Incoming, TAKEN_OVER, Version};
use super::rejects;
use super::session::Session;
use crate::mapping::{self, fresh_id};
use crate::runtime::{Link, Results, Source, Trouble, say};

/// Half of what the broker may have out, so that it sends the next while these are stored.
const BATCH_MESSAGES_MAX: usize = UNACKNOWLEDGED_MAX as usize / 2;
const BATCH_BYTES: usize = 512 << 10;
/// So many hang-ups in a row, each soon after the last, suggest a second client with our id.
const HANG_UPS_MAX: u32 = 3;
const SOON: Duration = Duration::from_secs(60);
const RIVAL_PAUSE: Duration = Duration::from_secs(15);
const OLD_NOTICE: &str = "MQTT 3.1.1 cannot show a loop, or tell clearing a retained message from an empty one, \
    and has no properties";

#[derive(clap::Args)]
#[group(id = "inbound")]
pub struct Options {
    /// A topic filter to subscribe to; repeatable
    #[arg(long, value_name = "FILTER", required = true, value_parser = filter)]
    topic: Vec<String>,
    /// The name under which the broker queues messages while the adapter is away; unique on the broker
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    pub(crate) client_id: String,
    /// Keep each message's topic, bytes, retain flag and properties, for `mqtt out --bridge`
    #[arg(long)]
    bridge: bool,
    /// When to take the messages that the broker has retained from before
    #[arg(long, value_name = "WHEN", default_value = "first")]
    retained: Retained,
    /// Keep messages that cannot become facts in this file, and not in the zone's quarantine
    #[arg(long, value_name = "FILE")]
    rejects: Option<PathBuf>,
    #[command(flatten)]
    mapping: mapping::Options,
    #[command(flatten)]
    broker: broker::Options,
}

fn filter(text: &str) -> Result<String, &'static str> {
    let valid =
        (rumqttc::valid_filter(text) && super::topic::is_sendable(text)).then(|| text.to_owned());
    valid.ok_or("`+` must be a whole level, and `#` the whole last one")
}

pub struct Subscriber {
    broker: Broker,
    client_id: String,
    subscription: Subscription,
    facts: Facts,
    rejects: Option<PathBuf>,
    hang_ups: Cell<u32>,
    /// When it was last connected.
    left_at: Cell<Option<jiff::Timestamp>>,
}

impl Subscriber {
    pub fn new(options: Options) -> Result<Self> {
        ensure!(
            super::topic::is_sendable(&options.client_id),
            "--client-id has a control character"
        );
        Ok(Self {
            broker: Broker::new(options.broker)?,
            client_id: options.client_id,
            subscription: Subscription::new(options.topic, options.retained),
            facts: Facts::new(options.mapping, options.bridge)?,
            rejects: options.rejects,
            hang_ups: Cell::default(),
            left_at: Cell::default(),
        })
    }
}

impl Source for Subscriber {
    type Message = Message;

    fn push(&self, message: &Message, batch: &mut Batch) -> Result<(), Refusal> {
        self.facts.push(message, "", batch)
    }

    async fn append(&self, link: &Link<'_>, messages: &[Message]) -> Result<Results, Trouble> {
        self.facts.append(link, messages).await
    }

    async fn run(&self, link: &Link<'_>) -> Result<Infallible, Trouble> {
        let key =
            bsfg_base::Alert::id_of(format!("{} {}", self.broker.url(), self.client_id).as_bytes());
        let earlier: Vec<String> = link.marks().await?.remove(&key).unwrap_or_default();
        // A check must not take messages from the real session.
        let connected = match link.is_check() {
            true => {
                self.broker
                    .connect(&format!("bsfg{}", &fresh_id()[..16]), false)
                    .await
            }
            false => self.broker.connect(&self.client_id, true).await,
        };
        let accepted = connected.inspect_err(|_| self.hang_ups.set(0))?;
        let (mut session, began) = (accepted.session, Instant::now());
        link.set_notice(if session.version == Version::Old {
            OLD_NOTICE
        } else {
            ""
        });
        if !accepted.has_session && !earlier.is_empty() {
            let since = self
                .left_at
                .get()
                .map_or("this connector last ran".into(), |at| format!("{at:.0}"));
            let now = jiff::Timestamp::now();
            link.report_loss(format!("the broker has lost this session, and with it the messages from {since} to {now:.0}")).await?;
        }
        self.subscription.ask(&mut session, &earlier)?;
        let Err(trouble) = self.receive(link, &mut session, (&key, &earlier)).await;
        self.left_at.set(Some(jiff::Timestamp::now()));
        let is_hasty = session.hang_up.is_some() && began.elapsed() < SOON;
        self.hang_ups
            .set(if is_hasty { self.hang_ups.get() + 1 } else { 0 });
        let rival = format!(
            "the client id {:?}, and takes our messages; give each its own --client-id",
            self.client_id
        );
        if session.hang_up == Some(TAKEN_OVER) {
            link.report_loss(format!("another client has {rival}"))
                .await?;
            Err(Trouble::Fault(trouble.to_string()))
        } else if self.hang_ups.get() >= HANG_UPS_MAX {
            Err(Trouble::Pause(
                format!("the broker keeps hanging up, as it does if another client has {rival}"),
                RIVAL_PAUSE,
            ))
        } else {
            Err(trouble)
        }
    }
}

impl Subscriber {
    async fn receive(
        &self,
        link: &Link<'_>,
        session: &mut Session,
        (key, earlier): (&str, &[String]),
    ) -> Result<Infallible, Trouble> {
        let (zone, version, mut told) = (link.zone(), session.version, Vec::new());
        loop {
            let (mut messages, mut ids, mut bytes) = (Vec::new(), Vec::new(), 0);
            let mut oversize = Vec::new();
            let (mut next, mut has_subscribed) = (Some(session.receive().await?), false);
            while let Some(packet) = next.take() {
                match packet {
                    Incoming::SubAck(grants) => {
                        has_subscribed = self.subscription.check(&grants).map(|()| true)?
                    }
                    Incoming::Publish(publish) => {
                        let message = Message::from(*publish);
                        bytes += message.topic.len() + message.payload.0.len();
                        ids.push(message.packet_id);
                        let objection = self.subscription.objection(&message, version, earlier);
                        match objection.or_else(|| self.facts.objection(&message, &zone)) {
                            None => messages.push(message),
                            Some(why) if told.contains(&why) => {}
                            Some(why) => {
                                say(&format!(
                                    "passing over {why}, such as one on {}",
                                    message.topic
                                ));
                                told.push(why);
                            }
                        }
                    }
                    Incoming::Oversize(message) => {
                        ids.push(message.id);
                        oversize.push(message.describe());
                    }
                    _ => {}
                }
                if ids.len() < BATCH_MESSAGES_MAX && bytes < BATCH_BYTES {
                    next = session.take()?;
                }
            }
            let work = async {
                if has_subscribed {
                    link.set_mark(key, &self.subscription.filters).await?;
                    say(&format!(
                        "subscribed to {}",
                        self.subscription.filters.join(", ")
                    ));
                    link.running();
                }
                for what in oversize {
                    link.report_loss(what).await?;
                }
                self.store(link, &messages).await
            };
            tokio::select! {
                biased;
                stored = work => stored?,
                trouble = session.hold() => return Err(trouble),
            }
            (ids.into_iter().filter(|&id| id != 0))
                .try_for_each(|id| session.send(Packet::PubAck(PubAck::new(id, None))))?;
        }
    }

    async fn store(&self, link: &Link<'_>, messages: &[Message]) -> Result<(), Trouble> {
        let results = self.facts.append(link, messages).await?;
        let outcomes = messages.iter().zip(&results);
        let Some(path) = self.rejects.clone() else {
            return link.set_aside(outcomes).await;
        };
        let rejected =
            outcomes.filter_map(|(message, result)| Some((message, result.as_ref().err()?)));
        let (lines, name) = (rejects::lines(rejected.clone()), path.display().to_string());
        if !lines.is_empty() {
            let kept = spawn_blocking(move || rejects::keep(&path, &lines)).await;
            kept.expect("it does not panic")
                .with_context(|| format!("cannot write {name}"))?;
        }
        rejected.for_each(|(message, refusal)| {
            say(&format!(
                "a message on {} was kept in {name}: {refusal}",
                message.topic
            ))
        });
        Ok(())
    }
}
