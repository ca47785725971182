//! Printing a log page by page, for `fetch` and `tail`.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;

use anyhow::Result;
use bsfg_base::names::DEFAULT_STREAM;
use bsfg_base::text::{printable, printable_json};
use bsfg_client::{Client, LineWriter, describe_gap};
use bsfg_proto::{ConfirmReceiptRequest, FetchFactsRequest, PAGE_FACTS_MAX};
use indicatif::ProgressBar;
use tokio::task::block_in_place;

const FOLLOW_WAIT_MS: u32 = 30_000;

/// Which of the zone's logs a command is about.
#[derive(clap::Args)]
pub struct Log {
    #[arg(long, default_value = DEFAULT_STREAM, help = "The stream")]
    pub stream: String,
    /// Use what this zone sends to PEER, and not the inbox
    #[arg(long, value_name = "PEER")]
    pub outbox: Option<String>,
}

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
    pub consumer: String,
    pub after: Option<u64>,
    pub page_facts: u32,
    pub until: Until,
    pub confirm: bool,
}

pub async fn print(client: &Client, reading: Reading) -> Result<()> {
    let (boundary, mut until) = (client.boundary(), reading.until);
    let mut request = FetchFactsRequest {
        stream: reading.log.stream,
        outbox: reading.log.outbox.unwrap_or_default(),
        consumer_name: reading.consumer,
        after: reading.after,
        limit: reading.page_facts.min(PAGE_FACTS_MAX),
        wait_ms: if until == Until::Interrupted {
            FOLLOW_WAIT_MS
        } else {
            0
        },
    };
    let mut out = Output::open(until == Until::End)?;
    let (mut lines, mut text, mut end) = (LineWriter::default(), String::new(), None);
    loop {
        if let Until::Count(count) = until {
            request.limit = request.limit.min(count);
        }
        let response = boundary.fetch_facts(request.clone()).await?;
        let page = response.view();
        for gap in &page.gaps {
            let gap = describe_gap(gap);
            out.progress.suspend(|| eprintln!("{}", printable(&gap)));
        }
        text.clear();
        for fact in &page.facts {
            lines.write(&mut text, fact)?;
            text.push('\n');
        }
        block_in_place(|| out.write(&text, reading.confirm))?;

        let empty = page.facts.is_empty() && page.gaps.is_empty();
        if reading.confirm && !empty {
            let receipt = ConfirmReceiptRequest {
                stream: request.stream.clone(),
                outbox: request.outbox.clone(),
                consumer_name: request.consumer_name.clone(),
                position: page.position.to_owned(),
                offset: None,
            };
            boundary.confirm_receipt(receipt).await?;
        }
        let end = *end.get_or_insert(page.head_offset);
        out.progress.inc(page.facts.len() as u64);
        out.progress
            .set_length(out.progress.position() + end.saturating_sub(page.end_offset));
        if let Until::Count(count) = &mut until {
            *count = count.saturating_sub(page.facts.len() as u32);
        }
        let at_end = empty || page.end_offset >= end;
        if until == Until::Count(0) || (at_end && until != Until::Interrupted) {
            return Ok(());
        }
        request.after = Some(page.end_offset);
    }
}

/// Standard output, unbuffered, so that what is written has left this process.
struct Output {
    file: File,
    progress: ProgressBar,
}

impl Output {
    fn open(long: bool) -> io::Result<Self> {
        let file = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        // A bar would get in the way of facts on a terminal, directly or through a pipe.
        let progress = if long && file.metadata()?.is_file() {
            ProgressBar::no_length().with_finish(indicatif::ProgressFinish::AndClear)
        } else {
            ProgressBar::hidden()
        };
        Ok(Self { file, progress })
    }

    fn write(&mut self, text: &str, durably: bool) -> io::Result<()> {
        if self.file.is_terminal() {
            return self.file.write_all(printable_json(text).as_bytes());
        }
        self.file.write_all(text.as_bytes())?;
        if durably && !text.is_empty() && self.file.metadata()?.is_file() {
            self.file.sync_data()?;
        }
        Ok(())
    }
}
