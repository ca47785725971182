//! `bsfg mqtt in`: a message is acknowledged only once it is durable, as a fact or as a reject.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use bsfg_base::Code;
use bsfg_base::names::DEFAULT_STREAM;
use bsfg_client::proto::Refusal;
use bsfg_client::{Batch, Gateway};
use clap::builder::NonEmptyStringValueParser;
use rumqttc::{
    AsyncClient, Event, EventLoop, Packet, Publish, QoS, SubscribeFilter, SubscribeReasonCode,
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::block_in_place;

use super::message::Mapping;
use super::retry::{Retry, say};
use super::{broker, rejects};

/// What may wait in memory. Escaping can make it six times larger, which still fits in one batch.
const WAITING_BYTES_MAX: usize = 512 << 10;
const WAITING_MESSAGES_MAX: usize = 1_000;

#[derive(clap::Args)]
#[group(id = "inbound")]
pub struct Options {
    /// A topic filter to subscribe to; repeatable
    #[arg(long, value_name = "FILTER", required = true, value_parser = filter)]
    topic: Vec<String>,
    /// The name under which the broker queues messages while the adapter is away; unique on the broker
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    client_id: String,
    #[arg(long, default_value = DEFAULT_STREAM, help = "The stream")]
    stream: String,
    /// Where messages that cannot become facts are kept [default: mqtt-rejects.jsonl in --dir]
    #[arg(long, value_name = "FILE")]
    rejects: Option<PathBuf>,
    #[command(flatten)]
    mapping: Mapping,
    #[command(flatten)]
    broker: broker::Options,
}

fn filter(text: &str) -> Result<String, &'static str> {
    let valid = rumqttc::valid_filter(text).then(|| text.to_owned());
    valid.ok_or("`+` must be a whole level, and `#` the whole last one")
}

/// A message, and its share of the memory.
type Waiting = (Publish, OwnedSemaphorePermit);

pub async fn run(options: Options, gateway: Gateway, dir: &std::path::Path) -> Result<()> {
    let mut settings = options.broker.resolve(&options.client_id)?;
    settings.set_clean_session(false).set_manual_acks(true);
    let rejects = options
        .rejects
        .clone()
        .unwrap_or_else(|| dir.join("mqtt-rejects.jsonl"));
    let mut store = Store {
        options: &options,
        gateway: gateway.stream(&options.stream),
        rejects,
    };
    let mut subscriber = Subscriber {
        topics: &options.topic,
        subscribed: false,
        retry: Retry::default(),
    };
    loop {
        let (client, mut events) = broker::connection(&settings);
        let (sender, receiver) = mpsc::channel(WAITING_MESSAGES_MAX);
        let trouble = tokio::select! {
            trouble = subscriber.receive(&client, &mut events, &sender) => trouble?,
            failure = store.drain(&client, receiver) => return failure,
        };
        drop(events);
        subscriber.retry.wait(trouble).await;
    }
}

struct Subscriber<'a> {
    topics: &'a [String],
    subscribed: bool,
    retry: Retry,
}

impl Subscriber<'_> {
    /// Passes messages on until the connection ends, and gives the reason.
    async fn receive(
        &mut self,
        client: &AsyncClient,
        events: &mut EventLoop,
        out: &mpsc::Sender<Waiting>,
    ) -> Result<String> {
        let memory = Arc::new(Semaphore::new(WAITING_BYTES_MAX));
        loop {
            let packet = match events.poll().await {
                Ok(Event::Incoming(packet)) => packet,
                Ok(Event::Outgoing(_)) => continue,
                Err(error) => return broker::trouble(error),
            };
            match packet {
                Packet::ConnAck(ack) => self.connected(client, ack.session_present)?,
                Packet::SubAck(ack) => self.subscribed(&ack.return_codes)?,
                Packet::Publish(message) => {
                    let bytes =
                        (message.topic.len() + message.payload.len()).min(WAITING_BYTES_MAX);
                    let share = memory.clone().acquire_many_owned(bytes as u32).await?;
                    out.send((message, share)).await?;
                }
                _ => {}
            }
        }
    }

    fn connected(&mut self, client: &AsyncClient, session_present: bool) -> Result<()> {
        self.retry.reset();
        match (self.subscribed, session_present) {
            (true, true) => say("connected to the broker again"),
            (true, false) => {
                say("the broker has lost this session, and any messages that it had queued")
            }
            (false, true) => say("resuming the session at the broker"),
            (false, false) => say("starting a new session at the broker"),
        }
        // Only when needed, since subscribing makes the broker send retained messages again.
        self.subscribed &= session_present;
        if !self.subscribed {
            let filters = self
                .topics
                .iter()
                .map(|topic| SubscribeFilter::new(topic.clone(), QoS::AtLeastOnce));
            client.try_subscribe_many(filters)?;
        }
        Ok(())
    }

    fn subscribed(&mut self, grants: &[SubscribeReasonCode]) -> Result<()> {
        for (topic, grant) in self.topics.iter().zip(grants) {
            let granted = *grant == SubscribeReasonCode::Success(QoS::AtLeastOnce);
            ensure!(
                granted,
                "the broker refused a subscription to {topic:?} at QoS 1"
            );
        }
        self.subscribed = true;
        say(&format!("subscribed to {}", self.topics.join(", ")));
        Ok(())
    }
}

struct Store<'a> {
    options: &'a Options,
    gateway: Gateway,
    rejects: PathBuf,
}

impl Store<'_> {
    async fn drain(
        &mut self,
        client: &AsyncClient,
        mut waiting: mpsc::Receiver<Waiting>,
    ) -> Result<()> {
        let mut taken = Vec::new();
        while waiting.recv_many(&mut taken, WAITING_MESSAGES_MAX).await > 0 {
            let messages: Vec<_> = taken.iter().map(|(message, _)| message).collect();
            self.store(&messages).await?;
            // The receiver sends these, and may itself be waiting for this memory, so they must not wait.
            for (message, _share) in taken.drain(..) {
                client
                    .try_ack(&message)
                    .context("the broker sends faster than it takes acknowledgements")?;
            }
        }
        Ok(())
    }

    async fn store(&mut self, messages: &[&Publish]) -> Result<()> {
        let (mut batch, mut sent, mut rejected) = (Batch::default(), Vec::new(), Vec::new());
        for &message in messages {
            let mapping = &self.options.mapping;
            match mapping.with_draft(&message.topic, &message.payload, |draft| batch.push(draft)) {
                Ok(()) => sent.push(message),
                Err(refusal) => rejected.push((message, refusal)),
            }
        }
        for (message, result) in sent.into_iter().zip(self.gateway.store(batch).await?) {
            match result {
                Ok(_) => {}
                Err(refusal) if is_the_messages_fault(&refusal) => {
                    rejected.push((message, refusal))
                }
                Err(refusal) => bail!("{refusal}"),
            }
        }
        if !rejected.is_empty() {
            let path = self.rejects.display();
            block_in_place(|| rejects::keep(&self.rejects, &rejected))
                .with_context(|| format!("cannot write {path}"))?;
            for (message, refusal) in &rejected {
                say(&format!(
                    "a message on {} was kept in {path}: {refusal}",
                    message.topic
                ));
            }
        }
        Ok(())
    }
}

/// Any other refusal, such as `no_route`, would be the same for every message.
fn is_the_messages_fault(refusal: &Refusal) -> bool {
    matches!(
        refusal.known_code(),
        Some(Code::InvalidFact | Code::TooLarge | Code::ConflictingDuplicate)
    )
}
