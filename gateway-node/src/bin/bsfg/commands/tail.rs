//! `bsfg tail`: a log's facts, read without a consumer.

use std::process::ExitCode;

use bsfg_proto::PAGE_FACTS_MAX;

use super::pages::{self, Log, Reading, Until};
use crate::context::Context;

#[derive(clap::Args)]
pub struct Args {
    /// The first offset to print [default: the oldest retained]
    #[arg(long, value_name = "OFFSET")]
    from: Option<u64>,
    /// Wait for new facts at the end
    #[arg(long, short)]
    follow: bool,
    #[command(flatten)]
    log: Log,
}

pub async fn run(args: Args, context: &Context) -> anyhow::Result<ExitCode> {
    let reading = Reading {
        log: args.log,
        consumer: String::new(),
        after: args.from.map(|from| from.saturating_sub(1)),
        page_facts: PAGE_FACTS_MAX,
        until: if args.follow {
            Until::Interrupted
        } else {
            Until::End
        },
        confirm: false,
    };
    pages::print(&context.connect().await?, reading).await?;
    Ok(ExitCode::SUCCESS)
}
