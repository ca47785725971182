//! Compression. Each message is packed by itself, so a connection keeps no history and costs no
//! memory for it.

mod page;

use std::io;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::limits::FRAME_BYTES_MAX;

/// Higher levels take three times as long, and save a twentieth of a page of readings.
const LEVEL: i32 = 1;
/// Below this, the packet's own headers outweigh what could be saved.
const BYTES_MIN: usize = 512;
/// Larger messages are packed off the runtime's workers.
const INLINE_BYTES_MAX: usize = 64 << 10;
/// On a faster link, the two ends' processors are what limits it.
const FAST_BYTES_PER_SECOND: f64 = 50e6;
/// A fast link looks slow for a moment whenever either end is kept waiting.
const FAST_TIME: Duration = Duration::from_secs(2);
/// The most messages that go as they are, after others have failed to shrink.
const SKIPS_MAX: u32 = 32;

/// Bounds the threads and the memory that packing takes, however many peers there are.
static PACKERS: Semaphore = Semaphore::const_new(4);

/// The top byte of a frame's header.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub enum Form {
    Plain,
    /// One Zstandard frame, which states its size.
    Packed,
    /// In the form that the module `page` describes.
    Page,
}

/// Decides, for one channel, which messages are worth packing.
#[derive(Default)]
pub(crate) struct Packer {
    fast_until: Option<Instant>,
    /// How many messages to skip after the next that does not shrink, and how many are left to skip.
    penalty: u32,
    skips: u32,
}

impl Packer {
    pub fn observe(&mut self, bytes_per_second: f64) {
        if bytes_per_second > FAST_BYTES_PER_SECOND {
            self.fast_until = Some(Instant::now() + FAST_TIME);
        }
    }

    pub async fn pack(&mut self, message: Bytes) -> io::Result<(Form, Bytes)> {
        let is_fast = self.fast_until.is_some_and(|until| Instant::now() < until);
        if is_fast || message.len() < BYTES_MIN {
            return Ok((Form::Plain, message));
        }
        if let Some(left) = self.skips.checked_sub(1) {
            self.skips = left;
            return Ok((Form::Plain, message));
        }
        let (form, packed) = if message.len() <= INLINE_BYTES_MAX {
            pack(&message)?
        } else {
            let (permit, message) = (PACKERS.acquire().await, message.clone());
            bsfg_base::threads::spawn_blocking(move || (pack(&message), permit).0).await??
        };
        if packed.len() < message.len() - message.len() / 32 {
            self.penalty = 0;
            return Ok((form, packed.into()));
        }
        self.skips = self.penalty;
        self.penalty = (2 * self.penalty).clamp(1, SKIPS_MAX);
        Ok((Form::Plain, message))
    }
}

pub fn pack(message: &[u8]) -> io::Result<(Form, Vec<u8>)> {
    let (form, mut packed) = match page::take_apart(message) {
        Some((tags, rest)) => (
            Form::Page,
            [tags, zstd::bulk::compress(&rest, LEVEL)?].concat(),
        ),
        None => (Form::Packed, zstd::bulk::compress(message, LEVEL)?),
    };
    packed.shrink_to_fit();
    Ok((form, packed))
}

/// The message as it was. It is never larger than a plain one may be.
pub fn unpack(form: Form, bytes: Bytes) -> io::Result<Bytes> {
    let message = match form {
        Form::Plain => return Ok(bytes),
        Form::Packed => expand(&bytes),
        Form::Page => postcard::take_from_bytes(&bytes)
            .ok()
            .and_then(|(tags, rest)| page::put_together(tags, &expand(rest)?)),
    };
    let malformed = "a compressed message is malformed, or expands past the limit";
    (message.map(Bytes::from)).ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, malformed))
}

fn expand(packed: &[u8]) -> Option<Vec<u8>> {
    let size = zstd::zstd_safe::get_frame_content_size(packed).ok()??;
    let size = (size <= FRAME_BYTES_MAX as u64).then_some(size as usize)?;
    zstd::bulk::decompress(packed, size).ok()
}

#[cfg(test)]
mod tests;
