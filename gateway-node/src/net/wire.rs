//! One face for both transports: many streams, a sign of life, and a close that gives its reason.

use std::time::Duration;
use std::{fmt, io};

use super::channel::Channel;
use super::ending::Ending;
use super::limits::FAREWELL_TIME_MAX;
use super::mux::Mux;
use super::quic::Quic;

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
            Self::Tcp(mux) => mux.heard(),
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
    pub fn close(&self, ending: Ending) {
        match self {
            Self::Quic(quic) => quic.close(ending),
            Self::Tcp(mux) => mux.close(ending),
        }
    }

    pub async fn closed(&self) -> Ending {
        match self {
            Self::Quic(quic) => quic.closed().await,
            Self::Tcp(mux) => mux.closed().await,
        }
    }

    /// After `close`, waits briefly for the reason to leave this process.
    pub async fn linger(&self) {
        let gone = async {
            match self {
                Self::Quic(quic) => quic.gone().await,
                Self::Tcp(mux) => mux.gone().await,
            }
        };
        tokio::time::timeout(FAREWELL_TIME_MAX, gone).await.ok();
    }
}
