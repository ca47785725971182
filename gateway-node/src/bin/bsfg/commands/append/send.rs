//! Sends the batches in order. They overlap for as long as each is stored; after trouble, those in
//! flight are seen through one by one.

use std::time::Duration;

use anyhow::Result;
use bsfg_client::{Client, Error, Gateway, Sending};
use futures::StreamExt;
use futures::stream::FuturesOrdered;
use tokio::task::block_in_place;
use tokio::time::sleep;

use super::queue::{Entries, Queue};
use super::report::Report;

/// After so long without a line, the refusals that were being counted are shown.
const LULL: Duration = Duration::from_secs(2);

pub async fn all(
    (gateway, stream): (&Gateway, &str),
    queue: &Queue,
    in_flight: usize,
    report: &mut Report,
) -> Result<()> {
    loop {
        let client = gateway.call(async |client| Ok(client)).await?;
        let unfinished = overlap((&client, stream), queue, in_flight, report).await?;
        if unfinished.is_empty() {
            return Ok(());
        }
        // That connection takes no more numbered batches.
        gateway.forget(&client).await;
        let mut stop = None::<(String, Error)>;
        for (mut sending, entries) in unfinished {
            let error = match stop {
                None => gateway.finish(&mut sending).await.err(),
                Some(_) => None,
            };
            let place =
                block_in_place(|| report.batch(&entries, &sending.results, error.as_ref()))?;
            stop = stop.or(place.zip(error));
        }
        if let Some((place, error)) = stop {
            let advice = match error.code() {
                Some("stream_full" | "storage_failed") => ", and --wait waits here",
                _ => "",
            };
            let stopped =
                format!("stopped at {place} (running the whole input again is safe{advice})");
            return Err(anyhow::Error::from(error).context(stopped));
        }
    }
}

/// Goes on until the input ends, or until a batch is not stored whole. It then gives that one, and
/// those that were in flight behind it.
async fn overlap(
    (client, stream): (&Client, &str),
    queue: &Queue,
    in_flight: usize,
    report: &mut Report,
) -> Result<Vec<(Sending, Entries)>> {
    let (mut calls, mut unfinished) = (FuturesOrdered::new(), Vec::new());
    let (mut last_number, mut has_ended) = (0, false);
    while !(calls.is_empty() && (has_ended || !unfinished.is_empty())) {
        tokio::select! {
            next = queue.take(), if calls.len() < in_flight && !has_ended && unfinished.is_empty() => {
                has_ended = next.is_none();
                calls.extend(next.map(|(batch, entries)| {
                    last_number += u64::from(!batch.is_empty());
                    let (number, mut sending) = ((in_flight > 1).then_some(last_number), Sending::new(batch));
                    async move {
                        if !sending.is_done() {
                            sending.note(client.append(stream, sending.batch(), number).await);
                        }
                        (sending, entries)
                    }
                }));
            }
            Some((sending, entries)) = calls.next() => match sending.is_done() && unfinished.is_empty() {
                true => _ = block_in_place(|| report.batch(&entries, &sending.results, None))?,
                false => unfinished.push((sending, entries)),
            },
            () = sleep(LULL) => report.show_repeats(),
        }
    }
    Ok(unfinished)
}
