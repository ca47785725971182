//! Validates an encoded fact once, into a view of its fields.

use core::{fmt, iter};

use super::error::Reason;
use super::wire::{self, Reader, malformed};
use super::{ARTIFACTS_MAX, Digest, FACT_BYTES_MAX, FactError, LABELS_MAX, json};

/// A valid fact, borrowing its encoding. Facts are equal when their encodings are.
#[derive(Clone, Copy)]
pub struct Fact<'a> {
    bytes: &'a [u8],
    /// Where the key, and with it the content, begins.
    key_start: u32,
    key_end: u32,
    extensions_start: u32,
    produced_at_unix_ms: Option<u64>,
    appended_by: Option<&'a str>,
    from_zone: &'a str,
    to_zone: &'a str,
    message_id: &'a str,
    subject: &'a str,
    predicate: &'a str,
    object_json: &'a str,
}

impl<'a> Fact<'a> {
    /// Checks that `bytes` are exactly one fact, within every limit and in its one encoding.
    pub fn decode(bytes: &'a [u8]) -> Result<Self, FactError> {
        let fact = Self::decode_stored(bytes)?;
        json::check(fact.object_json).map_err(|reason| reason.of("object"))?;
        Ok(fact)
    }

    /// As [`Fact::decode`], but trusts the object's JSON: for bytes from our own checksummed log.
    #[doc(hidden)]
    pub fn decode_stored(bytes: &'a [u8]) -> Result<Self, FactError> {
        if bytes.len() > FACT_BYTES_MAX {
            return Err(Reason::exceeds(FACT_BYTES_MAX, "bytes").of("fact"));
        }
        let here = |reader: &Reader<'_>| (bytes.len() - reader.0.len()) as u32;
        let reader = &mut Reader(bytes);
        if reader.byte() != Some(wire::VERSION) {
            return Err(Reason::Invalid("is not in a known format version").of("fact"));
        }
        let produced_at_unix_ms = match reader.byte() {
            Some(0) => Some(None),
            Some(1) => reader.varint().map(Some),
            _ => None,
        }
        .ok_or_else(|| malformed("produced_at_unix_ms"))?;
        let appended_by = match reader.bytes().ok_or_else(|| malformed("appended_by"))? {
            [] => None,
            name => Some(wire::APPENDED_BY.decode(name)?),
        };
        // Fields are evaluated as written, which is their order in the encoding.
        let fact = Self {
            bytes,
            produced_at_unix_ms,
            appended_by,
            key_start: here(reader),
            from_zone: wire::FROM_ZONE.read(reader)?,
            to_zone: wire::TO_ZONE.read(reader)?,
            message_id: wire::MESSAGE_ID.read(reader)?,
            key_end: here(reader),
            subject: wire::SUBJECT.read(reader)?,
            predicate: wire::PREDICATE.read(reader)?,
            object_json: wire::OBJECT.read(reader)?,
            extensions_start: here(reader),
        };
        check_extensions(reader)?;
        Ok(fact)
    }

