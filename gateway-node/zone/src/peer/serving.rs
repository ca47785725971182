//! Answers one peer from its outbox in one stream.

use std::sync::{Arc, Weak};

use anyhow::Result;
use bsfg_base::Refusal;
use bsfg_core::journal::View;
use bsfg_core::peer::Server;
use bsfg_core::route::LogName;
use bsfg_core::zone::Role;
use bsfg_store::SharedLog;
use bsfg_store::scratch::PAGES;
use bytes::Bytes;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::PeerStream;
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
    pub async fn start(link: PeerStream, message_bytes_max: usize) -> Result<Self, Refusal> {
        let PeerStream { zone, stream, peer } = &link;
        let (views, log) = {
            let layout = zone.layout();
            layout
                .neighbour(stream, peer)
                .ok_or_else(|| link.forbidden())?;
            let log = layout.log(stream, LogName::Outbox(peer))?;
            (log.watch(), Arc::downgrade(log))
        };
        Ok(Self {
            lane: zone.links.take(stream, peer, Role::Source).await,
            views,
            link,
            server: Server::default(),
            log,
            message_bytes_max: message_bytes_max.min(PAGES.bytes),
        })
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
            let link = (&**stream, host.layout.neighbour(stream, peer)?);
            self.server.poll(host, link, self.link.now_ms(), out)
        })??;
        Some(Bytes::copy_from_slice(&out[..bytes]))
    }

    /// Takes a request, or else reads the page that is due.
    pub fn step(&mut self, request: Option<Bytes>) -> Result<Option<Bytes>> {
        let PeerStream { zone, stream, peer } = &self.link;
        let (now_ms, confirmed) = (self.link.now_ms(), self.server.confirmed());
        let mut out = PAGES.take();
        let out = &mut out[..self.message_bytes_max];
        let reply = zone.on_stream(stream, |host| -> Result<_, Refusal> {
            let link = (
                &**stream,
                host.layout
                    .neighbour(stream, peer)
                    .ok_or_else(|| self.link.forbidden())?,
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
            zone.note_progress(peer);
        }
        Ok(reply.map(|bytes| Bytes::copy_from_slice(&out[..bytes])))
    }
}
