//! The names in a request, checked before rights are looked up or the zone sees them.

use bsfg_base::names::{DEFAULT_STREAM, StreamName, ZoneName};
use bsfg_base::{Code, Refusal};
use bsfg_core::zone::state::CONSUMER_BYTES_MAX;
use bsfg_zone::LogRef;

/// The empty text means the default stream.
pub fn stream(text: &str) -> Result<StreamName, Refusal> {
    let text = if text.is_empty() {
        DEFAULT_STREAM
    } else {
        text
    };
    text.parse()
        .map_err(|why: String| Refusal::new(Code::UnknownStream, why))
}

/// An empty `outbox` means the inbox.
pub fn log(stream: &str, outbox: &str) -> Result<LogRef, Refusal> {
    let stream = self::stream(stream)?;
    let peer = (!outbox.is_empty()).then(|| outbox.parse::<ZoneName>());
    let peer = peer
        .transpose()
        .map_err(|why| Refusal::new(Code::NoRoute, format!("outbox: {why}")))?;
    Ok(LogRef {
        stream: stream.into(),
        outbox: peer.map(String::from),
    })
}

/// The empty name passes, since a read needs no consumer. The zone refuses it where one is needed.
pub fn consumer(text: &str) -> Result<&str, Refusal> {
    if text.len() > CONSUMER_BYTES_MAX {
        return Err(bsfg_core::Refusal::InvalidConsumer.into());
    }
    Ok(text)
}
