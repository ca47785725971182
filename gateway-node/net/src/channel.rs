//! Length-framed messages over one stream of a connection.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::time::Instant;

use crate::limits::{FRAME_BYTES_MAX, NOTE_BYTES_MAX};
use crate::order::{Order, Usage};
use crate::pack::{self, Form, Packer};
use crate::throttle::Throttle;

/// A [`Form`], and a length of three bytes.
const HEADER_BYTES: usize = size_of::<u32>();
/// The queues under a pipe hold much less, so the time to write this much tells the link's rate.
const TIMED_BYTES_MIN: usize = 512 << 10;

/// How a connection's channels use the link. The transport's own messages are exempt.
pub(crate) struct Shape {
    pub compresses: bool,
    pub is_metered: bool,
    pub leaders: Arc<parking_lot::Mutex<Usage>>,
    pub sending: Option<Arc<Throttle>>,
    /// For a peer that cannot be told of the cap.
    pub receiving: Option<Arc<Throttle>>,
}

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
                packer: None,
                is_metered: false,
                throttle: None,
                order: Order::default(),
            },
            rx: Receiver {
                input: Box::new(input),
                buffer: BytesMut::new(),
                header: None,
                progress: Arc::default(),
                unpacks: false,
                throttle: None,
                unpaid_bytes: 0,
            },
        }
    }

    pub(crate) fn shaped(mut self, shape: &Shape, is_bulk: bool) -> Self {
        self.tx.packer = shape.compresses.then(Packer::default);
        self.tx.is_metered = shape.is_metered;
        self.tx.throttle.clone_from(&shape.sending);
        if !is_bulk {
            self.tx.order = Order::among(&shape.leaders);
        }
        self.rx.unpacks = shape.compresses;
        self.rx.throttle.clone_from(&shape.receiving);
        self
    }
}

pub(crate) enum Output {
    /// Takes a message without copying it.
    Quic(quinn::SendStream, quinn::Connection),
    Pipe(DuplexStream),
}

impl Output {
    /// What the congestion controller takes the link to carry in a second.
    fn bytes_per_second(&self) -> Option<f64> {
        let Self::Quic(_, connection) = self else {
            return None;
        };
        let path = connection.stats().path;
        Some(path.cwnd as f64 / path.rtt.as_secs_f64().max(1e-6))
    }

    async fn write(&mut self, header: Bytes, body: Bytes, leads: bool) -> io::Result<()> {
        match self {
            Self::Quic(stream, _) => {
                stream.set_priority(leads.into())?;
                Ok(stream.write_all_chunks(&mut [header, body]).await?)
            }
            Self::Pipe(pipe) => pipe.write_all_buf(&mut header.chain(body)).await,
        }
    }
}

/// Dropping it ends this direction, after what was sent has arrived.
pub struct Sender {
    output: Output,
    torn: bool,
    packer: Option<Packer>,
    is_metered: bool,
    throttle: Option<Arc<Throttle>>,
    order: Order,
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
        let cap = self.throttle.as_ref().map(|it| it.bytes_per_second());
        let rate = (self.output.bytes_per_second().into_iter().chain(cap)).reduce(f64::min);
        self.observe(rate);
        let (form, mut body) = match &mut self.packer {
            Some(packer) => packer.pack(message).await?,
            None => (Form::Plain, message),
        };
        let (bytes, began) = (body.len(), Instant::now());
        let header = (u32::from(form as u8) << 24 | bytes as u32).to_be_bytes();
        let mut header = Bytes::copy_from_slice(&header);
        while !header.is_empty() || !body.is_empty() {
            let turn_bytes = self.throttle.as_ref().map_or(bytes, |it| it.turn_bytes());
            let turn = body.split_to(turn_bytes.min(body.len()));
            let leads = rate.is_some_and(|rate| self.order.leads(turn.len(), rate));
            if let Some(throttle) = &self.throttle {
                throttle.take(header.len() + turn.len(), leads).await;
            }
            (self.output.write(std::mem::take(&mut header), turn, leads)).await?;
        }
        if matches!(self.output, Output::Pipe(_)) && bytes >= TIMED_BYTES_MIN {
            self.observe(Some(bytes as f64 / began.elapsed().as_secs_f64()));
        }
        self.torn = false;
        Ok(())
    }

    /// Where bytes are paid for, the link's speed is no reason to send more of them.
    fn observe(&mut self, bytes_per_second: Option<f64>) {
        if let (Some(packer), Some(rate)) = (&mut self.packer, bytes_per_second)
            && !self.is_metered
            && self.throttle.is_none()
        {
            packer.observe(rate);
        }
    }

    /// Sends one of the transport's own small messages.
    pub(crate) async fn send_note(&mut self, note: &impl Serialize) -> io::Result<()> {
        self.send(postcard::to_stdvec(note).map_err(io::Error::other)?.into())
            .await
    }
}

pub struct Receiver {
    input: Box<dyn AsyncRead + Send + Sync + Unpin>,
    /// What has arrived of the header or, once that is known, of the message.
    buffer: BytesMut,
    header: Option<(Form, usize)>,
    progress: Arc<AtomicU64>,
    unpacks: bool,
    throttle: Option<Arc<Throttle>>,
    unpaid_bytes: usize,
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
        Ok(self.recv_note_and_rest().await?.0)
    }

    pub(crate) async fn recv_note_and_rest<T: DeserializeOwned>(
        &mut self,
    ) -> io::Result<(T, Bytes)> {
        let bytes = self.recv_within(NOTE_BYTES_MAX).await?;
        let (note, rest) = postcard::take_from_bytes(&bytes)
            .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
        Ok((note, bytes.slice_ref(rest)))
    }

    async fn recv_within(&mut self, limit: usize) -> io::Result<Bytes> {
        let (form, length) = match self.header {
            Some(header) => header,
            None => {
                self.fill(HEADER_BYTES).await?;
                let header = (&self.buffer[..]).get_u32() as usize;
                // Any other top byte is part of a length that is too large.
                let form = Form::from_repr(self.buffer[0]).filter(|_| self.unpacks);
                let length = form.map_or(header, |_| header & 0xff_ffff);
                if length > limit {
                    return Err(oversized(length, limit));
                }
                self.buffer = BytesMut::with_capacity(length);
                *self.header.insert((form.unwrap_or(Form::Plain), length))
            }
        };
        self.fill(length).await?;
        self.header = None;
        pack::unpack(form, std::mem::take(&mut self.buffer).freeze())
    }

    async fn fill(&mut self, length: usize) -> io::Result<()> {
        while self.buffer.len() < length {
            let mut missing = length - self.buffer.len();
            if let Some(throttle) = &self.throttle {
                if self.unpaid_bytes >= throttle.turn_bytes() {
                    throttle.take(self.unpaid_bytes, false).await;
                    self.unpaid_bytes = 0;
                }
                missing = missing.min(throttle.turn_bytes() - self.unpaid_bytes);
            }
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
            self.unpaid_bytes = self.unpaid_bytes.wrapping_add(read);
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
    async fn a_packed_frame_is_refused_unless_compression_was_agreed() {
        let (mut channel, mut raw) = channel();
        let (form, packed) = pack::pack(b"abc").unwrap();
        let header = [form as u8, 0, 0, packed.len() as u8];
        raw.write_all(&[&header[..], &packed].concat())
            .await
            .unwrap();
        assert!(channel.rx.recv().await.is_err());
        channel.rx.unpacks = true;
        assert_eq!(channel.rx.recv().await.unwrap(), "abc");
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
