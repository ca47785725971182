//! Frames on the line: COBS between two zero bytes, built and read in place.
//!
//! The first byte says what a frame is. Below 128 it is the sequence number of sealed data.
//! Handshakes end in a checksum, which tells a wrong key from line noise.

use core::ops::Range;

use cobs::{EncoderState, PushResult};

use super::noise::{Handshake, SEQUENCE_MASK, Session, TAG_BYTES};
use crate::checksum::crc32;

const REQUEST: u8 = 0x81;
const ANSWER: u8 = 0x82;
const HANDSHAKE_FRAME_BYTES: usize = 1 + size_of::<Handshake>() + 4;

pub const fn buffer_bytes(message_bytes: usize) -> usize {
    let data = 1 + message_bytes + TAG_BYTES;
    let frame = if data > HANDSHAKE_FRAME_BYTES {
        data
    } else {
        HANDSHAKE_FRAME_BYTES
    };
    // Generous, so that it covers the headroom of the buffer's own size.
    frame + frame / 250 + 6
}

/// How far into a buffer a frame starts, so that encoding never overtakes what it has yet to read.
const fn headroom(buffer_bytes: usize) -> usize {
    buffer_bytes / 254 + 4
}

pub enum Frame<'a> {
    Request(Handshake),
    Answer(Handshake),
    Data { sequence: u8, sealed: &'a mut [u8] },
}

pub struct Receiver<B> {
    buffer: B,
    /// The bytes since the last zero, including any that did not fit.
    len: usize,
}

impl<B: AsMut<[u8]>> Receiver<B> {
    pub fn new(buffer: B) -> Self {
        Self { buffer, len: 0 }
    }

    /// The first `len` bytes of the latest data frame's contents.
    pub fn opened(&mut self, len: usize) -> &[u8] {
        &self.buffer.as_mut()[1..][..len]
    }

    /// Takes input up to and including the next zero. What is not a frame is dropped.
    pub fn next(&mut self, input: &mut &[u8]) -> Option<Frame<'_>> {
        let buffer = self.buffer.as_mut();
        let taken = input.split_off(..input.iter().take_while(|&&byte| byte != 0).count())?;
        let end = self.len.saturating_add(taken.len());
        if let Some(room) = buffer.get_mut(self.len..end) {
            room.copy_from_slice(taken);
        }
        self.len = end;
        input.split_off_first()?;

        let encoded = buffer.get_mut(..core::mem::take(&mut self.len))?;
        let len = cobs::decode_in_place(encoded).ok()?;
        match &mut encoded[..len] {
            [sequence @ ..=SEQUENCE_MASK, sealed @ ..] => Some(Frame::Data {
                sequence: *sequence,
                sealed,
            }),
            frame @ [REQUEST, ..] => checked(frame).map(Frame::Request),
            frame @ [ANSWER, ..] => checked(frame).map(Frame::Answer),
            _ => None,
        }
    }
}

fn checked(frame: &[u8]) -> Option<Handshake> {
    let (covered, checksum) = frame.split_last_chunk()?;
    let handshake = covered.get(1..)?.try_into().ok()?;
    (crc32(covered).to_le_bytes() == *checksum).then_some(handshake)
}

pub struct Sender<B> {
    buffer: B,
    waiting: Range<usize>,
}

impl<B: AsMut<[u8]> + AsRef<[u8]>> Sender<B> {
    pub fn new(buffer: B) -> Self {
        assert!(
            buffer.as_ref().len() >= buffer_bytes(0),
            "the send buffer must hold a handshake"
        );
        Self {
            buffer,
            waiting: 0..0,
        }
    }

    pub fn output(&self) -> &[u8] {
        &self.buffer.as_ref()[self.waiting.clone()]
    }

    pub fn consume(&mut self, len: usize) {
        self.waiting.start += len.min(self.waiting.len());
    }

    pub fn request(&mut self, message: &Handshake) {
        self.handshake(REQUEST, message);
    }

    pub fn answer(&mut self, message: &Handshake) {
        self.handshake(ANSWER, message);
    }

    /// Where the next message is to be written.
    pub fn message_room(&mut self) -> &mut [u8] {
        let frame = self.frame_room();
        let end = frame.len() - TAG_BYTES;
        &mut frame[1..end]
    }

    /// Seals and queues the first `len` bytes of the message room.
    pub fn data(&mut self, session: &mut Session, len: usize) {
        let frame = self.frame_room();
        frame[0] = session.seal(&mut frame[1..], len);
        self.encode(1 + len + TAG_BYTES);
    }

    fn handshake(&mut self, kind: u8, message: &Handshake) {
        let frame = &mut self.frame_room()[..HANDSHAKE_FRAME_BYTES];
        let (covered, checksum) = frame.split_at_mut(1 + message.len());
        covered[0] = kind;
        covered[1..].copy_from_slice(message);
        checksum.copy_from_slice(&crc32(covered).to_le_bytes());
        self.encode(HANDSHAKE_FRAME_BYTES);
    }

    fn frame_room(&mut self) -> &mut [u8] {
        let buffer = self.buffer.as_mut();
        let start = headroom(buffer.len());
        &mut buffer[start..]
    }

    fn encode(&mut self, len: usize) {
        let start = headroom(self.buffer.as_ref().len()) - 1;
        let (zero, buffer) = self.buffer.as_mut().split_at_mut(1);
        // The leading zero ends whatever noise came while the line was idle.
        zero[0] = 0;
        let mut encoder = EncoderState::default();
        let mut end = 1;
        for source in start..start + len {
            match encoder.push(buffer[source]) {
                PushResult::AddSingle(byte) => buffer[end] = byte,
                PushResult::ModifyFromStartAndSkip((at, code)) => buffer[at] = code,
                PushResult::ModifyFromStartAndPushAndSkip((at, code, byte)) => {
                    (buffer[at], buffer[end]) = (code, byte);
                    end += 1;
                }
            }
            end += 1;
        }
        let (at, code) = encoder.finalize();
        (buffer[at], buffer[end]) = (code, 0);
        self.waiting = 0..end + 2;
    }
}
