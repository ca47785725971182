//! `bsfg fetch`: what a consumer has not confirmed yet.

use std::ffi::OsString;
use std::process::ExitCode;

use bsfg_proto::{FetchFactsRequest, PAGE_FACTS_MAX};
use clap::builder::NonEmptyStringValueParser;

use super::pages::{self, Output, Reading, Until};
use super::select::Log;
use crate::context::Context;

/// Also the most that a command is given a second time, after a crash.
const EXEC_PAGE_FACTS: u32 = 1000;

#[derive(clap::Args)]
pub struct Args {
    /// Whose cursor to start after; a new name starts at the oldest fact
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    consumer: String,
    /// The most facts to print [default: 100]; with --all, --follow or --exec, the most in each page
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
    /// Go on to the end of the log
    #[arg(long)]
    all: bool,
    /// Go on, and wait for new facts
    #[arg(long, short)]
    follow: bool,
    /// Confirm each page once it is in the file, or has been read from the pipe
    #[arg(long)]
    confirm: bool,
    /// Run COMMAND for each page, which is its standard input, and confirm the page if it exits 0
    #[arg(long, requires = "command")]
    exec: bool,
    /// For --exec: a program and its arguments. No shell reads them
    #[arg(last = true, requires = "exec")]
    command: Vec<OsString>,
    #[command(flatten)]
    log: Log,
}

pub async fn run(args: Args, context: &Context) -> anyhow::Result<ExitCode> {
    let until = match (args.follow, args.all || args.exec) {
        (true, _) => Until::Interrupted,
        (_, true) => Until::End,
        _ => Until::Count(args.limit.unwrap_or(100)),
    };
    let (out, page_facts) = match args.exec {
        true => (Output::Command(args.command), EXEC_PAGE_FACTS),
        false => (Output::stdout()?, PAGE_FACTS_MAX),
    };
    let reading = Reading {
        log: args.log,
        request: FetchFactsRequest {
            consumer_name: args.consumer,
            limit: args.limit.unwrap_or(page_facts),
            ..Default::default()
        },
        until,
        confirm: args.confirm || args.exec,
    };
    let beyond = pages::deliver(context, reading, out).await?;
    if beyond > 0 && until != Until::End {
        eprintln!("note: the log has {beyond} more facts; --all goes on to its end");
    }
    Ok(ExitCode::SUCCESS)
}
