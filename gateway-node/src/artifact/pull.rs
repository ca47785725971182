//! Gets the artifacts of a pulled fact from its source, before the fact is committed.

use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bsfg_core::Offset;
use bsfg_core::fact::{Digest, Fact};
use bsfg_core::peer::message::{self, Body, Message};
use bsfg_core::peer::page::{Entries, Entry};
use bytes::Bytes;
use tokio::time::{sleep, timeout};

use super::draft::Draft;
use super::inventory::Held;
use super::wire::{Credit, Reply, Request, decode, encode};
use super::{Claims, SEGMENT_BYTES};
use crate::link::Route;
use crate::net::{Channel, Connection, Purpose, Receiver};
use crate::zone::{Refusal, Zone};

/// How far the source may be ahead of what is durable here. With the one segment that a restart
/// does not trust, it bounds what is sent twice.
const WINDOW_BYTES: u64 = 2 * SEGMENT_BYTES;
const SILENCE_MAX: Duration = Duration::from_secs(60);
/// How soon to look again for room, or for storage that works.
const WAIT: Duration = Duration::from_secs(2);
/// How soon to look again whether an earlier connection has finished its last write.
const HANDOVER_WAIT: Duration = Duration::from_millis(50);

/// Shows as an alert for as long as it exists.
pub(super) struct Waiting(Route);

impl Waiting {
    fn explain(&self, why: &Refusal) {
        let mut inventory = self.0.zone.artifacts.inventory.lock();
        inventory.waiting.insert(self.key(), why.to_string());
    }

    fn key(&self) -> (String, String) {
        (self.0.stream.clone(), self.0.peer.clone())
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        let mut inventory = self.0.zone.artifacts.inventory.lock();
        inventory.waiting.remove(&self.key());
    }
}

enum Outcome {
    Stored(Held),
    Lost,
    /// What came does not match the digest, and has been thrown away.
    Mismatch,
    Busy,
}

/// Gets what the first uncommitted fact of `page`, a peer message, lacks, or waits a while for
/// room. The page is then handled again with `claims`.
pub async fn pull(
    route: &Route,
    connection: Option<&Connection>,
    page: &[u8],
    claims: &mut Claims,
) -> Result<()> {
    let wanted = std::mem::take(&mut claims.wanted);
    // Earlier facts are committed. Holding on to their artifacts could keep this one's out.
    claims.held.retain(|digest, _| wanted.contains(digest));
    for digest in wanted {
        if claims.lost.contains(&digest) {
            continue;
        }
        let is_claimed = claims.held.contains_key(&digest);
        let is_here = move |zone: &Zone| match is_claimed {
            true => Ok(zone.artifacts.hold(digest).is_some()),
            false => zone.artifacts.has_sound(digest),
        };
        match route.zone.blocking(is_here).await {
            Ok(true) => continue,
            Ok(false) => {}
            Err(refusal) => {
                wait(route, claims, &refusal).await;
                break;
            }
        }
        // A device has no artifacts to give.
        let Some(connection) = connection else {
            claims.lost.insert(digest);
            continue;
        };
        let mut transfer = Transfer {
            route,
            connection,
            offset: last_listing(page, digest).context("the page does not list the artifact")?,
            digest,
            waiting: &mut claims.waiting,
        };
        let outcome = match transfer.run(false).await {
            Ok(Outcome::Mismatch) => transfer.run(true).await,
            outcome => outcome,
        };
        match outcome.map_err(anyhow::Error::downcast::<Refusal>) {
            Ok(Outcome::Stored(held)) => _ = claims.held.insert(digest, held),
            Ok(Outcome::Lost | Outcome::Mismatch) => {
                tracing::warn!(peer = ?route.peer, %digest, "an artifact cannot be had");
                claims.waiting = None;
                claims.lost.insert(digest);
            }
            Ok(Outcome::Busy) => sleep(HANDOVER_WAIT).await,
            Err(Ok(refusal)) => {
                wait(route, claims, &refusal).await;
                break;
            }
            Err(Err(error)) => return Err(error),
        }
    }
    Ok(())
}

async fn wait(route: &Route, claims: &mut Claims, why: &Refusal) {
    let waiting = claims.waiting.get_or_insert_with(|| Waiting(route.clone()));
    waiting.explain(why);
    sleep(WAIT).await;
}

/// The offset of the fact that its source will keep longest, of those in `page` that list `digest`.
fn last_listing(page: &[u8], digest: Digest) -> Option<Offset> {
    let (Message { body, .. }, entries) = Message::decode(page).ok()?;
    let Body::Reply(
        message::Reply::Page { mut after, .. } | message::Reply::Replayed { mut after },
    ) = body
    else {
        return None;
    };
    let lists = |fact: Fact<'_>| fact.artifacts().any(|listed| listed == digest);
    let mut last = None;
    for entry in Entries::<Entry<'_>>::new(entries).flatten() {
        after = entry.last(after);
        if matches!(entry, Entry::Fact { fact, .. } if Fact::decode_stored(fact).is_ok_and(lists)) {
            last = Some(after);
        }
    }
    last
}

