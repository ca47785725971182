//! `bsfg fetch`: what a consumer has not confirmed yet.

use std::process::ExitCode;

use bsfg_proto::PAGE_FACTS_MAX;
use clap::builder::NonEmptyStringValueParser;

use super::pages::{self, Log, Reading, Until};
use crate::context::Context;

#[derive(clap::Args)]
pub struct Args {
    /// Whose cursor to start after; a new name starts at the oldest fact
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    consumer: String,
    /// The most facts to print [default: 100]; with --all or --follow, the most in each page
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
    /// Go on to the end of the log
    #[arg(long)]
    all: bool,
    /// Go on, and wait for new facts
    #[arg(long, short)]
    follow: bool,
    /// Confirm each page once it is written out
    #[arg(long)]
    confirm: bool,
    #[command(flatten)]
    log: Log,
}

pub async fn run(args: Args, context: &Context) -> anyhow::Result<ExitCode> {
    let until = match (args.follow, args.all) {
        (true, _) => Until::Interrupted,
        (_, true) => Until::End,
        _ => Until::Count(args.limit.unwrap_or(100)),
    };
    let reading = Reading {
        log: args.log,
        consumer: args.consumer,
        after: None,
        page_facts: args.limit.unwrap_or(PAGE_FACTS_MAX),
        until,
        confirm: args.confirm,
    };
    pages::print(&context.connect().await?, reading).await?;
    Ok(ExitCode::SUCCESS)
}
