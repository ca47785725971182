//! A log's facts, newest first, under the command line's filters.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use bsfg_client::Client;
use bsfg_proto::{FetchFactsRequest, Filter};
use serde::{Deserialize, Serialize};

use super::fact::ShownFact;
use super::source::Source;
use crate::advice::{Command, Shell, flag};
use crate::commands::select;

const PAGE_FACTS: usize = 50;
/// A span of the log with more matches than this is searched again in a shorter one.
const SPAN_FACTS_MAX: usize = 200;
/// After this long, a search gives what it has found, and where to go on.
pub const SEARCH_TIME_MAX: Duration = Duration::from_secs(2);

/// The values of the flags with the same names.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Terms {
    from_zone: Vec<String>,
    to_zone: Vec<String>,
    subject: Vec<String>,
    predicate: Vec<String>,
    label: Vec<String>,
}

#[derive(Deserialize)]
pub struct Query {
    stream: String,
    outbox: Option<String>,
    filter: Terms,
    since: Option<String>,
    /// The newest offset that is wanted, if not the log's.
    through: Option<u64>,
}

#[derive(Serialize)]
pub struct Page {
    facts: Vec<ShownFact>,
    /// The first offset, the last and the reason of each gap among them.
    gaps: Vec<(u64, u64, String)>,
    /// The `through` of the next page, unless the search has reached the start.
    older: Option<u64>,
    command: Option<Command>,
}

/// What a span of offsets holds, oldest first.
#[derive(Default)]
struct Found {
    facts: Vec<(u64, ShownFact)>,
    gaps: Vec<(u64, u64, String)>,
}

impl Terms {
    pub fn flags(&self) -> Vec<String> {
        let lists = [
            ("from-zone", &self.from_zone),
            ("to-zone", &self.to_zone),
            ("subject", &self.subject),
            ("predicate", &self.predicate),
            ("label", &self.label),
        ];
        let pairs = lists.into_iter();
        let flags = pairs.flat_map(|(name, values)| values.iter().map(move |it| flag(name, it)));
        flags.flatten().collect()
    }

    pub fn into_filter(self) -> Option<Filter> {
        let filter = Filter {
            from_zone: self.from_zone,
            to_zone: self.to_zone,
            subject: self.subject,
            predicate: self.predicate,
            label: self.label,
        };
        (!filter.is_empty()).then_some(filter)
    }
}

impl Query {
    fn command(&self, shell: &Shell) -> Option<Command> {
        let mut words = [vec!["tail".into()], flag("stream", &self.stream)].concat();
        words.extend(self.outbox.iter().flat_map(|it| flag("outbox", it)));
        words.extend(self.since.iter().flat_map(|it| flag("since", it)));
        words.extend(self.filter.flags());
        shell.command("Print them all, whole", &words)
    }
}

/// A log can only be read forwards, so this reads ever longer spans of it, going back from its end.
pub async fn page(source: &Source, shell: &Shell, query: Query) -> Result<Page> {
    let (client, began, command) = (source.client().await?, Instant::now(), query.command(shell));
    let since = query.since.as_deref().map(select::time).transpose();
    let (since_unix_ms, filter) = (
        since.map_err(|why| anyhow!(why))?,
        query.filter.into_filter(),
    );
    if since_unix_ms.is_some() || filter.is_some() {
        client.require("a filter").await?;
    }
    // An empty log is never searched, and a mistake must be told all the same.
    filter.as_ref().map(Filter::to_terms).transpose()?;
    let mut request = FetchFactsRequest {
        stream: query.stream,
        outbox: query.outbox.unwrap_or_default(),
        ..FetchFactsRequest::default()
    };
    let Range { start: floor, end } = extent(&client, &request, since_unix_ms).await?;
    request.filter = filter.into();

    let (mut end, mut span) = (end.min(query.through.unwrap_or(end)), PAGE_FACTS as u64);
    let (mut facts, mut gaps) = (Vec::new(), Vec::new());
    while end > floor && facts.len() < PAGE_FACTS {
        let start = end.saturating_sub(span).max(floor);
        let Some(found) = read(&client, &request, start..end).await? else {
            span = ((end - start) / 4).max(1);
            continue;
        };
        facts.extend(found.facts.into_iter().rev());
        gaps.extend(found.gaps.into_iter().rev());
        (end, span) = (start, span.saturating_mul(2));
        if began.elapsed() > SEARCH_TIME_MAX {
            break;
        }
    }
    if let Some(&(first_left_out, _)) = facts.get(PAGE_FACTS) {
        end = first_left_out;
    }
    gaps.retain(|&(_, last, _)| last > end);
    gaps.dedup();
    Ok(Page {
        facts: facts.into_iter().take(PAGE_FACTS).map(|it| it.1).collect(),
        gaps,
        older: (end > floor).then_some(end),
        command,
    })
}

/// From the offset before the first fact that is retained and late enough, to the newest.
async fn extent(
    client: &Client,
    log: &FetchFactsRequest,
    since_unix_ms: Option<u64>,
) -> Result<Range<u64>> {
    let request = FetchFactsRequest {
        since_unix_ms,
        limit: 1,
        ..log.clone()
    };
    let response = client.boundary().fetch_facts(request).await?;
    let page = response.view();
    let first = page.facts.first().map(|fact| fact.offset - 1);
    Ok(first.unwrap_or(page.end_offset)..page.head_offset)
}

/// What lies after the span's start and up to its end, unless that is too much.
async fn read(client: &Client, log: &FetchFactsRequest, span: Range<u64>) -> Result<Option<Found>> {
    let (mut after, mut found) = (span.start, Found::default());
    while after < span.end {
        let request = FetchFactsRequest {
            after: Some(after),
            limit: (span.end - after).min(SPAN_FACTS_MAX as u64 + 1) as u32,
            ..log.clone()
        };
        let response = client.boundary().fetch_facts(request).await?;
        let page = response.view();
        for stored in page.facts.iter().filter(|it| it.offset <= span.end) {
            let fact = ShownFact::stored(stored, &log.stream)?;
            found.facts.push((stored.offset, fact));
        }
        let gaps = page.gaps.iter().filter(|it| it.first_offset <= span.end);
        (found.gaps).extend(gaps.map(|it| (it.first_offset, it.last_offset, it.reason.into())));
        if found.facts.len() > SPAN_FACTS_MAX {
            return Ok(None);
        }
        after = page.end_offset.max(after + 1);
    }
    Ok(Some(found))
}
