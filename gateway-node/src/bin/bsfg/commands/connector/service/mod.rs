//! `bsfg connector service`: `bsfg connector run` as a Windows service.

mod log;

use std::ffi::OsString;
use std::path::{self, PathBuf};

use anyhow::{Context as _, Result, ensure};
use bsfg_base::os::service::{self, Running};
use bsfg_base::text::{self, printable};
use bsfg_client::explain;
use bsfg_connectors::configured;

use self::log::Log;
use super::{File, run_all};
use crate::context::Context;

/// How each of our services' command lines starts.
const RUN: [&str; 3] = ["connector", "service", "run"];

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// The service's name
    #[arg(long, global = true, default_value = "bsfg", value_parser = name)]
    name: String,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Run a file's connectors from each boot on, with this --remote and --credentials
    Install {
        #[command(flatten)]
        file: File,
    },
    /// Stop the service and remove it; its files stay
    Remove,
    /// As Windows starts it
    #[command(hide = true)]
    Run {
        #[command(flatten)]
        file: File,
    },
}

/// It goes into the names of an account and of a file.
fn name(text: &str) -> Result<String, &'static str> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    match (1..=80).contains(&text.len()) && text.chars().all(is_plain) {
        true => Ok(text.into()),
        false => Err("use up to 80 letters, digits, - and _"),
    }
}

pub async fn run(Args { action, name }: Args, context: &Context) -> Result<()> {
    match action {
        Action::Install { file } => install(&name, file.path(context)?, context)
            .with_context(|| format!("cannot install the service {name}")),
        Action::Remove => {
            service::remove(&name, &RUN.join(" "))
                .with_context(|| format!("cannot remove the service {name}"))?;
            eprintln!("Removed the service {name}.");
            Ok(())
        }
        Action::Run { file } => serve(&name, file.path(context)?, context).await,
    }
}

fn install(name: &str, config: PathBuf, context: &Context) -> Result<()> {
    // A service has nobody to show a mistake to.
    configured(&text::read(&config)?, None).with_context(|| config.display().to_string())?;
    let remote = context.remote();
    ensure!(!remote.addresses.is_empty(), "it needs --remote");
    let credentials = path::absolute(remote.credentials.context("it needs --credentials")?)?;
    text::read(&credentials)?;

    let folder = config.with_file_name("");
    let mut arguments = Vec::from(RUN.map(OsString::from));
    arguments.extend([
        format!("--name={name}").into(),
        format!("--remote={}", remote.addresses.join(",")).into(),
        "--credentials".into(),
        credentials.into(),
        "--config".into(),
        config.into(),
    ]);
    let description = "Carries facts between this PC and a BSFG gateway";
    service::install(name, description, arguments)?;
    eprintln!(
        "Installed the service {name}. Let {} write in {} and reach its connectors' files, then start it with `sc.exe start {name}`.",
        service::account(name),
        folder.display(),
    );
    Ok(())
}

async fn serve(name: &str, config: PathBuf, context: &Context) -> Result<()> {
    let running = Running::connect().await;
    let running = running.context("only Windows starts a service; try `bsfg connector run`")?;
    let log = Log::of_stderr(config.with_file_name(format!("{name}.log")))?;
    eprintln!("started, with bsfg {}", env!("CARGO_PKG_VERSION"));
    let config = Some(config);
    let outcome = tokio::select! {
        failure = run_all(File { config }, None, context) => failure,
        () = running.stop_requested() => Ok(()),
    };
    match &outcome {
        Ok(()) => eprintln!("stopped"),
        Err(error) => eprintln!("error: {}", printable(&explain(error))),
    }
    log.close();
    outcome.and_then(|()| running.report_stopped())
}
