//! An authenticated connection to a peer: its channels, and asking whether it still lives.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bsfg_base::clock::tick;
use bsfg_base::close::CloseReason;
use bsfg_base::names::{DOCUMENTS_STREAM, StreamName};
use bsfg_base::tls::trust::{Presented, Role};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, Notify, mpsc};
use tokio::time::timeout;

use crate::channel::{Channel, Shape};
use crate::limits::{CHANNELS_MAX, HANDSHAKE_TIME_MAX};
use crate::terms::Terms;
use crate::throttle::Throttle;
use crate::wire::{Transport, Wire};

/// What a channel is for: its first message. New kinds go at the end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    Facts {
        stream: StreamName,
    },
    Artifact,
    /// Since version 2.
    Reports,
    /// Since version 2.
    Ping,
    /// Since version 2.
    Siding {
        stream: StreamName,
        slot: u8,
    },
}

impl Purpose {
    fn is_bulk(&self) -> bool {
        match self {
            Self::Facts { stream } | Self::Siding { stream, .. } => **stream == *DOCUMENTS_STREAM,
            Self::Artifact => true,
            Self::Reports | Self::Ping => false,
        }
    }
}

/// What the hello's channel goes on to carry.
#[derive(Serialize, Deserialize)]
enum Control {
    Ping,
    Pong,
    /// Needs no answer but QUIC's acknowledgement.
    KeepAlive,
}

/// Who is at the other end.
pub(crate) struct Remote {
    pub zone: String,
    pub instance: u64,
    pub version: u16,
    pub presented: Presented,
    pub terms: Option<Terms>,
}

#[derive(Clone)]
pub struct Connection(Arc<Inner>);

struct Inner {
    wire: Arc<Wire>,
    remote: Remote,
    /// What this end asked for.
    wishes: Terms,
    shape: Shape,
    accepted: Mutex<mpsc::Receiver<(Purpose, Channel)>>,
    arrivals: mpsc::Sender<(Purpose, Channel)>,
    ping: Notify,
    pong: Notify,
}

impl Connection {
    pub(crate) fn new(wire: Arc<Wire>, remote: Remote, wishes: Terms) -> Self {
        let terms = wishes.with(remote.terms);
        let throttle = || terms.bits_per_second.map(Throttle::new).map(Arc::new);
        let shape = Shape {
            compresses: terms.compresses,
            is_metered: terms.is_metered,
            leaders: Arc::default(),
            sending: throttle(),
            receiving: throttle().filter(|_| remote.terms.is_none()),
        };
        if let Wire::Tcp(mux) = &*wire {
            mux.set_keep_alive(terms.keep_alive(Transport::Tcp));
        }
        let (arrivals, accepted) = mpsc::channel(CHANNELS_MAX as usize);
        let accepted = Mutex::new(accepted);
        Self(Arc::new(Inner {
            wire,
            remote,
            wishes,
            shape,
            accepted,
            arrivals,
            ping: Notify::new(),
            pong: Notify::new(),
        }))
    }

    pub fn peer(&self) -> &str {
        &self.0.remote.zone
    }

    /// The version of the peer protocol that both ends agreed on.
    pub fn version(&self) -> u16 {
        self.0.remote.version
    }

    /// What both ends agreed on.
    pub fn terms(&self) -> Terms {
        self.0.wishes.with(self.0.remote.terms)
    }

    pub fn transport(&self) -> Transport {
        self.0.wire.transport()
    }

    /// Waits while this end has its limit of channels open. A peer that does not know the purpose
    /// closes the channel.
    pub async fn open(&self, purpose: Purpose) -> io::Result<Channel> {
        let mut channel = self.0.wire.open().await?;
        channel.tx.send_note(&purpose).await?;
        Ok(channel.shaped(&self.0.shape, purpose.is_bulk()))
    }

    /// The next channel that the peer opened. Cancel-safe.
    pub async fn accept(&self) -> io::Result<(Purpose, Channel)> {
        tokio::select! {
            biased;
            close = self.0.wire.closed() => Err(io::Error::new(io::ErrorKind::ConnectionAborted, close)),
            Some(accepted) = async { self.0.accepted.lock().await.recv().await } => Ok(accepted),
        }
    }

