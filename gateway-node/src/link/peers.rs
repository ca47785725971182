//! Works the connections to neighbouring gateways: both ends pull every stream, whichever dialled.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bsfg_base::AlertCode;
use bsfg_base::backoff::Backoff;
use bsfg_base::names::StreamName;
use bsfg_core::peer::{PullOptions, REPORT_VERSION};
use bsfg_net::{Channel, Connection, Event, Network, Purpose};
use bsfg_zone::{PeerStream, Zone};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::{artifact, ping, pull, reports, serve};

/// How soon a channel that ended is opened again. Each that fails at once doubles it.
const REOPEN_PAUSE: std::ops::Range<Duration> = Duration::from_millis(250)..Duration::from_secs(8);
/// How often the reasons why links are down are passed on to the zone's status.
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);

/// The newest connection to each peer, while it lasts.
#[derive(Clone, Default)]
pub struct Connections(Arc<Mutex<HashMap<String, Connection>>>);

impl Connections {
    pub fn get(&self, peer: &str) -> Option<Connection> {
        self.0.lock().get(peer).cloned()
    }

    fn insert(&self, connection: &Connection) {
        (self.0.lock()).insert(connection.peer().into(), connection.clone());
    }

    /// Says whether it was still the newest.
    fn remove(&self, connection: &Connection) -> bool {
        let (newest, peer) = (&mut *self.0.lock(), connection.peer());
        newest.get(peer).is_some_and(|it| it.is(connection)) && newest.remove(peer).is_some()
    }
}

/// Runs until it is dropped.
pub async fn run(
    zone: Arc<Zone>,
    (network, mut events): (Arc<Network>, mpsc::Receiver<Event>),
    connections: Connections,
) {
    let (mut workers, mut reviews) = (JoinSet::new(), tokio::time::interval(REVIEW_INTERVAL));
    loop {
        tokio::select! {
            Some(event) = events.recv() => match event {
                Event::Connected(connection) => {
                    connections.insert(&connection);
                    // An older gateway would never replace the report of the one before it.
                    zone.hear(connection.peer(), None);
                    workers.spawn(work(zone.clone(), connections.clone(), connection));
                }
                Event::Cloned { peer } => {
                    let what = format!("two gateways are running as {peer:?}; stop one, or give it a zone of its own");
                    zone.blocking(move |zone| zone.report(AlertCode::ClonedZone, "", Some(&peer), what)).await;
                }
                Event::Refused { address, reason } => tracing::warn!(%address, ?reason, "refused a connection"),
            },
            Some(ended) = workers.join_next() => {
                if let Ok(connection) = ended && connections.remove(&connection) {
                    zone.hear(connection.peer(), None);
                }
            }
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

/// Gives the connection back when it has ended.
async fn work(zone: Arc<Zone>, connections: Connections, connection: Connection) -> Connection {
    let link = |stream: String| PeerStream {
        zone: zone.clone(),
        stream,
        peer: connection.peer().into(),
    };
    let (mut layouts, mut pulls, mut served) = (zone.layouts(), HashMap::new(), JoinSet::new());
    layouts.mark_changed();
    let _listening = (connection.version() >= REPORT_VERSION).then(|| {
        AbortOnDropHandle::new(tokio::spawn(reports::listen(
            zone.clone(),
            connection.clone(),
        )))
    });
    // A peer that asks again gets one stream of reports, not two.
    let mut _telling = None;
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
                Ok((Purpose::Reports, channel)) => {
                    let telling = reports::tell(zone.clone(), connection.peer().into(), channel);
                    _telling = Some(AbortOnDropHandle::new(tokio::spawn(telling)));
                }
                Ok((Purpose::Ping, channel)) => {
                    let peer = connection.peer().into();
                    served.spawn(ping::serve(zone.clone(), connections.clone(), peer, channel));
                }
                Err(_) => return connection.clone(),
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
