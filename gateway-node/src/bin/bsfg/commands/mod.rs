//! The command line: one file for each command.

mod alert;
mod append;
#[cfg(unix)]
mod backup;
#[cfg(unix)]
mod change;
#[cfg(unix)]
mod client;
mod completions;
mod confirm;
mod connector;
mod console;
mod consumer;
#[cfg(unix)]
mod demo;
#[cfg(unix)]
mod device;
mod evidence;
mod fetch;
#[cfg(unix)]
mod first_start;
#[cfg(unix)]
mod init;
#[cfg(unix)]
mod key;
#[cfg(windows)]
mod linux_only;
mod mqtt;
mod object;
mod pages;
#[cfg(unix)]
mod peer;
mod quarantine;
#[cfg(unix)]
mod restore;
#[cfg(unix)]
mod run;
pub mod select;
mod site;
mod status;
mod tail;
mod trace;
mod unanswered;
#[cfg(unix)]
mod verify;

use std::env;
use std::ffi::OsStr;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches};

#[cfg(windows)]
use self::{
    linux_only as backup, linux_only as client, linux_only as demo, linux_only as device,
    linux_only as init, linux_only as key, linux_only as peer, linux_only as restore,
    linux_only as run, linux_only as verify,
};
use crate::context::Context;

/// Carries facts between the network zones of an industrial site, without loss or duplicates.
#[derive(clap::Parser)]
#[command(name = "bsfg", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    context: Context,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run three zones on this machine, cut a link, and watch a batch get through
    Demo(demo::Args),
    /// Make a folder for a new zone, with its configuration and key
    Init(init::Args),
    /// Add, list, change or remove neighbouring gateways
    Peer(peer::Args),
    /// Add, list, replace or remove edge nodes
    Device(device::Args),
    /// Run the zone's gateway
    Run(run::Args),
    /// Append facts from JSON lines or a CSV file
    Append(append::Args),
    /// Print the facts that a consumer has not confirmed yet
    Fetch(fetch::Args),
    /// Move a consumer's cursor forward
    Confirm(confirm::Args),
    /// Print a log's facts without being a consumer
    Tail(tail::Args),
    /// Show links, logs, consumers and alerts
    Status(status::Args),
    /// Show what led to a fact and what followed from it
    Trace(trace::Args),
    /// List what this zone has sent and no outcome has come back for
    Unanswered(unanswered::Args),
    /// Sign facts at their origin, require that at their destination, and export and check the proof
    Evidence(evidence::Args),
    /// Serve a read-only web page about the zone, on loopback
    Console(console::Args),
    /// Put, get or list the files that travel with facts
    Object(object::Args),
    /// List, try out or run the inputs and outputs that are in bsfg.toml
    Connector(connector::Args),
    /// Carry messages from an MQTT broker into the zone, or facts out to one
    Mqtt(mqtt::Args),
    /// Add, list, rewind or remove consumers
    Consumer(consumer::Args),
    /// List, show, retry or drop facts that arrived but could not be appended
    Quarantine(quarantine::Args),
    /// Acknowledge alerts
    Alert(alert::Args),
    /// Add, list or remove applications that connect over the network
    Client(client::Args),
    #[command(flatten)]
    Site(site::Command),
    /// Rotate the zone's key
    Key(key::Args),
    /// Check every stored record and each log's chain
    Verify(verify::Args),
    /// Copy a zone, even while it runs
    Backup(backup::Args),
    /// Bring a zone back from a backup
    Restore(restore::Args),
    /// Print a completion script for a shell
    Completions(completions::Args),
}

/// Compose and service files set a variable to nothing where they mean none.
fn without_empty_variables(command: clap::Command) -> clap::Command {
    let is_empty = |name: &OsStr| env::var_os(name).is_some_and(|value| value.is_empty());
    command
        .mut_args(|arg| match arg.get_env().is_some_and(is_empty) {
            true => arg.env(None),
            false => arg,
        })
        .mut_subcommands(without_empty_variables)
}

impl Cli {
    /// It exits if they are wrong, or ask for help.
    pub fn from_arguments() -> Self {
        let given = without_empty_variables(Self::command()).get_matches();
        let mut cli = Self::from_arg_matches(&given).unwrap_or_else(|error| error.exit());
        cli.context.prefer_flags(&given);
        cli
    }

    pub async fn run(self) -> Result<ExitCode> {
        let context = &self.context;
        match self.command {
            Command::Demo(args) => demo::run(args, context).await,
            Command::Init(args) => init::run(args, context).await,
            Command::Peer(args) => peer::run(args, context).await,
            Command::Device(args) => device::run(args, context).await,
            Command::Run(args) => run::run(args, context).await,
            Command::Append(args) => append::run(args, context).await,
            Command::Fetch(args) => fetch::run(args, context).await,
            Command::Confirm(args) => confirm::run(args, context).await,
            Command::Tail(args) => tail::run(args, context).await,
            Command::Status(args) => status::run(args, context).await,
            Command::Trace(args) => trace::run(args, context).await,
            Command::Unanswered(args) => unanswered::run(args, context).await,
            Command::Evidence(args) => evidence::run(args, context).await,
            Command::Console(args) => console::run(args, context).await,
            Command::Object(args) => object::run(args, context).await,
            Command::Connector(args) => connector::run(args, context).await,
            Command::Mqtt(args) => mqtt::run(args, context).await,
            Command::Consumer(args) => consumer::run(args, context).await,
            Command::Quarantine(args) => quarantine::run(args, context).await,
            Command::Alert(args) => alert::run(args, context).await,
            Command::Client(args) => client::run(args, context).await,
            Command::Site(command) => command.run(context).await,
            Command::Key(args) => key::run(args, context).await,
            Command::Verify(args) => verify::run(args, context).await,
            Command::Backup(args) => backup::run(args, context).await,
            Command::Restore(args) => restore::run(args, context).await,
            Command::Completions(args) => completions::run(args, context).await,
        }
    }
}
