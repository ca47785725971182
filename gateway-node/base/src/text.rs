//! Users' text: reading it from their files, and showing it so that it stays text.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::Context;
use encoding_rs_io::DecodeReaderBytesBuilder;

/// A user's file without its byte-order mark, and as UTF-8 if the mark says UTF-16.
pub fn decoded(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(bytes)
}

/// The whole of a user's file, [`decoded`].
pub fn read(path: &Path) -> anyhow::Result<String> {
    let text = File::open(path).and_then(|file| io::read_to_string(decoded(file)));
    text.with_context(|| format!("cannot read {}", path.display()))
}

/// Whether `c` can drive a terminal, or reorder the text around it.
fn is_hidden(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` with its control characters spelt out.
pub fn printable(text: &str) -> Cow<'_, str> {
    replace_where(text, is_hidden, |c| c.escape_default().to_string())
}

/// JSON lines with the same meaning, and with the control characters that JSON allows spelt out too.
pub fn printable_json(lines: &str) -> Cow<'_, str> {
    replace_where(
        lines,
        |c| c != '\n' && is_hidden(c),
        |c| format!("\\u{:04x}", u32::from(c)),
    )
}

/// "1 fact", or "2 facts".
pub fn counted(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", agreeing(number, "", "s"))
}

/// The words that go with so many.
pub fn agreeing<'a>(number: u64, one: &'a str, many: &'a str) -> &'a str {
    if number == 1 { one } else { many }
}

fn replace_where(
    text: &str,
    unsafe_char: fn(char) -> bool,
    spell: fn(char) -> String,
) -> Cow<'_, str> {
    if !text.contains(unsafe_char) {
        return text.into();
    }
    let mut safe = String::new();
    for c in text.chars() {
        if unsafe_char(c) {
            safe += &spell(c)
        } else {
            safe.push(c)
        }
    }
    safe.into()
}
