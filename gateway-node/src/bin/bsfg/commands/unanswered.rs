//! `bsfg unanswered`: what this zone has sent, and nobody at its destination has answered.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use bsfg_base::names::DEFAULT_STREAM;
use bsfg_base::text::printable_json;
use bsfg_base::unix_ms;
use bsfg_proto::ListUnansweredRequest;
use bsfg_proto::trace::TracedFact;

use super::select::{self, Filter};
use super::status::duration;
use crate::context::Context;
use crate::output::table;

/// A table is aligned in memory, and nobody reads more.
const ROWS_MAX: usize = 10_000;

#[derive(clap::Args)]
#[command(
    after_help = "An answer is a received_by, validated_by, accepted_by or rejected_by fact from the destination, \
    whose causation_id is the fact's message_id."
)]
pub struct Args {
    /// Only facts that were committed here at least so long ago, such as 1h
    #[arg(long, value_name = "DURATION", value_parser = select::duration)]
    older_than: Option<Duration>,
    /// Print a JSON line for each
    #[arg(long)]
    json: bool,
    /// Exit 1 if there is any
    #[arg(long)]
    check: bool,
    #[arg(long, default_value = DEFAULT_STREAM, help = "The stream")]
    stream: String,
    #[command(flatten)]
    filter: Filter,
}

pub async fn run(args: Args, context: &Context) -> anyhow::Result<ExitCode> {
    let client = context.connect().await?;
    client.require("this command").await?;
    let mut request = ListUnansweredRequest {
        stream: args.stream,
        filter: args.filter.into_proto().into(),
        older_than_ms: args.older_than.unwrap_or_default().as_millis().try_into()?,
        after: String::new(),
    };
    let (mut rows, mut count) = (Vec::new(), 0);
    while rows.len() < ROWS_MAX {
        let page = client
            .operator()
            .list_unanswered(request.clone())
            .await?
            .into_owned();
        count += page.facts_json.len();
        for line in page.facts_json {
            match args.json {
                true => writeln!(io::stdout(), "{}", printable_json(&line))?,
                false => rows.push(row(serde_json::from_str(&line)?)),
            }
        }
        request.after = page.next;
        if request.after.is_empty() {
            break;
        }
    }
    if !rows.is_empty() {
        table(
            ["MESSAGE_ID", "TO", "SUBJECT", "PREDICATE", "AGE", "STATE"],
            rows,
        )?;
    }
    match &*request.after {
        "" => eprintln!("{count} unanswered"),
        _ => eprintln!("{count} unanswered so far; give a filter, or --json for all of them"),
    }
    Ok(ExitCode::from(u8::from(args.check && count > 0)))
}

fn row(fact: TracedFact) -> [String; 6] {
    let copy = fact.transport.first();
    let age_ms = copy.and_then(|it| unix_ms().checked_sub(it.committed_at_unix_ms?));
    let state = copy.map_or("", |it| &it.message);
    [
        fact.message_id,
        fact.to_zone,
        fact.subject,
        fact.predicate,
        age_ms.map_or("unknown".into(), |ms| duration(ms as f64 / 1000.0)),
        if fact.expired {
            format!("expired; {state}")
        } else {
            state.into()
        },
    ]
}
