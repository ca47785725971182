//! A fact's fields as a producer gives them, and their encoding.

use super::error::{Excerpt, Reason};
use super::wire::{self, Writer, varint_len};
use super::{ARTIFACTS_MAX, Digest, FACT_BYTES_MAX, Fact, FactError, LABELS_MAX, json};

/// The fields of a fact, not yet checked. Empty text in an optional field counts as absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Draft<'a> {
    /// The producer's name for this fact; appending it again is harmless.
    pub message_id: &'a str,
    /// Where it is first appended. Needed to encode.
    pub from_zone: Option<&'a str>,
    /// Whose inbox it is for. Needed to encode.
    pub to_zone: Option<&'a str>,
    /// What it is about.
    pub subject: &'a str,
    /// What it says of the subject.
    pub predicate: &'a str,
    /// Any JSON value, in any layout.
    pub object_json: &'a str,
    /// The producer's clock.
    pub produced_at_unix_ms: Option<u64>,
    /// The client or user that the origin gateway took it from.
    pub appended_by: Option<&'a str>,
    /// The id shared by the facts of one piece of work.
    pub correlation_id: Option<&'a str>,
    /// The `message_id` of the fact that led to this one.
    pub causation_id: Option<&'a str>,
    /// The name of the object's schema.
    pub object_schema: Option<&'a str>,
    /// The object's media type.
    pub object_media_type: Option<&'a str>,
    /// Names and values, in any order.
    pub labels: &'a [(&'a str, &'a str)],
    /// The files that travel with it.
    pub artifacts: &'a [Digest],
    /// For how long after it was produced a consumer may be given it.
    pub valid_for_ms: Option<u64>,
}

impl<'a> Draft<'a> {
    /// A draft with no zones and no optional field.
    pub fn new(
        message_id: &'a str,
        subject: &'a str,
        predicate: &'a str,
        object_json: &'a str,
    ) -> Self {
        Self {
            message_id,
            subject,
            predicate,
            object_json,
            ..Self::default()
        }
    }

    /// Checks the fields, makes the object canonical, and writes the fact at the start of `out`.
    ///
    /// A fact that does not fit in `out` is too large; [`FACT_BYTES_MAX`] bytes hold any.
    ///
    /// `scratch` is touched only to sort keys that are out of order. Twice the length of
    /// the object (or of `out`, if less) sorts in n log n time. Less, even none, gives the
    /// same result in quadratic time, which suits a device's small facts.
    pub fn encode<'b>(&self, out: &'b mut [u8], scratch: &mut [u8]) -> Result<Fact<'b>, FactError> {
        let limit = out.len().min(FACT_BYTES_MAX);
        let mut writer = Writer {
            out: &mut out[..limit],
            len: 0,
        };
        self.write_head(&mut writer)?;
        self.write_object(&mut writer, scratch)?;
        self.write_extensions(&mut writer)?;
        let len = writer.len;
        Fact::decode_stored(&out[..len])
    }

    fn write_head(&self, writer: &mut Writer<'_>) -> Result<(), FactError> {
        writer.raw(&[wire::VERSION, self.produced_at_unix_ms.is_some().into()])?;
        if let Some(time) = self.produced_at_unix_ms {
            writer.varint(time)?;
        }
        writer.str(self.appended_by.unwrap_or_default())?;
        writer.text(wire::FROM_ZONE, self.from_zone.unwrap_or_default())?;
        writer.text(wire::TO_ZONE, self.to_zone.unwrap_or_default())?;
        writer.text(wire::MESSAGE_ID, self.message_id)?;
        writer.text(wire::SUBJECT, self.subject)?;
        writer.text(wire::PREDICATE, self.predicate)
    }

    fn write_object(&self, writer: &mut Writer<'_>, scratch: &mut [u8]) -> Result<(), FactError> {
        wire::OBJECT.check(self.object_json)?;
        match json::canonicalise(self.object_json, &mut writer.out[writer.len..], scratch) {
            Ok(len) => writer.prefix(len),
            Err(json::NO_ROOM) => Err(writer.full()),
            Err(reason) => Err(reason.of("object")),
        }
    }

    fn write_extensions(&self, writer: &mut Writer<'_>) -> Result<(), FactError> {
        let texts = [
            self.correlation_id,
            self.causation_id,
            self.object_schema,
            self.object_media_type,
        ];
        for (tag, (field, value)) in (1..).zip(wire::OPTIONAL.into_iter().zip(texts)) {
            if let Some(value) = value.filter(|value| !value.is_empty()) {
                writer.varint(tag)?;
                writer.text(field, value)?;
            }
        }
        if !self.labels.is_empty() {
            self.write_labels(writer)?;
        }
        if self.artifacts.len() > ARTIFACTS_MAX {
            return Err(Reason::exceeds(ARTIFACTS_MAX, "artifacts").of("artifacts"));
        }
        if !self.artifacts.is_empty() {
            writer.varint(wire::TAG_ARTIFACTS)?;
            writer.varint(size_of_val(self.artifacts) as u64)?;
            self.artifacts
                .iter()
                .try_for_each(|digest| writer.raw(&digest.0))?;
        }
        if let Some(duration) = self.valid_for_ms {
            writer.varint(wire::TAG_VALID_FOR)?;
            writer.varint(((duration | 1).ilog2() / 7 + 1).into())?;
            writer.varint(duration)?;
        }
        Ok(())
    }

    fn write_labels(&self, writer: &mut Writer<'_>) -> Result<(), FactError> {
        if self.labels.len() > LABELS_MAX {
            return Err(Reason::exceeds(LABELS_MAX, "labels").of("labels"));
        }
        let encoded = |text: &str| (varint_len(text.len()) + text.len()) as u64;
        writer.varint(wire::TAG_LABELS)?;
        writer.varint(
            self.labels
                .iter()
                .map(|&(name, value)| encoded(name) + encoded(value))
                .sum(),
        )?;
        // There are few, and the slice is not ours to sort: pick the next name each time.
        let mut previous = None;
        let after = |previous| {
            self.labels
                .iter()
                .filter(move |label| Some(label.0) > previous)
        };
        while let Some(&(name, value)) = after(previous).min_by_key(|label| label.0) {
            if self.labels.iter().filter(|label| label.0 == name).count() > 1 {
                return Err(Reason::Repeated(Excerpt::new(name.chars())).of("labels"));
            }
            writer.str(name)?;
            writer.str(value)?;
            previous = Some(name);
        }
        Ok(())
    }
}
