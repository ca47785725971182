//! An authenticated connection to a peer: its channels, and asking whether it still lives.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bsfg_base::close::CloseReason;
use bsfg_base::names::StreamName;
use bsfg_base::tls::trust::{Presented, Role};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, Notify, mpsc};
use tokio::time::timeout;

use crate::channel::Channel;
use crate::clock::tick;
use crate::limits::{CHANNELS_MAX, HANDSHAKE_TIME_MAX, KEEP_ALIVE};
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
}

#[derive(Clone)]
pub struct Connection(Arc<Inner>);

struct Inner {
    wire: Arc<Wire>,
    remote: Remote,
    accepted: Mutex<mpsc::Receiver<(Purpose, Channel)>>,
    arrivals: mpsc::Sender<(Purpose, Channel)>,
    ping: Notify,
    pong: Notify,
}

impl Connection {
    pub(crate) fn new(wire: Arc<Wire>, remote: Remote) -> Self {
        let (arrivals, accepted) = mpsc::channel(CHANNELS_MAX as usize);
        let accepted = Mutex::new(accepted);
        Self(Arc::new(Inner {
            wire,
            remote,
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

    pub fn transport(&self) -> Transport {
        self.0.wire.transport()
    }

    /// Waits while this end has its limit of channels open. A peer that does not know the purpose
    /// closes the channel.
    pub async fn open(&self, purpose: Purpose) -> io::Result<Channel> {
        let mut channel = self.0.wire.open().await?;
        channel.tx.send_note(&purpose).await?;
        Ok(channel)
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
            close = self.0.wire.silent() => close,
        };
        self.0.wire.fail(close).await
    }

    async fn converse(&self, mut control: Channel) -> io::Result<()> {
        // From the listener, which may have many peers and can serve them all in one waking.
        let keeps_alive =
            self.transport() == Transport::Quic && self.0.remote.presented.role == Role::Dialler;
        loop {
            let reply = tokio::select! {
                () = tick(KEEP_ALIVE), if keeps_alive => Control::KeepAlive,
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
                        Some((purpose.ok()?.ok()?, channel))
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
