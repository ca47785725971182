//! Finds each product's best way of doing a row's work, by trying them all on a smaller load.

use anyhow::{Context, Result};
use tokio::sync::OnceCell;

use crate::facts::Facts;
use crate::gateway::{Gateway, Http};
use crate::nats::{Nats, Syncing, Writing};
use crate::server::{Server, consume_rate, fill, fill_rate};
use crate::setup::Bench;

const TRIAL_FACTS: u64 = 100_000;
const FINALISTS: usize = 3;
/// Both products get the same choice.
const BATCHES_IN_FLIGHT: [usize; 2] = [1, 4];

/// What several rows need, found once.
#[derive(Default)]
pub struct Modes {
    in_flight: OnceCell<usize>,
    nats_writing: OnceCell<(Writing, usize)>,
}

/// The mode whose `trial` gives the highest rate.
pub async fn best<M: Copy>(
    bench: &Bench,
    modes: impl IntoIterator<Item = M>,
    name: impl Fn(M) -> String,
    mut trial: impl AsyncFnMut(M) -> Result<f64>,
) -> Result<M> {
    let mut rates: Vec<_> = modes.into_iter().map(|mode| (mode, 0.0)).collect();
    // Noise only ever slows a trial, so the leaders run again and keep their better rate.
    for entrants in [rates.len(), FINALISTS] {
        for (mode, best) in rates.iter_mut().take(entrants) {
            let what = format!("trial of {}", name(*mode));
            let rate = trial(*mode).await.context(what.clone())?;
            bench.note_rate(&what, rate);
            *best = rate.max(*best);
        }
        rates.sort_by(|a, b| b.1.total_cmp(&a.1));
    }
    Ok(rates[0].0)
}

pub fn trial_facts(bench: &Bench) -> Facts {
    Facts::numbered(0..bench.scaled(TRIAL_FACTS))
}

/// How many batches to keep in flight to BSFG.
pub async fn in_flight(bench: &Bench) -> Result<usize> {
    let find = async || {
        let facts = trial_facts(bench);
        let name = |in_flight| format!("BSFG, {in_flight} in flight");
        best(bench, BATCHES_IN_FLIGHT, name, async |in_flight| {
            fill_rate(bench, &Gateway::alone(bench).await?, &facts, in_flight).await
        })
        .await
    };
    bench.modes.in_flight.get_or_try_init(find).await.copied()
}

/// The HTTP over which BSFG's `trial` gives the highest rate.
pub async fn http(bench: &Bench, trial: impl AsyncFnMut(Http) -> Result<f64>) -> Result<Http> {
    let name = |http: Http| format!("BSFG, {}", http.name());
    best(bench, Http::ALL, name, trial).await
}

/// How to send batches to NATS with syncing off, and how many to keep in flight.
pub async fn nats_writing(bench: &Bench) -> Result<(Writing, usize)> {
    let find = async || {
        let facts = trial_facts(bench);
        let modes = Writing::ALL.map(|writing| BATCHES_IN_FLIGHT.map(|count| (writing, count)));
        let name = |(writing, in_flight)| format!("NATS, {writing}, {in_flight} in flight");
        let trial = async |(writing, in_flight)| {
            let nats = Nats::alone(bench, Syncing::Off, writing).await?;
            fill_rate(bench, &nats, &facts, in_flight).await
        };
        best(bench, modes.into_iter().flatten(), name, trial).await
    };
    let found = bench.modes.nats_writing.get_or_try_init(find);
    found.await.copied()
}

/// Whether the product that `start` starts is faster when read ahead.
pub async fn read_ahead<S: Server>(
    bench: &Bench,
    start: impl AsyncFn() -> Result<S>,
) -> Result<bool> {
    let facts = trial_facts(bench);
    let name = |read_ahead| format!("reading ahead: {read_ahead}");
    best(bench, [false, true], name, async |read_ahead| {
        let server = start().await?;
        fill(&server, &facts, 1).await?;
        consume_rate(bench, &server, facts.tally(), read_ahead).await
    })
    .await
}
