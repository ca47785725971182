//! `bsfg append`: one thread reads the input while the batches before are being stored.

mod queue;
mod report;

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;
use std::pin::pin;
use std::process::ExitCode;
use std::thread;

use anyhow::{Context as _, Result};
use bsfg_base::Code;
use bsfg_base::names::DEFAULT_STREAM;
use bsfg_base::text::printable;
use bsfg_connectors::formats::{self, Sink, csv};
use bsfg_proto::Refusal;
use futures::{FutureExt, StreamExt, stream};
use indicatif::ProgressBar;
use tokio::task::block_in_place;

use self::queue::{Producer, Queue};
use self::report::Report;
use crate::context::Context;
use crate::output::byte_progress;

/// One is being synced, one checked, and one is on its way.
const LOCAL_IN_FLIGHT: usize = 3;

#[derive(clap::Args)]
#[command(after_help = "A fact line:\n  \
    {\"message_id\":\"B1042-step-3\",\"to_zone\":\"Enterprise\",\"subject\":\"batch:PlantA/B1042\",\
    \"predicate\":\"step_completed\",\"object\":{\"result\":\"ok\"}}\n\n\
    A bad line is reported and costs no other. Running the same input again is safe.")]
pub struct Args {
    /// One JSON fact a line, or a table with --csv [default: standard input]
    file: Option<PathBuf>,
    /// Where facts without a `to_zone` go; repeat it to send a copy to each zone
    #[arg(long, value_name = "ZONE")]
    to: Vec<String>,
    #[arg(long, default_value = DEFAULT_STREAM, help = "The stream")]
    stream: String,
    /// Upload a file, and list it in every fact's `artifacts`; repeatable
    #[arg(long, value_name = "FILE", conflicts_with = "dry_run")]
    attach: Vec<PathBuf>,
    /// Print each fact's result as a JSON line
    #[arg(long)]
    json: bool,
    /// Check the input and print its facts, without a gateway and without appending
    #[arg(long, conflicts_with = "json")]
    dry_run: bool,
    #[command(flatten)]
    csv: csv::Options,
}

pub async fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let (input, progress) = open(&args)?;
    let mut report = Report::new(args.json, progress.clone());
    if args.dry_run {
        let mut sink = report::DryRun::new(&mut report, &args.to);
        let outcome = block_in_place(|| read(input, &args.csv, &mut sink, &progress));
        return report.finish(outcome, true);
    }

    let client = context.connect().await?;
    let queue = Queue::new();
    let attached = super::object::attach(&client, &args.attach).await?;
    let mut producer = Producer::new(&queue, args.to, attached);
    let reader = thread::spawn(move || read(input, &args.csv, &mut producer, &progress));
    // A remote client's commands share one allowance of memory, and its link may be slow.
    let in_flight = if context.remote.is_empty() {
        LOCAL_IN_FLIGHT
    } else {
        1
    };
    let outcome = async {
        let (batches, mut last) = (
            stream::unfold((), async |()| Some((queue.take().await?, ()))),
            0,
        );
        let calls = batches.map(|(mut batch, entries)| {
            if in_flight > 1 {
                batch.follow(&mut last);
            }
            client
                .append(&args.stream, batch)
                .map(|results| (results, entries))
        });
        let mut replies = pin!(calls.buffered(in_flight));
        while let Some((results, entries)) = replies.next().await {
            let results = results.with_context(|| {
                let line = entries.first_line();
                format!("stopped at line {line} (running the whole input again is safe)")
            })?;
            block_in_place(|| report.batch(&entries, results))?;
        }
        reader.join().expect("the reader does not panic")
    };
    let outcome = outcome.await;
    report.finish(outcome, false)
}

fn open(args: &Args) -> Result<(Box<dyn Read + Send>, ProgressBar)> {
    let (input, size): (Box<dyn Read + Send>, _) = match &args.file {
        Some(path) if path.as_os_str() != "-" => {
            let file =
                File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
            let size = Some(file.metadata()?)
                .filter(|m| m.is_file())
                .map(|m| m.len());
            (Box::new(file), size)
        }
        _ => (Box::new(io::stdin()), None),
    };
    let typed = size.is_none() && io::stdin().is_terminal();
    let printed = (args.json || args.dry_run) && io::stdout().is_terminal();
    Ok((
        input,
        if typed || printed {
            ProgressBar::hidden()
        } else {
            byte_progress(size)
        },
    ))
}

fn read(
    input: impl Read,
    csv: &csv::Options,
    sink: &mut impl Sink,
    progress: &ProgressBar,
) -> Result<()> {
    let input = bsfg_base::text::decoded(progress.wrap_read(input));
    if csv.csv {
        let note = |note: &str| progress.suspend(|| eprintln!("note: {}", printable(note)));
        csv::read(input, csv, sink, note)
    } else {
        formats::lines::read(input, sink)
    }
}

/// The zones that a fact goes to: its own, or else each `--to`.
fn destinations<'a>(own: Option<&'a str>, to: &'a [String]) -> impl Iterator<Item = &'a str> {
    let own = own.filter(|zone| !zone.is_empty());
    let defaults = if own.is_some() { &[] } else { to };
    own.into_iter().chain(defaults.iter().map(String::as_str))
}

fn no_destination() -> Refusal {
    Refusal::new(
        Code::InvalidFact,
        "to_zone: is missing; add it to the fact, or give --to",
    )
}
