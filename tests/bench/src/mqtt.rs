//! Mosquitto, its subscriber, and a publisher that does the least that QoS 1 allows.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use anyhow::{Result, ensure};
use bsfg_tests::harness::PATIENCE;
use bsfg_tests::mosquitto::Broker;

use crate::facts::{Facts, Tally};
use crate::machine::output;
use crate::setup::Bench;

const IN_FLIGHT: usize = 1_000;
/// MQTT 3.1.1, with a clean session, no keep-alive and the client id `p`.
const CONNECT: &[u8] = b"\x10\x0d\0\x04MQTT\x04\x02\0\0\0\x01p";
const CONNACK: [u8; 4] = [0x20, 2, 0, 0];
const PUBLISH_QOS_1: u8 = 0x32;
const PUBACK: [u8; 2] = [0x40, 2];
const PUBACK_BYTES: usize = 4;

/// `settings` are further lines of its configuration.
pub fn broker(settings: &str) -> Broker {
    Broker::start(&format!(
        "allow_anonymous true\nmax_inflight_messages {IN_FLIGHT}\n{settings}"
    ))
}

pub fn process(broker: &Broker) -> (&'static str, u32) {
    ("mosquitto", broker.process.id())
}

/// A subscription for which the broker queues messages while its client is away.
#[derive(Clone, Copy)]
pub struct Session {
    pub client_id: &'static str,
    pub filter: &'static str,
}

impl Session {
    pub fn open(self, broker: &Broker) -> Result<()> {
        output(self.subscriber(broker).arg("-E")).map(drop)
    }

    /// A `mosquitto_sub` that prints `count` payloads, and fails if they do not come.
    pub fn drain(self, broker: &Broker, count: u64) -> Command {
        let mut command = self.subscriber(broker);
        let seconds = PATIENCE.as_secs();
        command.args(["-C", &count.to_string(), "-W", &seconds.to_string()]);
        command
    }

    fn subscriber(self, broker: &Broker) -> Command {
        let mut command = broker.tool("mosquitto_sub", self.filter);
        command.args(["-c", "-V", "5", "-i", self.client_id]);
        // It would otherwise ask for only 20 at a time.
        command.args(["-D", "connect", "receive-maximum", &IN_FLIGHT.to_string()]);
        command
    }
}

/// Of the payloads that a subscriber has printed.
pub fn tally(printed: &str) -> Tally {
    let mut tally = Tally::default();
    for line in printed.lines() {
        tally += Tally::of("", line.as_bytes());
    }
    tally
}

/// Publishes each fact's object, and gives the seconds until the last was acknowledged.
pub fn publish(bench: &Bench, broker: &Broker, topic: &str, facts: &Facts) -> Result<f64> {
    let mut packets = Vec::new();
    for (id, fact) in (1..=u16::MAX).cycle().zip(facts.iter()) {
        let length = 2 + topic.len() + 2 + fact.object().len();
        assert!((1 << 7..1 << 14).contains(&length), "a two-byte length");
        packets.extend([PUBLISH_QOS_1, length as u8 | 0x80, (length >> 7) as u8]);
        packets.extend((topic.len() as u16).to_be_bytes());
        packets.extend(topic.as_bytes());
        packets.extend(id.to_be_bytes());
        packets.extend(fact.object().as_bytes());
    }
    let count = facts.count() as usize;
    let packet_bytes = packets.len() / count;
    let mut replies = vec![0; count * PUBACK_BYTES];

    let watch = bench.time("publish", &[process(broker)])?;
    let mut socket = connect(broker)?;
    let (mut sent, mut reply_bytes) = (0, 0);
    while reply_bytes < replies.len() {
        let allowed = count.min(reply_bytes / PUBACK_BYTES + IN_FLIGHT);
        socket.write_all(&packets[sent * packet_bytes..allowed * packet_bytes])?;
        sent = allowed;
        let length = socket.read(&mut replies[reply_bytes..])?;
        ensure!(length > 0, "the broker hung up");
        reply_bytes += length;
    }
    let seconds = watch.stop()?;
    let mut replies = replies.chunks(PUBACK_BYTES);
    ensure!(replies.all(|it| it.starts_with(&PUBACK)), "not a PUBACK");
    Ok(seconds)
}

fn connect(broker: &Broker) -> Result<TcpStream> {
    let mut socket = TcpStream::connect(broker.address)?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.set_write_timeout(Some(PATIENCE))?;
    socket.write_all(CONNECT)?;
    let mut reply = [0; CONNACK.len()];
    socket.read_exact(&mut reply)?;
    ensure!(reply == CONNACK, "the broker answered {reply:?}");
    Ok(socket)
}
