//! Works the connections to neighbouring gateways: both ends pull every stream, whichever dialled.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bsfg_base::AlertCode;
use bsfg_base::backoff::Backoff;
use bsfg_base::names::StreamName;
use bsfg_core::peer::PullOptions;
use bsfg_net::{Channel, Connection, Event, Network, Purpose};
use bsfg_zone::{PeerStream, Zone};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::{artifact, pull, serve};

/// How soon a channel that ended is opened again. Each that fails at once doubles it.
const REOPEN_PAUSE: std::ops::Range<Duration> = Duration::from_millis(250)..Duration::from_secs(8);
/// How often the reasons why links are down are passed on to the zone's status.
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);

/// Runs until it is dropped.
pub async fn run(zone: Arc<Zone>, network: Arc<Network>, mut events: mpsc::Receiver<Event>) {
    let (mut connections, mut reviews) = (JoinSet::new(), tokio::time::interval(REVIEW_INTERVAL));
    loop {
        tokio::select! {
            Some(event) = events.recv() => match event {
                Event::Connected(connection) => drop(connections.spawn(work(zone.clone(), connection))),
                Event::Cloned { peer } => {
                    let what = format!("two gateways are running as {peer:?}; stop one, or give it a zone of its own");
                    zone.blocking(move |zone| zone.report(AlertCode::ClonedZone, "", Some(&peer), what)).await;
                }
                Event::Refused { address, reason } => tracing::warn!(%address, ?reason, "refused a connection"),
            },
            Some(_) = connections.join_next() => {}
            _ = reviews.tick() => {}
        }
        for peer in &zone.layout().config.peers {
            let link = network.link(&peer.name);
            zone.set_link(
                &peer.name,
                link.transport.map(|transport| transport.to_string()),
                link.last_error,
            );
        }
    }
}

async fn work(zone: Arc<Zone>, connection: Connection) {
    let link = |stream: String| PeerStream {
        zone: zone.clone(),
        stream,
        peer: connection.peer().into(),
    };
    let (mut layouts, mut pulls, mut served) = (zone.layouts(), HashMap::new(), JoinSet::new());
    layouts.mark_changed();
    loop {
        tokio::select! {
            Ok(()) = layouts.changed() => {
                let layout = zone.layout();
                let peer = layout.neighbours.iter().find(|peer| peer.name == connection.peer());
                let streams = peer.map_or(&[][..], |peer| &peer.streams);
                pulls.retain(|stream, _| streams.contains(stream));
                for stream in streams {
                    pulls.entry(stream.clone()).or_insert_with(|| {
                        let pulling = keep_pulling(link(stream.clone()), connection.clone());
                        AbortOnDropHandle::new(tokio::spawn(pulling))
                    });
                }
            }
            accepted = connection.accept() => match accepted {
                Ok((Purpose::Facts { stream }, Channel { tx, rx })) => {
                    served.spawn(serve(link(stream.into()), usize::MAX, tx, rx));
                }
                Ok((Purpose::Artifact, channel)) => {
                    served.spawn(artifact::serve(zone.clone(), connection.peer().into(), channel));
                }
                Err(_) => return,
            },
            Some(Ok(Err(error))) = served.join_next() => {
                tracing::debug!(peer = ?connection.peer(), "stopped serving: {error:#}");
            }
        }
    }
}

async fn keep_pulling(link: PeerStream, connection: Connection) {
    let mut backoff = Backoff::new(REOPEN_PAUSE);
    let stream: StreamName = link.stream.parse().expect("the configuration was checked");
    while let Ok(Channel { tx, rx }) = connection
        .open(Purpose::Facts {
            stream: stream.clone(),
        })
        .await
    {
        let heard = rx.progress();
        if let Err(error) = pull(
            link.clone(),
            PullOptions::GATEWAY,
            Some(&connection),
            tx,
            rx,
        )
        .await
        {
            tracing::debug!(peer = ?link.peer, stream = link.stream, "stopped pulling: {error:#}");
        }
        if heard.load(std::sync::atomic::Ordering::Relaxed) > 0 {
            backoff.reset();
        }
        tokio::time::sleep(backoff.next_pause()).await;
    }
}
