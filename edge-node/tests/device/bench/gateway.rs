//! The least gateway that the core's rules allow: one device, and logs in memory.

use bsfg_core::journal::{self, PulledFrom, Reader, Witness};
use bsfg_core::link::{self, Event, Fault, Link, MESSAGE_BYTES_MAX};
use bsfg_core::log::{Appended, Arrival, Context, Holds, Log, Policy, Room, stored_fact};
use bsfg_core::peer::{Message, PullOptions, Puller, Server};
use bsfg_core::route::{LogName, Peer, PeerKind, Routes};
use bsfg_core::storage::StorageError;
use bsfg_core::table::Rows;
use bsfg_core::zone::{self, Alert, Finding, Host, Limits};
use bsfg_edge::{Draft, Fact, Offset, Refusal};
use fastrand::Rng;

use super::disk::{Disk, Index, Map};
use super::{DEVICE, PLANT};

const STREAM: &str = "operational";
const ROUTES: Routes<'_, Device> = Routes {
    zone: PLANT,
    stream: STREAM,
    peers: &[Device],
};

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
            puller: Puller::new(PullOptions::GATEWAY),
            server: Server::default(),
            replies: Vec::new(),
            rng: Rng::with_seed(77),
        }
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
        let random = &mut || Some(std::array::from_fn(|_| self.rng.u8(..)));
        while !input.is_empty() {
            match self.link.receive(&mut input, now_ms, random) {
                Some(Event::Up) => {
                    (self.puller, self.server) =
                        (Puller::new(PullOptions::GATEWAY), Server::default());
                    self.replies.clear();
                    self.sessions += 1;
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
        let mut draft = Draft::new(id, "valve:1", "set", object);
        (draft.from_zone, draft.to_zone) = (Some(PLANT), Some(DEVICE));
        let appended = zone::append(
            &mut self.zone,
            &ROUTES,
            &draft.encode(&mut [0; 4096], &mut [])?,
        )?;
        self.zone.commit()?;
        Ok(appended)
    }

    /// How many facts the inbox has had.
    pub fn received(&self) -> u64 {
        self.zone.logs[0].view().head().offset.0
    }

    /// The ids in the inbox, in order.
    pub fn ids(&mut self) -> Vec<String> {
        let mut ids = Vec::new();
        let read = self.zone.read(LogName::Inbox, |reader| {
            while let Some(item) = reader.next_item()? {
                ids.push(stored_fact(&item).unwrap().message_id().to_owned());
            }
            Ok(())
        });
        read.map(|()| ids).unwrap()
    }
}

pub struct Zone {
    logs: [Log<Disk, Index>; 2],
    rows: Map,
    scratch: Vec<u8>,
    pub alerts: Vec<zone::Event>,
    /// How many facts arrived that the inbox already had.
    pub resent: usize,
    pub is_inbox_full: bool,
}

impl Zone {
    fn new() -> Self {
        Self {
            logs: [1, 2].map(log),
            rows: Map::default(),
            scratch: vec![0; journal::scratch_bytes(2048)],
            alerts: Vec::new(),
            resent: 0,
            is_inbox_full: false,
        }
    }
}

fn log(id: u8) -> Log<Disk, Index> {
    let mut log = Log::new(Disk::default(), Index::default(), [id; 20].into());
    log.recover(Witness::NONE, &mut [0; 256]).unwrap();
    log
}

struct KeepAll;

impl Holds for KeepAll {
    fn confirmed(&self) -> Offset {
        Offset(0)
    }

    fn has_passed(&self, _: PulledFrom) -> bool {
        true
    }
}

impl Host for Zone {
    fn rows(&self) -> &dyn Rows {
        &self.rows
    }

    fn read<R>(
        &mut self,
        log: LogName<'_>,
        read: impl FnMut(&mut Reader<'_>) -> Result<R, StorageError>,
    ) -> Result<R, StorageError> {
        self.logs[usize::from(log != LogName::Inbox)].read(&mut self.scratch, read)
    }

    fn append(
        &mut self,
        log: LogName<'_>,
        fact: &Fact<'_>,
        arrival: Arrival,
    ) -> Result<Appended, Refusal> {
        if self.is_inbox_full && log == LogName::Inbox {
            return Err(Refusal::StreamFull(bsfg_core::Fullness::Unconfirmed));
        }
        let mut context = Context {
            policy: Policy::DEVICE,
            holds: &mut KeepAll,
            room: Room::AMPLE,
            unix_ms: None,
            uptime_s: 0,
            scratch: &mut self.scratch,
        };
        let appended =
            self.logs[usize::from(log != LogName::Inbox)].append(fact, arrival, &mut context)?;
        self.resent += usize::from(appended.duplicate);
        Ok(appended)
    }

    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<(), StorageError> {
        match value {
            [] => self.rows.0.remove(key),
            _ => self.rows.0.insert(key.to_vec(), value.to_vec()),
        };
        Ok(())
    }

    fn raise(&mut self, alert: Alert<'_>) -> Result<(), StorageError> {
        self.alerts.push(alert.event);
        Ok(())
    }

    fn report(&mut self, finding: Finding<'_>) -> Result<(), StorageError> {
        panic!("memory is never damaged: {finding:?}")
    }

    fn commit(&mut self) -> Result<(), StorageError> {
        self.logs.iter_mut().try_for_each(Log::commit)
    }

    fn limits(&self) -> Limits {
        Limits::GATEWAY
    }
}
