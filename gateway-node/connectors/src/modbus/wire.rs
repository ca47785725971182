//! The four requests that read, and their frames on TCP and on a serial line. There is none that writes.

use bytes::{Buf, BytesMut};
use serde::Deserialize;

const EXCEPTION_BIT: u8 = 0x80;
const RTU_BYTES_MAX: usize = 256;
/// The shortest reply that has data.
const RTU_DATA_BYTES_MIN: usize = 6;
const TCP_HEADER_BYTES: usize = 6;

/// Each with the function that reads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Table {
    #[serde(alias = "coils")]
    Coil = 1,
    #[serde(alias = "discrete_input")]
    Discrete = 2,
    #[serde(alias = "holding_register")]
    Holding = 3,
    #[serde(alias = "input_register")]
    Input = 4,
}

impl Table {
    pub fn has_bits(self) -> bool {
        matches!(self, Self::Coil | Self::Discrete)
    }

    pub fn count_max(self) -> u16 {
        if self.has_bits() { 2000 } else { 125 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Request {
    pub unit_id: u8,
    pub table: Table,
    pub address: u16,
    pub count: u16,
}

/// The data, or the code of an exception.
pub type Outcome = Result<Vec<u8>, u8>;

pub struct Reply {
    unit_id: u8,
    function: u8,
    pub outcome: Outcome,
}

impl Request {
    /// The first address that it does not read.
    pub fn end(self) -> u32 {
        u32::from(self.address) + u32::from(self.count)
    }

    pub fn data_bytes(self) -> usize {
        match self.table.has_bits() {
            true => usize::from(self.count).div_ceil(8),
            false => usize::from(self.count) * 2,
        }
    }

    /// Whether nothing in a reply tells the two apart.
    pub fn looks_like(self, other: Self) -> bool {
        (self.unit_id, self.table, self.data_bytes())
            == (other.unit_id, other.table, other.data_bytes())
    }

    pub fn may_have(self, reply: &Reply) -> bool {
        (reply.unit_id, reply.function) == (self.unit_id, self.table as u8)
            && !reply
                .outcome
                .as_ref()
                .is_ok_and(|it| it.len() != self.data_bytes())
    }

    fn body(self) -> Vec<u8> {
        let start = [self.unit_id, self.table as u8];
        [start, self.address.to_be_bytes(), self.count.to_be_bytes()].concat()
    }

    pub fn tcp_frame(self, transaction: u16) -> Vec<u8> {
        [&transaction.to_be_bytes()[..], &[0, 0, 0, 6], &self.body()].concat()
    }

    pub fn rtu_frame(self) -> Vec<u8> {
        let body = self.body();
        [&body[..], &crc(&body)].concat()
    }
}

/// The reply at the start of `bytes`, and its length.
fn reply(bytes: &[u8]) -> Option<(Reply, usize)> {
    let (&[unit_id, code, third], rest) = bytes.split_first_chunk()?;
    let (outcome, length) = match code {
        1..=4 => (Ok(rest.get(..third.into())?.into()), 3 + usize::from(third)),
        0x81..=0x84 => (Err(third), 3),
        _ => return None,
    };
    let reply = Reply {
        unit_id,
        function: code & !EXCEPTION_BIT,
        outcome,
    };
    Some((reply, length))
}

pub struct Garbled;

/// Takes out the next reply and its transaction, if all of it has come.
pub fn take_tcp(bytes: &mut BytesMut) -> Result<Option<(u16, Reply)>, Garbled> {
    let (transaction, length) = match bytes.first_chunk::<TCP_HEADER_BYTES>() {
        None => return Ok(None),
        Some(&[high, low, 0, 0, 0, length]) => {
            (u16::from_be_bytes([high, low]), usize::from(length))
        }
        Some(_) => return Err(Garbled),
    };
    if bytes.len() < TCP_HEADER_BYTES + length {
        return Ok(None);
    }
    let frame = bytes.split_to(TCP_HEADER_BYTES + length);
    let (reply, _) = reply(&frame[TCP_HEADER_BYTES..]).ok_or(Garbled)?;
    Ok(Some((transaction, reply)))
}

/// Takes out the request that a two-wire adapter has given back, and then forgets it: at some
/// addresses it has the length and the checksum of its own reply. Says whether it may be half there.
pub fn take_echo(bytes: &mut BytesMut, sent: &mut Option<Vec<u8>>) -> bool {
    let Some(frame) = sent else {
        return false;
    };
    let Some(start) = bytes.windows(frame.len()).position(|it| it == &frame[..]) else {
        return (RTU_DATA_BYTES_MIN..frame.len()).any(|end| bytes.ends_with(&frame[..end]));
    };
    let rest = bytes.split_off(start + frame.len());
    bytes.truncate(start);
    bytes.extend_from_slice(&rest);
    *sent = None;
    false
}

/// Takes out the next reply that has its checksum, with any noise before it.
pub fn take_rtu(bytes: &mut BytesMut) -> Option<Reply> {
    let found = (0..bytes.len()).find_map(|start| {
        let (reply, length) = reply(&bytes[start..])?;
        let (body, rest) = bytes[start..].split_at(length);
        rest.starts_with(&crc(body))
            .then_some((reply, start + length + 2))
    });
    let (reply, end) = found.unzip();
    bytes.advance(end.unwrap_or(bytes.len().saturating_sub(RTU_BYTES_MAX)));
    reply
}

fn crc(bytes: &[u8]) -> [u8; 2] {
    let shift = |crc: u16, _| {
        if crc & 1 == 1 {
            crc >> 1 ^ 0xa001
        } else {
            crc >> 1
        }
    };
    let add = |crc, &byte| (0..8).fold(crc ^ u16::from(byte), shift);
    bytes.iter().fold(0xffff, add).to_le_bytes()
}

#[cfg(test)]
pub fn rtu_reply(request: Request, fill: u8) -> Vec<u8> {
    let mut body = vec![
        request.unit_id,
        request.table as u8,
        request.data_bytes() as u8,
    ];
    body.resize(3 + request.data_bytes(), fill);
    [&body[..], &crc(&body)].concat()
}
