//! `bsfg append`: one thread reads the input while the batches before are being stored.

mod input;
mod queue;
mod repeats;
mod report;

use std::path::PathBuf;
use std::pin::pin;
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use anyhow::{Context as _, Result};
use bsfg_base::Code;
use bsfg_base::names::DEFAULT_STREAM;

use bsfg_proto::Refusal;
use futures::{FutureExt, StreamExt, stream};

use tokio::task::block_in_place;
use tokio::time::timeout;

use self::queue::{Producer, Queue};
use self::report::Report;
use crate::context::Context;

/// One is being synced, one checked, and one is on its way.
const LOCAL_IN_FLIGHT: usize = 3;
/// After so long without a line, the refusals that were being counted are shown.
const LULL: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(after_help = "A fact line:\n  \
    {\"message_id\":\"B1042-step-3\",\"to_zone\":\"Enterprise\",\"subject\":\"batch:PlantA/B1042\",\
    \"predicate\":\"step_completed\",\"object\":{\"result\":\"ok\"}}\n\n\
    A bad line is reported and costs no other. Running the same input again is safe.")]
pub struct Args {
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
    input: input::Options,
}

pub async fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let prints = args.json || args.dry_run;
    let (input, progress) = args.input.check(prints)?;
    let mut report = Report::new(args.json, input.names(), progress);
    if args.dry_run {
        let mut sink = report::DryRun::new(&mut report, &args.to);
        let outcome = block_in_place(|| input.read(&mut sink));
        return report.finish(outcome, true);
    }

    let client = context.connect().await?;
    let queue = Queue::new();
    let attached = super::object::attach(&client, &args.attach).await?;
    let mut producer = Producer::new(&queue, args.to, attached);
    let reader = thread::spawn(move || input.read(&mut producer));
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
        loop {
            let Ok(reply) = timeout(LULL, replies.next()).await else {
                report.show_repeats();
                continue;
            };
            let Some((results, entries)) = reply else {
                break;
            };
            let results = results.with_context(|| {
                let place = report.place(entries.first());
                format!("stopped at {place} (running the whole input again is safe)")
            })?;
            block_in_place(|| report.batch(&entries, results))?;
        }
        reader.join().expect("the reader does not panic")
    };
    let outcome = outcome.await;
    report.finish(outcome, false)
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
