//! The least gateway that the core's rules allow: one device.

use bsfg_core::link::report::{Answer, Loss, Losses, Report};
use bsfg_core::link::{self, Event, Fault, Link, MESSAGE_BYTES_MAX};
use bsfg_core::log::{Appended, stored_fact};
use bsfg_core::peer::{Message, PullOptions, Puller, Server};
use bsfg_core::route::{LogName, Peer, PeerKind, Routes};
use bsfg_core::zone::consumer::Consumer;
use bsfg_core::zone::{self, Host};
use bsfg_edge::{Draft, Fact, Offset, Refusal};
use fastrand::Rng;

use super::zone::Zone;
use super::{DEVICE, PLANT};

const STREAM: &str = "operational";
const EPOCH_UNIX_MS: u64 = 1_800_000_000_000;
const ROUTES: Routes<'_, Device> = Routes {
    zone: PLANT,
    stream: STREAM,
    peers: &[Device],
};

const LOSSES: [Loss; 6] = [
    Loss::OutboxFull,
    Loss::Garbled,
    Loss::TooLong,
    Loss::FlashFailed,
    Loss::Restart,
    Loss::Expired,
];

struct Device;

impl Peer for Device {
    fn zone(&self) -> &str {
        DEVICE
    }

    fn kind(&self) -> PeerKind {
        PeerKind::Device
    }
}

pub struct Gateway {
    pub zone: Zone,
    pub link: Link<Vec<u8>>,
    pub faults: Vec<Fault>,
    pub sessions: usize,
    /// How much faster than the device's tick true time runs.
    pub drift_ppm: i64,
    /// The latest report, without its words.
    pub report: Report<'static>,
    /// Every loss that has been reported.
    pub losses: Losses,
    puller: Puller,
    server: Server,
    replies: Vec<Vec<u8>>,
    rng: Rng,
}

impl Gateway {
    pub fn new(key: [u8; 32]) -> Self {
        Self {
            zone: Zone::new(),
            link: Self::link(key),
            faults: Vec::new(),
            sessions: 0,
            drift_ppm: 0,
            report: Report::default(),
            losses: Losses::default(),
            puller: Puller::new(PullOptions::GATEWAY),
            server: Server::default(),
            replies: Vec::new(),
            rng: Rng::with_seed(77),
        }
    }

    /// As the first release, which neither takes reports nor gives the time.
    pub fn released(key: [u8; 32]) -> Self {
        Self {
            link: Self::link(key).limited_to(1),
            ..Self::new(key)
        }
    }

    /// The true time at a tick of the device.
    pub fn unix_ms(&self, now_ms: u64) -> u64 {
        let now_ms = now_ms % (1 << 36);
        (EPOCH_UNIX_MS + now_ms).saturating_add_signed(now_ms as i64 * self.drift_ppm / 1_000_000)
    }

    pub fn reseed(&mut self, seed: u64) {
        self.rng = Rng::with_seed(seed);
    }

    pub fn link(key: [u8; 32]) -> Link<Vec<u8>> {
        let buffer = || vec![0; link::buffer_bytes(MESSAGE_BYTES_MAX)];
        Link::new(link::Role::Gateway, key, buffer(), buffer())
    }

    /// Takes what came from the line, and returns what goes on it.
    pub fn exchange(&mut self, mut input: &[u8], now_ms: u64) -> Vec<u8> {
        let unix_ms = self.unix_ms(now_ms);
        let random = &mut || Some(std::array::from_fn(|_| self.rng.u8(..)));
        while !input.is_empty() {
            let takes_reports = self.link.speaks(link::REPORT_VERSION);
            match self.link.receive(&mut input, now_ms, random) {
                Some(Event::Up) => {
                    (self.puller, self.server) =
                        (Puller::new(PullOptions::GATEWAY), Server::default());
                    self.replies.clear();
                    self.sessions += 1;
                }
                Some(Event::Message(message))
                    if takes_reports && let Some(report) = Report::decode(message) =>
                {
                    self.report = Report {
                        version: "",
                        reset_cause: "",
                        ..report
                    };
                    for loss in LOSSES {
                        self.losses.add(loss, report.losses[loss]);
                    }
                    let (is_noted, mut out) = (true, [0; 16]);
                    let len = Answer { unix_ms, is_noted }.encode(&mut out);
                    self.replies.push(out[..len].to_vec());
                }
                Some(Event::Message(message)) if Message::is_request(message) => {
                    let mut out = [0; MESSAGE_BYTES_MAX];
                    let reply = self.server.handle(
                        &mut self.zone,
                        (STREAM, &Device),
                        now_ms,
                        message,
                        &mut out,
                    );
                    self.replies
                        .extend(reply.unwrap().map(|len| out[..len].to_vec()));
                }
                Some(Event::Message(message)) => {
                    _ = self
                        .puller
                        .handle(&mut self.zone, (&ROUTES, DEVICE), now_ms, message)
                        .unwrap();
                }
                Some(Event::Down(fault)) => self.faults.push(fault),
                None => {}
            }
        }
        let mut output = Vec::new();
        loop {
            self.faults.extend(self.link.poll(now_ms, random).err());
            self.link.send(now_ms, |out| {
                if !self.replies.is_empty() {
                    let reply = self.replies.remove(0);
                    out[..reply.len()].copy_from_slice(&reply);
                    return reply.len();
                }
                let request = self.puller.poll(&self.zone, (STREAM, DEVICE), now_ms, out);
                let page = || {
                    self.server.poll(
                        &mut self.zone,
                        (STREAM, &Device),
                        now_ms,
                        &mut out[..MESSAGE_BYTES_MAX],
                    )
                };
                request.or_else(page).unwrap_or(0)
            });
            if self.link.output().is_empty() {
                return output;
            }
            output.extend(self.link.output());
            self.link.consume(usize::MAX);
        }
    }

    /// Appends a fact for the device.
    pub fn command(&mut self, id: &str, object: &str) -> Result<Appended, Refusal> {
        self.send(Draft::new(id, "valve:1", "set", object))
    }

    pub fn send(&mut self, mut draft: Draft<'_>) -> Result<Appended, Refusal> {
        (draft.from_zone, draft.to_zone) = (Some(PLANT), Some(DEVICE));
        let appended = zone::append(
            &mut self.zone,
            &ROUTES,
            &draft.encode(&mut [0; 4096], &mut [])?,
        )?;
        self.zone.commit()?;
        Ok(appended)
    }

    /// Has the device's outbox sent again from its start, as an operator can.
    pub fn rewind(&mut self) {
        let device = Consumer::peer(STREAM, DEVICE);
        device.rewind(&mut self.zone, Offset(0)).unwrap();
    }

    /// How many facts the inbox has had.
    pub fn received(&self) -> u64 {
        self.zone.logs[0].view().head().offset.0
    }

    /// The ids in the inbox, in order.
    pub fn ids(&mut self) -> Vec<String> {
        self.facts(|fact| fact.message_id().to_owned())
    }

    /// Something of each fact in the inbox, in order.
    pub fn facts<T>(&mut self, mut pick: impl FnMut(Fact<'_>) -> T) -> Vec<T> {
        let mut picked = Vec::new();
        let read = self.zone.read(LogName::Inbox, |reader| {
            while let Some(item) = reader.next_item()? {
                picked.push(pick(stored_fact(&item).unwrap()));
            }
            Ok(())
        });
        read.map(|()| picked).unwrap()
    }
}
