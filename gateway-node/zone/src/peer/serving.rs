//! Answers one peer from its outbox in one stream.

use std::sync::{Arc, Weak};

use anyhow::Result;
use bsfg_base::Refusal;
use bsfg_core::journal::View;
use bsfg_core::peer::message::{Body, Request};
use bsfg_core::peer::{Message, Server};
use bsfg_core::route::{LogName, Peer, PeerKind};
use bsfg_core::zone::siding::{Sidings, is_siding};
use bsfg_core::zone::{Host, Role};
use bsfg_store::SharedLog;
use bsfg_store::scratch::PAGES;
use bytes::Bytes;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::PeerStream;
use super::steps::Step;
use crate::Layout;
use crate::links::Lane;

pub struct Serving {
    /// Ticks when the outbox changes, and closes when it is removed.
    pub views: watch::Receiver<View>,
    link: PeerStream,
    server: Server,
    /// Weak, so that an outbox that is removed can close.
    log: Weak<SharedLog>,
    message_bytes_max: usize,
    lane: Lane,
}

impl Serving {
    /// Takes over from any earlier server of the same stream and peer.
    pub async fn start(link: PeerStream, message_bytes_max: usize) -> Result<Box<Self>, Refusal> {
        let PeerStream { zone, stream, peer } = &link;
        // The peer may remember a siding that this zone, since restored, does not.
        if is_siding(LogName::Outbox(peer)) {
            let (stream, name) = (stream.clone(), peer.clone());
            zone.blocking(move |zone| zone.open_siding(&stream, &name))
                .await?;
        }
        let (views, log) = {
            let layout = zone.layout();
            layout
                .neighbour(stream, peer)
                .ok_or_else(|| link.forbidden())?;
            let log = layout.log(stream, LogName::Outbox(peer))?;
            (log.watch(), Arc::downgrade(log))
        };
        Ok(Box::new(Self {
            lane: zone.links.take(stream, peer, Role::Source).await,
            views,
            link,
            server: Server::default(),
            log,
            message_bytes_max: message_bytes_max.min(PAGES.bytes),
        }))
    }

    /// Cancelled when this must make way for another.
    pub fn interrupted(&self) -> CancellationToken {
        self.lane.interrupted.clone()
    }

    /// When a page is next due, if the peer has asked for one.
    pub fn due_ms(&mut self) -> Option<u64> {
        self.server
            .due_ms(self.views.borrow_and_update().head().offset)
    }

    /// The page that is due, if it can be had without blocking.
    pub fn recent_page(&mut self) -> Option<Bytes> {
        let PeerStream { zone, stream, peer } = &self.link;
        let recent = self.log.upgrade()?.recent(self.server.served())?;
        let mut out = PAGES.take();
        let out = &mut out[..self.message_bytes_max];
        let bytes = zone.on_recent(stream, &recent, |host| {
            let is_holding = host.has_sidings() && Sidings { stream, peer }.count(host.rows()) > 0;
            let receiver = Receiver::of(host.layout, &self.link).filter(|_| !is_holding);
            // A fact that expires on its way to a device must be reported, which blocks.
            let receiver = receiver.filter(|it| it.kind != PeerKind::Device)?;
            self.server
                .poll(host, (stream, &receiver), self.link.now_ms(), out)
        })??;
        Some(Bytes::copy_from_slice(&out[..bytes]))
    }

    /// Takes a request, or else reads the page that is due.
    pub async fn step(
        mut self: Box<Self>,
        request: Option<Bytes>,
    ) -> (Result<Option<Bytes>>, Box<Self>) {
        let may_store = request.as_deref().is_some_and(|it| !is_fetch(it));
        let step = if may_store { Step::Answer } else { Step::Read };
        (self.link.clone())
            .run(step, move || (self.answer(request), self))
            .await
    }

    fn answer(&mut self, request: Option<Bytes>) -> Result<Option<Bytes>> {
        let PeerStream { zone, stream, peer } = &self.link;
        let (now_ms, confirmed) = (self.link.now_ms(), self.server.confirmed());
        let mut out = PAGES.take();
        let out = &mut out[..self.message_bytes_max];
        if request.as_deref().is_some_and(sets_aside) && !is_siding(LogName::Outbox(peer)) {
            // Without one the flow shares a siding, or the link pauses.
            let _ = zone.prepare_siding(stream, peer);
        }
        let reply = zone.on_stream(stream, |host| -> Result<_, Refusal> {
            let receiver = Receiver::of(host.layout, &self.link);
            let link = (&**stream, &receiver.ok_or_else(|| self.link.forbidden())?);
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
            zone.note_progress(peer);
        }
        Ok(reply.map(|bytes| Bytes::copy_from_slice(&out[..bytes])))
    }
}

/// The peer, under the name of the outbox or the siding that it pulls.
struct Receiver<'a> {
    name: &'a str,
    kind: PeerKind,
}

impl<'a> Receiver<'a> {
    fn of(layout: &Layout, link: &'a PeerStream) -> Option<Self> {
        Some(Self {
            name: &link.peer,
            kind: layout.neighbour(&link.stream, &link.peer)?.kind(),
        })
    }
}

impl Peer for Receiver<'_> {
    fn zone(&self) -> &str {
        self.name
    }

    fn kind(&self) -> PeerKind {
        self.kind
    }
}

fn is_fetch(request: &[u8]) -> bool {
    let body = Message::decode(request).map(|(message, _)| message.body);
    matches!(body, Ok(Body::Request(Request::Fetch { .. })))
}

fn sets_aside(request: &[u8]) -> bool {
    let body = Message::decode(request).map(|(message, _)| message.body);
    matches!(
        body,
        Ok(Body::Request(Request::Resume {
            sets_aside: true,
            ..
        }))
    )
}