    pub async fn closed(&self) {
        self.0.wire.closed().await;
    }

    /// Both ends show the reason as the link's last error. Whoever dials will dial again.
    pub fn close(&self, reason: impl std::fmt::Display) {
        self.0.wire.close(CloseReason::lost(reason));
    }

    pub(crate) fn wire(&self) -> &Wire {
        &self.0.wire
    }

    pub(crate) fn wishes(&self) -> Terms {
        self.0.wishes
    }

    pub(crate) fn remote(&self) -> &Remote {
        &self.0.remote
    }

    /// Whether it was this end that dialled.
    pub(crate) fn is_dialled(&self) -> bool {
        self.0.remote.presented.role == Role::Listener
    }

    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Whether the process at the other end is still there. It is given for as long as anything
    /// keeps arriving, and `patience` beyond that.
    pub(crate) async fn answers(&self, patience: Duration) -> bool {
        let pong = self.0.pong.notified();
        self.0.ping.notify_one();
        let silence = async {
            let mut heard = None;
            while heard.replace(self.0.wire.heard()) != Some(self.0.wire.heard()) {
                tokio::time::sleep(patience.max(3 * self.0.wire.round_trip())).await;
            }
        };
        tokio::select! {
            biased;
            () = self.closed() => false,
            () = pong => true,
            () = silence => false,
        }
    }

    /// Serves the connection until it ends.
    pub(crate) async fn run(&self, control: Channel) -> CloseReason {
        let served = async { tokio::try_join!(self.converse(control), self.sort_channels()) };
        let close = tokio::select! {
            biased;
            close = self.0.wire.closed() => close,
            Err(error) = served => CloseReason::from(error),
            close = self.0.wire.silent(self.keep_alive()) => close,
        };
        self.0.wire.fail(close).await
    }

    pub(crate) fn keep_alive(&self) -> Duration {
        self.terms().keep_alive(self.transport())
    }

    async fn converse(&self, mut control: Channel) -> io::Result<()> {
        // As a rule from the listener, which may have many peers and can serve them all in one
        // waking. Rare ones come from the dialler, whose router may have forgotten the flow.
        let keeps_alive = self.is_dialled() == self.terms().is_metered;
        let mut heard = None;
        loop {
            let reply = tokio::select! {
                () = tick(self.keep_alive()), if self.transport() == Transport::Quic => {
                    // The other end steps in when it has missed one.
                    let now = self.0.wire.heard();
                    if heard.replace(now) != Some(now) && !keeps_alive {
                        continue;
                    }
                    Control::KeepAlive
                }
                () = self.0.ping.notified() => Control::Ping,
                note = control.rx.recv_note() => match note? {
                    Control::Ping => Control::Pong,
                    Control::KeepAlive => continue,
                    Control::Pong => {
                        self.0.pong.notify_waiters();
                        continue;
                    }
                },
            };
            control.tx.send_note(&reply).await?;
        }
    }

    /// Reads each new channel's purpose, so that one which is slow to say holds up no other.
    async fn sort_channels(&self) -> io::Result<()> {
        let mut unnamed = FuturesUnordered::new();
        loop {
            tokio::select! {
                channel = self.0.wire.accept(), if unnamed.len() < CHANNELS_MAX as usize => {
                    let mut channel = channel?;
                    unnamed.push(async move {
                        let purpose = timeout(HANDSHAKE_TIME_MAX, channel.rx.recv_note()).await;
                        let purpose: Purpose = purpose.ok()?.ok()?;
                        let channel = channel.shaped(&self.0.shape, purpose.is_bulk());
                        Some((purpose, channel))
                    });
                }
                Some(named) = unnamed.next() => {
                    if named.is_none_or(|named| self.0.arrivals.try_send(named).is_err()) {
                        tracing::debug!(peer = self.peer(), "refused a channel");
                    }
                }
            }
        }
    }
}

impl std::fmt::Debug for Connection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Connection({:?} over {})", self.peer(), self.transport())
    }
}
