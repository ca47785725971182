//! What QUIC has and TCP lacks: streams (from yamux), keep-alives, and a reason for closing.
//!
//! The last two travel on the dialler's first stream, the *line*.

use std::future::poll_fn;
use std::io;
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::Duration;

use bsfg_base::clock::tick;
use bsfg_base::close::CloseReason;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, SetOnce, mpsc, oneshot};
use tokio_util::compat::{FuturesAsyncReadCompatExt, TokioAsyncReadCompatExt};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::channel::{Channel, Output};
use crate::limits::{CHANNELS_MAX, CLOSE_TIME_MAX, KEEP_ALIVE};
use crate::tcp::Meter;
use crate::wire::Traffic;

/// Bytes arrive in whole frames and records, so these are small enough to show progress at 9.6 kbit/s.
pub const CHUNK_BYTES: usize = 4096;
const PIPE_BYTES: usize = 64 << 10;
const LINE_ID: u32 = 1;
/// Both ends' channels, and some that one end has closed and the other not yet.
const STREAMS_MAX: usize = 2 * CHANNELS_MAX as usize + 32;
/// Each stream starts with 256 KiB. The busy ones share the rest, growing to fit the path.
const WINDOW_BYTES: usize = STREAMS_MAX * yamux::DEFAULT_CREDIT as usize + (24 << 20);

#[derive(Serialize, Deserialize)]
enum Line {
    Alive,
    CloseFrame(u32, String),
}

type Opening = oneshot::Sender<yamux::Stream>;

pub struct Mux {
    openings: mpsc::Sender<Opening>,
    inbound: Mutex<mpsc::Receiver<yamux::Stream>>,
    room: Arc<Semaphore>,
    meter: Arc<Meter>,
    keep_alive: Arc<OnceLock<Duration>>,
    close: Arc<SetOnce<CloseReason>>,
    gone: CancellationToken,
}

impl Mux {
    pub fn start(
        socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        mode: yamux::Mode,
        meter: Arc<Meter>,
    ) -> Self {
        let mut config = yamux::Config::default();
        config
            .set_max_num_streams(STREAMS_MAX)
            .set_max_connection_receive_window(Some(WINDOW_BYTES))
            .set_split_send_size(CHUNK_BYTES);
        // yamux writes a frame's header and body apart, which would make a TLS record of each.
        let socket = tokio::io::BufWriter::with_capacity(4 * CHUNK_BYTES, socket);
        let connection = yamux::Connection::new(socket.compat(), config, mode);
        let (openings, requests) = mpsc::channel(1);
        let (arrivals, inbound) = mpsc::channel(STREAMS_MAX);
        let (close, gone) = (Arc::new(SetOnce::new()), CancellationToken::new());
        let (line_found, line) = oneshot::channel();
        let driver = drive(connection, mode, requests, arrivals, line_found);
        let (keep_alive, guard) = (Arc::new(OnceLock::new()), gone.clone().drop_guard());
        tokio::spawn(run(driver, line, keep_alive.clone(), close.clone(), guard));
        let room = Arc::new(Semaphore::new(CHANNELS_MAX as usize));
        Self {
            openings,
            inbound: Mutex::new(inbound),
            room,
            meter,
            keep_alive,
            close,
            gone,
        }
    }

    pub async fn open(&self) -> io::Result<Channel> {
        let opened = async {
            let place = self.room.clone().acquire_owned().await.ok()?;
            let (opening, opened) = oneshot::channel();
            self.openings.send(opening).await.ok()?;
            Some(self.channel(opened.await.ok()?, Some(place)))
        };
        self.unless_closed(opened).await
    }

    pub async fn accept(&self) -> io::Result<Channel> {
        self.unless_closed(async {
            Some(self.channel(self.inbound.lock().await.recv().await?, None))
        })
        .await
    }

    pub fn traffic(&self) -> Traffic {
        self.meter.traffic()
    }

    /// Once the two ends have agreed on it.
    pub fn set_keep_alive(&self, interval: Duration) {
        self.keep_alive.set(interval).ok();
    }

    pub fn close(&self, close: CloseReason) {
        self.close.set(close).ok();
    }

    pub async fn closed(&self) -> CloseReason {
        self.close.wait().await.clone()
    }

    pub async fn gone(&self) {
        self.gone.cancelled().await;
    }

    async fn unless_closed(
        &self,
        channel: impl Future<Output = Option<Channel>>,
    ) -> io::Result<Channel> {
        tokio::select! {
            biased;
            close = self.closed() => Err(io::Error::new(io::ErrorKind::ConnectionAborted, close)),
            Some(channel) = channel => Ok(channel),
        }
    }

    fn channel(&self, stream: yamux::Stream, place: Option<OwnedSemaphorePermit>) -> Channel {
        let (channel, pump) = pipe(stream);
        let close = self.close.clone();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = close.wait() => {}
                () = pump => drop(place),
            }
        });
        channel
    }
}

