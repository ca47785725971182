//! `bsfg tail`: a log's facts, read without a consumer.

use std::process::ExitCode;

use bsfg_proto::{FetchFactsRequest, PAGE_FACTS_MAX};

use super::pages::{self, Output, Reading, Until};
use super::select::{self, Filter, Log};
use crate::context::Context;

#[derive(clap::Args)]
pub struct Args {
    /// The first offset to print [default: the oldest retained]
    #[arg(long, value_name = "OFFSET")]
    from: Option<u64>,
    /// Start at what this zone committed at TIME, such as 2026-03-01T06:00Z, or 2h for two hours ago
    #[arg(long, value_name = "TIME", value_parser = select::time, conflicts_with = "from")]
    since: Option<u64>,
    /// Wait for new facts at the end
    #[arg(long, short)]
    follow: bool,
    #[command(flatten)]
    log: Log,
    #[command(flatten)]
    filter: Filter,
}

pub async fn run(args: Args, context: &Context) -> anyhow::Result<ExitCode> {
    let reading = Reading {
        log: args.log,
        request: FetchFactsRequest {
            after: args.from.map(|from| from.saturating_sub(1)),
            since_unix_ms: args.since,
            filter: args.filter.into_proto().into(),
            limit: PAGE_FACTS_MAX,
            ..Default::default()
        },
        until: if args.follow {
            Until::Interrupted
        } else {
            Until::End
        },
        confirm: false,
    };
    pages::deliver(context, reading, Output::stdout()?).await?;
    Ok(ExitCode::SUCCESS)
}
