//! `bsfg reload`: what SIGHUP does, with an answer.

use std::process::ExitCode;

use bsfg_proto::ReloadRequest;

use crate::context::Context;
use crate::output::print_changes;

#[derive(clap::Args)]
pub struct Args {
    /// Go ahead even if waiting facts lose their route
    #[arg(long)]
    force: bool,
}

pub async fn run(args: Args, context: &Context) -> anyhow::Result<ExitCode> {
    let request = ReloadRequest {
        force: args.force,
        note: "bsfg reload".into(),
    };
    let reloaded = context.connect().await?.operator().reload(request).await?;
    print_changes(&reloaded.into_owned().changes);
    eprintln!("bsfg.toml is in force");
    Ok(ExitCode::SUCCESS)
}
