//! The ways of publishing to JetStream. Every message carries its id.

use std::fmt;

use anyhow::{Context, Result, ensure};
use async_nats::header::{NATS_BATCH_COMMIT, NATS_BATCH_ID, NATS_BATCH_SEQUENCE, NATS_MESSAGE_ID};
use async_nats::{Client, HeaderMap, Message, Subject};
use futures::StreamExt;
use serde_json::Value;

use super::{STREAM, answer};
use crate::facts::{Fact, Facts};

const SUBJECT: Subject = Subject::from_static(STREAM);

#[derive(Clone, Copy, PartialEq)]
pub enum Batching {
    /// Each message is acknowledged, but the next does not wait for that.
    Pipelined,
    /// All or nothing, with one acknowledgement.
    Atomic,
    /// Stored as they come, with one acknowledgement at the end and a few for flow control.
    FastIngest,
}

#[derive(Clone, Copy)]
pub struct Writing {
    pub batching: Batching,
    /// The stream acknowledges before it has even written to its file.
    pub persist_async: bool,
}

impl Writing {
    pub const PLAIN: Self = Self::new(Batching::Pipelined, false);
    /// The server refuses atomic batches with asynchronous writes.
    pub const ALL: [Self; 5] = [
        Self::PLAIN,
        Self::new(Batching::Pipelined, true),
        Self::new(Batching::Atomic, false),
        Self::new(Batching::FastIngest, false),
        Self::new(Batching::FastIngest, true),
    ];

    const fn new(batching: Batching, persist_async: bool) -> Self {
        Self {
            batching,
            persist_async,
        }
    }
}

impl fmt::Display for Writing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.batching {
            Batching::Pipelined => "pipelined",
            Batching::Atomic => "atomic batches",
            Batching::FastIngest => "fast ingest",
        })?;
        if self.persist_async {
            f.write_str(", async writes")?;
        }
        Ok(())
    }
}

/// Tells whether the fact was a duplicate.
pub async fn one(client: &Client, fact: &Fact) -> Result<bool> {
    let reply = client.request_with_headers(SUBJECT, headers(fact), fact.object_bytes());
    is_duplicate(&reply.await?)
}

pub async fn batch(client: &Client, facts: &Facts, batching: Batching) -> Result<()> {
    let (inbox, count) = (client.new_inbox(), facts.count());
    let mut replies = client.subscribe(format!("{inbox}.>")).await?;
    let reply_to = Subject::from(format!("{inbox}.ack"));
    for (number, fact) in (1..).zip(facts.iter()) {
        let (mut headers, last) = (headers(&fact), number == count);
        let reply_to = match batching {
            Batching::Pipelined => Some(reply_to.clone()),
            Batching::Atomic => {
                headers.insert(NATS_BATCH_ID, inbox.as_str());
                headers.insert(NATS_BATCH_SEQUENCE, number.to_string());
                if last {
                    headers.insert(NATS_BATCH_COMMIT, "1");
                }
                last.then(|| reply_to.clone())
            }
            Batching::FastIngest => {
                // The reply subject holds the flow window, what a gap does, and start, add or commit.
                let step = if last { 2 } else { u8::from(number > 1) };
                Some(format!("{inbox}.{count}.fail.{number}.{step}.$FI").into())
            }
        };
        let object = fact.object_bytes();
        match reply_to {
            Some(to) => {
                let publish = client.publish_with_reply_and_headers(SUBJECT, to, headers, object);
                publish.await?;
            }
            None => {
                client
                    .publish_with_headers(SUBJECT, headers, object)
                    .await?
            }
        }
    }

    let mut acknowledged = 0;
    while acknowledged < count {
        let reply = replies.next().await.context("disconnected")?;
        acknowledged += if batching == Batching::Pipelined {
            ensure!(!is_duplicate(&reply)?, "taken for a duplicate");
            1
        } else {
            // Only the batch's last reply has a count.
            answer(&reply)?["count"].as_u64().unwrap_or(0)
        };
    }
    Ok(())
}

fn headers(fact: &Fact) -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.insert(NATS_MESSAGE_ID, fact.id());
    headers
}

fn is_duplicate(reply: &Message) -> Result<bool> {
    ensure!(reply.status.is_none(), "NATS answered {reply:?}");
    says_duplicate(str::from_utf8(&reply.payload)?)
}

/// The usual acknowledgement is recognised without parsing, to keep the client out of the figure.
pub fn says_duplicate(text: &str) -> Result<bool> {
    if text.starts_with(r#"{"stream""#) && !text.contains("duplicate") && !text.contains("error") {
        return Ok(false);
    }
    let answer: Value = serde_json::from_str(text)?;
    ensure!(answer["error"].is_null(), "NATS answered {answer}");
    Ok(answer["duplicate"] == true)
}
