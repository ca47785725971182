//! `bsfg consumer`: the named cursors on a log.

use std::process::ExitCode;

use bsfg_base::text::printable;
use bsfg_proto::status::Status;
use bsfg_proto::{
    AddConsumerRequest, ConsumerName, RemoveConsumerRequest, RewindConsumerRequest, StatusRequest,
};

use super::pages::Log;
use crate::context::Context;
use crate::output::table;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add a consumer at the oldest retained fact, so that nothing leaves before it has read
    Add(Named),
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
    let operator = context.connect().await?.operator();
    match args.action {
        Action::Add(consumer) => {
            let added = operator
                .add_consumer(AddConsumerRequest {
                    consumer: consumer.to_proto().into(),
                })
                .await?;
            consumer.show_cursor(added.view().cursor);
        }
        Action::Rewind { consumer, to } => {
            let cursor = to.unwrap_or(0).saturating_sub(1);
            let request = RewindConsumerRequest {
                consumer: consumer.to_proto().into(),
                cursor,
            };
            consumer.show_cursor(operator.rewind_consumer(request).await?.view().cursor);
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
                    ]
                })
            });
            table(
                ["CONSUMER", "KIND", "STREAM", "LOG", "CURSOR", "UNCONFIRMED"],
                rows,
            )?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
