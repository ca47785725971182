//! From a message to a fact, by templates.

mod payload;
mod time;

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow, ensure};
use bsfg_base::Code;
use bsfg_client::proto::Refusal;
use bsfg_core::fact::Draft;
use jiff::tz::TimeZone;
use serde_json::value::RawValue;

pub use self::payload::{Object, Payload};
use crate::formats::template::Template;

#[derive(clap::Args)]
#[command(
    next_help_heading = "Facts (templates take {topic}, {topic.N}, {payload} and {payload.FIELD})"
)]
#[group(id = "mapping")]
pub struct Options {
    /// The zone that the facts are for
    #[arg(long, value_name = "ZONE")]
    pub to: String,
    /// Make the id from the message, such as '{topic}/{payload.seq}', so that none is stored twice
    #[arg(long, value_name = "TEMPLATE")]
    pub id: Option<Template>,
    /// Give each delivery a new id; a message may then be stored twice after a crash
    #[arg(long, conflicts_with = "id")]
    pub fresh_id: bool,
    /// Each fact's subject, such as 'sensor:PlantA/{topic.2}'
    #[arg(long, value_name = "TEMPLATE")]
    pub subject: Option<Template>,
    /// Each fact's predicate, such as 'measured'
    #[arg(long, value_name = "TEMPLATE")]
    pub predicate: Option<Template>,
    /// The field that says when it was produced, such as payload.time [default: when it is stored]
    #[arg(long, value_name = "FIELD")]
    pub time: Option<String>,
    /// The time zone of times without an offset, such as Europe/Berlin, UTC or +01:00
    #[arg(long, value_name = "TZ", requires = "time", value_parser = crate::formats::table::time_zone, allow_hyphen_values = true)]
    time_zone: Option<TimeZone>,
}

/// What a kind's templates can name.
#[derive(Clone, Copy, PartialEq)]
pub enum Names {
    TopicAndPayload,
    Payload,
    Columns,
}

pub struct Mapping {
    pub to: String,
    id: Option<Template<Field>>,
    subject: Template<Field>,
    predicate: Template<Field>,
    time: Option<Template<Field>>,
    time_zone: Option<TimeZone>,
}

/// What the templates make of one message.
pub struct Mapped {
    pub id: String,
    subject: String,
    predicate: String,
    unix_ms: Option<u64>,
}

#[derive(Clone, Debug)]
enum Field {
    Topic,
    /// Counted from 1.
    Level(usize),
    /// A path of keys and list indexes; empty for the whole payload.
    Payload(Vec<String>),
}

impl Names {
    fn field(self, name: &str) -> Result<Field, String> {
        let has_topic = self == Self::TopicAndPayload;
        match name.split('.').collect::<Vec<_>>()[..] {
            _ if self == Self::Columns => Ok(Field::Payload(vec![name.into()])),
            ["payload", ref path @ ..] => Ok(Field::Payload(
                path.iter().map(|&step| step.into()).collect(),
            )),
            ["topic"] if has_topic => Ok(Field::Topic),
            ["topic", level] if has_topic && let Ok(level @ 1..) = level.parse() => {
                Ok(Field::Level(level))
            }
            _ if has_topic => Err(format!(
                "{{{name}}} is none of {{topic}}, {{topic.N}} (from 1), {{payload}} and {{payload.FIELD}}"
            )),
            _ => Err(format!(
                "{{{name}}} is neither {{payload}} nor {{payload.FIELD}}"
            )),
        }
    }
}

impl Options {
    pub fn resolve(self, names: Names) -> Result<Mapping> {
        ensure!(
            self.id.is_some() || self.fresh_id,
            "it needs --id, or else --fresh-id"
        );
        bsfg_base::names::check_zone_name(&self.to).map_err(|why| anyhow!("--to: {why}"))?;
        let resolve = |flag: &str, template: Option<Template>| {
            let resolved = template.map(|it| it.resolve(|name| names.field(name)));
            resolved
                .transpose()
                .map_err(|why| anyhow!("--{flag}: {why}"))
        };
        let time = self.time.map(|it| {
            if it.contains('{') {
                it
            } else {
                format!("{{{it}}}")
            }
            .parse()
        });
        let mapping = Mapping {
            to: self.to,
            id: resolve("id", self.id)?,
            subject: resolve("subject", self.subject)?.context("it needs --subject")?,
            predicate: resolve("predicate", self.predicate)?.context("it needs --predicate")?,
            time: resolve(
                "time",
                time.transpose()
                    .map_err(|why: String| anyhow!("--time: {why}"))?,
            )?,
            time_zone: self.time_zone,
        };
        let is_constant = mapping
            .id
            .as_ref()
            .is_some_and(|id| id.fields().next().is_none());
        ensure!(
            !is_constant,
            "--id names no field, so every fact would have the same"
        );
        Ok(mapping)
    }
}

