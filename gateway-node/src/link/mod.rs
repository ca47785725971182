//! Runs the core's peer state machines over channels of messages, whatever carries those.

pub mod artifact;
pub mod peers;
pub mod ping;
mod pull;
mod reports;
mod serve;

use std::io;

use bsfg_net as net;
use bytes::Bytes;
use tokio::sync::mpsc;

pub use self::pull::pull;
pub use self::serve::serve;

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
