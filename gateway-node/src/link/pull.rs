//! Pulls one stream from one peer.

use std::io;
use std::pin::pin;
use std::sync::Arc;

use anyhow::{Result, bail};
use bsfg_core::peer::{Handled, PullOptions, Puller, REPLAY_VERSION};
use bytes::Bytes;

use super::{Incoming, Outgoing, Route};
use crate::artifact::{self, Claims};
use crate::net::Connection;
use crate::zone::{Lane, StreamHost};

/// Holds any request.
const REQUEST_BYTES_MAX: usize = 1100;

/// Moves to a blocking thread for each step, lane and all, so that steps never overlap.
struct Pulling {
    route: Arc<Route>,
    puller: Puller,
    _lane: Lane,
}

/// Pulls until the channel or the peer fails. Artifacts come over `connection`; a device has none.
pub async fn pull(
    route: Route,
    options: PullOptions,
    connection: Option<&Connection>,
    mut tx: impl Outgoing,
    mut rx: impl Incoming,
) -> Result<()> {
    let (route, zone) = (Arc::new(route.clone()), route.zone);
    let lane = zone
        .links
        .take(&route.stream, &route.peer, bsfg_core::zone::Role::Receiver)
        .await;
    let interrupted = lane.interrupted.clone();
    let mut pulling = Pulling {
        route: route.clone(),
        puller: Puller::new(PullOptions {
            can_replay: connection.is_some_and(|connection| connection.version() >= REPLAY_VERSION),
            ..options
        }),
        _lane: lane,
    };
    let (mut verdicts, mut progress) = (zone.links.verdicts.subscribe(), rx.progress());
    // A page that waits for artifacts, and what is known of those so far.
    let mut waiting: Option<(Bytes, Claims)> = None;
    let mut early = None;
    let work = async {
        loop {
            while let Some(request) = pulling.next_request()? {
                tx.send(request).await?;
            }
            pulling.show();
            let (reply, claims) = match waiting.take() {
                Some((page, mut claims)) => {
                    artifact::pull(&route, connection, &page, &mut claims).await?;
                    (page, claims)
                }
                None => tokio::select! {
                    biased;
                    reply = next(&mut early, &mut rx) => (reply?, Claims::default()),
                    _ = verdicts.changed() => {
                        pulling.puller.retell();
                        continue;
                    }
                    () = route.sleep_until(Some(pulling.puller.due_ms())) => {
                        if std::mem::replace(&mut progress, rx.progress()) != progress {
                            pulling.puller.heard(route.now_ms());
                        }
                        continue;
                    }
                },
            };
            progress = rx.progress();
            let (handled, page) = (reply.clone(), reply);
            let mut step =
                pin!(zone.blocking(move |_| (pulling.handle(&handled, claims), pulling)));
            let unfinished;
            // The next page is put together while this one is committed.
            (unfinished, pulling) = loop {
                tokio::select! {
                    biased;
                    outcome = &mut step => break outcome,
                    reply = rx.recv(), if early.is_none() => early = Some(reply),
                }
            };
            waiting = unfinished?.map(|claims| (page, claims));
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

impl Pulling {
    fn next_request(&mut self) -> Result<Option<Bytes>> {
        let Route { zone, stream, peer } = &*self.route;
        let (layout, mut out) = (zone.layout(), [0; REQUEST_BYTES_MAX]);
        let host = StreamHost::new(zone, &layout, layout.stream(stream)?);
        let request = self
            .puller
            .poll(&host, (stream, peer), self.route.now_ms(), &mut out);
        Ok(request.map(|bytes| Bytes::copy_from_slice(&out[..bytes])))
    }

    /// Takes a reply. If that is a page which needs artifacts first, the claims come back.
    fn handle(&mut self, reply: &[u8], claims: Claims) -> Result<Option<Claims>> {
        let Route { zone, stream, peer } = &*self.route;
        let before = self.puller.offset();
        let (handled, claims) = zone.on_stream(stream, |host| {
            host.layout
                .neighbour(stream, peer)
                .ok_or_else(|| self.route.forbidden())?;
            host.claims = claims;
            let routes = host.routes();
            let handled = self
                .puller
                .handle(host, (&routes, peer), self.route.now_ms(), reply);
            Ok((handled, std::mem::take(&mut host.claims)))
        })?;
        // A slow commit is not the source's silence.
        self.puller.heard(self.route.now_ms());
        if self.puller.offset() > before {
            zone.links.note_progress(peer);
        }
        Ok((handled? == Handled::AwaitingArtifacts).then_some(claims))
    }

    fn show(&self) {
        let Route { zone, stream, peer } = &*self.route;
        zone.links.set_pull(
            peer,
            stream,
            Some((self.puller.state(), self.puller.offset())),
        );
    }
}

impl Drop for Pulling {
    fn drop(&mut self) {
        self.route
            .zone
            .links
            .set_pull(&self.route.peer, &self.route.stream, None);
    }
}