impl Mapping {
    pub fn has_id(&self) -> bool {
        self.id.is_some()
    }

    pub fn has_time(&self) -> bool {
        self.time.is_some()
    }

    /// The first step of each path that a template names.
    pub fn columns(&self) -> impl Iterator<Item = &String> {
        let templates = [&self.subject, &self.predicate]
            .into_iter()
            .chain(&self.id)
            .chain(&self.time);
        templates
            .flat_map(Template::fields)
            .filter_map(|field| match field {
                Field::Payload(path) => path.first(),
                _ => None,
            })
    }

    pub fn map(&self, topic: &str, object: &Object) -> Result<Mapped, Refusal> {
        let render = |template: &Template<Field>| {
            let mut text = String::new();
            let rendered = template.render(&mut text, |field, out| {
                field.value(topic, object).map(|value| *out += &value)
            });
            rendered.map(|()| text)
        };
        let mapped = || {
            let time = self
                .time
                .as_ref()
                .map(|it| time::unix_ms(&render(it)?, self.time_zone.as_ref()));
            Ok(Mapped {
                id: self.id.as_ref().map_or_else(|| Ok(fresh_id()), render)?,
                subject: render(&self.subject)?,
                predicate: render(&self.predicate)?,
                unix_ms: time.transpose()?,
            })
        };
        mapped().map_err(|why: String| Refusal::new(Code::InvalidFact, why))
    }

    pub fn draft<'a>(&'a self, mapped: &'a Mapped, object: &'a Object) -> Draft<'a> {
        let mut draft = Draft::new(&mapped.id, &mapped.subject, &mapped.predicate, &object.json);
        draft.to_zone = Some(&self.to);
        draft.produced_at_unix_ms = mapped.unix_ms;
        draft.object_media_type = object.media_type;
        draft
    }
}

pub fn fresh_id() -> String {
    hex::encode(bsfg_base::random::<16>())
}

impl Field {
    fn value(&self, topic: &str, object: &Object) -> Result<String, String> {
        match (self, &object.why_not_json) {
            (Self::Topic, _) => Ok(topic.to_owned()),
            (Self::Level(level), _) => (topic.split('/').nth(level - 1))
                .map(str::to_owned)
                .ok_or_else(|| format!("the topic has no level {level}")),
            (Self::Payload(path), Some(why)) if !path.is_empty() => Err(format!(
                "the payload is not JSON ({why}), so it has no {:?}",
                path.join(".")
            )),
            (Self::Payload(path), _) => (path.iter())
                .try_fold(&*object.json, |json, step| member(json, step))
                .and_then(scalar)
                .ok_or_else(|| format!("there is no text or number at {:?}", path.join("."))),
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
        let options = Options {
            to: "B".into(),
            id: Some(id.parse()?),
            fresh_id: false,
            subject: Some("x".parse()?),
            predicate: Some("x".parse()?),
            time: None,
            time_zone: None,
        };
        let mapping = options
            .resolve(Names::TopicAndPayload)
            .map_err(|it| it.to_string())?;
        let object = Payload(payload.to_owned().into()).object().unwrap();
        let mapped = mapping.map("plant/filler/temp", &object);
        mapped.map(|it| it.id).map_err(|refusal| refusal.message)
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
        assert_eq!(
            id("{payload.seq}", "\u{feff}{\"seq\":7}\r\n\0").unwrap(),
            "7"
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
        let why = id("{payload.seq}", r#"{"seq":1,"value":nan}"#).unwrap_err();
        assert!(
            why.contains("not JSON") && why.contains("column 19"),
            "{why}"
        );
        assert!(id("{topic.4}", "1").unwrap_err().contains("level 4"));
        assert!(id("{seq}", "1").unwrap_err().contains("{payload.FIELD}"));
        assert!(id("seq", "1").unwrap_err().contains("the same"));
    }
}
