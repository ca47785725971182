//! `bsfg hold`: the flows that wait here because the next zone cannot take them.

use std::process::ExitCode;

use bsfg_base::names::DEFAULT_STREAM;
use bsfg_proto::status::Status;
use bsfg_proto::{DropHeldRequest, StatusRequest};
use itertools::Itertools;

use crate::context::Context;
use crate::output::table;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the sidings in which facts wait, and why
    List,
    /// Discard what waits in a siding for good; both ends report a gap
    Drop {
        /// As `list` shows it
        siding: String,
        #[arg(long, default_value = DEFAULT_STREAM)]
        stream: String,
        /// Without it, the facts are only counted
        #[arg(long)]
        force: bool,
    },
}

pub async fn run(args: Args, context: &Context) -> anyhow::Result<ExitCode> {
    let operator = context.connect().await?.operator();
    match args.action {
        Action::List => {
            let response = operator.status(StatusRequest::default()).await?;
            let status: Status = serde_json::from_str(response.view().status_json)?;
            let rows = status.holds.into_iter().map(|hold| {
                let flows = hold.flows.iter();
                [
                    hold.siding,
                    hold.stream,
                    flows.map(|(from, to)| format!("{from} to {to}")).join(", "),
                    hold.waiting.to_string(),
                    hold.cause.unwrap_or_default(),
                ]
            });
            table(["SIDING", "STREAM", "FLOWS", "WAITING", ""], rows)?;
        }
        Action::Drop {
            siding,
            stream,
            force,
        } => {
            let request = DropHeldRequest {
                stream,
                siding,
                force,
            };
            let dropped = operator.drop_held(request).await?;
            eprintln!("{} discarded", dropped.view().discarded);
        }
    }
    Ok(ExitCode::SUCCESS)
}
