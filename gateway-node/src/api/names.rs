//! The names in a request, checked before rights are looked up or the zone sees them.

use bsfg_base::names::{DEFAULT_STREAM, StreamName, check_zone_name};
use bsfg_base::{Code, Refusal};
use bsfg_core::zone::siding::{self, SIDINGS_MAX};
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
    let peer = match siding::split(outbox) {
        (peer, Some(slot @ ..SIDINGS_MAX)) if outbox == format!("{peer}//{slot}") => peer,
        _ => outbox,
    };
    if !outbox.is_empty() {
        check_zone_name(peer)
            .map_err(|why| Refusal::new(Code::NoRoute, format!("outbox: {why}")))?;
    }
    Ok(LogRef {
        stream: stream.into(),
        outbox: (!outbox.is_empty()).then(|| outbox.into()),
    })
}

/// The empty name passes, since a read needs no consumer. The zone refuses it where one is needed.
pub fn consumer(text: &str) -> Result<&str, Refusal> {
    if text.len() > CONSUMER_BYTES_MAX {
        return Err(bsfg_core::Refusal::InvalidConsumer.into());
    }
    Ok(text)
}
