//! `bsfg ping`: each zone's verdict on a fact, without sending one.

use std::io::{self, Write};
use std::process::ExitCode;

use bsfg_base::names::DEFAULT_STREAM;
use bsfg_base::text::printable_json;
use bsfg_proto::PingRequest;
use bsfg_proto::status::Ping;

use crate::context::Context;
use crate::output::table;

#[derive(clap::Args)]
pub struct Args {
    /// The zone or device that the fact would be for
    zone: String,
    #[arg(long, default_value = DEFAULT_STREAM)]
    stream: String,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, context: &Context) -> anyhow::Result<ExitCode> {
    let request = PingRequest {
        to_zone: args.zone,
        stream: args.stream,
    };
    let client = context.connect().await?;
    client.require("this command").await?;
    let response = client.operator().ping(request).await?;
    let json = response.view().ping_json;
    let ping: Ping = serde_json::from_str(json)?;
    if args.json {
        writeln!(io::stdout(), "{}", printable_json(json))?;
    } else {
        let rows = ping.hops.into_iter();
        table(
            ["ZONE", "VERDICT", ""],
            rows.map(|hop| [hop.zone, hop.verdict, hop.message]),
        )?;
    }
    Ok(ExitCode::from(u8::from(ping.arrives == Some(false))))
}
