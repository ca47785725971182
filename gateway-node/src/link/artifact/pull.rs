//! Gets the artifacts of a pulled fact from its source, before the fact is committed.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use bsfg_base::{AlertCode, Code, Refusal};
use bsfg_core::Offset;
use bsfg_core::fact::{Digest, Fact};
use bsfg_core::peer::HOLD_VERSION;
use bsfg_core::peer::message::{self, Body, Message};
use bsfg_core::peer::page::{Entries, Entry};
use bsfg_core::zone::siding;
use bsfg_net::{Channel, Connection, Purpose};
use bsfg_store::artifact::inventory::Pinned;
use bsfg_store::artifact::{Claims, SEGMENT_BYTES};
use bsfg_zone::{PeerStream, Upload, Zone};
use tokio::time::sleep;

use super::arrived::{Arrived, reply};
use super::wire::{Credit, Reply, Request, encode};

/// How far the source may be ahead of what is durable here. With the one segment that a restart
/// does not trust, it bounds what is sent twice.
const WINDOW_BYTES: u64 = 2 * SEGMENT_BYTES;
/// How soon to look again for room, or for storage that works.
const WAIT: Duration = Duration::from_secs(2);
/// How soon to look again whether an earlier connection has finished its last write.
const HANDOVER_WAIT: Duration = Duration::from_millis(50);

/// The alert that a pull waits for room or for storage. Dropping it clears the alert.
pub struct Waiting(PeerStream);

impl Waiting {
    fn set(&self, why: Option<&Refusal>) {
        let PeerStream { zone, stream, peer } = &self.0;
        zone.set_artifact_wait(stream, peer, why);
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.set(None);
    }
}

enum Outcome {
    Artifact(Pinned),
    Lost,
    /// What came does not match the digest, and has been thrown away.
    Mismatch,
    Busy,
}

/// Gets what the first uncommitted fact of `page`, a peer message, lacks, or waits a while for
/// room. The page is then handled again with `claims`.
pub async fn pull(
    link: &PeerStream,
    connection: Option<&Connection>,
    page: &[u8],
    claims: &mut Claims,
    waiting: &mut Option<Waiting>,
) -> Result<()> {
    let wanted = std::mem::take(&mut claims.wanted);
    // Earlier facts are committed. Holding on to their artifacts could keep this one's out.
    claims.pinned.retain(|digest, _| wanted.contains(digest));
    for digest in wanted {
        if claims.lost.contains(&digest) {
            continue;
        }
        let is_claimed = claims.pinned.contains_key(&digest);
        let is_here = move |zone: &Zone| match is_claimed {
            true => Ok(zone.pin_artifact(digest).is_some()),
            false => zone.has_sound_artifact(digest),
        };
        match link.zone.blocking(is_here).await {
            Ok(true) => continue,
            Ok(false) => {}
            Err(refusal) => {
                wait(link, waiting, &refusal).await;
                break;
            }
        }
        // A device has no artifacts to give.
        let Some(connection) = connection else {
            claims.lost.insert(digest);
            continue;
        };
        let mut transfer = Transfer {
            link,
            connection,
            offset: last_listing(page, digest).context("the page does not list the artifact")?,
            digest,
            waiting,
        };
        let outcome = match transfer.run(false).await {
            Ok(Outcome::Mismatch) => transfer.run(true).await,
            outcome => outcome,
        };
        match outcome.map_err(anyhow::Error::downcast::<Refusal>) {
            Ok(Outcome::Artifact(pinned)) => _ = claims.pinned.insert(digest, pinned),
            Ok(Outcome::Lost | Outcome::Mismatch) => {
                tracing::warn!(peer = ?link.peer, %digest, "an artifact cannot be had");
                *waiting = None;
                claims.lost.insert(digest);
            }
            Ok(Outcome::Busy) => sleep(HANDOVER_WAIT).await,
            Err(Ok(refusal)) if makes_way(link, connection, page, &refusal) => {
                claims.has_no_room = true;
                break;
            }
            Err(Ok(refusal)) => {
                wait(link, waiting, &refusal).await;
                break;
            }
            Err(Err(error)) => return Err(error),
        }
    }
    Ok(())
}

/// Whether the source is to set the fact's flow aside, where it will wait for room by itself.
fn makes_way(link: &PeerStream, connection: &Connection, page: &[u8], why: &Refusal) -> bool {
    let body = Message::decode(page).map(|(message, _)| message.body);
    matches!(body, Ok(Body::Reply(message::Reply::Page { .. })))
        && why.code() != Code::StorageFailed
        && connection.version() >= HOLD_VERSION
        && siding::split(&link.peer).1.is_none()
}

