//! The link between a device and its gateway: an ordered pipe of messages over a byte stream.
//!
//! Within a session every message arrives once and in order, or the session ends. Nothing is
//! sent again, because the peer protocol resumes from its stored position anyway.
//!
//! Whichever end has no session asks for one. A request can be replayed, so its answer is only
//! an offer: the session in use stays until a frame arrives under the offered keys.

pub mod clock;
mod frame;
mod instrument;
mod noise;
mod provisioning;
pub mod report;

use core::{fmt, ops::RangeInclusive};

use frame::{Frame, Receiver, Sender};
pub use instrument::{Instrument, Parity, TextLines};
use noise::{Credentials, Handshake, Opened, Request, Session};
pub use provisioning::{Provisioning, ProvisioningError};

/// The versions of the link that this release speaks. A session uses the highest that both ends do.
const VERSIONS: RangeInclusive<u16> = 1..=2;
/// The first version in which a device sends [reports](report), and takes marks on facts.
pub const REPORT_VERSION: u16 = 2;

/// An end that has sent nothing for this long sends an empty frame, or repeats its request.
pub const HEARTBEAT_MS: u64 = 1_000;
/// A session ends when nothing arrives for this long, which outlasts the erase of a large sector.
pub const SILENCE_MS_MAX: u64 = 6_000;
/// The largest message in either direction: a page with one of a device's largest facts.
pub const MESSAGE_BYTES_MAX: usize =
    crate::peer::message_bytes(crate::route::DEVICE_FACT_BYTES_MAX);

/// The size of buffer that a [`Link`] needs for messages of `message_bytes`, in either direction.
pub const fn buffer_bytes(message_bytes: usize) -> usize {
    frame::buffer_bytes(message_bytes)
}

/// The secret that a device shares with its gateway.
pub type Key = [u8; 32];

/// Gives 32 unpredictable bytes, or `None` if the generator has failed.
pub type Random<'a> = &'a mut dyn FnMut() -> Option<[u8; 32]>;

/// Which end of the line this is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Device,
    Gateway,
}

/// What the bytes from the line, or the passing of time, amounted to.
#[derive(Debug, PartialEq, Eq)]
pub enum Event<'a> {
    /// A new session began, and any earlier one is over.
    Up,
    Message(&'a [u8]),
    /// There is no session, for this reason.
    Down(Fault),
}

/// Why there is no session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Silence,
    FrameLost,
    WrongKey,
    NoCommonVersion,
    NoRandomness,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Silence => {
                "the other end is silent; check its power, the wiring and the baud rate"
            }
            Self::FrameLost => "a frame was lost or garbled on the line",
            Self::WrongKey => {
                "the other end has a different key; give the device its latest provisioning block"
            }
            Self::NoCommonVersion => {
                "the two ends have no protocol version in common; update the older"
            }
            Self::NoRandomness => "the random number generator has failed",
        })
    }
}

impl core::error::Error for Fault {}

/// One end of a link. The caller moves the bytes, and lends a buffer for each direction.
pub struct Link<B> {
    receiver: Receiver<B>,
    sender: Sender<B>,
    /// The length of the message that the latest `receive` gave, if it gave one.
    message_len: usize,
    end: End,
}

/// The state that does not depend on the type of the buffers.
struct End {
    credentials: Credentials,
    session: Option<Session>,
    /// Our request, while there is no session.
    request: Option<Request>,
    offer: Option<Offer>,
    heard_at_ms: u64,
    send_by_ms: u64,
}

/// Our answer to the other end's latest request.
struct Offer {
    request: Handshake,
    answer: Handshake,
    is_due: bool,
    session: Session,
}

impl<B: AsMut<[u8]> + AsRef<[u8]>> Link<B> {
    /// Size each buffer with [`buffer_bytes`].
    pub fn new(role: Role, key: Key, receive_buffer: B, send_buffer: B) -> Self {
        Self {
            receiver: Receiver::new(receive_buffer),
            sender: Sender::new(send_buffer),
            message_len: 0,
            end: End {
                credentials: Credentials {
                    role,
                    key,
                    version_max: *VERSIONS.end(),
                },
                session: None,
                request: None,
                offer: None,
                heard_at_ms: 0,
                send_by_ms: 0,
            },
        }
    }

    /// The same end, speaking no later version than this, as an earlier release does.
    #[must_use]
    pub fn limited_to(mut self, version: u16) -> Self {
        self.end.credentials.version_max = version;
        self
    }

    pub fn is_up(&self) -> bool {
        self.end.session.is_some()
    }

    /// Whether there is a session, and it is at least of this version.
    pub fn speaks(&self, version: u16) -> bool {
        (self.end.session.as_ref()).is_some_and(|session| session.version >= version)
    }

