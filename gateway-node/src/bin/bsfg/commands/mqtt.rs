//! `bsfg mqtt`: the MQTT connectors, set up by flags.

use std::process::ExitCode;

use bsfg_base::names::DEFAULT_STREAM;
use bsfg_connectors::mqtt::{inbound, outbound};
use bsfg_connectors::{Connector, OnFault};
use clap::builder::NonEmptyStringValueParser;

use super::connector::until_stopped;
use crate::context::Context;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    direction: Direction,
    #[arg(long, global = true, default_value = DEFAULT_STREAM, help = "The stream")]
    stream: String,
}

#[derive(clap::Subcommand)]
enum Direction {
    /// Subscribe, and acknowledge each message once its fact is durable
    In(inbound::Options),
    /// Publish a consumer's facts, and confirm each once the broker has acknowledged it
    Out {
        /// The consumer whose cursor records what has been published
        #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
        consumer: String,
        #[command(flatten)]
        options: outbound::Options,
    },
}

pub async fn run(args: Args, context: &Context) -> anyhow::Result<ExitCode> {
    let connector = match args.direction {
        Direction::In(options) => Connector::mqtt_in(options, args.stream),
        Direction::Out { consumer, options } => Connector::mqtt_out(options, consumer, args.stream),
    }?;
    until_stopped(connector.run(context.gateway(), OnFault::End)).await?;
    Ok(ExitCode::SUCCESS)
}
