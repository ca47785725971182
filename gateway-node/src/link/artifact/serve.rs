//! Sends a peer an artifact that a fact in its own outbox lists.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use bsfg_core::fact::Digest;
use bsfg_core::zone::siding::{self, SIDINGS_MAX};
use bsfg_net::Channel;
use bsfg_store::artifact::CHUNK_BYTES;
use bsfg_store::artifact::inventory::Pinned;
use bsfg_store::artifact::read::Fault;
use bsfg_zone::{ForPeer, Zone};

use super::wire::{Credit, Reply, Request, decode, encode};

/// Chunks start this small and double, so that even a slow, short connection gets some through.
const FIRST_CHUNK_BYTES: usize = 1 << 10;
/// They shrink again if sending one takes longer than this, since each is a sign of progress.
const CHUNK_TIME_MAX: Duration = Duration::from_secs(1);
/// How much is checked between signs of life.
const CHECK_STEP_BYTES: u64 = 16 << 20;

pub async fn serve(zone: Arc<Zone>, peer: String, mut channel: Channel) -> Result<()> {
    let message = channel.rx.recv().await?;
    let (request, peer): (Request, _) = match decode(&message)? {
        (request, &[slot @ ..SIDINGS_MAX, ..]) => (request, siding::name(&peer, slot).to_string()),
        (request, _) => (request, peer),
    };
    let name = peer.clone();
    let (stream, offset, digest) = (
        request.stream.clone(),
        request.offset,
        Digest(request.digest),
    );
    let found = zone
        .blocking(move |zone| zone.artifact_for_peer(&stream, &name, offset, digest))
        .await;
    let refusal = match found? {
        ForPeer::Found(pinned) => match send(&zone, &peer, pinned, &request, &mut channel).await {
            Ok(()) => None,
            Err(error) if matches!(error.downcast_ref(), Some(Fault::Damaged(_))) => {
                Some(Reply::Lost)
            }
            Err(error) => return Err(error),
        },
        ForPeer::Lost => Some(Reply::Lost),
        ForPeer::NotListed => Some(Reply::NotListed),
    };
    if let Some(mut refusal) = refusal {
        if matches!(refusal, Reply::Lost)
            && zone
                .blocking(move |zone| zone.ask_for_artifact(digest))
                .await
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

async fn send(
    zone: &Zone,
    peer: &str,
    pinned: Pinned,
    request: &Request,
    channel: &mut Channel,
) -> Result<()> {
    if request.is_in_doubt {
        check(zone, pinned.clone(), channel).await?;
    }
    let found = Reply::Found { size: pinned.size };
    channel.tx.send(encode(&found).into()).await?;
    let mut download = zone.download(pinned, request.from);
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
        let began = Instant::now();
        channel.tx.send(message?.into()).await?;
        zone.note_transfer(&request.stream, peer);
        chunk_bytes = match began.elapsed() < CHUNK_TIME_MAX {
            true => CHUNK_BYTES.min(2 * chunk_bytes),
            false => FIRST_CHUNK_BYTES.max(chunk_bytes / 2),
        };
    }
    Ok(())
}

async fn check(zone: &Zone, pinned: Pinned, channel: &mut Channel) -> Result<()> {
    let mut download = zone.checked_download(pinned);
    while !download.is_done() {
        channel.tx.send(encode(&Reply::Checking).into()).await?;
        let until = download.at() + CHECK_STEP_BYTES;
        download = zone
            .blocking(move |_| download.skip_to(until).map(|()| download))
            .await?;
    }
    Ok(())
}
