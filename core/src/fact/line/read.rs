//! From a JSON line to a draft or a fact.

use heapless::Vec;

use super::members::{Members, without_bom};
use crate::fact::error::Reason;
use crate::fact::{ARTIFACTS_MAX, Digest, Draft, Fact, FactError, LABELS_MAX, wire};

/// What a zone adds to the facts that it is given.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Defaults<'a> {
    /// The `from_zone` of a fact that has none.
    pub zone: &'a str,
    /// The `to_zone` of a fact that has none.
    pub to_zone: Option<&'a str>,
    /// The `produced_at_unix_ms` of a fact that has none.
    pub now_unix_ms: Option<u64>,
    /// The `appended_by` of every fact.
    pub appended_by: Option<&'a str>,
}

impl<'a> Defaults<'a> {
    /// The defaults of a zone with no clock and no usual destination.
    pub fn new(zone: &'a str) -> Self {
        Self {
            zone,
            to_zone: None,
            now_unix_ms: None,
            appended_by: None,
        }
    }

    /// Fills in what `draft` leaves open. Whether its zones are allowed is for routing to say.
    pub fn apply(&self, mut draft: Draft<'a>) -> Draft<'a> {
        let given = |zone: Option<&'a str>| zone.filter(|zone| !zone.is_empty());
        draft.from_zone = given(draft.from_zone).or(Some(self.zone));
        draft.to_zone = given(draft.to_zone).or(self.to_zone);
        draft.produced_at_unix_ms = draft.produced_at_unix_ms.or(self.now_unix_ms);
        draft.appended_by = self.appended_by;
        draft
    }
}

/// Whether a line holds only white space and perhaps a byte order mark, and so is to be skipped.
pub fn is_blank(line: &[u8]) -> bool {
    without_bom(line).trim_ascii().is_empty()
}

/// Turns a line, with or without its ending, into a fact at the start of `out`.
///
/// `scratch` first holds the text of fields that have escapes, at most the line's length.
/// The rest of it, and `out`, are used as in [`Draft::encode`]: three times the line's
/// length is always enough for full speed.
pub fn parse<'b>(
    line: &[u8],
    defaults: &Defaults<'_>,
    out: &'b mut [u8],
    scratch: &mut [u8],
) -> Result<Fact<'b>, FactError> {
    let mut members = Members::open(line, scratch)?;
    let mut parsed = Parsed::default();
    parsed.read(&mut members)?;
    defaults.apply(parsed.draft()).encode(out, members.spare)
}

/// Reads a line's fields, for a caller that does not know the zone's defaults.
///
/// `scratch` holds the text of fields that have escapes; the line's length is always enough.
/// The object's keys and the size of the whole are checked only when the draft is encoded.
pub fn parse_draft<'a>(line: &'a [u8], scratch: &'a mut [u8]) -> Result<Parsed<'a>, FactError> {
    let mut parsed = Parsed::default();
    parsed.read(&mut Members::open(line, scratch)?)?;
    Ok(parsed)
}

/// A line's fields, with room for the lists that a [`Draft`] borrows.
#[derive(Debug, Default)]
pub struct Parsed<'a> {
    draft: Draft<'a>,
    labels: Vec<(&'a str, &'a str), LABELS_MAX>,
    artifacts: Vec<Digest, ARTIFACTS_MAX>,
}

#[derive(Clone, Copy)]
enum Field {
    MessageId,
    FromZone,
    ToZone,
    Subject,
    Predicate,
    Object,
    ObjectJson,
    ProducedAt,
    ValidFor,
    CorrelationId,
    CausationId,
    ObjectSchema,
    ObjectMediaType,
    Labels,
    Artifacts,
    /// Added on output, so that what was fetched can be appended.
    Ignored,
}

const FIELDS: [(&str, Field); 21] = [
    ("message_id", Field::MessageId),
    ("subject", Field::Subject),
    ("predicate", Field::Predicate),
    ("object", Field::Object),
    ("to_zone", Field::ToZone),
    ("from_zone", Field::FromZone),
    ("object_json", Field::ObjectJson),
    ("produced_at_unix_ms", Field::ProducedAt),
    ("correlation_id", Field::CorrelationId),
    ("causation_id", Field::CausationId),
    ("object_schema", Field::ObjectSchema),
    ("object_media_type", Field::ObjectMediaType),
    ("labels", Field::Labels),
    ("artifacts", Field::Artifacts),
    (wire::VALID_FOR, Field::ValidFor),
    ("redelivered", Field::Ignored),
    ("proven", Field::Ignored),
    ("late", Field::Ignored),
    ("appended_by", Field::Ignored),
    ("offset", Field::Ignored),
    ("committed_at_unix_ms", Field::Ignored),
];

