//! A device's `instrument` key: what its provisioning block says of its instrument port.

use std::time::Duration;

use bsfg_core::link::{self, Parity, TextLines};
use serde::{Deserialize, Deserializer, de::Error};

use super::values;

const LINES_BAUD: u32 = 9_600;
const POLL_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Instrument {
    kind: Kind,
    baud: Option<u32>,
    data_bits: Option<u8>,
    parity: Parity,
    subject: Option<String>,
    predicate: Option<String>,
    #[serde(deserialize_with = "poll")]
    poll: Vec<u8>,
    #[serde(deserialize_with = "some_duration")]
    poll_every: Option<Duration>,
    #[serde(deserialize_with = "some_duration")]
    pause_max: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    #[default]
    Json,
    Lines,
}

impl Instrument {
    /// The settings for a provisioning block, or the rule that they break.
    pub fn settings(&self) -> Result<link::Instrument<'_>, &'static str> {
        let mut settings = link::Instrument::default();
        if self.kind == Kind::Lines {
            let every = self.poll_every.unwrap_or(POLL_EVERY);
            settings.baud = LINES_BAUD;
            settings.lines = Some(TextLines {
                subject: self.subject.as_deref().unwrap_or_default(),
                predicate: self.predicate.as_deref().unwrap_or_default(),
                poll: &self.poll,
                poll_every_ms: (every.as_millis().try_into())
                    .map_err(|_| "an instrument is polled at least every 49 days")?,
                pause_max_ms: match self.pause_max.map(|it| it.as_millis().try_into()) {
                    None => TextLines::PAUSE_MAX_MS,
                    Some(Ok(ms @ 100..)) => ms,
                    Some(_) => return Err("an instrument's `pause_max` is 100 ms to 49 days"),
                },
            });
        } else if self.subject.is_some()
            || self.predicate.is_some()
            || !self.poll.is_empty()
            || self.pause_max.is_some()
        {
            return Err(
                "only an instrument of the kind `lines` has a subject, a predicate, a poll or a `pause_max`",
            );
        }
        if self.poll_every.is_some() && self.poll.is_empty() {
            return Err("an instrument with `poll_every` needs a `poll`");
        }
        settings.baud = self.baud.unwrap_or(settings.baud);
        settings.data_bits = self.data_bits.unwrap_or(settings.data_bits);
        settings.parity = self.parity;
        settings.check().map(|()| settings)
    }
}

fn some_duration<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Duration>, D::Error> {
    values::duration(input).map(Some)
}

fn poll<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<u8>, D::Error> {
    let spelling = r"a poll is text, with the escapes \r, \n, \\ and \x00 to \xff";
    poll_bytes(&String::deserialize(input)?).ok_or_else(|| D::Error::custom(spelling))
}

/// Most instruments wait for CR LF, so that is added unless the text gives its own last byte, as an
/// escape or a control character.
fn poll_bytes(mut text: &str) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some((plain, escaped)) = text.split_once('\\') {
        bytes.extend(plain.as_bytes());
        let (byte, len) = match escaped.as_bytes().first()? {
            b'r' => (b'\r', 1),
            b'n' => (b'\n', 1),
            b'\\' => (b'\\', 1),
            b'x' => (hex::decode(escaped.get(1..3)?).ok()?[0], 3),
            _ => return None,
        };
        bytes.push(byte);
        text = &escaped[len..];
    }
    bytes.extend(text.as_bytes());
    if text.ends_with(|last: char| !last.is_control()) {
        bytes.extend(b"\r\n");
    }
    Some(bytes)
}

#[cfg(test)]
mod tests {
    use super::poll_bytes;

    #[test]
    fn a_poll_ends_in_crlf_unless_it_spells_its_own_ending() {
        for (text, bytes) in [
            ("SI", &b"SI\r\n"[..]),
            (r"SI\r\n", b"SI\r\n"),
            ("SI\r", b"SI\r"),
            (r"\x1bP", b"\x1bP\r\n"),
            (r"\x05", b"\x05"),
            (r"a\\b\x50", b"a\\bP"),
        ] {
            assert_eq!(poll_bytes(text).unwrap(), bytes, "{text}");
        }
        for text in [r"\", r"\q", r"\x5", r"\xzz", r"\xé"] {
            assert_eq!(poll_bytes(text), None, "{text}");
        }
    }
}
