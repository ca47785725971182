//! `bsfg confirm`: moving a consumer's cursor forward.

use std::process::ExitCode;

use bsfg_base::text::printable;
use bsfg_client::Notice;
use bsfg_proto::ConfirmReceiptRequest;
use clap::builder::NonEmptyStringValueParser;

use super::select::Log;
use crate::context::Context;

#[derive(clap::Args)]
pub struct Args {
    /// Whose cursor to move; a new name becomes a consumer
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    consumer: String,
    /// Confirm everything up to and including this offset
    #[arg(required_unless_present = "position", conflicts_with = "position")]
    offset: Option<u64>,
    /// Confirm up to a fetched page's position, checking that the log's history is unchanged
    #[arg(long, value_name = "P", allow_hyphen_values = true)]
    position: Option<String>,
    #[command(flatten)]
    log: Log,
}

pub async fn run(args: Args, context: &Context) -> anyhow::Result<ExitCode> {
    let request = ConfirmReceiptRequest {
        stream: args.log.stream,
        outbox: args.log.outbox.unwrap_or_default(),
        consumer_name: args.consumer.clone(),
        offset: args.offset,
        position: args.position.unwrap_or_default(),
        holder: 0,
    };
    let response = context
        .connect()
        .await?
        .boundary()
        .confirm_receipt(request)
        .await?;
    if response.view().added {
        eprintln!(
            "{}",
            printable(&Notice::Added(args.consumer.clone()).to_string())
        );
    }
    eprintln!(
        "{} has confirmed up to offset {}",
        printable(&args.consumer),
        response.view().cursor
    );
    Ok(ExitCode::SUCCESS)
}
