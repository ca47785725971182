//! `bsfg trace`: what led to a fact, and what followed from it.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use anyhow::ensure;
use bsfg_base::text::printable_json;
use bsfg_proto::TraceRequest;
use bsfg_proto::trace::{self, Trace};
use clap::builder::NonEmptyStringValueParser;

use crate::context::Context;
use crate::trace_text;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("which").required(true)))]
pub struct Args {
    /// A fact, with all its causes and effects
    #[arg(group = "which", value_parser = NonEmptyStringValueParser::new())]
    message_id: Option<String>,
    /// The facts with this correlation_id
    #[arg(long, value_name = "ID", group = "which", value_parser = NonEmptyStringValueParser::new())]
    correlation: Option<String>,
    /// The facts about this subject
    #[arg(long, value_name = "S", group = "which", value_parser = NonEmptyStringValueParser::new())]
    subject: Option<String>,
    /// Follow a sequence number in the objects, such as /seq, and show its holes
    #[arg(long, value_name = "POINTER", value_parser = pointer)]
    order_by: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

fn pointer(text: &str) -> Result<String, &'static str> {
    trace::check_pointer(text).map(|()| text.into())
}

pub async fn run(args: Args, context: &Context) -> anyhow::Result<ExitCode> {
    let request = TraceRequest {
        message_id: args.message_id.unwrap_or_default(),
        correlation_id: args.correlation.unwrap_or_default(),
        subject: args.subject.unwrap_or_default(),
        order_by: args.order_by.unwrap_or_default(),
    };
    let json = context.connect().await?.trace(request).await?;
    let trace: Trace = serde_json::from_str(&json)?;
    let mut out = BufWriter::new(io::stdout().lock());
    if args.json {
        writeln!(out, "{}", printable_json(&json))?;
    } else if !trace.facts.is_empty() {
        trace_text::write(&mut out, &trace)?;
    }
    out.flush()?;
    ensure!(
        !trace.facts.is_empty(),
        "no fact in {} matches; a zone knows only what has passed through it and is still retained",
        trace.zone
    );
    Ok(ExitCode::SUCCESS)
}
