//! What a receiver and a source say to each other about one stream. See `docs/internals/formats.md`.

use serde::{Deserialize, Serialize};

pub use crate::zone::page::Malformed;
use crate::{
    position::{Gap, LogId, Offset, Position},
    zone::page::take,
    zone::quarantine::{Outcome, Reason},
    zone::siding::Serial,
};

/// The most that a message takes before its entries.
pub const HEADER_BYTES_MAX: usize = 80;
/// How many fetches a receiver may have in flight.
pub(super) const FETCHES_MAX: usize = 8;
/// How long a source may hold a fetch for which it has no facts.
pub(super) const WAIT_MS_MAX: u32 = 3_600_000;

/// The receiver numbers its attempts, and a reply repeats the number, so that none is taken for
/// the reply to a later attempt. `Verdicts`, `Noted`, `Page` and `Replayed` are followed by entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    pub session: u32,
    pub body: Body,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Body {
    Request(Request),
    Reply(Reply),
}

/// From the receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// These facts are not committed here, whatever is confirmed later.
    Verdicts { serial: u32 },
    /// I have stored this position. Where do we go on from?
    Open { position: Position },
    /// One page, from where the last one ended. It holds at least one fact if there is any.
    Fetch { bytes_max: u32, wait_ms: u32 },
    /// Everything through this position is durable here.
    Confirm { position: Position },
    /// One page of facts that I had, and have lost. It moves no cursor. Since version 2.
    Replay {
        after: Offset,
        through: Offset,
        bytes_max: u32,
    },
    /// As `Open`, from one that takes marks and, unless it is a device, pulls sidings. Since version 2.
    Resume {
        position: Position,
        /// Of the last [`SetAside`](super::page::Entry::SetAside) that it has committed.
        serial: Serial,
        /// I cannot take the next fact's flow now. Serve the others.
        sets_aside: bool,
    },
}

/// From the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    /// The same verdicts, now durable here.
    Noted { serial: u32 },
    Opened {
        start: Position,
        head: Offset,
        is_mismatch: bool,
        gap: Option<Gap>,
    },
    Page {
        log: LogId,
        after: Offset,
        head: Offset,
    },
    /// Where the cursor is, which falls short of the confirmation if that could not be stored.
    Confirmed { cursor: Offset },
    /// The source cannot do that now. The receiver starts over after a pause.
    Refused,
    /// It has no entries if the outbox ends at `after`. Since version 2.
    Replayed { after: Offset },
}

/// What became of the fact at one position of the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    pub position: Position,
    pub reason: Reason,
    pub outcome: Outcome,
}

impl Message {
    /// A message, and its entries.
    pub fn decode(bytes: &[u8]) -> Result<(Self, &[u8]), Malformed> {
        let (message, entries): (Self, _) = take(bytes)?;
        let has_entries = matches!(
            message.body,
            Body::Request(Request::Verdicts { .. })
                | Body::Reply(Reply::Noted { .. } | Reply::Page { .. } | Reply::Replayed { .. })
        );
        if has_entries || entries.is_empty() {
            Ok((message, entries))
        } else {
            Err(Malformed)
        }
    }

    /// Writes the message to `out`, which holds at least [`HEADER_BYTES_MAX`], and gives its length.
    pub fn encode(&self, out: &mut [u8]) -> usize {
        let Ok(written) = postcard::to_slice(self, out) else {
            panic!("no room for a header")
        };
        written.len()
    }

    /// Whether `bytes` are for a [`Server`](super::Server), where both directions share a line.
    pub fn is_request(bytes: &[u8]) -> bool {
        matches!(
            Self::decode(bytes),
            Ok((
                Self {
                    body: Body::Request(_),
                    ..
                },
                _
            ))
        )
    }
}