    /// The whole encoding.
    pub fn as_bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// What makes an append idempotent: `from_zone`, `to_zone` and `message_id`, as encoded.
    pub fn key(&self) -> &'a [u8] {
        &self.bytes[self.key_start as usize..self.key_end as usize]
    }

    /// Whether the two agree in everything but `produced_at_unix_ms` and `appended_by`.
    pub fn same_content(&self, other: &Fact<'_>) -> bool {
        self.bytes[self.key_start as usize..] == other.bytes[other.key_start as usize..]
    }

    /// The producer's name for this fact.
    pub fn message_id(&self) -> &'a str {
        self.message_id
    }

    /// The zone where the fact was first appended.
    pub fn from_zone(&self) -> &'a str {
        self.from_zone
    }

    /// The zone whose inbox the fact is for.
    pub fn to_zone(&self) -> &'a str {
        self.to_zone
    }

    /// What the fact is about.
    pub fn subject(&self) -> &'a str {
        self.subject
    }

    /// What it says of the subject.
    pub fn predicate(&self) -> &'a str {
        self.predicate
    }

    /// The object, as canonical JSON.
    pub fn object_json(&self) -> &'a str {
        self.object_json
    }

    /// The producer's clock, if it had one.
    pub fn produced_at_unix_ms(&self) -> Option<u64> {
        self.produced_at_unix_ms
    }

    /// The client or user that the origin gateway took the fact from.
    pub fn appended_by(&self) -> Option<&'a str> {
        self.appended_by
    }

    /// The id shared by the facts of one piece of work.
    pub fn correlation_id(&self) -> Option<&'a str> {
        self.optional(1)
    }

    /// The `message_id` of the fact that led to this one.
    pub fn causation_id(&self) -> Option<&'a str> {
        self.optional(2)
    }

    /// The producer's name for the object's schema.
    pub fn object_schema(&self) -> Option<&'a str> {
        self.optional(3)
    }

    /// The producer's name for the object's media type.
    pub fn object_media_type(&self) -> Option<&'a str> {
        self.optional(4)
    }

    /// Names and values, in the order of the names' bytes.
    pub fn labels(&self) -> impl Iterator<Item = (&'a str, &'a str)> + Clone + use<'a> {
        let mut reader = Reader(self.extension(wire::TAG_LABELS).unwrap_or_default());
        iter::from_fn(move || reader.label())
    }

    /// The files that travel with this fact, in the order given.
    pub fn artifacts(&self) -> impl ExactSizeIterator<Item = Digest> + Clone + use<'a> {
        let bytes = self.extension(wire::TAG_ARTIFACTS).unwrap_or_default();
        bytes.as_chunks().0.iter().copied().map(Digest)
    }

    /// For how long after it was produced a consumer may be given it.
    pub fn valid_for_ms(&self) -> Option<u64> {
        Reader(self.extension(wire::TAG_VALID_FOR)?).varint()
    }

    /// Whether its time has run out, by a clock that says `now_unix_ms`.
    pub fn has_expired(&self, now_unix_ms: u64) -> bool {
        let times = self.valid_for_ms().zip(self.produced_at_unix_ms);
        times.is_some_and(|(duration, start)| now_unix_ms > start.saturating_add(duration))
    }

    /// Refuses a `valid_for_ms` that has no time to count from, and so would never run out.
    pub(crate) fn check_validity(&self) -> Result<(), FactError> {
        match (self.produced_at_unix_ms, self.valid_for_ms()) {
            (None, Some(_)) => {
                Err(Reason::Invalid("needs produced_at_unix_ms").of(wire::VALID_FOR))
            }
            _ => Ok(()),
        }
    }

    /// What makes it a manifest or a closing.
    #[cfg(feature = "evidence")]
    pub(crate) fn evidence(&self) -> Option<&'a [u8]> {
        self.extension(wire::TAG_EVIDENCE)
    }

    /// The part of the encoding in which a retry may differ, and the rest.
    #[cfg(feature = "evidence")]
    pub(crate) fn envelope_and_content(&self) -> (&'a [u8], &'a [u8]) {
        self.bytes.split_at(self.key_start as usize)
    }

    pub(super) fn optional(&self, tag: u64) -> Option<&'a str> {
        str::from_utf8(self.extension(tag)?).ok()
    }

    fn extension(&self, tag: u64) -> Option<&'a [u8]> {
        let mut reader = Reader(&self.bytes[self.extensions_start as usize..]);
        iter::from_fn(|| Some((reader.varint()?, reader.bytes()?)))
            .take_while(|&(found, _)| found <= tag)
            .find_map(|(found, body)| (found == tag).then_some(body))
    }
}

fn check_extensions(reader: &mut Reader<'_>) -> Result<(), FactError> {
    let mut previous = 0;
    while !reader.0.is_empty() {
        let tag = reader.varint().filter(|&tag| tag > previous);
        let (tag, body) = tag
            .zip(reader.bytes())
            .ok_or_else(|| malformed("extensions"))?;
        match tag {
            1..wire::TAG_LABELS => _ = wire::OPTIONAL[tag as usize - 1].decode(body)?,
            wire::TAG_LABELS => check_labels(Reader(body))?,
            wire::TAG_ARTIFACTS => check_artifacts(body)?,
            wire::TAG_VALID_FOR => check_duration(Reader(body))?,
            // A later version's field, which we carry as it is.
            _ => {}
        }
        previous = tag;
    }
    Ok(())
}

fn check_labels(mut reader: Reader<'_>) -> Result<(), FactError> {
    let mut previous = None;
    for _ in 0..LABELS_MAX {
        let label = reader.label().filter(|&(name, _)| Some(name) > previous);
        previous = Some(label.ok_or_else(|| malformed("labels"))?.0);
        if reader.0.is_empty() {
            return Ok(());
        }
    }
    Err(Reason::exceeds(LABELS_MAX, "labels").of("labels"))
}

fn check_artifacts(body: &[u8]) -> Result<(), FactError> {
    match body.as_chunks::<32>() {
        ([], _) | (_, [_, ..]) => Err(malformed("artifacts")),
        (digests, _) if digests.len() > ARTIFACTS_MAX => {
            Err(Reason::exceeds(ARTIFACTS_MAX, "artifacts").of("artifacts"))
        }
        _ => Ok(()),
    }
}

fn check_duration(mut reader: Reader<'_>) -> Result<(), FactError> {
    match reader.varint().filter(|_| reader.0.is_empty()) {
        Some(0) => Err(Reason::Invalid("must be more than 0").of(wire::VALID_FOR)),
        Some(_) => Ok(()),
        None => Err(malformed(wire::VALID_FOR)),
    }
}

impl PartialEq for Fact<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.bytes == other.bytes
    }
}

impl Eq for Fact<'_> {}

impl fmt::Debug for Fact<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        super::line::write(f, self, None, None)
    }
}