struct Transfer<'a> {
    route: &'a Route,
    connection: &'a Connection,
    offset: Offset,
    digest: Digest,
    waiting: &'a mut Option<Waiting>,
}

impl Transfer<'_> {
    /// An error that is a [`Refusal`] is this zone's own trouble; any other is the link's.
    async fn run(&mut self, is_in_doubt: bool) -> Result<Outcome> {
        let (zone, route, digest) = (&self.route.zone, self.route.clone(), self.digest);
        let open = move |zone: &Zone| Draft::pull(zone, (&route.stream, &route.peer), digest);
        let Some(mut draft) = zone.blocking(open).await? else {
            return Ok(Outcome::Busy);
        };
        // Bytes that there was no room for last time are not asked for until there is.
        let mut granted = match self.waiting {
            Some(_) => draft.size(),
            None => credit(&draft),
        };
        let request = Request {
            stream: self.route.stream.parse().map_err(anyhow::Error::msg)?,
            offset: self.offset,
            digest: digest.0,
            from: draft.size(),
            credit: Credit(granted),
            is_in_doubt,
        };
        let Channel { mut tx, mut rx } = self.connection.open(Purpose::Artifact).await?;
        tx.send(encode(&request).into()).await?;
        let size = match reply(&mut rx).await? {
            (Reply::Found { size }, _) => size,
            (other, _) => return self.give_up(draft, other).await,
        };
        let reserved;
        (reserved, draft) = zone.blocking(move |_| (draft.reserve(size), draft)).await;
        match reserved {
            Err(refusal) if refusal.code() == "too_large" => {
                self.report_too_large().await;
                return self.give_up(draft, Reply::Lost).await;
            }
            reserved => reserved?,
        }
        *self.waiting = None;
        if let from @ 1.. = draft.size() {
            tracing::info!(%digest, size, from, "resuming an artifact");
        }

        while draft.size() < size {
            if granted < size.min(credit(&draft)) {
                granted = credit(&draft);
                tx.send(encode(&Credit(granted)).into()).await?;
            }
            let bytes = match reply(&mut rx).await? {
                (Reply::Bytes, bytes) => bytes,
                (other, _) => return self.give_up(draft, other).await,
            };
            let is_due = !bytes.is_empty() && bytes.len() as u64 <= size - draft.size();
            ensure!(is_due, "the peer sent bytes that were not asked for");
            let write = move |_: &Zone| draft.write(&bytes).map(|()| draft);
            draft = zone.blocking(write).await?;
            zone.links.note_progress(&self.route.peer);
        }
        drop((tx, rx));
        Ok(zone.blocking(move |_| finish(draft, digest)).await?)
    }

    async fn give_up(&self, draft: Draft, reply: Reply) -> Result<Outcome> {
        // Starting the link over shows what has become of a fact that is no longer listed.
        let Reply::Lost = reply else {
            bail!("asked for {}, the peer answered {reply:?}", self.digest);
        };
        self.route.zone.blocking(|_| draft.discard()).await;
        Ok(Outcome::Lost)
    }

    async fn report_too_large(&self) {
        let Route { zone, stream, peer } = self.route.clone();
        let what = format!(
            "facts from {peer:?} were quarantined, since their artifacts exceed max_bytes under [artifacts]"
        );
        zone.blocking(move |zone| zone.report("artifact_too_large", &stream, Some(&peer), what))
            .await;
    }
}

fn credit(draft: &Draft) -> u64 {
    draft.size() / SEGMENT_BYTES * SEGMENT_BYTES + WINDOW_BYTES
}

fn finish(mut draft: Draft, digest: Digest) -> Result<Outcome, Refusal> {
    let outcome = if draft.digest() == digest {
        Outcome::Stored(draft.commit(None)?)
    } else {
        Outcome::Mismatch
    };
    draft.discard();
    Ok(outcome)
}

/// The next reply that says anything, and the bytes after it. A slow source is not a silent one.
async fn reply(rx: &mut Receiver) -> Result<(Reply, Bytes)> {
    let progress = rx.progress();
    loop {
        let heard = progress.load(Ordering::Relaxed);
        let Ok(message) = timeout(SILENCE_MAX, rx.recv()).await else {
            let is_heard = progress.load(Ordering::Relaxed) > heard;
            ensure!(is_heard, "the peer has stopped sending an artifact");
            continue;
        };
        let message = message?;
        match decode(&message)? {
            (Reply::Checking, _) => {}
            (reply, rest) => return Ok((reply, message.slice_ref(rest))),
        }
    }
}
