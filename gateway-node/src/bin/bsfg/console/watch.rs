//! What the console knows of the zone: its status, its backlog over time, and its newest facts.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use anyhow::{Context as _, Result};
use bsfg_client::Client;
use bsfg_proto::status::{LogStatus, Status};
use bsfg_proto::{FetchFactsRequest, StatusRequest};
use itertools::Itertools;
use serde::Serialize;
use tokio::sync::Mutex;

use crate::context::Context;
use crate::trace_text::shorten;

const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
/// At this many, every second sample goes and the interval doubles, so they cover the whole run.
const SAMPLES_MAX: usize = 600;
const RECENT_FACTS: usize = 8;
const ANSWER_TIME_MAX: Duration = Duration::from_secs(10);

pub struct Watch {
    context: Context,
    client: Mutex<Option<Client>>,
    history: Mutex<Vec<Sample>>,
    recent: Mutex<HashMap<LogState, Vec<RecentFact>>>,
}

/// A stream, an outbox, and its first and last offsets.
type LogState = (String, Option<String>, u64, u64);

#[derive(Serialize)]
pub struct State {
    status: Status,
    history: Vec<Sample>,
    recent: Vec<RecentFact>,
    /// Why there are no recent facts, as for a client that may not read them.
    recent_error: Option<String>,
}

#[derive(Clone, Serialize)]
struct Sample {
    unix_ms: u64,
    /// By peer, where any wait.
    waiting: BTreeMap<String, u64>,
}

#[derive(Clone, Serialize)]
struct RecentFact {
    committed_at_unix_ms: u64,
    offset: u64,
    from_zone: String,
    to_zone: String,
    message_id: String,
    correlation_id: Option<String>,
    subject: String,
    predicate: String,
    object: String,
}

impl Watch {
    /// Fails unless the gateway answers now. Later it may come and go.
    pub async fn start(context: Context) -> Result<Self> {
        let watch = Self {
            context,
            client: Mutex::default(),
            history: Mutex::default(),
            recent: Mutex::default(),
        };
        watch.status().await.map(|_| watch)
    }

    pub(super) async fn client(&self) -> Result<Client> {
        let mut client = self.client.lock().await;
        match &*client {
            Some(client) => Ok(client.clone()),
            None => Ok(client.insert(self.context.connect().await?).clone()),
        }
    }

    pub(super) async fn keep_history(&self) {
        let mut interval = SAMPLE_INTERVAL;
        loop {
            if let Ok(status) = self.status().await {
                let waiting = status.links.into_iter().filter(|link| link.waiting > 0);
                let waiting = waiting.map(|link| (link.peer, link.waiting)).collect();
                let history = &mut *self.history.lock().await;
                history.push(Sample {
                    unix_ms: status.now_unix_ms,
                    waiting,
                });
                if history.len() == SAMPLES_MAX {
                    *history = history.drain(..).step_by(2).collect();
                    interval *= 2;
                }
            }
            tokio::time::sleep(interval).await;
        }
    }

    pub(super) async fn state(&self) -> Result<State> {
        let status = self.status().await?;
        let recent = self.recent(&status).await;
        Ok(State {
            history: self.history.lock().await.clone(),
            recent_error: recent.as_ref().err().map(bsfg_client::explain),
            recent: recent.unwrap_or_default(),
            status,
        })
    }

    async fn status(&self) -> Result<Status> {
        let ask = async {
            let response = self
                .client()
                .await?
                .operator()
                .status(StatusRequest::default())
                .await?;
            anyhow::Ok(serde_json::from_str(response.view().status_json)?)
        };
        let status = tokio::time::timeout(ANSWER_TIME_MAX, ask).await;
        let status = status.context("the gateway does not answer").flatten();
        if status.is_err() {
            *self.client.lock().await = None;
        }
        status
    }

    /// Reads only the logs that have changed, and as no consumer, so it holds nothing back.
    async fn recent(&self, status: &Status) -> Result<Vec<RecentFact>> {
        let known = &mut *self.recent.lock().await;
        let mut before = std::mem::take(known);
        for log in status
            .logs
            .iter()
            .filter(|log| log.first_offset <= log.head_offset)
        {
            let state = (
                log.stream.clone(),
                log.outbox.clone(),
                log.first_offset,
                log.head_offset,
            );
            let facts = match before.remove(&state) {
                Some(facts) => facts,
                None => self.newest_in(log).await?,
            };
            known.insert(state, facts);
        }
        let facts = known.values().flatten();
        let newest = facts.k_smallest_by_key(RECENT_FACTS, |fact| {
            (
                Reverse((fact.committed_at_unix_ms, fact.offset)),
                &fact.to_zone,
            )
        });
        Ok(newest.cloned().collect())
    }

    async fn newest_in(&self, log: &LogStatus) -> Result<Vec<RecentFact>> {
        let request = FetchFactsRequest {
            stream: log.stream.clone(),
            outbox: log.outbox.clone().unwrap_or_default(),
            after: Some(log.head_offset.saturating_sub(RECENT_FACTS as u64)),
            limit: RECENT_FACTS as u32,
            ..FetchFactsRequest::default()
        };
        let response = self.client().await?.boundary().fetch_facts(request).await?;
        let facts = response.view().facts.iter().map(|stored| RecentFact {
            committed_at_unix_ms: stored.committed_at_unix_ms,
            offset: stored.offset,
            from_zone: stored.envelope.from_zone.into(),
            to_zone: stored.envelope.to_zone.into(),
            message_id: stored.envelope.message_id.into(),
            correlation_id: stored.envelope.correlation_id.map(Into::into),
            subject: stored.fact.subject.into(),
            predicate: stored.fact.predicate.into(),
            object: shorten(stored.fact.object_json),
        });
        Ok(facts.collect())
    }
}
