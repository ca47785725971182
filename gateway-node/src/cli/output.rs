//! What commands print for people: safe text, tables and progress.

use std::borrow::Cow;
use std::io::{self, Write};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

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

/// Prints aligned columns on standard output.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let rows = rows
        .into_iter()
        .map(|row| row.map(|cell| printable(&cell).into_owned()));
    let rows: Vec<_> = [header.map(str::to_owned)]
        .into_iter()
        .chain(rows)
        .collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    });
    let mut out = io::stdout().lock();
    for row in rows {
        let cells = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}"));
        writeln!(out, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
    }
    Ok(())
}

/// A bar over `total` bytes, or a counter without one. It shows only on a terminal's standard error.
pub fn byte_progress(total: Option<u64>) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => (
            ProgressBar::new(total),
            "{wide_bar} {bytes}/{total_bytes}, {eta} left {msg}",
        ),
        None => (ProgressBar::no_length(), "{bytes} {msg}"),
    };
    let style = ProgressStyle::with_template(template).expect("a valid template");
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}
