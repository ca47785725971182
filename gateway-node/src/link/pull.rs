//! Pulls one stream from one peer.

use std::io;
use std::pin::pin;

use anyhow::{Result, bail};
use bsfg_core::peer::{HOLD_VERSION, PullOptions, REPLAY_VERSION};
use bsfg_net::Connection;
use bsfg_store::artifact::Claims;
use bsfg_zone::{Groundwork, PeerStream, Pulling};
use bytes::Bytes;

use super::{Incoming, Outgoing, artifact};

/// Pulls until the channel or the peer fails. Artifacts come over `connection`; a device has none.
pub async fn pull(
    link: PeerStream,
    options: PullOptions,
    connection: Option<&Connection>,
    mut tx: impl Outgoing,
    mut rx: impl Incoming,
) -> Result<()> {
    let speaks = |version| connection.is_some_and(|connection| connection.version() >= version);
    let mut pulling = Pulling::start(
        link.clone(),
        PullOptions {
            can_replay: speaks(REPLAY_VERSION),
            can_hold: speaks(HOLD_VERSION),
            ..options
        },
    )
    .await;
    let (interrupted, mut progress) = (pulling.interrupted(), rx.progress());
    // A page that waits for artifacts, and what is known of those so far.
    let mut waiting: Option<(Bytes, Claims)> = None;
    let (mut early, mut alert) = (None, None);
    let work = async {
        loop {
            while let Some(request) = pulling.next_request()? {
                tx.send(request).await?;
            }
            pulling.show();
            let (reply, claims) = match waiting.take() {
                Some((page, mut claims)) => {
                    // Boxed, so that an idle link has no room for a transfer.
                    Box::pin(artifact::pull(
                        &link,
                        connection,
                        &page,
                        &mut claims,
                        &mut alert,
                    ))
                    .await?;
                    (page, claims)
                }
                None => tokio::select! {
                    biased;
                    reply = next(&mut early, &mut rx) => (reply?, Claims::default()),
                    _ = pulling.changes.changed() => {
                        pulling.puller.retell();
                        continue;
                    }
                    () = link.sleep_until(pulling.puller.store_due_ms()) => {
                        let stored;
                        (stored, pulling) = pulling.store().await;
                        stored?;
                        continue;
                    }
                    () = link.sleep_until(Some(pulling.puller.due_ms())) => {
                        if std::mem::replace(&mut progress, rx.progress()) != progress {
                            pulling.puller.heard(link.now_ms());
                        }
                        continue;
                    }
                },
            };
            progress = rx.progress();
            let page = reply.clone();
            let mut step = pin!(pulling.handle(reply, claims));
            let unfinished;
            let mut groundwork = Groundwork::default();
            // The next page is put together while this one is committed.
            (unfinished, pulling) = loop {
                tokio::select! {
                    biased;
                    outcome = &mut step => break outcome,
                    reply = rx.recv(), if early.is_none() => {
                        if let Ok(page) = early.insert(reply) {
                            groundwork = link.zone.look_ahead(&link.stream, page);
                        }
                    }
                }
            };
            pulling.groundwork = groundwork;
            waiting = unfinished?.map(|claims| (page, claims));
            alert.take_if(|_| waiting.is_none());
        }
    };
    match interrupted.run_until_cancelled(work).await {
        Some(outcome) => outcome,
        None => bail!("a newer connection has taken over"),
    }
}

async fn next(early: &mut Option<io::Result<Bytes>>, rx: &mut impl Incoming) -> io::Result<Bytes> {
    match early.take() {
        Some(reply) => reply,
        None => rx.recv().await,
    }
}
