//! Handing on a log page by page, for `fetch` and `tail`.

mod output;

use std::time::Duration;

use anyhow::{Result, ensure};
use bsfg_base::text::printable;
use bsfg_client::LineWriter;
use bsfg_proto::{FetchFactsRequest, PAGE_FACTS_MAX};
use tokio::task::block_in_place;

pub use self::output::Output;
use super::select::Log;
use crate::context::Context;

/// A command that is meant to end waits this long for a lease: until a dead holder's has run out.
const STANDBY_MAX: Duration = Duration::from_secs(12);
/// One that confirms also waits for a gateway that has gone away, so that its work is not repeated.
const RESTART_TIME_MAX: Duration = Duration::from_secs(60);

/// A fact that would expire while a command takes this long over its page begins a page of its own.
const RUN_TIME: Duration = Duration::from_hours(1);

#[derive(Clone, Copy, PartialEq)]
pub enum Until {
    /// This many facts, or the end if that comes first.
    Count(u32),
    /// What was the end when we began.
    End,
    Interrupted,
}

pub struct Reading {
    pub log: Log,
    pub request: FetchFactsRequest,
    pub until: Until,
    pub confirm: bool,
}

/// Returns how many offsets lie beyond the last page.
pub async fn deliver(context: &Context, reading: Reading, mut out: Output) -> Result<u64> {
    let Reading {
        log,
        mut request,
        mut until,
        confirm,
    } = reading;
    let (follows, progress) = (
        until == Until::Interrupted,
        out.progress(until == Until::End)?,
    );
    let bar = progress.clone();
    let gateway = (context.gateway().stream(log.stream))
        .on_notice(move |notice| bar.suspend(|| eprintln!("{}", printable(&notice.to_string()))));
    let gateway = match (follows, confirm) {
        (true, _) => gateway,
        (false, true) => gateway.stop_at_refusals().patience(RESTART_TIME_MAX),
        (false, false) => gateway.patience(Duration::ZERO),
    };
    request.outbox = log.outbox.unwrap_or_default();
    let page_facts = request.limit.min(PAGE_FACTS_MAX);
    let mut reader = gateway.reader(request, confirm, follows);
    reader.gateway().connect().await?;
    if !follows && !out.is_command() {
        reader.stand_by_at_most(STANDBY_MAX);
    }
    let (mut lines, mut text, mut end) = (LineWriter::default(), String::new(), None);
    loop {
        reader.set_limit(match until {
            Until::Count(count) => page_facts.min(count),
            _ => page_facts,
        });
        let page = reader.next_page(follows).await?;
        let view = page.view();
        text.clear();
        let is_urgent = |&index: &usize| out.is_command() && page.expires_within(index, RUN_TIME);
        let cut = (0..view.facts.len()).find(is_urgent);
        let through = cut.map(|index| view.facts[index].offset - 1);
        for fact in &view.facts[..cut.unwrap_or(view.facts.len())] {
            lines.write(&mut text, fact)?;
            text.push('\n');
        }
        block_in_place(|| out.deliver(&text, confirm))?;
        if confirm && !reader.confirm(&page, through).await? {
            let why = "the last page was not confirmed, since the consumer was taken over or its cursor went back";
            ensure!(follows, why);
            eprintln!("{why}");
        }

        let end = *end.get_or_insert(view.head_offset);
        progress.inc(view.facts.len() as u64);
        progress.set_length(progress.position() + end.saturating_sub(view.end_offset));
        if let Until::Count(count) = &mut until {
            *count = count.saturating_sub(view.facts.len() as u32);
        }
        let at_end = page.is_empty() || through.unwrap_or(view.end_offset) >= end;
        if until == Until::Count(0) || (at_end && !follows) {
            return Ok(view.head_offset - view.end_offset);
        }
    }
}
