//! What commands print for people: tables and progress.

use std::io::{self, Write};

use bsfg_base::text::printable;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use unicode_width::UnicodeWidthStr;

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
            .map(|row| row[column].width())
            .max()
            .unwrap_or(0)
    });
    let mut out = io::stdout().lock();
    for row in rows {
        let cells = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell}{}", " ".repeat(width - cell.width())));
        writeln!(out, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
    }
    Ok(())
}

/// Prints the settings that have changed, on standard error.
pub fn print_changes(changes: &[String]) {
    for change in changes {
        eprintln!("{}", printable(change));
    }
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
