//! Serves one outbox to its peer.

use std::sync::{Arc, Weak};

use anyhow::{Result, bail};
use bsfg_core::peer::Server;
use bsfg_core::route::LogName;
use bytes::Bytes;

use super::{Incoming, Outgoing, Route};
use crate::store::scratch::PAGES;
use crate::zone::{Lane, Refusal, SharedLog};

/// Moves to a blocking thread for each step, lane and all, so that steps never overlap.
struct Serving {
    route: Arc<Route>,
    server: Server,
    message_bytes_max: usize,
    _lane: Lane,
}

/// Answers requests, in messages of at most `message_bytes_max`, until the channel or the peer
/// fails. The peer then opens another.
pub async fn serve(
    route: Route,
    message_bytes_max: usize,
    mut tx: impl Outgoing,
    mut rx: impl Incoming,
) -> Result<()> {
    let (route, zone) = (Arc::new(route.clone()), route.zone);
    let layout = zone.layout();
    layout
        .neighbour(&route.stream, &route.peer)
        .ok_or_else(|| route.forbidden())?;
    let log = layout.log(&route.stream, LogName::Outbox(&route.peer))?;
    // A log that is removed must close, which also ends the watch.
    let (mut views, log) = (log.watch(), Arc::downgrade(log));
    drop(layout);
    let lane = zone
        .links
        .take(&route.stream, &route.peer, bsfg_core::zone::Role::Source)
        .await;
    let interrupted = lane.interrupted.clone();
    let mut serving = Serving {
        route: route.clone(),
        server: Server::default(),
        message_bytes_max: message_bytes_max.min(PAGES.bytes),
        _lane: lane,
    };
    let work = async {
        loop {
            let due_ms = serving
                .server
                .due_ms(views.borrow_and_update().head().offset);
            // A page that is due goes first: a confirmation would hold it up for a sync.
            let request = if due_ms.is_some_and(|due_ms| due_ms <= route.now_ms()) {
                None
            } else {
                tokio::select! {
                    request = rx.recv() => Some(request?),
                    changed = views.changed(), if due_ms.is_some() => {
                        changed?;
                        continue;
                    }
                    () = route.sleep_until(due_ms) => None,
                }
            };
            if request.is_none()
                && let Some(page) = serving.page_of_news(&log)
            {
                tx.send(page).await?;
                continue;
            }
            let reply;
            (reply, serving) = zone
                .blocking(move |_| (serving.step(request), serving))
                .await;
            if let Some(reply) = reply? {
                tx.send(reply).await?;
            }
        }
    };
    match interrupted.run_until_cancelled(work).await {
        Some(outcome) => outcome,
        None => bail!("the cursor was rewound, or the peer has opened another channel"),
    }
}

impl Serving {
    /// The page that is due, if it can be had without blocking.
    fn page_of_news(&mut self, log: &Weak<SharedLog>) -> Option<Bytes> {
        let Route { zone, stream, peer } = &*self.route;
        let news = log.upgrade()?.news(self.server.served())?;
        let mut out = PAGES.take();
        let out = &mut out[..self.message_bytes_max];
        let bytes = zone.on_news(stream, &news, |host| {
            let link = (&**stream, host.layout.neighbour(stream, peer)?);
            self.server.poll(host, link, self.route.now_ms(), out)
        })??;
        Some(Bytes::copy_from_slice(&out[..bytes]))
    }

    /// Takes a request, or else reads the page that is due.
    fn step(&mut self, request: Option<Bytes>) -> Result<Option<Bytes>> {
        let Route { zone, stream, peer } = &*self.route;
        let (now_ms, confirmed) = (self.route.now_ms(), self.server.confirmed());
        let mut out = PAGES.take();
        let out = &mut out[..self.message_bytes_max];
        let reply = zone.on_stream(stream, |host| -> Result<_, Refusal> {
            let link = (
                &**stream,
                host.layout
                    .neighbour(stream, peer)
                    .ok_or_else(|| self.route.forbidden())?,
            );
            Ok(match request {
                Some(request) => {
                    // A confirmation must not land on top of an operator's rewind.
                    let outbox = host.layout.log(stream, LogName::Outbox(peer))?;
                    let _cursors = outbox.cursors.lock();
                    self.server.handle(host, link, now_ms, &request, out)
                }
                None => Ok(self.server.poll(host, link, now_ms, out)),
            })
        })??;
        if self.server.confirmed() > confirmed {
            zone.links.note_progress(peer);
        }
        Ok(reply.map(|bytes| Bytes::copy_from_slice(&out[..bytes])))
    }
}
