//! Sends a peer an artifact that a fact in its own outbox lists.

use anyhow::Result;
use bsfg_core::fact::Digest;
use bsfg_core::log::stored_fact;
use bsfg_core::route::LogName;
use bsfg_core::zone::state::Moved;

use super::inventory::Held;
use super::read::{Download, Fault};
use super::wire::{Credit, Reply, Request, decode, encode};
use super::{CHUNK_BYTES, heal};
use crate::net::Channel;
use crate::zone::{Refusal, Zone};

/// Chunks start this small and double, so that even a slow, short connection gets some through.
const FIRST_CHUNK_BYTES: usize = 1 << 10;
/// How much is checked between signs of life.
const CHECK_STEP_BYTES: u64 = 16 << 20;

pub async fn serve(zone: Zone, peer: String, mut channel: Channel) -> Result<()> {
    let (request, _): (Request, _) = decode(&channel.rx.recv().await?)?;
    let name = peer.clone();
    let (found, request) = zone
        .blocking(move |zone| (look_up(zone, &name, &request), request))
        .await;
    let refusal = match found? {
        Ok(held) => match send(&zone, &peer, held, &request, &mut channel).await {
            Ok(()) => None,
            Err(error) if matches!(error.downcast_ref(), Some(Fault::Damaged(_))) => {
                Some(Reply::Lost)
            }
            Err(error) => return Err(error),
        },
        Err(refusal) => Some(refusal),
    };
    if let Some(mut refusal) = refusal {
        let digest = Digest(request.digest);
        if matches!(refusal, Reply::Lost)
            && zone.blocking(move |zone| heal::ask(zone, digest)).await
        {
            // The receiver starts over, and so asks again.
            refusal = Reply::NotListed;
        }
        channel.tx.send(encode(&refusal).into()).await?;
    }
    // The receiver closes first, so that no credit of its runs into a closed channel.
    while channel.rx.recv().await.is_ok() {}
    Ok(())
}

/// A peer that may not have an artifact is not told whether it is here.
pub(super) fn look_up(
    zone: &Zone,
    peer: &str,
    request: &Request,
) -> Result<Result<Held, Reply>, Refusal> {
    let (layout, stream, digest) = (zone.layout(), &request.stream, Digest(request.digest));
    let before = request.offset.previous();
    let is_moved = || {
        Moved::of(zone.table.rows(), stream, peer)
            .skips(before)
            .is_some()
    };
    if layout.neighbour(stream, peer).is_none() || is_moved() {
        return Ok(Err(Reply::NotListed));
    }
    // Held first: were the fact trimmed in between, the artifact would pass for lost.
    let held = zone.artifacts.hold(digest);
    let is_listed = layout.log(stream, LogName::Outbox(peer))?.read(|reader| {
        reader.seek(before);
        let item = reader.next_item()?;
        let item = item.filter(|item| item.end().offset == request.offset);
        let fact = item.as_ref().and_then(stored_fact);
        Ok(fact.is_some_and(|fact| fact.artifacts().any(|listed| listed == digest)))
    })?;
    Ok(match held {
        _ if !is_listed => Err(Reply::NotListed),
        Some(held) => Ok(held),
        None => Err(Reply::Lost),
    })
}

async fn send(
    zone: &Zone,
    peer: &str,
    held: Held,
    request: &Request,
    channel: &mut Channel,
) -> Result<()> {
    if request.is_in_doubt {
        check(zone, held.clone(), channel).await?;
    }
    let found = Reply::Found { size: held.size };
    channel.tx.send(encode(&found).into()).await?;
    let mut download = Download::unchecked(zone, held, request.from);
    let (Credit(mut until), mut chunk_bytes) = (request.credit, FIRST_CHUNK_BYTES);
    while !download.is_done() {
        while download.at() >= until {
            (Credit(until), _) = decode(&channel.rx.recv().await?)?;
        }
        let bytes_max = (until - download.at()).min(chunk_bytes as u64) as usize;
        let message;
        (message, download) = zone
            .blocking(move |_| (download.next(&encode(&Reply::Bytes), bytes_max), download))
            .await;
        channel.tx.send(message?.into()).await?;
        zone.links.note_progress(peer);
        zone.counters.trends.note_transfer(&request.stream, peer);
        chunk_bytes = CHUNK_BYTES.min(2 * chunk_bytes);
    }
    Ok(())
}

async fn check(zone: &Zone, held: Held, channel: &mut Channel) -> Result<()> {
    let mut download = Download::checked(zone, held);
    while !download.is_done() {
        channel.tx.send(encode(&Reply::Checking).into()).await?;
        let until = download.at() + CHECK_STEP_BYTES;
        download = zone
            .blocking(move |_| download.skip_to(until).map(|()| download))
            .await?;
    }
    Ok(())
}
