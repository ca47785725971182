//! Runs the gateway's end of a link on an open line, with a puller and a server for each session.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bsfg_core::link::{
    self, Event, Fault, HEARTBEAT_MS, Key, Link, MESSAGE_BYTES_MAX, Role, SILENCE_MS_MAX,
};
use bsfg_core::peer::{Message, PullOptions};
use bsfg_zone::PeerStream;
use bsfg_zone::config::Device;
use bytes::Bytes;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::line::Line;
use super::{Report, reports};
use crate::link::{pull, serve};

/// Far more than a device that keeps to the protocol has in flight.
const QUEUED_MESSAGES_MAX: usize = 32;

const PULL: PullOptions = PullOptions {
    page_bytes_max: MESSAGE_BYTES_MAX as u32,
    ..PullOptions::GATEWAY
};

/// Works the line until it fails, or has been without a session for so long that it may be dead.
pub async fn work(
    line: Line,
    (device, key): (&Device, Key),
    report: &mut Report,
) -> Result<Infallible> {
    let buffer = || vec![0; link::buffer_bytes(MESSAGE_BYTES_MAX)];
    let mut link = Link::new(Role::Gateway, key, buffer(), buffer());
    let ((mut reader, mut writer), mut input) = (tokio::io::split(line), buffer());
    let started = tokio::time::Instant::now();
    let now_ms = || started.elapsed().as_millis() as u64;
    let (mut session, mut fault, mut up_at_ms) = (None::<Session>, Fault::Silence, 0);
    loop {
        link.poll(now_ms(), &mut random)?;
        if link.is_up() {
            up_at_ms = now_ms();
        }
        ensure!(now_ms() - up_at_ms < SILENCE_MS_MAX, fault);
        let idle_ms = match link.output() {
            [] => link.deadline_ms().saturating_sub(now_ms()),
            _ => HEARTBEAT_MS,
        };
        let mut trouble = None;
        tokio::select! {
            read = reader.read(&mut input) => {
                let mut bytes = &input[..read.context("cannot read from the line")?];
                ensure!(!bytes.is_empty(), "the other end closed the line");
                while !bytes.is_empty() && trouble.is_none() {
                    match link.receive(&mut bytes, now_ms(), &mut random) {
                        Some(Event::Up) => {
                            session = Some(Session::start(&report.peer_stream, device));
                            report.up();
                        }
                        Some(Event::Message(message)) => {
                            trouble = session.as_ref().and_then(|session| session.deliver(message).err());
                        }
                        Some(Event::Down(cause)) => {
                            (session, fault) = (None, cause);
                            report.down(cause.to_string());
                        }
                        None => {}
                    }
                }
            }
            written = writer.write(link.output()), if !link.output().is_empty() => {
                link.consume(written.context("cannot write to the line")?);
            }
            Some(next) = Session::next(&mut session, link.can_send()) => match next {
                Ok(message) => link.send(now_ms(), |room| {
                    room[..message.len()].copy_from_slice(&message);
                    message.len()
                }),
                Err(error) => trouble = Some(error),
            },
            () = tokio::time::sleep(Duration::from_millis(idle_ms)) => {}
        }
        if let Some(error) = trouble {
            session = None;
            link.reset(now_ms());
            report.down(format!("{error:#}"));
        }
    }
}

fn random() -> Option<[u8; 32]> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).ok().map(|()| bytes)
}

/// The two directions of one session, and its reports. Dropping it stops them all.
struct Session {
    requests: mpsc::Sender<Bytes>,
    replies: mpsc::Sender<Bytes>,
    reports: mpsc::Sender<Bytes>,
    outgoing: mpsc::Receiver<Bytes>,
    tasks: JoinSet<Result<()>>,
}

impl Session {
    fn start(peer_stream: &PeerStream, device: &Device) -> Self {
        let [
            (requests, to_serve),
            (replies, pulled),
            (reports, reported),
            (send, outgoing),
        ] = [(); 4].map(|()| mpsc::channel(QUEUED_MESSAGES_MAX));
        let mut tasks = JoinSet::new();
        tasks.spawn(pull(peer_stream.clone(), PULL, None, send.clone(), pulled));
        let zone = peer_stream.zone.clone();
        tasks.spawn(reports::answer(
            zone,
            device.clone(),
            send.clone(),
            reported,
        ));
        tasks.spawn(serve(
            peer_stream.clone(),
            MESSAGE_BYTES_MAX,
            send,
            to_serve,
        ));
        Self {
            requests,
            replies,
            reports,
            outgoing,
            tasks,
        }
    }

    fn deliver(&self, message: &[u8]) -> Result<()> {
        let queue = if Message::is_request(message) {
            &self.requests
        } else if link::report::Report::decode(message).is_some() {
            &self.reports
        } else {
            &self.replies
        };
        let queued = queue.try_send(Bytes::copy_from_slice(message));
        queued.context("the device sends faster than this zone commits")
    }

    /// The next message for the device, or why the session is over.
    async fn next(session: &mut Option<Self>, can_send: bool) -> Option<Result<Bytes>> {
        let session = session.as_mut()?;
        Some(tokio::select! {
            Some(message) = session.outgoing.recv(), if can_send => Ok(message),
            ended = session.tasks.join_next() => Err(match ended? {
                Ok(Ok(())) => anyhow!("the session ended"),
                Ok(Err(error)) => error,
                Err(error) => error.into(),
            }),
        })
    }
}
