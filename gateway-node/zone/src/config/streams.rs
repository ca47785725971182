//! Streams, and how long and how much their logs keep.

use std::collections::BTreeMap;
use std::time::Duration;

use bsfg_base::names::{DEFAULT_STREAM, DOCUMENTS_STREAM};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::values;

const STANDARD_STREAMS: [&str; 3] = [DEFAULT_STREAM, "audit", DOCUMENTS_STREAM];
const LOG_BYTES_DEFAULT: u64 = 16 << 30;
const LOG_BYTES_MIN: u64 = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stream {
    /// Up to 64 of `a-z`, `0-9`, `_` and `-`, so it is safe as a file name.
    pub name: String,
    pub inbox: Retention,
    /// Applies to each peer's outbox separately.
    pub outbox: Retention,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    /// How long confirmed facts stay; `None` is forever.
    pub keep: Option<Duration>,
    pub max_bytes: u64,
    pub when_full: WhenFull,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WhenFull {
    DropConfirmed,
    Refuse,
    DropOldest,
}

impl Retention {
    pub const KEYS: [&str; 3] = ["keep", "max_bytes", "when_full"];

    /// The value of each of [`Self::KEYS`], as it could be written in the file.
    pub fn spelt(&self) -> [String; 3] {
        let Self {
            keep,
            max_bytes,
            when_full,
        } = *self;
        [
            keep.map_or("forever".into(), values::spell_duration),
            values::spell_size(max_bytes),
            when_full.as_str().into(),
        ]
    }
}

impl WhenFull {
    pub const ALL: [Self; 3] = [Self::DropConfirmed, Self::Refuse, Self::DropOldest];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::DropConfirmed => "drop_confirmed",
            Self::Refuse => "refuse",
            Self::DropOldest => "drop_oldest",
        }
    }
}

impl Stream {
    fn with_defaults(name: &str) -> Self {
        let operational = name == DEFAULT_STREAM;
        let outbox = Retention {
            keep: operational.then_some(Duration::from_hours(7 * 24)),
            max_bytes: LOG_BYTES_DEFAULT,
            when_full: WhenFull::DropConfirmed,
        };
        let mut inbox = outbox;
        if !operational {
            inbox.when_full = WhenFull::Refuse;
        }
        Self {
            name: name.to_owned(),
            inbox,
            outbox,
        }
    }
}

pub(super) fn standard() -> Vec<Stream> {
    STANDARD_STREAMS.map(Stream::with_defaults).into()
}

/// `[streams.NAME]` adjusts a standard stream or adds another; it never takes one away.
pub(super) fn read<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Stream>, D::Error> {
    let mut streams = standard();
    for (name, written) in BTreeMap::<String, WrittenStream>::deserialize(input)? {
        let mut stream = Stream::with_defaults(&name);
        written.inbox.apply(&mut stream.inbox);
        written.outbox.apply(&mut stream.outbox);
        match streams.iter_mut().find(|standard| standard.name == name) {
            Some(standard) => *standard = stream,
            None => streams.push(stream),
        }
    }
    Ok(streams)
}

#[derive(Default, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a table with `inbox` and `outbox`"
)]
struct WrittenStream {
    inbox: WrittenRetention,
    outbox: WrittenRetention,
}

#[derive(Default, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a table with `keep`, `max_bytes` and `when_full`"
)]
struct WrittenRetention {
    keep: Option<Keep>,
    #[serde(deserialize_with = "log_size")]
    max_bytes: Option<u64>,
    when_full: Option<WhenFull>,
}

impl WrittenRetention {
    fn apply(self, retention: &mut Retention) {
        retention.keep = self.keep.map_or(retention.keep, |keep| keep.0);
        retention.max_bytes = self.max_bytes.unwrap_or(retention.max_bytes);
        retention.when_full = self.when_full.unwrap_or(retention.when_full);
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Keep(Option<Duration>);

impl TryFrom<String> for Keep {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text == "forever" {
            return Ok(Self(None));
        }
        match values::parse_duration(&text) {
            Ok(duration) => Ok(Self(Some(duration))),
            Err(reason) => Err(format!("{reason}, or \"forever\"")),
        }
    }
}

fn log_size<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u64>, D::Error> {
    match values::size(input)? {
        ..LOG_BYTES_MIN => Err(D::Error::custom("`max_bytes` must be at least \"64 KiB\"")),
        bytes => Ok(Some(bytes)),
    }
}
