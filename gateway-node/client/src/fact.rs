//! A fact, with the fields of the command line's JSON line.

use std::collections::BTreeMap;
use std::str::FromStr;

use bsfg_base::Code;
use bsfg_core::fact::{Digest, Draft, FACT_BYTES_MAX, line};
use bsfg_proto::facts::with_draft;
use bsfg_proto::{Refusal, StoredFactView};
use serde::Serialize;
use serde_json::value::RawValue;
use sha2::{Digest as _, Sha256};

use crate::Error;

/// A fact to append, or one that was fetched. It parses from, and serialises to, a line of `bsfg`.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Fact {
    /// With the two zones, what makes a second append of it a duplicate.
    pub message_id: String,
    /// Set by the gateway.
    pub from_zone: String,
    pub to_zone: String,
    pub subject: String,
    pub predicate: String,
    /// As JSON text, so that its numbers keep their digits.
    pub object: Box<RawValue>,
    pub correlation_id: Option<String>,
    /// The `message_id` of the fact that led to this one.
    pub causation_id: Option<String>,
    pub object_schema: Option<String>,
    pub object_media_type: Option<String>,
    pub labels: BTreeMap<String, String>,
    /// The digests of the files that travel with it.
    pub artifacts: Vec<String>,
    /// The producer's clock, or else the gateway's.
    pub produced_at_unix_ms: Option<u64>,
    /// For how long after that a consumer may be given it.
    pub valid_for_ms: Option<u64>,
    /// This and the fields below are set on a fetched fact, and ignored by an append.
    pub appended_by: Option<String>,
    pub offset: Option<u64>,
    pub committed_at_unix_ms: Option<u64>,
    /// It was sent again after a restore, a wipe or a rewind, and may have been acted on before.
    pub redelivered: bool,
    /// The zone has checked its origin's signature.
    pub proven: bool,
    /// It is proven, and a fact that its origin signed after it came first.
    pub late: bool,
}

fn invalid_object(error: serde_json::Error) -> Error {
    Refusal::new(Code::InvalidFact, format!("object: {error}")).into()
}

impl Fact {
    /// A fact with no optional field. For numbers with exact digits, pass a [`RawValue`].
    pub fn new(
        message_id: impl Into<String>,
        to_zone: impl Into<String>,
        subject: impl Into<String>,
        predicate: impl Into<String>,
        object: impl Serialize,
    ) -> Result<Self, Error> {
        Ok(Self {
            message_id: message_id.into(),
            to_zone: to_zone.into(),
            subject: subject.into(),
            predicate: predicate.into(),
            object: serde_json::value::to_raw_value(&object).map_err(invalid_object)?,
            ..Self::default()
        })
    }

    /// What the application `by` says of this fetched fact, addressed to its origin.
    ///
    /// Its id follows from the fact, so the same answer after a crash is a duplicate. `accepted_by`
    /// and `rejected_by` get the same id, so that the first decision stands.
    pub fn answer(&self, by: &str, predicate: &str, object: impl Serialize) -> Result<Self, Error> {
        let step = if predicate == "rejected_by" {
            "accepted_by"
        } else {
            predicate
        };
        let hash = Sha256::digest([&self.from_zone, &self.message_id, step].join("\0"));
        let id = format!("{by}-{}", hex::encode(&hash[..16]));
        Ok(Self {
            correlation_id: self.correlation_id.clone(),
            causation_id: Some(self.message_id.clone()),
            ..Self::new(id, &self.from_zone, &self.subject, predicate, object)?
        })
    }

    pub(crate) fn with_draft(&self, then: impl FnOnce(&Draft<'_>)) -> Result<(), Error> {
        let labels: Vec<_> = self
            .labels
            .iter()
            .map(|(name, value)| (&**name, &**value))
            .collect();
        let artifacts = self.artifacts.iter().map(|digest| digest.parse());
        let artifacts: Vec<Digest> = artifacts.collect::<Result<_, _>>()?;
        // The gateway would refuse its whole batch. Canonical JSON may be shorter than what is given.
        if self.object.get().len() > 8 * FACT_BYTES_MAX {
            let why = format!("fact: exceeds the limit of {FACT_BYTES_MAX} bytes");
            return Err(Refusal::new(Code::TooLarge, why).into());
        }
        let mut draft = Draft::new(
            &self.message_id,
            &self.subject,
            &self.predicate,
            self.object.get(),
        );
        draft.from_zone = Some(&self.from_zone);
        draft.to_zone = Some(&self.to_zone);
        draft.correlation_id = self.correlation_id.as_deref();
        draft.causation_id = self.causation_id.as_deref();
        draft.object_schema = self.object_schema.as_deref();
        draft.object_media_type = self.object_media_type.as_deref();
        draft.labels = &labels;
        draft.artifacts = &artifacts;
        draft.produced_at_unix_ms = self.produced_at_unix_ms;
        draft.valid_for_ms = self.valid_for_ms;
        then(&draft);
        Ok(())
    }

    fn of_draft(draft: Draft<'_>) -> Result<Self, Error> {
        Ok(Self {
            message_id: draft.message_id.into(),
            from_zone: draft.from_zone.unwrap_or_default().into(),
            to_zone: draft.to_zone.unwrap_or_default().into(),
            subject: draft.subject.into(),
            predicate: draft.predicate.into(),
            object: RawValue::from_string(draft.object_json.into()).map_err(invalid_object)?,
            correlation_id: draft.correlation_id.map(Into::into),
            causation_id: draft.causation_id.map(Into::into),
            object_schema: draft.object_schema.map(Into::into),
            object_media_type: draft.object_media_type.map(Into::into),
            labels: draft
                .labels
                .iter()
                .map(|&(name, value)| (name.into(), value.into()))
                .collect(),
            artifacts: draft.artifacts.iter().map(Digest::to_string).collect(),
            produced_at_unix_ms: draft.produced_at_unix_ms,
            valid_for_ms: draft.valid_for_ms,
            appended_by: draft.appended_by.map(Into::into),
            ..Self::default()
        })
    }

    pub(crate) fn of_stored(stored: &StoredFactView<'_>) -> Result<Self, Error> {
        Ok(Self {
            offset: Some(stored.offset),
            committed_at_unix_ms: Some(stored.committed_at_unix_ms),
            redelivered: stored.redelivered,
            proven: stored.proven,
            late: stored.late,
            ..with_draft(&stored.envelope, &stored.fact, |draft| {
                Ok(Self::of_draft(draft))
            })??
        })
    }
}

impl FromStr for Fact {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut scratch = vec![0; text.len()];
        Self::of_draft(line::parse_draft(text.as_bytes(), &mut scratch)?.draft())
    }
}
