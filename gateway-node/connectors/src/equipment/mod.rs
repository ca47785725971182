//! What the `opcua`, `modbus` and `sparkplug` inputs share: readings of named points, and their facts.

mod losses;

use anyhow::{Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use bsfg_base::Code;
use bsfg_client::Batch;
use bsfg_core::fact::{Draft, ID_BYTES_MAX};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

pub use self::losses::Losses;
use crate::formats::template::Template;
use crate::runtime::{Link, Source, Trouble};

const SUBJECT: &str = "point:{input}/{point}";
const PREDICATE: &str = "measured";
/// How many points an alert names.
const NAMED_MAX: usize = 5;

#[derive(clap::Args)]
#[group(id = "facts")]
pub struct Options {
    #[arg(long)]
    to: String,
    #[arg(long, default_value = SUBJECT)]
    subject: Template,
    #[arg(long, default_value = PREDICATE)]
    predicate: Template,
}

#[derive(Serialize, Deserialize)]
pub struct Reading {
    /// Its fact's id, after the input's name. Only a repeat of this reading has the same.
    pub id: String,
    pub point: String,
    /// For what is no measurement.
    pub predicate: Option<String>,
    pub unix_ms: u64,
    pub object_json: String,
}

pub struct Facts {
    input: String,
    to: String,
    subject: Template<Field>,
    predicate: Template<Field>,
}

enum Field {
    Input,
    Point,
}

impl Facts {
    pub fn new(input: &str, options: Options) -> Result<Self> {
        bsfg_base::names::check_zone_name(&options.to).map_err(|why| anyhow!("--to: {why}"))?;
        let resolve = |flag: &str, template: Template| {
            template.resolve(|name| match name.as_str() {
                "input" => Ok(Field::Input),
                "point" => Ok(Field::Point),
                _ => Err(anyhow!(
                    "--{flag}: {{{name}}} is neither {{input}} nor {{point}}"
                )),
            })
        };
        Ok(Self {
            input: input.into(),
            to: options.to,
            subject: resolve("subject", options.subject)?,
            predicate: resolve("predicate", options.predicate)?,
        })
    }

    /// For kinds whose objects do not say which point they are from.
    pub fn require_point(&self) -> Result<()> {
        let mut fields = self.subject.fields().chain(self.predicate.fields());
        ensure!(
            fields.any(|it| matches!(it, Field::Point)),
            "put {{point}} in --subject or --predicate, or no fact will say which point it is from"
        );
        Ok(())
    }

    pub fn push(&self, reading: &Reading, batch: &mut Batch) {
        let render = |template: &Template<Field>| {
            let mut text = String::new();
            let Ok(()) = template.render(&mut text, |field, out| {
                *out += match field {
                    Field::Input => &self.input,
                    Field::Point => &reading.point,
                };
                Ok::<_, std::convert::Infallible>(())
            });
            fitted(text)
        };
        let (id, subject) = (
            format!("{}-{}", self.input, reading.id),
            render(&self.subject),
        );
        let predicate = (reading.predicate.clone()).unwrap_or_else(|| render(&self.predicate));
        let mut draft = Draft::new(&id, &subject, &predicate, &reading.object_json);
        draft.to_zone = Some(&self.to);
        draft.produced_at_unix_ms = Some(reading.unix_ms);
        batch.push(&draft);
    }
}

/// Equipment chooses its own names, and every reading of a point with too long a one would be refused.
fn fitted(mut name: String) -> String {
    if name.len() > ID_BYTES_MAX {
        let mark = format!("~{:016x}", hash(&name));
        name.truncate(name.floor_char_boundary(ID_BYTES_MAX - mark.len()));
        name += &mark;
    }
    name
}

/// Returns once each is durable. One whose id is taken was stored before, under other templates.
pub async fn store<S: Source>(
    link: &Link<'_>,
    source: &S,
    messages: &[S::Message],
) -> Result<(), Trouble> {
    let results = source.append(link, messages).await?;
    let outcomes = messages.iter().zip(&results).filter(|(_, result)| {
        (result.as_ref().err()).is_none_or(|it| it.known_code() != Some(Code::ConflictingDuplicate))
    });
    link.set_aside(outcomes).await
}

/// Raises the alert about points that give nothing, each with its cause. With none, it ends.
pub fn set_unread(link: &Link<'_>, points: &[String]) {
    link.set_unread(&match points {
        [] => String::new(),
        _ => format!("gets nothing from {}", some_of(points)),
    });
}

pub fn some_of(names: &[String]) -> String {
    let named = names.iter().take(NAMED_MAX).join("; ");
    match names.len().saturating_sub(NAMED_MAX) {
        0 => named,
        more => format!("{named}; and {more} more"),
    }
}

/// The same in every release, since ids and marks have it.
pub fn hash(bytes: impl AsRef<[u8]>) -> u64 {
    u64::from_be_bytes(*Sha256::digest(bytes).first_chunk().expect("32 bytes"))
}

/// JSON has no number that is not finite, so those are text.
pub fn double(number: f64) -> Value {
    match number {
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        _ if number.is_nan() => "NaN".into(),
        _ => number.into(),
    }
}

/// With the fewest digits that give it back: 0.1, and not 0.10000000149011612.
pub fn single(number: f32) -> Value {
    double(number.to_string().parse().expect("a float's own spelling"))
}

pub fn binary(bytes: &[u8]) -> Value {
    BASE64_STANDARD.encode(bytes).into()
}
