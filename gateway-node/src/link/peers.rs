//! Works the connections to neighbouring gateways: both ends pull every stream, whichever dialled.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bsfg_base::AlertCode;
use bsfg_base::backoff::Backoff;
use bsfg_base::clock::next_tick;
use bsfg_base::names::StreamName;
use bsfg_core::peer::{HOLD_VERSION, PullOptions, REPORT_VERSION};
use bsfg_core::zone::siding::{self, SIDINGS_MAX};
use bsfg_net::{Channel, Connection, Event, Network, Purpose};
use bsfg_zone::{PeerStream, Zone};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::{artifact, ping, pull, reports, serve};

/// How soon a channel that ended is opened again. Each that fails at once doubles it.
const REOPEN_PAUSE: std::ops::Range<Duration> = Duration::from_millis(250)..Duration::from_secs(8);
/// How often the state of every link is passed on to the zone's status.
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);

/// Leaves some of a connection's channels for artifacts, reports and pings.
const PULLS_MAX: usize = 80;

/// A stream, and one of the peer's sidings or else its outbox.
type LinkName = (String, Option<u8>);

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
    let (mut workers, mut review_at) = (JoinSet::new(), Instant::now());
    loop {
        tokio::select! {
            Some(event) = events.recv() => match event {
                Event::Connected(connection) => {
                    connections.insert(&connection);
                    // An older gateway would never replace the report of the one before it.
                    zone.hear(connection.peer(), None);
                    show_link(&zone, &network, connection.peer());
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
                    show_link(&zone, &network, connection.peer());
                }
            }
            () = sleep_until(review_at) => {
                review_at = next_tick(REVIEW_INTERVAL);
                for peer in &zone.layout().config.peers {
                    show_link(&zone, &network, &peer.name);
                }
            }
        }
    }
}

fn show_link(zone: &Zone, network: &Network, peer: &str) {
    let link = network.link(peer);
    let transport = link.transport.map(|transport| transport.to_string());
    zone.set_link(peer, transport, link.last_error);
    zone.set_traffic(peer, link.traffic.sent, link.traffic.received);
}

/// Gives the connection back when it has ended.
async fn work(zone: Arc<Zone>, connections: Connections, connection: Connection) -> Connection {
    let link = |(stream, slot): LinkName| PeerStream {
        zone: zone.clone(),
        stream,
        peer: slot.map_or(connection.peer().into(), |slot| {
            siding::name(connection.peer(), slot).to_string()
        }),
    };
    let (mut layouts, mut hearings) = (zone.layouts(), zone.hearings());
    let (mut pulls, mut served) = (HashMap::new(), JoinSet::new());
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
            () = either_changed(&mut layouts, &mut hearings) => {
                let wanted = links_to_pull(&zone, &connection);
                pulls.retain(|name, _| wanted.contains(name));
                for name in wanted {
                    pulls.entry(name.clone()).or_insert_with(|| {
                        let pulling = keep_pulling(link(name), connection.clone());
                        AbortOnDropHandle::new(tokio::spawn(pulling))
                    });
                }
            }
            accepted = connection.accept() => match accepted {
                Ok((Purpose::Facts { stream }, Channel { tx, rx })) => {
                    served.spawn(serve(link((stream.into(), None)), usize::MAX, tx, rx));
                }
                Ok((Purpose::Siding { stream, slot: slot @ ..SIDINGS_MAX }, Channel { tx, rx })) => {
                    served.spawn(serve(link((stream.into(), Some(slot))), usize::MAX, tx, rx));
                }
                Ok((Purpose::Siding { .. }, _)) => {}
                Ok((Purpose::Artifact, channel)) => {
                    served.spawn(artifact::serve(zone.clone(), connection.peer().into(), channel));
                }
                Ok((Purpose::Reports, channel)) => {
                    let telling = reports::tell(zone.clone(), connection.clone(), channel);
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

async fn either_changed<A, B>(a: &mut watch::Receiver<A>, b: &mut watch::Receiver<B>) {
    tokio::select! {
        Ok(()) = a.changed() => {}
        Ok(()) = b.changed() => {}
    }
}

fn links_to_pull(zone: &Zone, connection: &Connection) -> Vec<LinkName> {
    let (layout, name) = (zone.layout(), connection.peer());
    let peer = layout.neighbours.iter().find(|peer| peer.name == name);
    let outboxes = peer.into_iter().flat_map(|peer| &peer.streams);
    let sidings = (zone.sidings_of(name).into_iter())
        .filter(|_| connection.version() >= HOLD_VERSION)
        .map(|(stream, slot)| (stream, Some(slot)));
    let links = outboxes.map(|stream| (stream.clone(), None));
    let room = PULLS_MAX.saturating_sub(links.clone().count());
    links.chain(sidings.take(room)).collect()
}

async fn keep_pulling(link: PeerStream, connection: Connection) {
    let mut backoff = Backoff::new(REOPEN_PAUSE);
    let stream: StreamName = link.stream.parse().expect("the configuration was checked");
    let purpose = match siding::split(&link.peer).1 {
        Some(slot) => Purpose::Siding { stream, slot },
        None => Purpose::Facts { stream },
    };
    let options = match connection.terms().is_metered {
        true => PullOptions::METERED,
        false => PullOptions::GATEWAY,
    };
    while let Ok(Channel { tx, rx }) = connection.open(purpose.clone()).await {
        let heard = rx.progress();
        if let Err(error) = pull(link.clone(), options, Some(&connection), tx, rx).await {
            tracing::debug!(peer = ?link.peer, stream = link.stream, "stopped pulling: {error:#}");
        }
        if heard.load(std::sync::atomic::Ordering::Relaxed) > 0 {
            backoff.reset();
        }
        tokio::time::sleep(backoff.next_pause()).await;
    }
}