impl<'a> Parsed<'a> {
    /// The fields as the line gave them; `appended_by` is never set.
    pub fn draft(&self) -> Draft<'_> {
        Draft {
            labels: &self.labels,
            artifacts: &self.artifacts,
            ..self.draft
        }
    }

    fn read(&mut self, members: &mut Members<'a>) -> Result<(), FactError> {
        let mut seen = 0u32;
        while let Some(name) = members.next_field()? {
            let index = FIELDS.iter().position(|&(known, _)| known == name);
            let index = index.ok_or_else(|| Members::unknown(name))?;
            if seen & 1 << index != 0 {
                return Err(Members::repeated(name));
            }
            seen |= 1 << index;
            self.read_field(members, FIELDS[index])?;
        }
        wire::MESSAGE_ID.check(self.draft.message_id)?;
        wire::SUBJECT.check(self.draft.subject)?;
        wire::PREDICATE.check(self.draft.predicate)?;
        wire::OBJECT.check(self.draft.object_json)
    }

    fn read_field(
        &mut self,
        members: &mut Members<'a>,
        (name, field): (&'static str, Field),
    ) -> Result<(), FactError> {
        let draft = &mut self.draft;
        match field {
            Field::MessageId => draft.message_id = members.text(name)?.unwrap_or_default(),
            Field::Subject => draft.subject = members.text(name)?.unwrap_or_default(),
            Field::Predicate => draft.predicate = members.text(name)?.unwrap_or_default(),
            Field::FromZone => draft.from_zone = members.text(name)?,
            Field::ToZone => draft.to_zone = members.text(name)?,
            Field::ProducedAt => draft.produced_at_unix_ms = members.integer(name)?,
            Field::ValidFor => draft.valid_for_ms = members.integer(name)?,
            Field::CorrelationId => draft.correlation_id = members.text(name)?,
            Field::CausationId => draft.causation_id = members.text(name)?,
            Field::ObjectSchema => draft.object_schema = members.text(name)?,
            Field::ObjectMediaType => draft.object_media_type = members.text(name)?,
            Field::Object => self.set_object(Some(members.json(name)?))?,
            Field::ObjectJson => self.set_object(members.text(name)?)?,
            Field::Labels => self.read_labels(members)?,
            Field::Artifacts => self.read_artifacts(members)?,
            Field::Ignored => _ = members.json(name)?,
        }
        Ok(())
    }

    fn set_object(&mut self, json: Option<&'a str>) -> Result<(), FactError> {
        match (self.draft.object_json, json) {
            (_, None) => {}
            ("", Some(json)) => self.draft.object_json = json,
            _ => return Err(Reason::Invalid("cannot be given with `object_json`").of("object")),
        }
        Ok(())
    }

    fn read_labels(&mut self, members: &mut Members<'a>) -> Result<(), FactError> {
        const NAME: &str = "labels";
        let entered = members.enter(b'{', "must be an object whose values are text");
        if !entered.map_err(|why| members.blame(NAME, why))? {
            return Ok(());
        }
        while let Some(name) = members
            .next_name()
            .map_err(|why| members.blame(NAME, why))?
        {
            if let Some(value) = members.text(NAME)? {
                let pushed = self.labels.push((name, value));
                pushed.map_err(|_| Reason::exceeds(LABELS_MAX, NAME).of(NAME))?;
            }
        }
        Ok(())
    }

    fn read_artifacts(&mut self, members: &mut Members<'a>) -> Result<(), FactError> {
        const NAME: &str = "artifacts";
        let entered = members.enter(b'[', "must be a list of digests");
        if !entered.map_err(|why| members.blame(NAME, why))? {
            return Ok(());
        }
        while members
            .next_item(b']')
            .map_err(|why| members.blame(NAME, why))?
        {
            let pushed = self
                .artifacts
                .push(members.text(NAME)?.unwrap_or_default().parse()?);
            pushed.map_err(|_| Reason::exceeds(ARTIFACTS_MAX, NAME).of(NAME))?;
        }
        Ok(())
    }
}