async fn wait(link: &PeerStream, waiting: &mut Option<Waiting>, why: &Refusal) {
    let waiting = waiting.get_or_insert_with(|| Waiting(link.clone()));
    waiting.set(Some(why));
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
        if entry
            .fact()
            .is_some_and(|fact| Fact::decode_stored(fact).is_ok_and(lists))
        {
            last = Some(after);
        }
    }
    last
}

struct Transfer<'a> {
    link: &'a PeerStream,
    connection: &'a Connection,
    offset: Offset,
    digest: Digest,
    waiting: &'a mut Option<Waiting>,
}

impl Transfer<'_> {
    /// An error that is a [`Refusal`] is this zone's own trouble; any other is the link's.
    async fn run(&mut self, is_in_doubt: bool) -> Result<Outcome> {
        let (zone, link, digest) = (&self.link.zone, self.link.clone(), self.digest);
        let open = move |zone: &Zone| Upload::pull(zone, (&link.stream, &link.peer), digest);
        let Some(mut upload) = zone.blocking(open).await? else {
            return Ok(Outcome::Busy);
        };
        // While the quota is full, grant no credit.
        let mut granted = match self.waiting {
            Some(_) => upload.size(),
            None => credit(&upload),
        };
        let request = Request {
            stream: self.link.stream.parse().map_err(anyhow::Error::msg)?,
            offset: self.offset,
            digest: digest.0,
            from: upload.size(),
            credit: Credit(granted),
            is_in_doubt,
        };
        let Channel { mut tx, mut rx } = self.connection.open(Purpose::Artifact).await?;
        let slot = siding::split(&self.link.peer).1;
        tx.send(
            [encode(&request), slot.into_iter().collect()]
                .concat()
                .into(),
        )
        .await?;
        let size = match reply(&mut rx).await? {
            (Reply::Found { size }, _) => size,
            (other, _) => return self.give_up(upload, other).await,
        };
        let reserved;
        (reserved, upload) = zone.blocking(move |_| (upload.reserve(size), upload)).await;
        match reserved {
            Err(refusal) if refusal.code() == Code::TooLarge => {
                self.report_too_large().await;
                return self.give_up(upload, Reply::Lost).await;
            }
            reserved => reserved?,
        }
        *self.waiting = None;
        if let from @ 1.. = upload.size() {
            tracing::info!(%digest, size, from, "resuming an artifact");
        }

        let mut arrived = Arrived::new(rx, size - upload.size());
        while upload.size() < size {
            if granted < size.min(credit(&upload)) {
                granted = credit(&upload);
                tx.send(encode(&Credit(granted)).into()).await?;
            }
            let chunks = match arrived.take().await? {
                Ok(chunks) => chunks,
                Err(refusal) => return self.give_up(upload, refusal).await,
            };
            let write = zone.blocking(move |_| {
                let chunks: Vec<_> = chunks.iter().map(|chunk| &**chunk).collect();
                upload.write_all(&chunks).map(|()| upload)
            });
            upload = arrived.gather_during(write).await?;
            zone.note_progress(&self.link.peer);
        }
        drop((tx, arrived));
        Ok(zone.blocking(move |_| finish(upload, digest)).await?)
    }

    async fn give_up(&self, upload: Upload, reply: Reply) -> Result<Outcome> {
        // Starting the link over shows what has become of a fact that is no longer listed.
        let Reply::Lost = reply else {
            bail!("asked for {}, the peer answered {reply:?}", self.digest);
        };
        self.link.zone.blocking(|_| upload.discard()).await;
        Ok(Outcome::Lost)
    }

    async fn report_too_large(&self) {
        let PeerStream { zone, stream, peer } = self.link.clone();
        let peer = siding::peer_of(&peer).to_owned();
        let what = format!(
            "facts from {peer:?} were quarantined, since their artifacts exceed max_bytes under [artifacts]"
        );
        zone.blocking(move |zone| {
            zone.report(AlertCode::ArtifactTooLarge, &stream, Some(&peer), what)
        })
        .await;
    }
}

fn credit(upload: &Upload) -> u64 {
    upload.size() / SEGMENT_BYTES * SEGMENT_BYTES + WINDOW_BYTES
}

fn finish(mut upload: Upload, digest: Digest) -> Result<Outcome, Refusal> {
    let outcome = if upload.digest() == digest {
        Outcome::Artifact(upload.commit(None)?)
    } else {
        Outcome::Mismatch
    };
    upload.discard();
    Ok(outcome)
}
