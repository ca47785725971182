//! From a fact to a JSON line.

use core::fmt::{self, Display, Write};

use crate::fact::json::string::escape;
use crate::fact::{Fact, wire};

/// Writes a fact as one JSON object, leaving out absent fields. The caller ends the line.
pub fn write(
    out: &mut (impl Write + ?Sized),
    fact: &Fact<'_>,
    offset: Option<u64>,
    committed_at_unix_ms: Option<u64>,
) -> fmt::Result {
    out.write_str("{")?;
    if let Some(offset) = offset {
        write!(out, "\"offset\":{offset},")?;
    }
    out.write_str("\"message_id\":")?;
    quote(out, fact.message_id())?;
    text(out, "from_zone", Some(fact.from_zone()))?;
    text(out, "to_zone", Some(fact.to_zone()))?;
    text(out, "subject", Some(fact.subject()))?;
    text(out, "predicate", Some(fact.predicate()))?;
    out.write_str(",\"object\":")?;
    out.write_str(fact.object_json())?;
    for (tag, field) in (1..).zip(wire::OPTIONAL) {
        text(out, field.name, fact.optional(tag))?;
    }
    for (i, (name, value)) in fact.labels().enumerate() {
        out.write_str(if i == 0 { ",\"labels\":{" } else { "," })?;
        write!(out, "{}:{}", Quoted(name), Quoted(value))?;
    }
    out.write_str(fact.labels().next().map_or("", |_| "}"))?;
    for (i, digest) in fact.artifacts().enumerate() {
        out.write_str(if i == 0 { ",\"artifacts\":[" } else { "," })?;
        write!(out, "\"{digest}\"")?;
    }
    out.write_str(fact.artifacts().next().map_or("", |_| "]"))?;
    if let Some(time) = fact.produced_at_unix_ms() {
        write!(out, ",\"produced_at_unix_ms\":{time}")?;
    }
    if let Some(duration) = fact.valid_for_ms() {
        write!(out, ",\"valid_for_ms\":{duration}")?;
    }
    text(out, "appended_by", fact.appended_by())?;
    if let Some(time) = committed_at_unix_ms {
        write!(out, ",\"committed_at_unix_ms\":{time}")?;
    }
    out.write_str("}")
}

fn text(out: &mut (impl Write + ?Sized), name: &str, value: Option<&str>) -> fmt::Result {
    let Some(value) = value else { return Ok(()) };
    [",\"", name, "\":"]
        .iter()
        .try_for_each(|part| out.write_str(part))?;
    quote(out, value)
}

fn quote(out: &mut (impl Write + ?Sized), value: &str) -> fmt::Result {
    out.write_str("\"")?;
    escape(out, value)?;
    out.write_str("\"")
}

/// Displays a value's text as a JSON string.
pub struct Quoted<T>(pub T);

impl<T: Display> Display for Quoted<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        struct Escaping<'a, 'f>(&'a mut fmt::Formatter<'f>);

        impl Write for Escaping<'_, '_> {
            fn write_str(&mut self, text: &str) -> fmt::Result {
                escape(self.0, text)
            }
        }

        f.write_str("\"")?;
        write!(Escaping(f), "{}", self.0)?;
        f.write_str("\"")
    }
}
