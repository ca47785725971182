//! The first of the facts that `bsfg unanswered` would list.

use std::time::Instant;

use anyhow::{Result, anyhow};
use bsfg_proto::ListUnansweredRequest;
use serde::{Deserialize, Serialize};

use super::browse::{SEARCH_TIME_MAX, Terms};
use super::fact::{Part, ShownFact};
use super::source::Source;
use crate::advice::{Command, Shell, flag};
use crate::commands::select;

const FACTS_MAX: usize = 100;

#[derive(Deserialize)]
pub struct Query {
    stream: String,
    filter: Terms,
    older_than: Option<String>,
}

#[derive(Serialize)]
pub struct Unanswered {
    facts: Part<ShownFact>,
    /// Whether every log was searched to its end.
    is_complete: bool,
    command: Option<Command>,
}

pub async fn list(source: &Source, shell: &Shell, query: Query) -> Result<Unanswered> {
    let mut words = [vec!["unanswered".into()], flag("stream", &query.stream)].concat();
    words.extend(
        query
            .older_than
            .iter()
            .flat_map(|it| flag("older-than", it)),
    );
    words.extend(query.filter.flags());

    let age = query.older_than.as_deref().map(select::duration);
    let age = age.transpose().map_err(|why| anyhow!(why))?;
    let mut request = ListUnansweredRequest {
        stream: query.stream,
        filter: query.filter.into_filter().into(),
        older_than_ms: age.unwrap_or_default().as_millis().try_into()?,
        after: String::new(),
    };
    let (client, began, mut lines) = (source.client().await?, Instant::now(), Vec::new());
    client.require("this list").await?;
    let is_complete = loop {
        let page = client.operator().list_unanswered(request.clone()).await?;
        let page = page.into_owned();
        lines.extend(page.facts_json);
        if page.next.is_empty() || lines.len() >= FACTS_MAX || began.elapsed() > SEARCH_TIME_MAX {
            break page.next.is_empty();
        }
        request.after = page.next;
    };
    Ok(Unanswered {
        facts: Part::of(lines, FACTS_MAX, |line| ShownFact::from_json(&line))?,
        is_complete,
        command: shell.command("List them all", &words),
    })
}
