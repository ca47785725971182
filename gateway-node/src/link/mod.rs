//! Runs the core's peer state machines over channels of messages, whatever carries those.

pub mod peers;
mod pull;
mod serve;

use std::io;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;

pub use self::pull::pull;
pub use self::serve::serve;
use crate::net;
use crate::zone::{Refusal, Zone};

/// One stream with one peer or device.
#[derive(Clone)]
pub struct Route {
    pub zone: Zone,
    pub stream: String,
    pub peer: String,
}

impl Route {
    fn now_ms(&self) -> u64 {
        self.zone.uptime().as_millis() as u64
    }

    async fn sleep_until(&self, due_ms: Option<u64>) {
        match due_ms {
            Some(due_ms) => {
                tokio::time::sleep(Duration::from_millis(due_ms.saturating_sub(self.now_ms())))
                    .await
            }
            None => std::future::pending().await,
        }
    }

    fn forbidden(&self) -> Refusal {
        Refusal::new(
            "forbidden",
            format!(
                "{:?} does not carry the stream {:?}",
                self.peer, self.stream
            ),
        )
    }
}

pub trait Outgoing: Send {
    fn send(&mut self, message: Bytes) -> impl Future<Output = io::Result<()>> + Send;
}

pub trait Incoming: Send {
    /// Cancel-safe.
    fn recv(&mut self) -> impl Future<Output = io::Result<Bytes>> + Send;

    /// Rises while a message is arriving, so that a slow one is not taken for silence.
    fn progress(&self) -> u64 {
        0
    }
}

impl Outgoing for net::Sender {
    async fn send(&mut self, message: Bytes) -> io::Result<()> {
        self.send(message).await
    }
}

impl Incoming for net::Receiver {
    async fn recv(&mut self) -> io::Result<Bytes> {
        self.recv().await
    }

    fn progress(&self) -> u64 {
        self.progress().load(std::sync::atomic::Ordering::Relaxed)
    }
}

impl Outgoing for mpsc::Sender<Bytes> {
    async fn send(&mut self, message: Bytes) -> io::Result<()> {
        mpsc::Sender::send(self, message)
            .await
            .map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

impl Incoming for mpsc::Receiver<Bytes> {
    async fn recv(&mut self) -> io::Result<Bytes> {
        self.recv().await.ok_or(io::ErrorKind::UnexpectedEof.into())
    }
}
