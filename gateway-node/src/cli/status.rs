//! `bsfg status`: links, logs, consumers and alerts at a glance.

use std::io::{self, Write};
use std::process::ExitCode;

use bytesize::ByteSize;

use super::Context;
use super::output::{printable, printable_json, table};
use crate::proto::StatusRequest;
use crate::zone::status::Status;

#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Exit 1 if there is an alert
    #[arg(long)]
    check: bool,
}

pub async fn run(args: Args, context: &Context) -> anyhow::Result<ExitCode> {
    let operator = context.connect().await?.operator();
    let response = operator.status(StatusRequest::default()).await?;
    let json = response.view().status_json;
    let status: Status = serde_json::from_str(json)?;
    if args.json {
        writeln!(io::stdout(), "{}", printable_json(json))?;
    } else {
        print(&status)?;
    }
    let fails = args.check && !status.alerts.is_empty();
    Ok(ExitCode::from(u8::from(fails)))
}

fn print(status: &Status) -> io::Result<()> {
    let mut out = io::stdout();
    writeln!(out, "Zone {}\n", printable(&status.zone))?;
    let links = status.links.iter().map(|link| {
        [
            link.peer.clone(),
            link.state.clone(),
            link.transport.clone().unwrap_or("-".into()),
            link.waiting.to_string(),
        ]
    });
    table(["LINK", "STATE", "TRANSPORT", "WAITING"], links)?;
    writeln!(out)?;
    let logs = status.logs.iter().map(|log| {
        [
            log.stream.clone(),
            log.outbox.clone().unwrap_or("inbox".into()),
            log.head_offset.to_string(),
            ByteSize(log.bytes).to_string(),
        ]
    });
    table(["STREAM", "LOG", "HEAD", "SIZE"], logs)?;
    writeln!(out)?;
    let alerts = status
        .alerts
        .iter()
        .map(|alert| [alert.id.clone(), alert.code.clone(), alert.message.clone()]);
    table(["ALERT", "CODE", "MESSAGE"], alerts)
}
