//! Which connection, if any, is the link to each peer.
//!
//! Two gateways may have several connections at once: both dialled, or QUIC came back. The zone whose
//! name sorts first chooses among them and numbers its choices; the other keeps the highest number.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::task::TaskTracker;

use super::channel::Channel;
use super::connection::{Connection, Remote};
use super::ending::{Cause, Ending};
use super::gate::Throttle;
use super::hello::Hello;
use super::identity::Fingerprint;
use super::limits::HELLOS_MAX;
use super::settings::Settings;
use super::trust::Presented;
use super::wire::{Transport, Wire};
use super::{Event, LinkStatus};

/// How long a connection gets to show life when a rival turns up, over what the rival's hello took.
const PROBE_TIME_MIN: Duration = Duration::from_secs(1);

pub struct Links {
    instance: u64,
    started: SystemTime,
    state: Mutex<State>,
    events: mpsc::Sender<Event>,
    throttle: Throttle,
    /// One task for each connection.
    tasks: TaskTracker,
}

struct State {
    settings: Arc<Settings>,
    links: HashMap<String, Link>,
    choices: u64,
    /// The keys of connections that have passed TLS and are not yet links.
    greeting: Vec<Weak<Fingerprint>>,
}

#[derive(Default)]
struct Link {
    /// With the number of the choice that made it the link.
    current: Option<(Connection, u64)>,
    since: Option<SystemTime>,
    last_error: Option<String>,
}

impl Links {
    pub fn new(settings: Arc<Settings>, events: mpsc::Sender<Event>) -> Arc<Self> {
        Arc::new(Self {
            instance: super::random(),
            started: SystemTime::now(),
            state: Mutex::new(State {
                settings,
                links: HashMap::new(),
                choices: 0,
                greeting: Vec::new(),
            }),
            events,
            throttle: Throttle::default(),
            tasks: TaskTracker::new(),
        })
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.state.lock().settings.clone()
    }

    pub fn connection(&self, peer: &str) -> Option<Connection> {
        self.current(peer).map(|(connection, _)| connection)
    }

    pub fn status(&self, peer: &str) -> LinkStatus {
        let state = self.state.lock();
        let absent = Link::default();
        let link = state.links.get(peer).unwrap_or(&absent);
        LinkStatus {
            transport: link
                .current
                .as_ref()
                .map(|(connection, _)| connection.transport()),
            since: link.since.unwrap_or(self.started),
            last_error: link.last_error.clone(),
        }
    }

    pub fn apply(&self, settings: Arc<Settings>) {
        self.state.lock().settings = settings;
        self.review();
    }

    /// Cuts off whoever is no longer trusted.
    pub fn review(&self) {
        let State {
            settings, links, ..
        } = &mut *self.state.lock();
        for (connection, _) in links.values().filter_map(|link| link.current.as_ref()) {
            match settings.check(connection.peer(), &connection.remote().presented) {
                Ok(()) => connection.wire().widen(settings.streams),
                Err(ending) => connection.wire().close(ending),
            }
        }
        links.retain(|peer, _| settings.peers.contains_key(peer));
    }

    /// Closes every link, and admits no more.
    pub fn close(&self) {
        self.tasks.close();
        for (connection, _) in self
            .state
            .lock()
            .links
            .values()
            .filter_map(|link| link.current.as_ref())
        {
            connection.wire().close(stopping());
        }
    }

    /// After `close`, waits briefly for the peers to have been told.
    pub async fn gone(&self) {
        self.tasks.wait().await;
    }

    /// Records why a peer that has no link could not be reached.
    pub fn note_failure(&self, peer: &str, ending: &Ending) {
        let mut state = self.state.lock();
        let link = state.links.entry(peer.into()).or_default();
        if link.current.is_none() && link.last_error.as_ref() != Some(&ending.reason) {
            if self.throttle.allows(format!("{peer} {ending}")) {
                tracing::warn!(peer, reason = %ending, "cannot connect");
            }
            link.last_error = Some(ending.reason.clone());
        }
    }

    /// Tells the gateway of a caller that was turned away, unless it has heard enough of that.
    pub fn note_refusal(&self, address: std::net::SocketAddr, ending: Ending) {
        if ending.cause != Cause::Refused {
            tracing::debug!(%address, reason = %ending, "a caller did not connect");
        } else if self
            .throttle
            .allows_stranger(format!("{} {ending}", address.ip()))
        {
            self.events
                .try_send(Event::Refused {
                    address,
                    reason: ending.reason,
                })
                .ok();
        }
    }

    /// Makes a connection that has passed TLS the link to its peer, or closes it with the reason.
    /// `dialled` is the peer that we meant to reach, if it was we who dialled.
    pub async fn admit(
        self: &Arc<Self>,
        wire: Wire,
        presented: Presented,
        dialled: Option<&str>,
    ) -> Result<Connection, Ending> {
        let wire = Arc::new(wire);
        let outcome = tokio::select! {
            outcome = self.negotiate(&wire, presented, dialled) => outcome,
            ending = wire.silent() => Err(ending),
        };
        match outcome {
            Ok(connection) => Ok(connection),
            Err(ending) => Err(wire.fail(ending).await),
        }
    }

