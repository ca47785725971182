//! Which connection, if any, is the link to each peer.
//!
//! Two gateways may have several connections at once: both dialled, or QUIC came back. The zone whose
//! name sorts first chooses among them and numbers its choices; the other keeps the highest number.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bsfg_base::close::{Cause, CloseReason};
use bsfg_base::tls::identity::Fingerprint;
use bsfg_base::tls::trust::Presented;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::task::TaskTracker;

use crate::channel::Channel;
use crate::connection::{Connection, Remote};
use crate::gate::Throttle;
use crate::hello::Hello;
use crate::limits::{HELLOS_MAX, KEEP_ALIVE};
use crate::settings::Settings;
use crate::terms::TERMS_VERSION;
use crate::wire::{Traffic, Transport, Wire};
use crate::{Event, LinkStatus};

/// How long a connection gets to show life when a rival turns up, over what the rival's hello took.
const PROBE_TIME_MIN: Duration = Duration::from_secs(1);

pub struct Links {
    instance: u64,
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
    last_error: Option<String>,
    /// Of its earlier connections.
    traffic: Traffic,
}

impl Link {
    fn traffic(&self) -> Traffic {
        let current = self.current.as_ref().map(|(it, _)| it.wire().traffic());
        self.traffic + current.unwrap_or_default()
    }
}

impl Links {
    pub fn new(settings: Arc<Settings>, events: mpsc::Sender<Event>) -> Arc<Self> {
        Arc::new(Self {
            instance: u64::from_le_bytes(bsfg_base::random()),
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
            last_error: link.last_error.clone(),
            traffic: link.traffic(),
        }
    }

    pub fn apply(&self, settings: Arc<Settings>) {
        self.state.lock().settings = settings;
        self.review();
    }

    /// Cuts off whoever is no longer trusted, and any link whose terms must be agreed again.
    pub fn review(&self) {
        let State {
            settings, links, ..
        } = &mut *self.state.lock();
        for (connection, _) in links.values().filter_map(|link| link.current.as_ref()) {
            match settings.check(connection.peer(), &connection.remote().presented) {
                Ok(()) if connection.wishes() != settings.terms(connection.peer()) => {
                    connection.wire().close(terms_changed());
                }
                Ok(()) => connection.wire().widen(settings.streams),
                Err(close) => connection.wire().close(close),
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
    pub fn note_failure(&self, peer: &str, close: &CloseReason) {
        let mut state = self.state.lock();
        let link = state.links.entry(peer.into()).or_default();
        if link.current.is_none() && link.last_error.as_ref() != Some(&close.reason) {
            if self.throttle.allows(format!("{peer} {close}")) {
                tracing::warn!(peer, reason = %close, "cannot connect");
            }
            link.last_error = Some(close.reason.clone());
        }
    }

    /// Tells the gateway of a caller that was turned away, unless it has heard enough of that.
    pub fn note_refusal(&self, address: std::net::SocketAddr, close: CloseReason) {
        if close.cause != Cause::Refused {
            tracing::debug!(%address, reason = %close, "a caller did not connect");
        } else if self
            .throttle
            .allows_stranger(format!("{} {close}", address.ip()))
        {
            self.events
                .try_send(Event::Refused {
                    address,
                    reason: close.reason,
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
    ) -> Result<Connection, CloseReason> {
        let wire = Arc::new(wire);
        let outcome = tokio::select! {
            outcome = self.negotiate(&wire, presented, dialled) => outcome,
            close = wire.silent(KEEP_ALIVE) => Err(close),
        };
        match outcome {
            Ok(connection) => Ok(connection),
            Err(close) => Err(wire.fail(close).await),
        }
    }

    /// Counts a connection against its key for as long as the result is kept.
    fn count_greeting(&self, presented: &Presented) -> Result<Arc<Fingerprint>, CloseReason> {
        let key = Arc::new(Fingerprint::of(&presented.chain[0]).map_err(CloseReason::refused)?);
        let greeting = &mut self.state.lock().greeting;
        greeting.retain(|other| other.strong_count() > 0);
        if greeting
            .iter()
            .filter_map(Weak::upgrade)
            .filter(|other| *other == key)
            .count()
            >= HELLOS_MAX
        {
            return Err(CloseReason::refused(format!(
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
    ) -> Result<Connection, CloseReason> {
        let _counted = self.count_greeting(&presented)?;
        let (settings, began) = (self.settings(), Instant::now());
        let (mut control, ours, theirs, their_terms);
        if let Some(peer) = dialled {
            control = wire.open().await?;
            ours = Hello::new(
                &settings.zone,
                peer,
                self.instance,
                settings.versions.clone(),
            )?;
            control.tx.send_note(&(&ours, settings.terms(peer))).await?;
            (theirs, their_terms) = control.rx.recv_note_and_rest::<Hello>().await?;
        } else {
            control = wire.accept().await?;
            (theirs, their_terms) = control.rx.recv_note_and_rest::<Hello>().await?;
            settings.check(&theirs.from, &presented)?;
            ours = Hello::new(
                &settings.zone,
                &theirs.from,
                self.instance,
                settings.versions.clone(),
            )?;
            let wishes = settings.terms(&theirs.from);
            control.tx.send_note(&(&ours, wishes)).await?;
        }
        let version = ours.agree(&theirs)?;
        let terms = (version >= TERMS_VERSION).then(|| postcard::from_bytes(&their_terms));
        let terms = (terms.transpose()).map_err(|_| CloseReason::refused("a malformed hello"))?;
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
            terms,
        };
        let wishes = settings.terms(&remote.zone);
        let connection = Connection::new(wire.clone(), remote, wishes);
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
    ) -> Result<(), CloseReason> {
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
        Err(CloseReason::new(Cause::Cloned, reason))
    }

    /// Returns the number of the choice, or nothing if a connection other than `rival` got in first.
    fn install(
        &self,
        state: &mut State,
        new: &Connection,
        chosen: Option<u64>,
        rival: Option<(Connection, u64)>,
    ) -> Result<Option<u64>, CloseReason> {
        if self.tasks.is_closed() {
            return Err(stopping());
        }
        // The settings may have changed since the handshake.
        state.settings.check(new.peer(), &new.remote().presented)?;
        if new.wishes() != state.settings.terms(new.peer()) {
            return Err(terms_changed());
        }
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
            last_error: None,
            traffic: link.traffic(),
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
        let close = connection.run(control).await;
        tracing::info!(peer, %transport, reason = %close, "link closed");
        if let Some(link) = self.state.lock().links.get_mut(peer)
            && link
                .current
                .as_ref()
                .is_some_and(|(current, _)| current.is(&connection))
        {
            *link = Link {
                current: None,
                last_error: Some(close.reason),
                traffic: link.traffic(),
            };
        }
        connection.wire().linger().await;
    }

    fn current(&self, peer: &str) -> Option<(Connection, u64)> {
        self.state.lock().links.get(peer)?.current.clone()
    }
}

fn stopping() -> CloseReason {
    CloseReason::lost("the gateway is stopping")
}

fn terms_changed() -> CloseReason {
    CloseReason::lost("`max_rate`, `metered` or `compress` was changed")
}

fn superseded() -> CloseReason {
    CloseReason::new(Cause::Superseded, "another connection has the link")
}
