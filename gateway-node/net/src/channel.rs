//! Length-framed messages over one stream of a connection.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::{BufMut, Bytes, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, DuplexStream};

use crate::limits::{FRAME_BYTES_MAX, NOTE_BYTES_MAX};

const HEADER_BYTES: usize = size_of::<u32>();

/// An ordered exchange of messages in both directions, independent of every other channel.
pub struct Channel {
    pub tx: Sender,
    pub rx: Receiver,
}

impl Channel {
    pub(crate) fn new(
        output: Output,
        input: impl AsyncRead + Send + Sync + Unpin + 'static,
    ) -> Self {
        Self {
            tx: Sender {
                output,
                torn: false,
            },
            rx: Receiver {
                input: Box::new(input),
                buffer: BytesMut::new(),
                length: None,
                progress: Arc::default(),
            },
        }
    }
}

pub(crate) enum Output {
    /// Takes a message without copying it.
    Quic(quinn::SendStream),
    Pipe(DuplexStream),
}

/// Dropping it ends this direction, after what was sent has arrived.
pub struct Sender {
    output: Output,
    torn: bool,
}

impl Sender {
    /// Returns once the message is queued. After a cancelled send, every later one fails.
    pub async fn send(&mut self, message: Bytes) -> io::Result<()> {
        if message.len() > FRAME_BYTES_MAX {
            return Err(oversized(message.len(), FRAME_BYTES_MAX));
        }
        if std::mem::replace(&mut self.torn, true) {
            return Err(io::Error::new(
                io::ErrorKind::BrokenPipe,
                "an earlier message was cut short",
            ));
        }
        let header = (message.len() as u32).to_be_bytes();
        match &mut self.output {
            Output::Quic(stream) => {
                let mut chunks = [Bytes::copy_from_slice(&header), message];
                stream.write_all_chunks(&mut chunks).await?;
            }
            Output::Pipe(pipe) => {
                pipe.write_all_buf(&mut bytes::Buf::chain(&header[..], message))
                    .await?
            }
        }
        self.torn = false;
        Ok(())
    }

    /// Sends one of the transport's own small messages.
    pub(crate) async fn send_note(&mut self, note: &impl Serialize) -> io::Result<()> {
        self.send(postcard::to_stdvec(note).map_err(io::Error::other)?.into())
            .await
    }
}

pub struct Receiver {
    input: Box<dyn AsyncRead + Send + Sync + Unpin>,
    /// What has arrived of the header or, once `length` is known, of the message.
    buffer: BytesMut,
    length: Option<usize>,
    progress: Arc<AtomicU64>,
}

impl Receiver {
    /// The next message, or `UnexpectedEof` once the other end has finished. Cancel-safe.
    pub async fn recv(&mut self) -> io::Result<Bytes> {
        self.recv_within(FRAME_BYTES_MAX).await
    }

    /// Counts the bytes that `recv` has taken in, whole messages or not.
    pub fn progress(&self) -> Arc<AtomicU64> {
        self.progress.clone()
    }

    /// Receives one of the transport's own small messages. Bytes after it are a newer peer's additions.
    pub(crate) async fn recv_note<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        postcard::from_bytes(&self.recv_within(NOTE_BYTES_MAX).await?)
            .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
    }

    async fn recv_within(&mut self, limit: usize) -> io::Result<Bytes> {
        let length = match self.length {
            Some(length) => length,
            None => {
                self.fill(HEADER_BYTES).await?;
                let length = bytes::Buf::get_u32(&mut &self.buffer[..]) as usize;
                if length > limit {
                    return Err(oversized(length, limit));
                }
                self.buffer = BytesMut::with_capacity(length);
                *self.length.insert(length)
            }
        };
        self.fill(length).await?;
        self.length = None;
        Ok(std::mem::take(&mut self.buffer).freeze())
    }

    async fn fill(&mut self, length: usize) -> io::Result<()> {
        while self.buffer.len() < length {
            let missing = length - self.buffer.len();
            let read = self
                .input
                .read_buf(&mut (&mut self.buffer).limit(missing))
                .await?;
            if read == 0 {
                return Err(io::Error::new(
                    io::ErrorKind::UnexpectedEof,
                    "the channel was closed",
                ));
            }
            self.progress.fetch_add(read as u64, Ordering::Relaxed);
        }
        Ok(())
    }
}

fn oversized(length: usize, limit: usize) -> io::Error {
    let message = format!("a frame of {length} bytes is over the limit of {limit}");
    io::Error::new(io::ErrorKind::InvalidData, message)
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    /// A channel, and the raw bytes at its other end.
    fn channel() -> (Channel, DuplexStream) {
        let (output, _) = tokio::io::duplex(64);
        let (input, raw) = tokio::io::duplex(64);
        (Channel::new(Output::Pipe(output), input), raw)
    }

    #[tokio::test]
    async fn receiving_survives_cancellation_after_every_byte() {
        let (mut channel, mut raw) = channel();
        for (count, byte) in (1..).zip(b"\0\0\0\x03ab") {
            raw.write_u8(*byte).await.unwrap();
            assert!(channel.rx.recv().now_or_never().is_none());
            assert_eq!(channel.rx.progress().load(Ordering::Relaxed), count);
        }
        raw.write_all(b"c\0\0\0\0").await.unwrap();
        assert_eq!(channel.rx.recv().await.unwrap(), "abc");
        assert_eq!(channel.rx.recv().await.unwrap(), "");
    }

    #[tokio::test]
    async fn oversized_frame_is_refused_on_its_header_alone() {
        let (mut channel, mut raw) = channel();
        raw.write_u32(FRAME_BYTES_MAX as u32 + 1).await.unwrap();
        for _ in 0..2 {
            let error = channel.rx.recv().await.unwrap_err();
            assert!(error.to_string().contains("over the limit"), "{error}");
        }
        assert!(channel.rx.buffer.capacity() < 1024);
    }

    #[tokio::test]
    async fn half_a_message_is_an_error() {
        let (mut channel, mut raw) = channel();
        raw.write_all(b"\0\0\0\x03ab").await.unwrap();
        drop(raw);
        assert_eq!(
            channel.rx.recv().await.unwrap_err().kind(),
            io::ErrorKind::UnexpectedEof
        );
    }

    #[tokio::test]
    async fn nothing_follows_a_cancelled_send() {
        let (output, _unread) = tokio::io::duplex(8);
        let mut tx = Channel::new(Output::Pipe(output), tokio::io::empty()).tx;
        assert!(tx.send(vec![0; 100].into()).now_or_never().is_none());
        assert_eq!(
            tx.send(Bytes::new()).await.unwrap_err().kind(),
            io::ErrorKind::BrokenPipe
        );
    }
}
