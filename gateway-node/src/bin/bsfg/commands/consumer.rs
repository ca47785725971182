//! `bsfg consumer`: the named cursors on a log.

use std::process::ExitCode;
use std::time::Duration;

use bsfg_base::text::printable;
use bsfg_client::Notice;
use bsfg_proto::status::Status;
use bsfg_proto::{
    AddConsumerRequest, ConsumerName, ConsumerSettings, RemoveConsumerRequest,
    RewindConsumerRequest, StatusRequest,
};

use super::select::{self, Filter, Log};
use crate::context::Context;
use crate::output::table;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
#[allow(clippy::large_enum_variant, reason = "there is only ever one")]
enum Action {
    /// Add a consumer, so that nothing leaves before it has read
    ///
    /// One that exists keeps its cursor, and takes the filter or --stalled-after if that is given.
    Add {
        #[command(flatten)]
        consumer: Named,
        /// oldest, now, or a time such as 2026-03-01T06:00Z, or 2h for two hours ago [default: oldest]
        #[arg(long, value_name = "WHERE", value_parser = start)]
        start: Option<ConsumerSettings>,
        /// How long it may leave facts waiting before that is an alert [default: 5min]
        #[arg(long, value_name = "DURATION", value_parser = select::duration)]
        stalled_after: Option<Duration>,
        #[command(flatten)]
        filter: Filter,
    },
    /// List the consumers of every log, peers included
    List {
        /// Only this stream's
        #[arg(long)]
        stream: Option<String>,
    },
    /// Move a cursor back, so that facts are delivered again
    ///
    /// To rewind a peer or a device, give its name as both NAME and --outbox.
    Rewind {
        #[command(flatten)]
        consumer: Named,
        /// The first offset to deliver again [default: the oldest retained]
        #[arg(long, value_name = "OFFSET")]
        to: Option<u64>,
        /// Deliver again what this zone committed at TIME or later
        #[arg(long, value_name = "TIME", value_parser = select::time, conflicts_with = "to")]
        since: Option<u64>,
    },
    /// Remove a consumer, so that it no longer holds facts back
    Remove {
        #[command(flatten)]
        consumer: Named,
        /// Even if it has unconfirmed facts
        #[arg(long)]
        force: bool,
    },
}

fn start(text: &str) -> Result<ConsumerSettings, String> {
    let mut settings = ConsumerSettings::default();
    match &*text.to_lowercase() {
        "oldest" => {}
        "now" => settings.start_now = true,
        _ => settings.start_unix_ms = Some(select::time(text)?),
    }
    Ok(settings)
}

#[derive(clap::Args)]
struct Named {
    /// The consumer's name
    name: String,
    #[command(flatten)]
    log: Log,
}

impl Named {
    fn to_proto(&self) -> ConsumerName {
        let outbox = self.log.outbox.clone().unwrap_or_default();
        ConsumerName {
            stream: self.log.stream.clone(),
            outbox,
            name: self.name.clone(),
        }
    }

    fn show_cursor(&self, cursor: u64) {
        eprintln!(
            "{} goes on from offset {}",
            printable(&self.name),
            cursor + 1
        );
    }
}

pub async fn run(args: Args, context: &Context) -> anyhow::Result<ExitCode> {
    let client = context.connect().await?;
    let operator = client.operator();
    match args.action {
        Action::Add {
            consumer,
            start,
            stalled_after,
            filter,
        } => {
            let has_start = start.is_some();
            let settings = ConsumerSettings {
                filter: filter.into_proto().into(),
                stalled_after_seconds: stalled_after
                    .map(|it| it.as_secs().try_into().unwrap_or(u32::MAX)),
                ..start.unwrap_or_default()
            };
            if settings != ConsumerSettings::default() {
                client.require("a consumer's settings").await?;
            }
            let filter = settings.filter.as_option().map(ToString::to_string);
            let request = AddConsumerRequest {
                consumer: consumer.to_proto().into(),
                settings: settings.into(),
            };
            let added = operator.add_consumer(request).await?.into_owned();
            let say = |text: String| eprintln!("{}", printable(&text));
            if added.added {
                say(Notice::Added(consumer.name.clone()).to_string());
            } else if has_start {
                say(format!(
                    "note: {:?} exists, so --start does nothing; see `bsfg consumer rewind`",
                    consumer.name
                ));
            }
            if let Some(filter) = filter {
                say(format!("its filter is now {filter}"));
            }
            consumer.show_cursor(added.cursor);
        }
        Action::Rewind {
            consumer,
            to,
            since,
        } => {
            if since.is_some() {
                client.require("--since").await?;
            }
            let request = RewindConsumerRequest {
                consumer: consumer.to_proto().into(),
                cursor: to.unwrap_or(0).saturating_sub(1),
                since_unix_ms: since,
            };
            let cursor = operator.rewind_consumer(request).await?.view().cursor;
            if to > Some(cursor + 1) {
                eprintln!("note: it has not got that far; `bsfg confirm` moves a cursor forward");
            }
            consumer.show_cursor(cursor);
        }
        Action::Remove { consumer, force } => {
            let request = RemoveConsumerRequest {
                consumer: consumer.to_proto().into(),
                force,
            };
            let unconfirmed = operator.remove_consumer(request).await?.view().unconfirmed;
            eprintln!(
                "removed {}, which had {unconfirmed} unconfirmed facts",
                printable(&consumer.name)
            );
        }
        Action::List { stream } => {
            let status: Status =
                serde_json::from_str(operator.status(StatusRequest {}).await?.view().status_json)?;
            let logs = status
                .logs
                .iter()
                .filter(|log| stream.as_ref().is_none_or(|stream| log.stream == *stream));
            let rows = logs.flat_map(|log| {
                log.consumers.iter().map(|consumer| {
                    [
                        consumer.name.clone(),
                        if consumer.is_peer {
                            "peer"
                        } else {
                            "application"
                        }
                        .into(),
                        log.stream.clone(),
                        log.outbox
                            .as_ref()
                            .map_or("inbox".into(), |peer| format!("outbox to {peer}")),
                        consumer.cursor.to_string(),
                        consumer.unconfirmed.to_string(),
                        if consumer.leased { "yes" } else { "" }.into(),
                        consumer.owner.clone().unwrap_or_default(),
                        consumer.filter.clone().unwrap_or_default(),
                    ]
                })
            });
            table(
                [
                    "CONSUMER",
                    "KIND",
                    "STREAM",
                    "LOG",
                    "CURSOR",
                    "UNCONFIRMED",
                    "LEASED",
                    "CLIENT",
                    "FILTER",
                ],
                rows,
            )?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