    /// Counts a connection against its key for as long as the result is kept.
    fn count_greeting(&self, presented: &Presented) -> Result<Arc<Fingerprint>, Ending> {
        let key = Arc::new(Fingerprint::of(&presented.chain[0]).map_err(Ending::refused)?);
        let greeting = &mut self.state.lock().greeting;
        greeting.retain(|other| other.strong_count() > 0);
        if greeting
            .iter()
            .filter_map(Weak::upgrade)
            .filter(|other| *other == key)
            .count()
            >= HELLOS_MAX
        {
            return Err(Ending::refused(format!(
                "the key {key} has too many connections at once"
            )));
        }
        greeting.push(Arc::downgrade(&key));
        Ok(key)
    }

    async fn negotiate(
        self: &Arc<Self>,
        wire: &Arc<Wire>,
        presented: Presented,
        dialled: Option<&str>,
    ) -> Result<Connection, Ending> {
        let _counted = self.count_greeting(&presented)?;
        let (settings, began) = (self.settings(), Instant::now());
        let (mut control, ours, theirs);
        if let Some(peer) = dialled {
            control = wire.open().await?;
            ours = Hello::new(&settings.zone, peer, self.instance)?;
            control.tx.send_note(&ours).await?;
            theirs = control.rx.recv_note::<Hello>().await?;
        } else {
            control = wire.accept().await?;
            theirs = control.rx.recv_note::<Hello>().await?;
            settings.check(&theirs.from, &presented)?;
            ours = Hello::new(&settings.zone, &theirs.from, self.instance)?;
            control.tx.send_note(&ours).await?;
        }
        let version = ours.agree(&theirs)?;
        let patience = PROBE_TIME_MIN + 2 * began.elapsed();
        let chosen = if *settings.zone < *theirs.from {
            None
        } else {
            Some(control.rx.recv_note().await?)
        };
        let remote = Remote {
            zone: theirs.from.into(),
            instance: theirs.instance,
            version,
            presented,
        };
        let connection = Connection::new(wire.clone(), remote);
        wire.widen(settings.streams);

        loop {
            let rival = self.current(connection.peer());
            if let Some(rival) = &rival {
                self.contest(&connection, chosen, rival, patience).await?;
            }
            let announcement = self.events.reserve().await.map_err(|_| stopping())?;
            let mut state = self.state.lock();
            if let Some(number) = self.install(&mut state, &connection, chosen, rival)? {
                let tell = chosen.is_none().then_some(number);
                self.tasks
                    .spawn(self.clone().serve(connection.clone(), control, tell));
                announcement.send(Event::Connected(connection.clone()));
                return Ok(connection);
            }
        }
    }

    /// Succeeds if `new` should take the link from `old`.
    async fn contest(
        &self,
        new: &Connection,
        chosen: Option<u64>,
        (old, number): &(Connection, u64),
        patience: Duration,
    ) -> Result<(), Ending> {
        let same_process = new.remote().instance == old.remote().instance;
        let better = match chosen {
            Some(chosen) => chosen > *number,
            None => (old.transport(), new.transport()) == (Transport::Tcp, Transport::Quic),
        };
        if (same_process && better) || !old.answers(patience).await {
            return Ok(());
        }
        if same_process {
            return Err(superseded());
        }
        let peer = new.peer();
        if self.throttle.allows(format!("{peer} cloned")) {
            self.events
                .send(Event::Cloned { peer: peer.into() })
                .await
                .ok();
        }
        let reason = format!(
            "another running gateway is already connected as {peer:?}; stop one of the two"
        );
        Err(Ending::new(Cause::Cloned, reason))
    }

    /// Returns the number of the choice, or nothing if a connection other than `rival` got in first.
    fn install(
        &self,
        state: &mut State,
        new: &Connection,
        chosen: Option<u64>,
        rival: Option<(Connection, u64)>,
    ) -> Result<Option<u64>, Ending> {
        if self.tasks.is_closed() {
            return Err(stopping());
        }
        // The settings may have changed since the handshake.
        state.settings.check(new.peer(), &new.remote().presented)?;
        let link = state.links.entry(new.peer().into()).or_default();
        if let Some((old, _)) = &link.current {
            if !rival.is_some_and(|(rival, _)| rival.is(old)) {
                return Ok(None);
            }
            old.wire().close(superseded());
        }
        state.choices += 1;
        let number = chosen.unwrap_or(state.choices);
        *link = Link {
            current: Some((new.clone(), number)),
            since: Some(SystemTime::now()),
            last_error: None,
        };
        Ok(Some(number))
    }

    async fn serve(
        self: Arc<Self>,
        connection: Connection,
        mut control: Channel,
        choice: Option<u64>,
    ) {
        let (peer, transport) = (connection.peer(), connection.transport());
        tracing::info!(peer, %transport, "link up");
        if let Some(number) = choice {
            // A failure here ends the connection, which is dealt with below.
            control.tx.send_note(&number).await.ok();
        }
        let ending = connection.run(control).await;
        tracing::info!(peer, %transport, reason = %ending, "link closed");
        if let Some(link) = self.state.lock().links.get_mut(peer)
            && link
                .current
                .as_ref()
                .is_some_and(|(current, _)| current.is(&connection))
        {
            *link = Link {
                current: None,
                since: Some(SystemTime::now()),
                last_error: Some(ending.reason),
            };
        }
        connection.wire().linger().await;
    }

    fn current(&self, peer: &str) -> Option<(Connection, u64)> {
        self.state.lock().links.get(peer)?.current.clone()
    }
}

fn stopping() -> Ending {
    Ending::lost("the gateway is stopping")
}

fn superseded() -> Ending {
    Ending::new(Cause::Superseded, "another connection has the link")
}
