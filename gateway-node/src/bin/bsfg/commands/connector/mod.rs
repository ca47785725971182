//! `bsfg connector`: the inputs and outputs.

#[cfg(windows)]
mod service;
#[cfg(unix)]
mod supervised;

use std::env;
use std::io::{self, Write};
use std::path::{self, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, Result};
use bsfg_base::connector::State;
use bsfg_base::names::CONFIG_FILE;
use bsfg_base::os::stop;
use bsfg_base::text::{self, printable};
use bsfg_client::Gateway;
use bsfg_connectors::{Connector, OnFault, browse, configured};
use bsfg_proto::status::Status;
use bsfg_proto::{ForgetConnectorRequest, StatusRequest};
use futures::future::try_join_all;

use super::status::duration;
use crate::context::Context;
use crate::output::table;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show how each connector is
    List,
    /// Connect, and show the first facts, without storing or delivering any
    Check {
        name: String,
        #[command(flatten)]
        file: File,
    },
    /// Show what an OPC UA server has, as lines to paste
    Browse {
        /// An input of the kind `opcua`, which need name no node yet
        name: String,
        /// Where to start: a path such as 'Line 1/Filler', or a node's id [default: the top]
        path: Option<String>,
        #[command(flatten)]
        file: File,
    },
    /// Run connectors that the gateway does not, such as on another machine with --remote
    Run {
        /// The connector [default: all in the file]
        name: Option<String>,
        #[command(flatten)]
        file: File,
        /// As the gateway starts it
        #[cfg(unix)]
        #[arg(long, hide = true)]
        supervised: bool,
    },
    /// Install or remove a Windows service that runs connectors
    #[cfg(windows)]
    Service(service::Args),
    /// End the alerts about a connector that no longer runs, and discard how far it had got
    Forget {
        /// As `list` shows it
        name: String,
        /// Even if it is in use; an input then reads its source again
        #[arg(long)]
        force: bool,
    },
}

#[derive(clap::Args)]
struct File {
    /// A file with [[inputs]] and [[outputs]] [default: bsfg.toml in --dir]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl File {
    fn path(self, context: &Context) -> io::Result<PathBuf> {
        path::absolute(self.config.unwrap_or(context.dir.join(CONFIG_FILE)))
    }

    /// Moves into the file's folder, from which its paths and commands start.
    fn open(self, name: Option<&str>, context: &Context) -> Result<(Vec<Connector>, Gateway)> {
        let path = self.path(context)?;
        let connectors = configured(&text::read(&path)?, name);
        let connectors = connectors.with_context(|| path.display().to_string())?;
        let mut remote = context.remote();
        remote.credentials = remote.credentials.map(path::absolute).transpose()?;
        let gateway = Gateway::at(path::absolute(&context.dir)?, remote);
        env::set_current_dir(path.with_file_name(""))?;
        Ok((connectors, gateway))
    }
}

pub async fn run(args: Args, context: &Context) -> Result<ExitCode> {
    match args.action {
        Action::List => {
            let status = context
                .connect()
                .await?
                .operator()
                .status(StatusRequest {})
                .await?;
            print(&serde_json::from_str(status.view().status_json)?)?;
        }
        Action::Check { name, file } => {
            let (connectors, gateway) = file.open(Some(&name), context)?;
            connectors[0].check(gateway).await?;
        }
        Action::Browse { name, path, file } => {
            let file = file.path(context)?;
            let config = text::read(&file)?;
            env::set_current_dir(file.with_file_name(""))?;
            let lines = browse(&config, &name, &path.unwrap_or_default()).await?;
            writeln!(io::stdout(), "{lines}")?;
        }
        #[cfg(unix)]
        Action::Run {
            supervised: true, ..
        } => supervised::run(context).await?,
        Action::Run { name, file, .. } => {
            until_stopped(run_all(file, name.as_deref(), context)).await?;
        }
        #[cfg(windows)]
        Action::Service(args) => service::run(args, context).await?,
        Action::Forget { name, force } => {
            let request = ForgetConnectorRequest { name, force };
            context
                .connect()
                .await?
                .operator()
                .forget_connector(request.clone())
                .await?;
            eprintln!(
                "forgot {}; an output's consumer stays until `bsfg consumer remove`",
                printable(&request.name)
            );
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// It ends only with a failure.
async fn run_all(file: File, name: Option<&str>, context: &Context) -> Result<()> {
    let (connectors, gateway) = file.open(name, context)?;
    let runs = connectors
        .iter()
        .map(|it| it.run(gateway.clone(), OnFault::TryAgain));
    try_join_all(runs).await.map(drop)
}

/// Stopping at any moment is safe: whatever was not acknowledged comes again.
pub async fn until_stopped<T>(work: impl Future<Output = Result<T>>) -> Result<()> {
    let stop = stop::requested()?;
    tokio::select! {
        failure = work => drop(failure?),
        () = stop => {}
    }
    Ok(())
}

pub fn print(status: &Status) -> io::Result<()> {
    let rows = status.connectors.iter().map(|it| {
        let ago =
            |at: u64| duration(status.now_unix_ms.saturating_sub(at) as f64 / 1000.0) + " ago";
        let error = it.last_error.clone().filter(|_| it.state != State::Running);
        let quarantined = (it.quarantined > 0).then(|| format!("{} in quarantine", it.quarantined));
        let notes: Vec<_> = [error, quarantined, it.notice.clone()]
            .into_iter()
            .flatten()
            .collect();
        [
            it.name.clone(),
            format!("{} {}", it.kind, it.direction),
            it.state.to_string(),
            it.facts.to_string(),
            it.last_progress_unix_ms.map_or("-".into(), ago),
            notes.join("; "),
        ]
    });
    table(
        ["CONNECTOR", "KIND", "STATE", "FACTS", "LAST PROGRESS", ""],
        rows,
    )
}
