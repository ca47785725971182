//! `bsfg quarantine`: facts that arrived but could not be appended.

use std::io::{self, Write};
use std::process::ExitCode;

use bsfg_base::text::{printable, printable_json};
use bsfg_proto::{QuarantineRequest, QuarantinedFact};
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
    /// List what is in quarantine, and why
    List,
    /// Print quarantined facts as JSON lines
    Show {
        /// As `list` shows them
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
    },
    /// Append facts under today's configuration; those that still cannot be, stay
    Retry(Selection),
    /// Discard facts for good
    Drop {
        #[command(flatten)]
        selection: Selection,
        /// Without it, the facts are only counted
        #[arg(long)]
        force: bool,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Selection {
    /// As `list` shows them
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// Everything in quarantine
    #[arg(long)]
    all: bool,
}

pub async fn run(args: Args, context: &Context) -> anyhow::Result<ExitCode> {
    let operator = context.connect().await?.operator();
    let request = |ids| QuarantineRequest { ids, force: false };
    match args.action {
        Action::List => {
            let facts = operator
                .list_quarantine(request(Vec::new()))
                .await?
                .into_owned()
                .facts;
            let rows = facts.iter().cloned().map(|fact| {
                [
                    fact.id,
                    fact.stream,
                    match &*fact.connector {
                        "" => fact.peer,
                        name => format!("connector:{name}"),
                    },
                    match &*fact.connector {
                        "" => fact.offset.to_string(),
                        _ => "-".into(),
                    },
                    fact.reason,
                    fact.message_id,
                ]
            });
            table(
                ["ID", "STREAM", "PEER", "OFFSET", "REASON", "MESSAGE_ID"],
                rows,
            )?;
            print_remedies(&facts);
        }
        Action::Show { ids } => {
            for fact in operator
                .list_quarantine(request(ids))
                .await?
                .into_owned()
                .facts
            {
                writeln!(io::stdout(), "{}", printable_json(fact.content.trim_end()))?;
            }
        }
        Action::Retry(Selection { ids, .. }) => {
            let facts = operator
                .retry_quarantine(request(ids))
                .await?
                .into_owned()
                .facts;
            let staying: Vec<_> = facts
                .iter()
                .filter(|fact| !fact.refusal.is_empty())
                .collect();
            staying
                .iter()
                .for_each(|fact| eprintln!("{}: {}", fact.id, printable(&fact.refusal)));
            print_remedies(&facts);
            eprintln!(
                "{} appended, {} still in quarantine",
                facts.len() - staying.len(),
                staying.len()
            );
            if !staying.is_empty() {
                return Ok(ExitCode::FAILURE);
            }
        }
        Action::Drop { selection, force } => {
            let dropped = operator
                .drop_quarantine(QuarantineRequest {
                    ids: selection.ids,
                    force,
                })
                .await?;
            eprintln!("dropped {} facts", dropped.view().facts.len());
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Prints each remedy once, with the first of the facts that it is for.
fn print_remedies(facts: &[QuarantinedFact]) {
    let facts = facts.iter().filter(|fact| !fact.remedy.is_empty());
    let counts = facts.clone().counts_by(|fact| &fact.remedy);
    for fact in facts.unique_by(|fact| &fact.remedy) {
        let others = match counts[&fact.remedy] - 1 {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        eprintln!("{}{others}: {}", fact.id, printable(&fact.remedy));
    }
}
