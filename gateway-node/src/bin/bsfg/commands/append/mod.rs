//! `bsfg append`: one thread reads the input while the batches before are being stored.

mod additions;
mod input;
mod queue;
mod repeats;
mod report;
mod send;

use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use bsfg_base::names::DEFAULT_STREAM;
use tokio::task::block_in_place;

use self::additions::Additions;
use self::queue::{Producer, Queue};
use self::report::Report;
use super::{object, select};
use crate::context::Context;

/// One is being synced, one checked, and one is on its way.
const LOCAL_IN_FLIGHT: usize = 3;
/// How long a gateway that has gone away is waited for, without `--wait`.
const RESTART_TIME_MAX: Duration = Duration::from_mins(5);

#[derive(clap::Args)]
#[command(after_help = "A fact line:\n  \
    {\"message_id\":\"B1042-step-3\",\"to_zone\":\"Enterprise\",\"subject\":\"batch:PlantA/B1042\",\
    \"predicate\":\"step_completed\",\"object\":{\"result\":\"ok\"}}\n\n\
    A bad line is reported and costs no other. A full or failed log stops the input there. Running the same input again is safe.")]
pub struct Args {
    /// Where facts without a `to_zone` go; repeat it to send a copy to each zone
    #[arg(long, value_name = "ZONE")]
    to: Vec<String>,
    #[arg(long, default_value = DEFAULT_STREAM, help = "The stream")]
    stream: String,
    /// Upload a file, and list it in every fact's `artifacts`; repeatable
    #[arg(long, value_name = "FILE", conflicts_with = "dry_run")]
    attach: Vec<PathBuf>,
    /// Let no consumer or device have a fact that is older than this, such as 5min
    #[arg(long, value_name = "DURATION", value_parser = validity)]
    valid_for: Option<u64>,
    /// Wait for room in a full log, and for a gateway that is away, however long it takes
    #[arg(long)]
    wait: bool,
    /// Print each fact's result as a JSON line
    #[arg(long)]
    json: bool,
    /// Check the input and print its facts, without a gateway and without appending
    #[arg(long, conflicts_with = "json")]
    dry_run: bool,
    #[command(flatten)]
    input: input::Options,
}

fn validity(text: &str) -> Result<u64, String> {
    let ms = u64::try_from(select::duration(text)?.as_millis()).unwrap_or(u64::MAX);
    Some(ms)
        .filter(|&ms| ms > 0)
        .ok_or("it must be more than 0".into())
}

pub async fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let prints = args.json || args.dry_run;
    let (input, progress) = args.input.check(prints)?;
    let mut additions = Additions::new(args.to, args.valid_for, progress.clone());
    let mut report = Report::new(args.json, input.names(), progress);
    if args.dry_run {
        let mut sink = report::DryRun::new(&mut report, additions);
        let outcome = block_in_place(|| input.read(&mut sink));
        return report.finish(outcome, true);
    }

    let mut gateway = context
        .gateway()
        .stream(&args.stream)
        .on_notice(report.observer());
    if !args.wait {
        gateway = gateway.stop_at_refusals().patience(RESTART_TIME_MAX);
        gateway.connect().await?;
    }
    additions.attach(object::attach(&gateway, &args.attach).await?, &args.attach);
    let queue = Queue::new();
    let mut producer = Producer::new(&queue, additions);
    let reader = thread::spawn(move || input.read(&mut producer));
    // A remote client's commands share one allowance of memory, and its link may be slow.
    let in_flight = if context.remote.is_empty() {
        LOCAL_IN_FLIGHT
    } else {
        1
    };
    let outcome = async {
        send::all((&gateway, &args.stream), &queue, in_flight, &mut report).await?;
        reader.join().expect("the reader does not panic")?;
        ensure!(
            args.attach.is_empty() || !report.is_blank(),
            "nothing was sent: a file travels only with a fact, and the input has none"
        );
        Ok(())
    };
    let outcome = outcome.await;
    report.finish(outcome, false)
}
