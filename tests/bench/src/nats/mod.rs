//! NATS JetStream: one stream in a file store, with one replica, that remembers every id of the run.
//!
//! JetStream's API is spoken directly over `async-nats`, whose own layer for it sends no batches.

mod bare;
mod publish;
mod start;

use anyhow::{Context, Result, bail, ensure};
use async_nats::header::NATS_MESSAGE_ID;
use async_nats::{Client, Message};
use bsfg_tests::harness::Process;
use bytes::Bytes;
use futures::stream::LocalBoxStream;
use futures::{StreamExt, try_join};
use serde_json::{Value, json};

pub use self::publish::{Batching, Writing};
use self::start::Store;
pub use self::start::{Copying, Syncing};
use crate::facts::{Fact, Facts, Tally};
use crate::server::{PAGE_FACTS, Server, patiently};

/// The stream's name, and its only subject.
const STREAM: &str = "facts";

pub struct Nats {
    /// If set, single appends go this way.
    bare: Option<bare::Connections>,
    client: Client,
    process: Process,
    pub store: Store,
}

impl Nats {
    pub fn bare(mut self, is_bare: bool) -> Self {
        self.bare = is_bare.then(bare::Connections::default);
        self
    }

    /// Stores a message that is not of the usual load.
    pub async fn store(&self, id: &str, payload: String) -> Result<()> {
        let mut headers = async_nats::HeaderMap::new();
        headers.insert(NATS_MESSAGE_ID, id);
        let reply = self
            .client
            .request_with_headers(STREAM, headers, payload.into());
        answer(&reply.await?).map(drop)
    }

    async fn api(&self, call: &str, request: Value) -> Result<Value> {
        let (subject, body) = (format!("$JS.API.{call}"), request.to_string());
        answer(&self.client.request(subject, body.into()).await?)
    }

    /// Asks for the next `count` messages of a consumer, which arrive at `inbox`.
    async fn pull(&self, consumer: &str, inbox: &str, count: u64) -> Result<()> {
        if count > 0 {
            let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{STREAM}.{consumer}");
            let body = json!({ "batch": count }).to_string();
            self.client
                .publish_with_reply(subject, inbox.to_owned(), body.into())
                .await?;
        }
        Ok(())
    }

    async fn add_consumer(&self, name: &str, config: Value) -> Result<()> {
        let request = json!({ "stream_name": STREAM, "config": config });
        let call = format!("CONSUMER.CREATE.{STREAM}.{name}");
        self.api(&call, request).await.map(drop)
    }
}

/// A JSON reply, unless it is an error.
fn answer(message: &Message) -> Result<Value> {
    if let Some(status) = message.status {
        bail!("NATS answered {status} {:?}", message.description);
    }
    let answer: Value = serde_json::from_slice(&message.payload)?;
    ensure!(answer["error"].is_null(), "NATS answered {answer}");
    Ok(answer)
}

fn tally(message: &Message) -> Result<Tally> {
    let headers = message.headers.as_ref();
    let id = headers.and_then(|headers| headers.get(NATS_MESSAGE_ID));
    let id = id.with_context(|| format!("not a fact: {message:?}"))?;
    Ok(Tally::of(id.as_str(), &message.payload))
}

impl Server for Nats {
    fn process(&self) -> (&'static str, u32) {
        (self.store.role, self.process.id())
    }

    async fn append(&self, fact: &Fact) -> Result<bool> {
        let Some(bare) = &self.bare else {
            return publish::one(&self.client, fact).await;
        };
        let reply = bare.publish(self.store.address, fact).await?;
        publish::says_duplicate(&reply)
    }

    async fn append_batch(&self, facts: Facts) -> Result<()> {
        publish::batch(&self.client, &facts, self.store.batching).await
    }

    async fn count(&self) -> Result<u64> {
        let info = self
            .api(&format!("STREAM.INFO.{STREAM}"), json!({}))
            .await?;
        info["state"]["messages"].as_u64().context("no count")
    }

    async fn consume(&self, count: u64, read_ahead: bool) -> Result<Tally> {
        let name = format!("bench-{}", fastrand::u64(..));
        let config = json!({ "durable_name": name, "ack_policy": "all", "max_ack_pending": -1 });
        self.add_consumer(&name, config).await?;
        let inbox = self.client.new_inbox();
        let mut messages = self.client.subscribe(inbox.clone()).await?;
        let page_after = |read: u64| count.saturating_sub(read).min(PAGE_FACTS);

        // Reading ahead keeps a second pull waiting, so that the server never runs out of work.
        let ahead = if read_ahead { PAGE_FACTS } else { 0 };
        self.pull(&name, &inbox, count.min(ahead)).await?;
        let (mut found, mut unconfirmed) = (Tally::default(), None);
        while found.count < count || unconfirmed.is_some() {
            let last_of_page = unconfirmed.take();
            let confirm = async {
                if let Some(subject) = last_of_page {
                    self.client.request(subject, Bytes::new()).await?;
                }
                anyhow::Ok(())
            };
            let next = patiently(async {
                self.pull(&name, &inbox, page_after(found.count + ahead))
                    .await?;
                for _ in 0..page_after(found.count) {
                    let message = messages.next().await.context("disconnected")?;
                    found += tally(&message)?;
                    unconfirmed = message.reply;
                }
                Ok(())
            });
            if read_ahead {
                try_join!(confirm, next)?;
            } else {
                confirm.await?;
                next.await?;
            }
        }
        Ok(found)
    }

    /// A push consumer in memory and without acknowledgements, which has the least to do.
    async fn follow(&self) -> Result<LocalBoxStream<'_, Result<Tally>>> {
        let inbox = self.client.new_inbox();
        let messages = self.client.subscribe(inbox.clone()).await?;
        let config = json!({ "deliver_subject": inbox, "ack_policy": "none", "mem_storage": true });
        self.add_consumer("follower", config).await?;
        Ok(messages.map(|message| tally(&message)).boxed_local())
    }

    async fn restart(self) -> Result<Self> {
        drop(self.process);
        self.store.start().await
    }
}