    /// Takes bytes off the front of `input`, up to the end of the first frame among them.
    pub fn receive(
        &mut self,
        input: &mut &[u8],
        now_ms: u64,
        random: Random<'_>,
    ) -> Option<Event<'_>> {
        self.message_len = 0;
        match self.receiver.next(input)? {
            Frame::Request(request) => self
                .end
                .handle_request(request, random)
                .err()
                .map(Event::Down),
            Frame::Answer(answer) => {
                let request = self.end.request.as_ref()?;
                let session = request.finish(&self.end.credentials, &answer)?;
                // If the two requests crossed, the gateway goes on under the keys that we offered.
                let is_device = self.end.credentials.role == Role::Device;
                let offer = self.end.offer.take().filter(|_| is_device);
                self.end.begin(session, now_ms);
                self.end.offer = offer;
                Some(Event::Up)
            }
            Frame::Data { sequence, sealed } => {
                let event = self.end.handle_data(sequence, sealed, now_ms);
                if let Some(Event::Message(message)) = event {
                    self.message_len = message.len();
                }
                event
            }
        }
    }

    /// Queues what the link itself has to send. Call it after `receive`, and by `deadline_ms`.
    pub fn poll(&mut self, now_ms: u64, random: Random<'_>) -> Result<(), Fault> {
        let end = &mut self.end;
        if end.session.is_some() && now_ms.saturating_sub(end.heard_at_ms) >= SILENCE_MS_MAX {
            end.stop();
            return Err(Fault::Silence);
        }
        if !self.sender.output().is_empty() {
            return Ok(());
        }
        if now_ms >= end.send_by_ms {
            end.send_by_ms = now_ms.saturating_add(HEARTBEAT_MS);
            if let Some(session) = &mut end.session {
                self.sender.data(session, 0);
            } else {
                if end.request.is_none() {
                    end.request = Some(Request::new(&end.credentials, random)?);
                }
                end.request
                    .iter()
                    .for_each(|request| self.sender.request(&request.message));
            }
        } else if let Some(offer) = end.offer.as_mut().filter(|offer| offer.is_due) {
            offer.is_due = false;
            self.sender.answer(&offer.answer);
        }
        Ok(())
    }

    /// When `poll` next has work, provided that the output has been taken.
    pub fn deadline_ms(&self) -> u64 {
        match &self.end.offer {
            Some(offer) if offer.is_due => 0,
            _ => self.end.send_by_ms,
        }
    }

    /// Whether a message can be queued: there is a session, and the last frame has left.
    pub fn can_send(&self) -> bool {
        // The first frame of a session is a heartbeat, so that no frame is both `Up` and a message.
        self.end.session.as_ref().is_some_and(Session::has_sent)
            && self.end.offer.as_ref().is_none_or(|offer| !offer.is_due)
            && self.sender.output().is_empty()
    }

    /// If a message can be queued, lets `write` put one in place and return its length (0 for none).
    pub fn send(&mut self, now_ms: u64, write: impl FnOnce(&mut [u8]) -> usize) {
        self.reply(now_ms, |_, room| write(room));
    }

    /// As `send`, but `write` also sees the message that the latest `receive` gave, so that a
    /// device needs no buffer for a copy of either.
    pub fn reply(&mut self, now_ms: u64, write: impl FnOnce(&[u8], &mut [u8]) -> usize) {
        if self.can_send()
            && let Some(session) = &mut self.end.session
            && let message = self.receiver.opened(self.message_len)
            && let len @ 1.. = write(message, self.sender.message_room())
        {
            self.sender.data(session, len);
            self.end.send_by_ms = now_ms.saturating_add(HEARTBEAT_MS);
        }
    }

    /// The bytes that wait to go on the line.
    pub fn output(&self) -> &[u8] {
        self.sender.output()
    }

    /// Notes that the first `len` bytes of the output have gone.
    pub fn consume(&mut self, len: usize) {
        self.sender.consume(len);
    }

    /// Ends the session, and asks for another after a heartbeat's pause.
    pub fn reset(&mut self, now_ms: u64) {
        self.end.stop();
        self.end.send_by_ms = now_ms.saturating_add(HEARTBEAT_MS);
    }
}

impl End {
    fn begin(&mut self, session: Session, now_ms: u64) {
        self.session = Some(session);
        self.request = None;
        self.offer = None;
        self.heard_at_ms = now_ms;
        self.send_by_ms = 0;
    }

    fn stop(&mut self) {
        self.session = None;
        self.send_by_ms = 0;
    }

    fn handle_request(&mut self, request: Handshake, random: Random<'_>) -> Result<(), Fault> {
        let is_down = self.session.is_none();
        // A line that echoes returns our own request.
        if self
            .request
            .as_ref()
            .is_some_and(|own| own.message == request)
        {
            return Ok(());
        }
        let outcome = match &mut self.offer {
            // Repeating the answer keeps it valid however many copies are on their way.
            Some(offer) if offer.request == request => {
                offer.is_due = true;
                Ok(())
            }
            _ if let Err(fault) = noise::check(&self.credentials, &request) => Err(fault),
            // When both ends ask, the gateway's request is the one that counts.
            _ if is_down && self.credentials.role == Role::Gateway => {
                self.send_by_ms = 0;
                Ok(())
            }
            _ => noise::answer(&self.credentials, &request, random).map(|(answer, session)| {
                self.offer = Some(Offer {
                    request,
                    answer,
                    is_due: true,
                    session,
                });
            }),
        };
        if is_down { outcome } else { Ok(()) }
    }

    /// A frame that no session of ours can open is noise or a replay, and changes nothing.
    fn handle_data<'a>(
        &mut self,
        sequence: u8,
        sealed: &'a mut [u8],
        now_ms: u64,
    ) -> Option<Event<'a>> {
        let mut opened = self
            .session
            .as_mut()
            .and_then(|session| session.open(sequence, sealed));
        let is_new = opened.is_none();
        if is_new {
            opened = Some(self.offer.as_mut()?.session.open(sequence, sealed)?);
            let session = self.offer.take()?.session;
            self.begin(session, now_ms);
        }
        self.heard_at_ms = now_ms;
        match opened? {
            Opened::Next(0) => is_new.then_some(Event::Up),
            Opened::Next(len) if !is_new => Some(Event::Message(&sealed[..len])),
            Opened::Next(_) | Opened::AfterLoss => {
                self.stop();
                Some(Event::Down(Fault::FrameLost))
            }
        }
    }
}
