//! The packets that we use, in both versions. They have the shape of version 5, and rumqttc spells them.

use anyhow::Result;
use bytes::BytesMut;
use rumqttc::mqttbytes::{self as old, v4};
use rumqttc::v5::mqttbytes::{self as new, v5};

use super::oversize::Oversize;

pub const SUCCESS: u8 = 0;
pub const UNSUPPORTED_VERSION: u8 = 0x84;
pub const BAD_LOGIN: u8 = 0x86;
pub const NOT_AUTHORIZED: u8 = 0x87;
pub const TAKEN_OVER: u8 = 0x8e;
/// Codes from here on are failures.
pub const FAILURE: u8 = 0x80;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Version {
    #[value(name = "3.1.1")]
    Old,
    #[value(name = "5")]
    Five,
}

pub enum Incoming {
    Accepted {
        has_session: bool,
        limits: Option<Box<v5::ConnAckProperties>>,
    },
    Refused(u8),
    Publish(Box<v5::Publish>),
    Oversize(Oversize),
    PubAck {
        id: u16,
        reason: u8,
    },
    /// Whether each filter has QoS 1.
    SubAck(Vec<bool>),
    Disconnect(u8),
    Other,
}

/// Takes the next packet out of `bytes`, if all of it has come.
pub fn read(version: Version, bytes: &mut BytesMut) -> Result<Option<Incoming>> {
    let length = match new::v5::check(bytes.iter(), None) {
        Err(new::Error::InsufficientBytes(_)) => return Ok(None),
        header => header?.frame_length(),
    };
    let mut frame = bytes.split_to(length);
    let header_bytes = 2 + frame[1..]
        .iter()
        .take_while(|&&byte| byte & 0x80 != 0)
        .count();
    // The library fails at a reason that it does not expect, so these are read here.
    Ok(Some(
        match (frame[0] >> 4, &frame[header_bytes..], version) {
            (2, &[_, code @ 1..=u8::MAX, ..], _) => Incoming::Refused(match code {
                1 => UNSUPPORTED_VERSION,
                2 => 0x85,
                3 => 0x88,
                4 => BAD_LOGIN,
                5 => NOT_AUTHORIZED,
                _ => code,
            }),
            (4, &[high, low, ref rest @ ..], _) => Incoming::PubAck {
                id: u16::from_be_bytes([high, low]),
                reason: rest.first().copied().unwrap_or(SUCCESS),
            },
            (14, rest, _) => Incoming::Disconnect(rest.first().copied().unwrap_or(SUCCESS)),
            (2 | 3 | 9, _, Version::Five) => of_new(v5::Packet::read(&mut frame, None)?),
            (2 | 3 | 9, _, Version::Old) => of_old(v4::Packet::read(&mut frame, usize::MAX)?),
            _ => Incoming::Other,
        },
    ))
}

fn of_new(packet: v5::Packet) -> Incoming {
    let granted = v5::SubscribeReasonCode::Success(new::QoS::AtLeastOnce);
    match packet {
        v5::Packet::ConnAck(ack) => Incoming::Accepted {
            has_session: ack.session_present,
            limits: ack.properties.map(Box::new),
        },
        v5::Packet::Publish(message) => Incoming::Publish(Box::new(message)),
        v5::Packet::SubAck(ack) => {
            Incoming::SubAck(ack.return_codes.iter().map(|it| *it == granted).collect())
        }
        _ => Incoming::Other,
    }
}

fn of_old(packet: v4::Packet) -> Incoming {
    let granted = v4::SubscribeReasonCode::Success(old::QoS::AtLeastOnce);
    match packet {
        v4::Packet::ConnAck(ack) => Incoming::Accepted {
            has_session: ack.session_present,
            limits: None,
        },
        v4::Packet::Publish(message) => Incoming::Publish(Box::new(v5::Publish {
            dup: message.dup,
            retain: message.retain,
            pkid: message.pkid,
            topic: message.topic.into(),
            payload: message.payload,
            ..Default::default()
        })),
        v4::Packet::SubAck(ack) => {
            Incoming::SubAck(ack.return_codes.iter().map(|it| *it == granted).collect())
        }
        _ => Incoming::Other,
    }
}

/// Under 3.1.1 it leaves out what that cannot say.
pub fn write(version: Version, packet: v5::Packet, out: &mut BytesMut) -> Result<()> {
    if version == Version::Five {
        return Ok(packet.write(out, None).map(drop)?);
    }
    let packet = match packet {
        v5::Packet::Connect(connect, _, login) => v4::Packet::Connect(v4::Connect {
            keep_alive: connect.keep_alive,
            clean_session: connect.clean_start,
            login: login.map(|it| v4::Login::new(it.username, it.password)),
            ..v4::Connect::new(connect.client_id)
        }),
        v5::Packet::Publish(message) => v4::Packet::Publish(v4::Publish {
            dup: false,
            qos: match message.qos {
                new::QoS::AtMostOnce => old::QoS::AtMostOnce,
                _ => old::QoS::AtLeastOnce,
            },
            retain: message.retain,
            pkid: message.pkid,
            topic: String::from_utf8(message.topic.into())?,
            payload: message.payload,
        }),
        v5::Packet::Subscribe(request) => v4::Packet::Subscribe(v4::Subscribe {
            pkid: request.pkid,
            filters: (request.filters.into_iter())
                .map(|it| v4::SubscribeFilter::new(it.path, old::QoS::AtLeastOnce))
                .collect(),
        }),
        v5::Packet::Unsubscribe(request) => v4::Packet::Unsubscribe(v4::Unsubscribe {
            pkid: request.pkid,
            topics: request.filters,
        }),
        v5::Packet::PubAck(ack) => v4::Packet::PubAck(v4::PubAck::new(ack.pkid)),
        v5::Packet::PingReq(_) => v4::Packet::PingReq,
        _ => unreachable!("we send no other"),
    };
    Ok(packet.write(out, usize::MAX).map(drop)?)
}

/// A reason code, in words.
pub fn reason(code: u8) -> String {
    let words = match code {
        0x83 => "it is against the broker's own rules, such as a limit of size",
        UNSUPPORTED_VERSION => "it does not speak that version of MQTT",
        0x85 => "the client id is not valid",
        BAD_LOGIN => "the user name or the password is wrong",
        NOT_AUTHORIZED => "it is not authorised",
        0x88 | 0x89 | 0x8b => "the broker is busy, or shutting down",
        TAKEN_OVER => "another client has connected with the same client id",
        0x90 => "the topic is not valid",
        0x95 => "it is too large",
        0x96 | 0x97 | 0x9f => "it is over a quota",
        0x99 => "the payload is not in its stated format",
        _ => "it gives no cause",
    };
    format!("{words} (reason {code})")
}
