//! `bsfg alert`: acknowledging what `bsfg status` shows.

use std::process::ExitCode;

use bsfg_proto::AcknowledgeAlertsRequest;

use crate::context::Context;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Take alerts out of `bsfg status`; the audit stream keeps them
    #[group(required = true, multiple = false)]
    Ack {
        /// An alert's id, or a code such as `gap` for all of that kind
        #[arg(value_name = "ALERT")]
        alerts: Vec<String>,
        /// Every alert
        #[arg(long)]
        all: bool,
    },
}

pub async fn run(args: Args, context: &Context) -> anyhow::Result<ExitCode> {
    let Action::Ack { alerts, .. } = args.action;
    let operator = context.connect().await?.operator();
    let acknowledged = operator
        .acknowledge_alerts(AcknowledgeAlertsRequest { alerts })
        .await?;
    eprintln!("acknowledged {} alerts", acknowledged.view().ids.len());
    Ok(ExitCode::SUCCESS)
}
