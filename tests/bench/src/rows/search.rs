//! Finding one fact in 1,000: by a filter, by time, and for want of an answer.

use std::time::{Instant, SystemTime};

use anyhow::{Result, ensure};
use bsfg_client::Batch;
use bsfg_client::proto::{FetchFactsRequest, Filter};
use futures::{StreamExt, TryStreamExt, stream};

use super::MILLION;
use super::ten_million::background_time;
use crate::facts::Facts;
use crate::gateway::{Gateway, draft};
use crate::machine::output;
use crate::setup::Bench;
use crate::table::{Row, Target, Unit, amount, median, medians};

const REPEATS: usize = 5;
const ORDER: &str = "order_released";
/// `tail --since` is timed for so many of the newest facts.
const RECENT_FACTS: u64 = 10_000;

pub async fn run(bench: &Bench) -> Result<()> {
    let (step, gateway) = (bench.scaled(MILLION), Gateway::alone(bench).await?);
    load(&gateway, 0..step).await?;
    background_time(bench, &gateway).await?;
    let mut rounds = Vec::new();
    for _ in 0..REPEATS {
        rounds.push([
            pass(&gateway, Some(ORDER), step).await?,
            pass(&gateway, None, step).await?,
        ]);
    }
    let [filtered, plain] = medians(&rounds);
    Row::new(
        format!("A filter for one in 1,000, over {}", amount(step)),
        Unit::FactsPerSecond,
        filtered,
    )
    .beside("a plain fetch", plain)
    .print(Target::AtLeast(1.0));

    for million in 1..10 {
        load(&gateway, million * step..(million + 1) * step).await?;
    }
    background_time(bench, &gateway).await?;
    let since = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
    load(&gateway, 10 * step..10 * step + RECENT_FACTS).await?;
    background_time(bench, &gateway).await?;
    let orders = (10 * step + RECENT_FACTS) / 1000;
    let unanswered = |age| {
        vec![
            "unanswered",
            "--json",
            "--predicate",
            ORDER,
            "--older-than",
            age,
        ]
    };
    for (work, args, lines) in [
        (
            format!("`tail --since`, for the last {}", amount(RECENT_FACTS)),
            vec!["tail", "--since", &since],
            RECENT_FACTS,
        ),
        (
            "`unanswered --older-than 1h`, with none so old,".into(),
            unanswered("1h"),
            0,
        ),
        (
            format!(
                "`unanswered`, finding {} of {} orders",
                amount(orders / 2),
                amount(orders)
            ),
            unanswered("1s"),
            orders / 2,
        ),
    ] {
        let time = |_| {
            let start = Instant::now();
            let found = output(&mut gateway.zone.command(&args))?.lines().count() as u64;
            ensure!(found == lines, "{args:?} gave {found} lines");
            Ok(start.elapsed().as_secs_f64())
        };
        let seconds = median((0..REPEATS).map(time).collect::<Result<Vec<_>>>()?);
        Row::new(
            format!("{work} among {}", amount(10 * step)),
            Unit::Seconds,
            seconds,
        )
        .print(Target::AtMost(1.0));
    }
    Ok(())
}

/// The first fact of each thousand is an order. Every second one is answered, 500 facts later.
async fn load(gateway: &Gateway, numbers: std::ops::Range<u64>) -> Result<()> {
    let facts = Facts::numbered(numbers);
    let batches = facts.batches().enumerate().map(|(number, facts)| {
        let (facts, mut batch) = (facts.iter().collect::<Vec<_>>(), Batch::default());
        for (index, fact) in facts.iter().enumerate() {
            let mut draft = draft(fact);
            match (index, number % 2) {
                (0, _) => draft.predicate = ORDER,
                (500, 0) => {
                    (draft.predicate, draft.causation_id) = ("accepted_by", Some(facts[0].id()))
                }
                _ => {}
            }
            batch.push(&draft);
        }
        gateway.send(batch)
    });
    stream::iter(batches)
        .buffer_unordered(4)
        .try_collect()
        .await
}

/// The rate at which a reader gets from the start of the log to its end.
async fn pass(gateway: &Gateway, predicate: Option<&str>, count: u64) -> Result<f64> {
    let mut request = FetchFactsRequest {
        limit: 10_000,
        filter: predicate
            .map(|it| Filter {
                predicate: vec![it.into()],
                ..Default::default()
            })
            .into(),
        ..Default::default()
    };
    let (start, mut found) = (Instant::now(), 0);
    while request.after < Some(count) {
        let page = gateway.boundary.fetch_facts(request.clone()).await?;
        found += page.view().facts.len() as u64;
        request.after = Some(page.view().end_offset);
    }
    ensure!(
        found == predicate.map_or(count, |_| count / 1000),
        "found {found} facts"
    );
    Ok(count as f64 / start.elapsed().as_secs_f64())
}
