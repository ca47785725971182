//! A message that is too large to hold in memory. It is read past, acknowledged and reported.
//!
//! MQTT 5 could tell the broker our limit, but the broker would then drop such messages in silence.

use anyhow::{Result, ensure};
use bytes::{Buf, BytesMut};

const PACKET_BYTES_MAX: usize = 16 << 20;
const PUBLISH: u8 = 3;
const QOS_BITS: u8 = 0b110;
const TOPIC_CHARACTERS_SHOWN: usize = 200;

pub struct Oversize {
    /// 0 at QoS 0.
    pub id: u16,
    topic: String,
    bytes: usize,
    unread: usize,
}

impl Oversize {
    /// The packet at the start of `bytes`, if it is too large and its topic and id have come.
    pub fn at(bytes: &[u8]) -> Result<Option<Self>> {
        let Some((header_bytes, length)) = lengths(bytes).filter(|it| it.1 > PACKET_BYTES_MAX)
        else {
            return Ok(None);
        };
        ensure!(
            bytes[0] >> 4 == PUBLISH,
            "it sends a packet of {length} bytes that is no message"
        );
        let read = || {
            let (topic_bytes, rest) = bytes[header_bytes..].split_first_chunk()?;
            let (topic, rest) = rest.split_at_checked(u16::from_be_bytes(*topic_bytes).into())?;
            let topic = String::from_utf8_lossy(topic);
            Some(Self {
                id: match bytes[0] & QOS_BITS {
                    0 => 0,
                    _ => u16::from_be_bytes(*rest.first_chunk()?),
                },
                topic: topic.chars().take(TOPIC_CHARACTERS_SHOWN).collect(),
                bytes: length,
                unread: length,
            })
        };
        Ok(read())
    }

    /// Drops what has come of it, and says whether that was the last.
    pub fn skip(&mut self, bytes: &mut BytesMut) -> bool {
        let own = self.unread.min(bytes.len());
        bytes.advance(own);
        self.unread -= own;
        self.unread == 0
    }

    /// For the report of its loss.
    pub fn describe(&self) -> String {
        format!(
            "a message of {} bytes on {:?} is over the limit of {PACKET_BYTES_MAX}, and was passed over",
            self.bytes, self.topic
        )
    }
}

/// Those of a packet's fixed header, and of the whole packet.
fn lengths(bytes: &[u8]) -> Option<(usize, usize)> {
    let mut rest = 0;
    for (at, byte) in bytes.iter().skip(1).take(4).enumerate() {
        rest |= usize::from(byte & 0x7f) << (7 * at);
        if byte & 0x80 == 0 {
            return Some((at + 2, at + 2 + rest));
        }
    }
    None
}
