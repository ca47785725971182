//! The columns that the `postgres` output can fill, in COPY's text format.

use std::collections::BTreeMap;
use std::fmt::Write;

use jiff::Timestamp;

use crate::runtime::Stored;

pub struct Column {
    pub name: &'static str,
    /// In a table that we make.
    pub definition: &'static str,
    pub write: fn(&Stored<'_>, &mut String),
}

const fn column(
    name: &'static str,
    definition: &'static str,
    write: fn(&Stored<'_>, &mut String),
) -> Column {
    Column {
        name,
        definition,
        write,
    }
}

#[rustfmt::skip]
pub static ALL: [Column; 19] = [
    column("time", "timestamptz NOT NULL", |it, out| {
        time(it.envelope.produced_at_unix_ms.or(Some(it.committed_at_unix_ms)), out)
    }),
    column("message_id", "text NOT NULL", |it, out| text(it.envelope.message_id, out)),
    column("from_zone", "text NOT NULL", |it, out| text(it.envelope.from_zone, out)),
    column("to_zone", "text NOT NULL", |it, out| text(it.envelope.to_zone, out)),
    column("subject", "text NOT NULL", |it, out| text(it.fact.subject, out)),
    column("predicate", "text NOT NULL", |it, out| text(it.fact.predicate, out)),
    column("object", "jsonb NOT NULL", |it, out| text(it.fact.object_json, out)),
    column("produced_at", "timestamptz", |it, out| time(it.envelope.produced_at_unix_ms, out)),
    column("committed_at", "timestamptz NOT NULL", |it, out| time(Some(it.committed_at_unix_ms), out)),
    column("log_offset", "bigint NOT NULL", |it, out| number(Some(it.offset), out)),
    column("correlation_id", "text", |it, out| optional(it.envelope.correlation_id, out)),
    column("causation_id", "text", |it, out| optional(it.envelope.causation_id, out)),
    column("object_schema", "text", |it, out| optional(it.envelope.object_schema, out)),
    column("object_media_type", "text", |it, out| optional(it.envelope.object_media_type, out)),
    column("appended_by", "text", |it, out| optional(it.envelope.appended_by, out)),
    column("valid_for_ms", "numeric", |it, out| number(it.envelope.valid_for_ms, out)),
    column("labels", "jsonb", |it, out| json(it.envelope.labels.iter().copied().collect::<BTreeMap<_, _>>(), out)),
    column("artifacts", "jsonb", |it, out| json(&it.envelope.artifacts[..], out)),
    column("redelivered", "boolean NOT NULL", |it, out| out.push(if it.redelivered { 't' } else { 'f' })),
];

const NULL: &str = "\\N";

fn text(mut value: &str, out: &mut String) {
    while let Some(at) = value
        .bytes()
        .position(|byte| matches!(byte, b'\\' | b'\t' | b'\n' | b'\r'))
    {
        out.push_str(&value[..at]);
        out.push_str(match value.as_bytes()[at] {
            b'\t' => "\\t",
            b'\n' => "\\n",
            b'\r' => "\\r",
            _ => "\\\\",
        });
        value = &value[at + 1..];
    }
    out.push_str(value);
}

fn optional(value: Option<&str>, out: &mut String) {
    match value {
        Some(value) => text(value, out),
        None => out.push_str(NULL),
    }
}

fn number(value: Option<u64>, out: &mut String) {
    match value {
        Some(value) => _ = write!(out, "{value}"),
        None => out.push_str(NULL),
    }
}

/// One past the year 9999 is left for the database to refuse.
fn time(unix_ms: Option<u64>, out: &mut String) {
    match unix_ms.and_then(instant) {
        Some(time) => _ = write!(out, "{time}"),
        None => number(unix_ms, out),
    }
}

pub fn instant(unix_ms: u64) -> Option<Timestamp> {
    Timestamp::from_millisecond(unix_ms.try_into().ok()?).ok()
}

/// An empty map or list is null.
fn json(value: impl serde::Serialize, out: &mut String) {
    let json = serde_json::to_string(&value).expect("plain data");
    optional(Some(&*json).filter(|json| json.len() > 2), out);
}
