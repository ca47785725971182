//! CSV and its relatives: tables as delimited text.

mod delimiter;
mod records;

use std::io::{self, Read};

use anyhow::{Result, anyhow, ensure};

use self::records::{Next, Records};
use super::input::failure;
use super::table::{Import, Record, SAMPLE_BYTES, Table};
use super::{NAME_THE_ENCODING, Sink};

/// Reads UTF-8 text. `Interrupted` from `input` means that a pipe has paused.
pub fn read(mut input: impl Read, import: Import<'_>, sink: &mut impl Sink) -> Result<()> {
    ensure!(
        import.options.sheet.is_none(),
        "--sheet is for a workbook, and the input is not one"
    );
    let (start, end) = read_start(&mut input, import)?;
    let opened = sample(&start, matches!(end, End::Reached), import)
        .and_then(|(delimiter, rows)| Ok((delimiter, Table::new(&rows, Some(delimiter), import)?)));
    let (delimiter, mut table) = match (opened, end) {
        (Ok(opened), _) => opened,
        // Half a header is no fault in a file that has only been begun.
        (Err(_), End::Failed(error)) if rows(whole_lines(&start), b',', 2).len() < 2 => {
            return Err(error);
        }
        (Err(error), _) => return Err(error),
    };

    let mut records = Records::new(start.as_slice().chain(input), delimiter);
    loop {
        match records.next() {
            Ok(Next::Row(record)) => table.push(record, sink)?,
            Ok(Next::Pause) => table.pause(sink)?,
            Ok(Next::End) => return table.finish(sink),
            Err(error) => return table.finish(sink).and(Err(error)),
        }
    }
}

enum End {
    Reached,
    NotYet,
    Failed(anyhow::Error),
}

/// Reads as much as decides the layout: [`SAMPLE_BYTES`], or less if a pipe pauses when it is clear.
fn read_start(input: &mut impl Read, import: Import<'_>) -> Result<(Vec<u8>, End)> {
    let (mut start, mut chunk) = (Vec::new(), vec![0; 64 << 10]);
    let mut has_said_why = false;
    while start.len() < SAMPLE_BYTES {
        let room = chunk.len().min(SAMPLE_BYTES - start.len());
        match input.read(&mut chunk[..room]) {
            Ok(0) => return Ok((start, End::Reached)),
            Ok(len) => start.extend_from_slice(&chunk[..len]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {
                let Ok((delimiter, rows)) = sample(&start, false, import) else {
                    continue;
                };
                match Table::is_clear(&rows, Some(delimiter), import) {
                    Ok(true) => break,
                    Err(doubt) if rows.len() > 1 && !has_said_why => {
                        (import.note)(&format!("waiting for more rows, since {doubt:#}"));
                        has_said_why = true;
                    }
                    _ => {}
                }
            }
            // An unfinished file fails in the same way again, when its rows have been read.
            Err(error) => match failure(error) {
                error if error.is::<super::Unfinished>() => return Ok((start, End::Failed(error))),
                error => return Err(error),
            },
        }
    }
    Ok((start, End::NotYet))
}

/// The delimiter and the rows of the input's `start`, which may be the `whole` of it.
fn sample(start: &[u8], whole: bool, import: Import<'_>) -> Result<(u8, Vec<Record>)> {
    ensure!(
        !start.starts_with(b"PK\x03\x04"),
        "a workbook cannot be read from a pipe; give its file's name"
    );
    ensure!(
        !start.starts_with(b"\xd0\xcf\x11\xe0"),
        "the input is an .xls workbook, or has a password; save it as .xlsx without one, or as CSV"
    );
    ensure!(
        !start.iter().take(4).any(|&byte| byte == 0),
        "the input is not UTF-8 text; {NAME_THE_ENCODING} or utf-16le"
    );
    let start = if whole { start } else { whole_lines(start) };

    // Spreadsheets may name the delimiter in a first line of their own.
    let declared = match start {
        [b's', b'e', b'p', b'=', delimiter, ..] => Some(*delimiter),
        [b'"', b's', b'e', b'p', b'=', delimiter, b'"', ..] => Some(*delimiter),
        _ => None,
    };
    let delimiter = match import.options.delimiter.or(declared) {
        Some(delimiter) => delimiter,
        None => delimiter::likeliest(start, import.options)?,
    };
    let mut rows = rows(start, delimiter, usize::MAX);
    if declared.is_some() && !rows.is_empty() {
        rows.remove(0);
    }
    if rows.is_empty() {
        let fault = Records::new(start, delimiter).next().err();
        return Err(fault
            .unwrap_or_else(|| anyhow!("the input is empty, or its first row is far too long")));
    }
    Ok((delimiter, rows))
}

fn whole_lines(text: &[u8]) -> &[u8] {
    let last_end = text.iter().rposition(|byte| matches!(byte, b'\r' | b'\n'));
    &text[..last_end.map_or(0, |end| end + 1)]
}

/// Up to `count` rows. One that cannot be read ends them; it is reported when the import reaches it.
fn rows(text: &[u8], delimiter: u8, count: usize) -> Vec<Record> {
    let mut records = Records::new(text, delimiter);
    let next = || match records.next() {
        Ok(Next::Row(record)) => Some(record.clone()),
        _ => None,
    };
    std::iter::from_fn(next).take(count).collect()
}
