//! One face for both transports: many streams, a sign of life, and a close that gives its reason.

use std::ops::Add;
use std::time::Duration;
use std::{fmt, io};

use bsfg_base::clock::tick;
use bsfg_base::close::{Cause, CloseReason};

use crate::channel::Channel;
use crate::limits::{CLOSE_TIME_MAX, SILENT_KEEP_ALIVES_MAX};
use crate::mux::Mux;
use crate::quic::Quic;

const WATCH_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Quic,
    Tcp,
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Quic => "quic",
            Self::Tcp => "tcp",
        })
    }
}

/// Bytes inside UDP or TCP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub sent: u64,
    pub received: u64,
}

impl Add for Traffic {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            sent: self.sent + other.sent,
            received: self.received + other.received,
        }
    }
}

pub enum Wire {
    Quic(Quic),
    Tcp(Mux),
}

impl Wire {
    pub fn transport(&self) -> Transport {
        match self {
            Self::Quic(_) => Transport::Quic,
            Self::Tcp(_) => Transport::Tcp,
        }
    }

    /// The other end learns of the channel with its first message.
    pub async fn open(&self) -> io::Result<Channel> {
        match self {
            Self::Quic(quic) => quic.open().await,
            Self::Tcp(mux) => mux.open().await,
        }
    }

    /// Cancel-safe.
    pub async fn accept(&self) -> io::Result<Channel> {
        match self {
            Self::Quic(quic) => quic.accept().await,
            Self::Tcp(mux) => mux.accept().await,
        }
    }

    /// Gives a peer that has been admitted the room that a zone with so many streams needs.
    pub fn widen(&self, streams: usize) {
        if let Self::Quic(quic) = self {
            quic.widen(streams);
        }
    }

    /// A count that grows whenever anything arrives.
    pub fn heard(&self) -> u64 {
        match self {
            Self::Quic(quic) => quic.heard(),
            Self::Tcp(mux) => mux.traffic().received,
        }
    }

    pub fn traffic(&self) -> Traffic {
        match self {
            Self::Quic(quic) => quic.traffic(),
            Self::Tcp(mux) => mux.traffic(),
        }
    }

    /// Zero where the transport does not tell.
    pub fn round_trip(&self) -> Duration {
        match self {
            Self::Quic(quic) => quic.round_trip(),
            Self::Tcp(_) => Duration::ZERO,
        }
    }

    /// Fails every channel at once. The first ending is the one that counts.
    pub fn close(&self, close: CloseReason) {
        match self {
            Self::Quic(quic) => quic.close(close),
            Self::Tcp(mux) => mux.close(close),
        }
    }

    pub async fn closed(&self) -> CloseReason {
        match self {
            Self::Quic(quic) => quic.closed().await,
            Self::Tcp(mux) => mux.closed().await,
        }
    }

    /// Closes after a failure, and gives the best explanation. A channel often breaks just before the
    /// other end's reason arrives.
    pub async fn fail(&self, close: CloseReason) -> CloseReason {
        if close.cause == Cause::Lost {
            tokio::time::timeout(CLOSE_TIME_MAX, self.closed())
                .await
                .ok();
        }
        self.close(close);
        self.closed().await
    }

    /// Ends when nothing has arrived for too long. Closing then tells the peer, if it still hears us.
    pub async fn silent(&self, keep_alive: Duration) -> CloseReason {
        let (mut heard, mut silence) = (self.heard(), Duration::ZERO);
        // Silence is counted in ticks, so that a pause of this process is not blamed on the peer.
        while silence < (SILENT_KEEP_ALIVES_MAX * keep_alive).max(3 * self.round_trip()) {
            tick(WATCH_INTERVAL).await;
            let before = std::mem::replace(&mut heard, self.heard());
            silence = if heard == before {
                silence + WATCH_INTERVAL
            } else {
                Duration::ZERO
            };
        }
        CloseReason::new(
            Cause::Silent,
            format!("nothing was heard for {} s", silence.as_secs()),
        )
    }

    /// After `close`, waits briefly for the reason to leave this process.
    pub async fn linger(&self) {
        let gone = async {
            match self {
                Self::Quic(quic) => quic.gone().await,
                Self::Tcp(mux) => mux.gone().await,
            }
        };
        tokio::time::timeout(CLOSE_TIME_MAX, gone).await.ok();
    }
}
