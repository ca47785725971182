//! One connection to a broker. Packets share writes, and only silence ends it, however slow it is.

use std::time::Duration;

use bytes::BytesMut;
use rumqttc::v5::mqttbytes::v5::{Packet, PingReq};
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

use super::oversize::Oversize;
use super::packet::{self, Incoming, Version};
use crate::dial::{self, Stream};
use crate::runtime::{OrOutage, Trouble};

pub const WHO: &str = "the broker";
const PING_INTERVAL: Duration = Duration::from_secs(5);
/// Counted one by one, so that a pause of our own is not blamed on the broker.
const SILENT_PINGS_MAX: u32 = 4;
const READ_BYTES: usize = 64 << 10;
/// What may be read ahead while earlier messages are being stored.
const AHEAD_BYTES_MAX: usize = 512 << 10;

pub struct Session {
    pub version: Version,
    /// The reason with which the broker hung up, if it has: 0 if it gave none.
    pub hang_up: Option<u8>,
    reader: ReadHalf<Box<dyn Stream>>,
    writer: WriteHalf<Box<dyn Stream>>,
    incoming: BytesMut,
    /// The message that is being read past.
    oversize: Option<Oversize>,
    outgoing: BytesMut,
    is_unflushed: bool,
    pings: Interval,
    silent_pings: u32,
}

impl Session {
    pub fn new(stream: Box<dyn Stream>, version: Version) -> Self {
        let (reader, writer) = tokio::io::split(stream);
        let mut pings = interval_at(Instant::now() + PING_INTERVAL, PING_INTERVAL);
        pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self {
            version,
            hang_up: None,
            reader,
            writer,
            incoming: BytesMut::new(),
            oversize: None,
            outgoing: BytesMut::new(),
            is_unflushed: false,
            pings,
            silent_pings: 0,
        }
    }

    /// It goes out with the next calls of [`pump`](Self::pump).
    pub fn send(&mut self, packet: Packet) -> Result<(), Trouble> {
        Ok(packet::write(self.version, packet, &mut self.outgoing)?)
    }

    /// The next packet, if it has been read already.
    pub fn take(&mut self) -> Result<Option<Incoming>, Trouble> {
        match self.read().or_outage("the broker does not speak MQTT")? {
            Some(Incoming::Disconnect(code)) => {
                self.hang_up = Some(code);
                Err(Trouble::Outage(format!(
                    "the broker has hung up: {}",
                    packet::reason(code)
                )))
            }
            packet => Ok(packet),
        }
    }

    fn read(&mut self) -> anyhow::Result<Option<Incoming>> {
        if self.oversize.is_none() {
            self.oversize = Oversize::at(&self.incoming)?;
        }
        if self.oversize.is_none() {
            return packet::read(self.version, &mut self.incoming);
        }
        let passed = self.oversize.take_if(|it| it.skip(&mut self.incoming));
        Ok(passed.map(Incoming::Oversize))
    }

    pub async fn receive(&mut self) -> Result<Incoming, Trouble> {
        loop {
            match self.take()? {
                Some(packet) => return Ok(packet),
                None => self.pump(true).await?,
            }
        }
    }

    /// Keeps the connection alive while its packets are left unread.
    pub async fn hold(&mut self) -> Trouble {
        loop {
            if let Err(trouble) = self.pump(!self.is_backed_up()).await {
                // Its last packet may say why.
                let mut rest = std::iter::from_fn(|| self.take().transpose());
                return rest.find_map(Result::err).unwrap_or(trouble);
            }
        }
    }

    /// Whether [`hold`](Self::hold) has stopped reading, so that the broker has to queue.
    pub fn is_backed_up(&self) -> bool {
        self.incoming.len() >= AHEAD_BYTES_MAX
    }

    /// Writes, reads or pings once. It is safe to drop.
    async fn pump(&mut self, reads: bool) -> Result<(), Trouble> {
        self.incoming.reserve(READ_BYTES);
        let has_output = self.is_unflushed || !self.outgoing.is_empty();
        let write = async {
            match self.outgoing.is_empty() {
                true => self.writer.flush().await.map(|()| None),
                false => self.writer.write_buf(&mut self.outgoing).await.map(Some),
            }
        };
        let outcome = tokio::select! {
            biased;
            written = write, if has_output => written.map(|bytes| {
                self.is_unflushed = bytes.is_some();
                // A broker that takes a long packet is alive, though it has nothing to say yet.
                if bytes.is_some() && !self.outgoing.is_empty() {
                    self.silent_pings = 0;
                }
            }),
            read = self.reader.read_buf(&mut self.incoming), if reads => match read {
                Ok(0) => Err(std::io::Error::other("it has hung up")),
                read => read.map(|_| self.silent_pings = 0),
            },
            _ = self.pings.tick() => {
                self.silent_pings += u32::from(reads);
                if self.silent_pings > SILENT_PINGS_MAX {
                    return Err(Trouble::Outage("the broker has stopped answering".into()));
                }
                return self.send(Packet::PingReq(PingReq));
            }
        };
        outcome.map_err(|error| {
            if error.kind() != std::io::ErrorKind::TimedOut {
                self.hang_up.get_or_insert(packet::SUCCESS);
            }
            dial::broken(WHO, &error)
        })
    }
}