impl Drop for Mux {
    fn drop(&mut self) {
        self.close(CloseReason::lost("the connection was given up"));
    }
}

/// Runs the connection until either end closes it.
async fn run(
    driver: impl Future<Output = CloseReason>,
    line: oneshot::Receiver<yamux::Stream>,
    keep_alive: Arc<OnceLock<Duration>>,
    close: Arc<SetOnce<CloseReason>>,
    _gone: DropGuard,
) {
    let failure = SetOnce::new();
    let driven = async { failure.set(driver.await).ok() };
    // The line outlives the driver, because a farewell may be the last thing that the driver read.
    let talked = async {
        let farewell = match line.await {
            Ok(stream) => talk(stream, &keep_alive, &close).await,
            Err(_) => None,
        };
        let failure = failure.get().cloned();
        close
            .set(
                farewell
                    .or(failure)
                    .unwrap_or_else(|| CloseReason::lost("the connection was cut")),
            )
            .ok();
    };
    let overdue = async {
        close.wait().await;
        tokio::time::sleep(CLOSE_TIME_MAX).await;
    };
    tokio::select! {
        () = talked => {}
        () = overdue => {}
        _ = async { driven.await; std::future::pending::<()>().await } => {}
    }
}

/// Sends keep-alives, then our farewell. Returns the other end's, once the line has ended.
async fn talk(
    stream: yamux::Stream,
    keep_alive: &OnceLock<Duration>,
    close: &SetOnce<CloseReason>,
) -> Option<CloseReason> {
    let (Channel { mut tx, mut rx }, pump) = pipe(stream);
    let speak = async {
        while tx.send_note(&Line::Alive).await.is_ok() {
            let close = tokio::select! {
                close = close.wait() => close,
                () = tick(*keep_alive.get().unwrap_or(&KEEP_ALIVE)) => continue,
            };
            let (code, text) = close.to_peer();
            tx.send_note(&Line::CloseFrame(code, text)).await.ok();
            break;
        }
    };
    let hear = async {
        loop {
            if let Line::CloseFrame(code, text) = rx.recv_note().await.ok()? {
                return Some(CloseReason::from_peer(code.into(), &text));
            }
        }
    };
    tokio::select! {
        farewell = hear => farewell,
        farewell = async { tokio::join!(speak, pump); std::future::pending().await } => farewell,
    }
}

/// Moves the connection's bytes and hands out its streams, until it fails.
async fn drive<T: futures::AsyncRead + futures::AsyncWrite + Unpin>(
    mut connection: yamux::Connection<T>,
    mode: yamux::Mode,
    mut requests: mpsc::Receiver<Opening>,
    arrivals: mpsc::Sender<yamux::Stream>,
    line: Opening,
) -> CloseReason {
    let (mut opening, mut line) = match mode {
        yamux::Mode::Client => (Some(line), None),
        yamux::Mode::Server => (None, Some(line)),
    };
    let outcome = poll_fn(|cx| {
        loop {
            if opening.is_none()
                && let Poll::Ready(request) = requests.poll_recv(cx)
            {
                opening = request;
            }
            if opening.is_some()
                && let Poll::Ready(stream) = connection.poll_new_outbound(cx)?
                && let Some(opening) = opening.take()
            {
                opening.send(stream).ok();
                continue;
            }
            let Some(stream) = std::task::ready!(connection.poll_next_inbound(cx)?) else {
                return Poll::Ready(Ok(()));
            };
            match line.take_if(|_| stream.id().val() == LINE_ID) {
                Some(line) => drop(line.send(stream)),
                None => drop(arrivals.try_send(stream)),
            }
        }
    });
    match outcome.await {
        Ok(()) => CloseReason::lost("the connection was cut"),
        Err(
            yamux::ConnectionError::Io(error)
            | yamux::ConnectionError::Decode(yamux::FrameDecodeError::Io(error)),
        ) => error.into(),
        Err(error) => CloseReason::lost(error),
    }
}

/// A channel over a yamux stream, and the work of joining the two.
///
/// The stream keeps one waker for both directions, so a single task must do all its reading and writing.
fn pipe(stream: yamux::Stream) -> (Channel, impl Future<Output = ()>) {
    let (output, mut outgoing) = tokio::io::duplex(PIPE_BYTES);
    let (input, mut incoming) = tokio::io::duplex(PIPE_BYTES);
    let pump = async move {
        let (mut read, mut write) = tokio::io::split(stream.compat());
        let send = async move {
            tokio::io::copy(&mut outgoing, &mut write).await.ok();
            write.shutdown().await.ok();
        };
        let receive = async move {
            tokio::io::copy(&mut read, &mut incoming).await.ok();
            drop(incoming);
            // yamux cannot stop a sender once we have finished, and it would wait for credit for ever.
            tokio::io::copy(&mut read, &mut tokio::io::sink())
                .await
                .ok();
        };
        tokio::join!(send, receive);
    };
    (Channel::new(Output::Pipe(output), input), pump)
}
