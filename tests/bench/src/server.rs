//! What both products can do, and the measurements that one piece of code takes of either.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bsfg_tests::harness::PATIENCE;
use futures::stream::{self, LocalBoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::time::{sleep, timeout};

use crate::facts::{Fact, Facts, Tally};
use crate::setup::Bench;
use crate::table::{amount, median};

pub const PAGE_FACTS: u64 = 1_000;
const ARRIVAL_POLL: Duration = Duration::from_millis(10);

/// A running server, and a connection to it. Dropping it kills the server and removes its data.
pub trait Server: Sized {
    /// Its name and process id.
    fn process(&self) -> (&'static str, u32);

    /// Tells, once the fact is acknowledged, whether it was a duplicate.
    async fn append(&self, fact: &Fact) -> Result<bool>;

    /// Fails unless every fact is acknowledged as new.
    async fn append_batch(&self, facts: Facts) -> Result<()>;

    /// How many facts there are to read.
    async fn count(&self) -> Result<u64>;

    /// Reads the first `count` facts as a new durable consumer, and confirms each page.
    async fn consume(&self, count: u64, read_ahead: bool) -> Result<Tally>;

    /// Facts as they become visible, from the first.
    async fn follow(&self) -> Result<LocalBoxStream<'_, Result<Tally>>>;

    /// `kill -9`, then starts again and connects.
    async fn restart(self) -> Result<Self>;
}

/// Repeats `attempt` until it succeeds.
pub async fn retry<T>(what: &str, mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt().await {
            Err(_) if start.elapsed() < PATIENCE => {
                // A hundredth of the wait keeps both the error and the cost of polling small.
                sleep(start.elapsed() / 100).await;
            }
            result => return result.with_context(|| format!("gave up waiting for {what}")),
        }
    }
}

/// Fails if `work` hangs.
pub async fn patiently<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(PATIENCE, work).await.context("no answer")?
}

pub async fn fill(server: &impl Server, facts: &Facts, in_flight: usize) -> Result<()> {
    stream::iter(facts.batches())
        .map(|batch| patiently(server.append_batch(batch)))
        .buffer_unordered(in_flight)
        .try_collect()
        .await
}

/// Facts a second, in batches.
pub async fn fill_rate(
    bench: &Bench,
    server: &impl Server,
    facts: &Facts,
    in_flight: usize,
) -> Result<f64> {
    let what = format!("append {} in batches", amount(facts.count()));
    let watch = bench.time(&what, &[server.process()])?;
    fill(server, facts, in_flight).await?;
    Ok(facts.count() as f64 / watch.stop()?)
}

pub async fn append_new(server: &impl Server, fact: &Fact) -> Result<()> {
    let duplicate = patiently(server.append(fact)).await?;
    ensure!(!duplicate, "a new fact was taken for a duplicate");
    Ok(())
}

/// Facts a second, fetched and confirmed. Fails unless the server holds just what was `sent`.
pub async fn consume_rate(
    bench: &Bench,
    server: &impl Server,
    sent: Tally,
    read_ahead: bool,
) -> Result<f64> {
    let count = server.count().await?;
    ensure!(count == sent.count, "sent {}, found {count}", sent.count);
    let what = format!("fetch and confirm {}", amount(count));
    let watch = bench.time(&what, &[server.process()])?;
    let found = server.consume(count, read_ahead).await?;
    let seconds = watch.stop()?;
    found.must_be(sent)?;
    Ok(count as f64 / seconds)
}

/// Reads everything back, and fails unless it is just what was `sent`.
pub async fn check(bench: &Bench, server: &impl Server, sent: Tally) -> Result<()> {
    consume_rate(bench, server, sent, true).await.map(drop)
}

/// Waits until `server` holds `count` facts, for as long as more keep coming.
pub async fn arrival(server: &impl Server, count: u64) -> Result<()> {
    reach(count, async || server.count().await).await
}

/// Waits until `counter` gives `count`, for as long as it keeps rising.
pub async fn reach(count: u64, mut counter: impl AsyncFnMut() -> Result<u64>) -> Result<()> {
    let (mut seen, mut progress) = (0, Instant::now());
    loop {
        let now = counter().await?;
        if now >= count {
            return Ok(());
        }
        if now > seen {
            (seen, progress) = (now, Instant::now());
        }
        ensure!(progress.elapsed() < PATIENCE, "stuck at {seen} of {count}");
        sleep(ARRIVAL_POLL).await;
    }
}

/// With asynchronous writes, NATS would lose acknowledged facts to a kill that came sooner.
pub const SETTLE: std::time::Duration = std::time::Duration::from_secs(1);

/// The median seconds from `kill -9` until a new fact is acknowledged. `sent` gains those facts.
pub async fn restart_time<S: Server>(
    bench: &Bench,
    mut server: S,
    times: usize,
    sent: &mut Tally,
) -> Result<(S, f64)> {
    /// Far above the numbers of the load.
    const FIRST_NUMBER: u64 = 1 << 40;
    let mut seconds = Vec::new();
    for _ in 0..times {
        let fact = Fact::numbered(FIRST_NUMBER + sent.count);
        let mut watch = bench.time(&format!("restart at {}", amount(sent.count)), &[])?;
        server = server.restart().await?;
        retry("the first answer", async || server.append(&fact).await).await?;
        watch.include(server.process());
        seconds.push(watch.stop()?);
        *sent += fact.tally();
        tokio::time::sleep(SETTLE).await;
    }
    let remembered = server.append(&Fact::numbered(0)).await?;
    ensure!(remembered, "the oldest id was forgotten in a restart");
    Ok((server, median(seconds)))
}
