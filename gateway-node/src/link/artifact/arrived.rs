//! Takes in an artifact's bytes, also while earlier ones are being written.

use std::pin::pin;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Result, ensure};
use bsfg_net::Receiver;
use bsfg_store::artifact::SEGMENT_BYTES;
use bytes::Bytes;
use tokio::time::timeout;

use super::wire::{Reply, decode};

const SILENCE_MAX: Duration = Duration::from_secs(60);
/// A peer may send each byte by itself.
const CHUNKS_MAX: usize = 64;

pub struct Arrived {
    rx: Receiver,
    /// How many of the artifact's bytes have yet to come.
    due_bytes: u64,
    chunks: Vec<Bytes>,
    /// What came after the chunks, in place of more.
    end: Option<Result<Reply>>,
}

impl Arrived {
    pub fn new(rx: Receiver, due_bytes: u64) -> Self {
        Self {
            rx,
            due_bytes,
            chunks: Vec::new(),
            end: None,
        }
    }

    /// Waits for at least one chunk, or else gives the source's refusal.
    pub async fn take(&mut self) -> Result<Result<Vec<Bytes>, Reply>> {
        while self.chunks.is_empty() {
            match self.end.take() {
                Some(end) => return end.map(Err),
                None => self.receive().await,
            }
        }
        Ok(Ok(std::mem::take(&mut self.chunks)))
    }

    pub async fn gather_during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            let bytes: usize = self.chunks.iter().map(Bytes::len).sum();
            let has_room = (bytes as u64) < SEGMENT_BYTES && self.chunks.len() < CHUNKS_MAX;
            let wants_more = has_room && self.due_bytes > 0 && self.end.is_none();
            tokio::select! {
                biased;
                outcome = &mut work => return outcome,
                () = self.receive(), if wants_more => {}
            }
        }
    }

    /// Cancel-safe.
    async fn receive(&mut self) {
        match reply(&mut self.rx).await {
            Ok((Reply::Bytes, bytes)) if (1..=self.due_bytes).contains(&(bytes.len() as u64)) => {
                self.due_bytes -= bytes.len() as u64;
                self.chunks.push(bytes);
            }
            Ok((Reply::Bytes, _)) => {
                self.end = Some(Err(anyhow::anyhow!(
                    "the peer sent bytes that were not asked for"
                )));
            }
            other => self.end = Some(other.map(|(reply, _)| reply)),
        }
    }
}

/// The next reply that says anything, and the bytes after it. A slow source is not a silent one.
pub async fn reply(rx: &mut Receiver) -> Result<(Reply, Bytes)> {
    let progress = rx.progress();
    loop {
        let heard = progress.load(Ordering::Relaxed);
        let Ok(message) = timeout(SILENCE_MAX, rx.recv()).await else {
            let is_heard = progress.load(Ordering::Relaxed) > heard;
            ensure!(is_heard, "the peer has stopped sending an artifact");
            continue;
        };
        let message = message?;
        match decode(&message)? {
            (Reply::Checking, _) => {}
            (reply, rest) => return Ok((reply, message.slice_ref(rest))),
        }
    }
}
