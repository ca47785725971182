//! Commits what one peer sends in one stream.

use std::sync::Arc;

use anyhow::Result;
use bsfg_core::Offset;
use bsfg_core::fact::Fact;
use bsfg_core::peer::message::{Body, Reply};
use bsfg_core::peer::page::{Entries, Entry};
use bsfg_core::peer::{Deferral, Handled, Message, PullOptions, PullState, Puller};
use bsfg_core::route::LogName;
use bsfg_core::zone::Role;
use bsfg_core::zone::siding::is_siding;
use bsfg_store::artifact::Claims;
use bytes::Bytes;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::PeerStream;
use super::steps::{Running, Step};
use crate::links::{Lane, Pull};
use crate::{Groundwork, StreamHost};

/// Holds any request.
const REQUEST_BYTES_MAX: usize = 1100;

pub struct Pulling {
    pub puller: Puller,
    /// Ticks when the puller has something new to tell its source.
    pub changes: watch::Receiver<()>,
    /// For the page that is to be handled next.
    pub groundwork: Groundwork,
    link: PeerStream,
    /// Both last until the position has been stored.
    held: Arc<(Lane, Running)>,
    stuck_flow: Option<(String, String)>,
}

impl Pulling {
    /// Takes over from any earlier pull of the same stream and peer.
    ///
    /// It is boxed, since a link's task would otherwise have room for it in each of its steps.
    pub async fn start(link: PeerStream, options: PullOptions) -> Box<Self> {
        let links = &link.zone.links;
        let lane = links.take(&link.stream, &link.peer, Role::Receiver).await;
        let mut puller = Puller::new(options);
        if !is_siding(LogName::Outbox(&link.peer)) {
            puller = puller.deferring(Deferral::GATEWAY);
        }
        Box::new(Self {
            held: Arc::new((lane, link.zone.steps.begin_pull())),
            changes: links.verdicts.subscribe(),
            puller,
            groundwork: Groundwork::default(),
            link,
            stuck_flow: None,
        })
    }

    /// Cancelled when this must make way for another.
    pub fn interrupted(&self) -> CancellationToken {
        self.held.0.interrupted.clone()
    }

    pub fn next_request(&mut self) -> Result<Option<Bytes>> {
        let PeerStream { zone, stream, peer } = &self.link;
        let (layout, mut out) = (zone.layout(), [0; REQUEST_BYTES_MAX]);
        let host = StreamHost::new(zone, &layout, layout.stream(stream)?);
        let request = self
            .puller
            .poll(&host, (stream, peer), self.link.now_ms(), &mut out);
        Ok(request.map(|bytes| Bytes::copy_from_slice(&out[..bytes])))
    }

    /// Takes a reply. If that is a page which needs artifacts first, the claims come back.
    pub async fn handle(
        mut self: Box<Self>,
        reply: Bytes,
        claims: Claims,
    ) -> (Result<Option<Claims>>, Box<Self>) {
        (self.link.clone())
            .run(Step::Commit, move || (self.commit(&reply, claims), self))
            .await
    }

    /// Stores a position that has waited.
    pub async fn store(mut self: Box<Self>) -> (Result<()>, Box<Self>) {
        let link = self.link.clone();
        let work = move || (store(&self.link, &mut self.puller), self);
        link.run(Step::Commit, work).await
    }

    fn commit(&mut self, reply: &[u8], claims: Claims) -> Result<Option<Claims>> {
        let PeerStream { zone, stream, peer } = &self.link;
        let before = self.puller.offset();
        let (handled, claims) = zone.on_stream(stream, |host| {
            host.layout
                .neighbour(stream, peer)
                .ok_or_else(|| self.link.forbidden())?;
            let _judging = host.lock_ledgers(peer);
            (host.claims, host.groundwork) = (claims, std::mem::take(&mut self.groundwork));
            let routes = host.routes();
            let handled = self
                .puller
                .handle(host, (&routes, peer), self.link.now_ms(), reply);
            Ok((handled, std::mem::take(&mut host.claims)))
        })?;
        // A slow commit is not the source's silence.
        self.puller.heard(self.link.now_ms());
        if self.puller.offset() > before {
            zone.note_progress(peer);
        }
        let is_stuck =
            handled != Ok(Handled::Done) || matches!(self.puller.state(), PullState::Paused(_));
        if is_stuck && let Some(flow) = flow_after(reply, self.puller.offset()) {
            self.stuck_flow = Some(flow);
        } else if self.puller.offset() > before {
            self.stuck_flow = None;
        }
        Ok((handled? == Handled::AwaitingArtifacts).then_some(claims))
    }

    /// Lets the zone's status know how the pull is going.
    pub fn show(&self) {
        let PeerStream { zone, stream, peer } = &self.link;
        zone.links.set_pull(
            peer,
            stream,
            Some(Pull {
                state: self.puller.state(),
                stuck_flow: self.stuck_flow.clone(),
            }),
        );
    }
}

fn store(link: &PeerStream, puller: &mut Puller) -> Result<()> {
    let PeerStream { zone, stream, peer } = link;
    Ok(zone.on_stream(stream, |host| {
        (host.layout.neighbour(stream, peer)).ok_or_else(|| link.forbidden())?;
        let routes = host.routes();
        puller.store(host, (&routes, peer), link.now_ms());
        Ok(())
    })?)
}

/// The origin and the destination of the fact that follows `offset` in a page.
fn flow_after(reply: &[u8], offset: Offset) -> Option<(String, String)> {
    let (message, entries) = Message::decode(reply).ok()?;
    let Body::Reply(Reply::Page { mut after, .. }) = message.body else {
        return None;
    };
    let next = Entries::<Entry<'_>>::new(entries).flatten().find(|entry| {
        after = entry.last(after);
        after > offset
    });
    let fact = Fact::decode(next?.fact()?).ok()?;
    Some((fact.from_zone().into(), fact.to_zone().into()))
}

impl Drop for Pulling {
    fn drop(&mut self) {
        self.link
            .zone
            .links
            .set_pull(&self.link.peer, &self.link.stream, None);
        // Should this come to nothing, the last few facts only come again.
        if self.puller.store_due_ms().is_some()
            && let Ok(runtime) = Handle::try_current()
        {
            let mut puller = std::mem::replace(&mut self.puller, Puller::new(PullOptions::GATEWAY));
            let (link, held) = (self.link.clone(), self.held.clone());
            runtime.spawn(link.clone().run(Step::Commit, move || {
                let _ = store(&link, &mut puller);
                drop(held);
            }));
        }
    }
}
