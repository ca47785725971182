//! From an MQTT message to a fact.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use bsfg_base::Code;
use bsfg_client::proto::Refusal;
use bsfg_core::fact::line::Quoted;
use bsfg_core::fact::{Draft, FACT_BYTES_MAX};
use serde_json::value::RawValue;

use crate::formats::template::Template;

#[derive(clap::Args)]
#[command(
    next_help_heading = "Facts (templates take {topic}, {topic.N}, {payload} and {payload.FIELD})"
)]
pub struct Mapping {
    /// The zone that the facts are for
    #[arg(long, value_name = "ZONE")]
    to: String,
    /// Make the id from the message, such as '{topic}/{payload.seq}', so that none is stored twice
    #[arg(long, value_name = "TEMPLATE", value_parser = template, required_unless_present = "fresh_id")]
    id: Option<Template<Field>>,
    /// Give each delivery a new id; a message may then be stored twice after a crash
    #[arg(long, conflicts_with = "id")]
    fresh_id: bool,
    /// Each fact's subject, such as 'sensor:PlantA/{topic.2}'
    #[arg(long, value_name = "TEMPLATE", value_parser = template)]
    subject: Template<Field>,
    /// Each fact's predicate, such as 'measured'
    #[arg(long, value_name = "TEMPLATE", value_parser = template)]
    predicate: Template<Field>,
}

#[derive(Clone, Debug)]
enum Field {
    Topic,
    /// Counted from 1.
    Level(usize),
    /// A path of keys and list indexes; empty for the whole payload.
    Payload(Vec<String>),
}

fn template(text: &str) -> Result<Template<Field>, String> {
    text.parse::<Template>()?.resolve(|name| match name.split('.').collect::<Vec<_>>()[..] {
        ["topic"] => Ok(Field::Topic),
        ["topic", level] if let Ok(level @ 1..) = level.parse() => Ok(Field::Level(level)),
        ["payload", ref path @ ..] => Ok(Field::Payload(path.iter().map(|&step| step.to_owned()).collect())),
        _ => Err(format!("{{{name}}} is none of {{topic}}, {{topic.N}} (from 1), {{payload}} and {{payload.FIELD}}")),
    })
}

impl Mapping {
    /// Calls `then` with the message's fact.
    pub fn with_draft(
        &self,
        topic: &str,
        payload: &[u8],
        then: impl FnOnce(&Draft<'_>),
    ) -> Result<(), Refusal> {
        if payload.len() > FACT_BYTES_MAX {
            return Err(Refusal::new(
                Code::TooLarge,
                format!("the payload exceeds {FACT_BYTES_MAX} bytes"),
            ));
        }
        let (object, media_type) = object(payload);
        let render = |template: &Template<Field>| {
            let mut text = String::new();
            let rendered = template.render(&mut text, |field, out| {
                field.value(topic, &object).map(|value| *out += &value)
            });
            rendered
                .map(|()| text)
                .map_err(|why| Refusal::new(Code::InvalidFact, why))
        };
        let id = self.id.as_ref().map_or_else(|| Ok(fresh_id()), render)?;
        let (subject, predicate) = (render(&self.subject)?, render(&self.predicate)?);
        // The topic is content, so equal readings from two topics are never taken for one.
        let labels = [("mqtt_topic", topic)];
        let mut draft = Draft::new(&id, &subject, &predicate, &object);
        draft.to_zone = Some(&self.to);
        draft.object_media_type = media_type;
        draft.labels = &labels;
        then(&draft);
        Ok(())
    }
}

pub(super) fn fresh_id() -> String {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).expect("the system has randomness");
    hex::encode(bytes)
}

/// The payload as JSON text, and its media type if it was not JSON already.
fn object(payload: &[u8]) -> (String, Option<&'static str>) {
    let Ok(text) = str::from_utf8(payload) else {
        return (
            format!("\"{}\"", BASE64_STANDARD.encode(payload)),
            Some("application/octet-stream;base64"),
        );
    };
    match serde_json::from_str::<&RawValue>(text.trim_start_matches('\u{feff}')) {
        Ok(json) => (json.get().to_owned(), None),
        Err(_) => (Quoted(text).to_string(), Some("text/plain")),
    }
}

impl Field {
    fn value(&self, topic: &str, object: &str) -> Result<String, String> {
        match self {
            Self::Topic => Ok(topic.to_owned()),
            Self::Level(level) => topic
                .split('/')
                .nth(level - 1)
                .map(str::to_owned)
                .ok_or_else(|| format!("the topic has no level {level}")),
            Self::Payload(path) => path
                .iter()
                .try_fold(object, |json, step| member(json, step))
                .and_then(scalar)
                .ok_or_else(|| {
                    format!("the payload has no text or number at {:?}", path.join("."))
                }),
        }
    }
}

/// Raw values, so that a number's digits never pass through a float.
fn member<'a>(json: &'a str, step: &str) -> Option<&'a str> {
    let value = if json.starts_with('[') {
        *serde_json::from_str::<Vec<&RawValue>>(json)
            .ok()?
            .get(step.parse::<usize>().ok()?)?
    } else {
        *serde_json::from_str::<HashMap<String, &RawValue>>(json)
            .ok()?
            .get(step)?
    };
    Some(value.get())
}

fn scalar(json: &str) -> Option<String> {
    match json.as_bytes().first()? {
        b'"' => serde_json::from_str(json)
            .ok()
            .filter(|text: &String| !text.is_empty()),
        b'{' | b'[' | b'n' => None,
        _ => Some(json.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(id: &str, payload: &str) -> Result<String, String> {
        let fixed = template("x").unwrap();
        let mapping = Mapping {
            to: "B".into(),
            id: Some(template(id)?),
            fresh_id: false,
            subject: fixed.clone(),
            predicate: fixed,
        };
        let mut id = String::new();
        let mapped = mapping.with_draft("plant/filler/temp", payload.as_bytes(), |draft| {
            id = draft.message_id.into()
        });
        mapped.map(|()| id).map_err(|refusal| refusal.message)
    }

    #[test]
    fn templates_reach_topic_levels_and_nested_fields_without_rounding() {
        let payload = r#"{"at": 1706709900123456789, "tags": [{"name": "T\u00e9"}]}"#;
        assert_eq!(
            id("{topic.2}:{payload.at}:{payload.tags.0.name}", payload).unwrap(),
            "filler:1706709900123456789:Té"
        );
        assert_eq!(
            id("{topic}={payload}", "007").unwrap(),
            "plant/filler/temp=007"
        );
    }

    #[test]
    fn a_missing_field_is_named_and_never_left_blank() {
        for payload in [r#"{"seq": null}"#, r#"{"seq": ""}"#, "{}", "on"] {
            assert!(
                id("a{payload.seq}", payload)
                    .unwrap_err()
                    .contains("\"seq\""),
                "{payload}"
            );
        }
        assert!(id("{topic.4}", "1").unwrap_err().contains("level 4"));
        assert!(id("{seq}", "1").unwrap_err().contains("{payload.FIELD}"));
    }
}
