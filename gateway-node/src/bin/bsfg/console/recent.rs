//! The newest facts of all the zone's logs, apart from the audit stream's.

use std::cmp::Reverse;
use std::collections::HashMap;

use anyhow::Result;
use bsfg_base::names::AUDIT_STREAM;
use bsfg_client::{Client, explain};
use bsfg_proto::FetchFactsRequest;
use bsfg_proto::status::LogStatus;
use itertools::Itertools;
use serde::Serialize;
use tokio::sync::Mutex;

use super::fact::ShownFact;
use super::source::Source;

const FACTS_MAX: usize = 8;

/// A stream, an outbox, and its first and last offsets.
type LogState = (String, Option<String>, u64, u64);
/// Each with its commit time and its offset.
type Newest = Vec<((u64, u64), ShownFact)>;

#[derive(Default)]
pub struct Recent(Mutex<HashMap<LogState, Newest>>);

#[derive(Serialize)]
pub struct RecentFacts {
    facts: Vec<ShownFact>,
    /// Why a log is left out, as for a client that may not read it.
    error: Option<String>,
}

impl Recent {
    /// Reads only the logs that have changed, and as no consumer, so it holds nothing back.
    pub async fn facts(&self, source: &Source) -> Result<RecentFacts> {
        let (status, client) = (source.status().await?, source.client().await?);
        let known = &mut *self.0.lock().await;
        let (mut before, mut error) = (std::mem::take(known), None);
        let has_facts = |log: &&LogStatus| log.first_offset <= log.head_offset;
        for log in status.logs.iter().filter(has_facts) {
            let (stream, outbox) = (log.stream.clone(), log.outbox.clone());
            let state = (stream, outbox, log.first_offset, log.head_offset);
            let newest = match before.remove(&state) {
                Some(newest) => Ok(newest),
                None if log.stream == AUDIT_STREAM => continue,
                None => newest_in(&client, log).await,
            };
            match newest {
                Ok(newest) => _ = known.insert(state, newest),
                Err(cause) => _ = error.get_or_insert(explain(&cause)),
            }
        }
        let all = known.iter();
        let all = all.flat_map(|(log, newest)| newest.iter().map(move |it| (log, it)));
        let newest = all.k_smallest_by_key(FACTS_MAX, |&(log, (at, _))| (Reverse(*at), log));
        let facts = newest.map(|(log, (_, fact))| fact.clone().with("outbox", &log.1));
        Ok(RecentFacts {
            facts: facts.collect(),
            error,
        })
    }
}

async fn newest_in(client: &Client, log: &LogStatus) -> Result<Newest> {
    let mut after = log.head_offset.saturating_sub(FACTS_MAX as u64);
    let mut newest = Vec::new();
    // Large facts, or a gap, end a page early.
    while after < log.head_offset {
        let request = FetchFactsRequest {
            stream: log.stream.clone(),
            outbox: log.outbox.clone().unwrap_or_default(),
            after: Some(after),
            limit: (log.head_offset - after) as u32,
            ..FetchFactsRequest::default()
        };
        let response = client.boundary().fetch_facts(request).await?;
        for stored in response.view().facts.iter() {
            let at = (stored.committed_at_unix_ms, stored.offset);
            newest.push((at, ShownFact::stored(stored, &log.stream)?));
        }
        after = response.view().end_offset.max(after + 1);
    }
    Ok(newest)
}
