//! A table's rows, each with the line on which it starts, and none larger than a fact can be.

use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Context, Result, bail};
use csv::{ByteRecord, Reader, ReaderBuilder};

use crate::formats::LINE_BYTES_MAX;

#[derive(Clone, Default)]
pub struct Record {
    pub line: u64,
    cells: ByteRecord,
}

impl Record {
    pub fn len(&self) -> usize {
        self.cells.len()
    }

    /// The cells without the white space around them; `None` for one that is not UTF-8.
    pub fn cells(&self) -> impl Iterator<Item = Option<&str>> {
        let padding = |c: char| c.is_whitespace() || c == '\u{feff}';
        self.cells
            .iter()
            .map(move |cell| Some(str::from_utf8(cell).ok()?.trim_matches(padding)))
    }

    /// How many cells there are up to the last that holds something.
    pub fn extent(&self) -> usize {
        let filled = self
            .cells()
            .enumerate()
            .filter(|(_, cell)| *cell != Some(""));
        filled.last().map_or(0, |(index, _)| index + 1)
    }
}

pub struct Records<R> {
    reader: Reader<ByLine<R>>,
    record: Record,
}

impl<R: Read> Records<R> {
    pub fn new(input: R, delimiter: u8) -> Self {
        let input = ByLine {
            input: BufReader::with_capacity(64 << 10, input),
            delimiter,
            line: 1,
            after_cr: false,
            row: None,
            ended: false,
        };
        let mut builder = ReaderBuilder::new();
        builder
            .delimiter(delimiter)
            .has_headers(false)
            .flexible(true);
        Self {
            reader: builder.from_reader(input),
            record: Record::default(),
        }
    }

    /// The next row that is not blank.
    pub fn next(&mut self) -> Result<Option<&Record>> {
        loop {
            let found = self.reader.read_byte_record(&mut self.record.cells);
            let found = found.context("cannot read the input")?;
            let source = self.reader.get_mut();
            let Some(row) = source.row.take() else {
                return Ok(None);
            };
            // Every line is given an ending, so only an open quote can run into the end.
            if row.bytes > LINE_BYTES_MAX || source.ended {
                bail!(
                    "line {}: a quote is never closed, or the row is far too long",
                    row.line
                );
            }
            // The parser forgives text after a closing quote, and so would make one cell of many rows.
            let last = source.line - 1;
            if row.quoting == Quoting::Stray && last > row.line {
                bail!(
                    "line {}: a stray quote joins this row to those up to line {last}; \
                     put its cell in quotes, and double the quote within",
                    row.line
                );
            }
            self.record.line = row.line;
            if found && self.record.cells().any(|cell| cell != Some("")) {
                return Ok(Some(&self.record));
            }
        }
    }
}

/// Gives the parser one line at a time, always ending in LF, and so knows where each row starts.
struct ByLine<R> {
    input: BufReader<R>,
    delimiter: u8,
    line: u64,
    after_cr: bool,
    row: Option<Row>,
    ended: bool,
}

/// The row that is being read.
struct Row {
    line: u64,
    bytes: usize,
    at_line_end: bool,
    quoting: Quoting,
}

/// Where a row stands among its quotes.
#[derive(Clone, Copy, PartialEq)]
enum Quoting {
    CellStart,
    Bare,
    Open,
    Closed,
    /// White space has followed a closing quote.
    Padded,
    /// Text has followed a closing quote, anywhere in the row.
    Stray,
}

impl Quoting {
    fn after(self, byte: u8, delimiter: u8) -> Self {
        match (self, byte) {
            (Self::Stray, _) => Self::Stray,
            (Self::Open, b'"') => Self::Closed,
            (Self::Open, _) | (Self::CellStart | Self::Closed, b'"') => Self::Open,
            _ if byte == delimiter => Self::CellStart,
            (Self::CellStart | Self::Bare, _) => Self::Bare,
            _ if byte.is_ascii_whitespace() => Self::Padded,
            _ => Self::Stray,
        }
    }
}

impl<R: Read> Read for ByLine<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if std::mem::take(&mut self.after_cr) && self.input.fill_buf()?.starts_with(b"\n") {
            self.input.consume(1);
        }
        let available = self.input.fill_buf()?;
        let available = &available[..available.len().min(out.len())];
        let len = match available
            .iter()
            .position(|byte| matches!(byte, b'\r' | b'\n'))
        {
            Some(end) => end + 1,
            None => available.len(),
        };
        out[..len].copy_from_slice(&available[..len]);
        self.input.consume(len);

        let unfinished = self.row.as_ref().is_some_and(|row| !row.at_line_end);
        let oversized = self
            .row
            .as_ref()
            .is_some_and(|row| row.bytes > LINE_BYTES_MAX);
        if oversized || (len == 0 && !unfinished) {
            self.ended = true;
            return Ok(0);
        }
        let at_line_end = len == 0 || matches!(out[len - 1], b'\r' | b'\n');
        let (text, len) = (&out[..len], len.max(1));
        if self.row.is_some() || len > 1 || !at_line_end {
            let row = self.row.get_or_insert(Row {
                line: self.line,
                bytes: 0,
                at_line_end,
                quoting: Quoting::CellStart,
            });
            // Most lines are a whole row without a quote.
            if row.bytes > 0 || !at_line_end || text.contains(&b'"') {
                for &byte in text {
                    row.quoting = row.quoting.after(byte, self.delimiter);
                }
            }
            row.bytes += len;
            row.at_line_end = at_line_end;
        }
        if at_line_end {
            self.after_cr = std::mem::replace(&mut out[len - 1], b'\n') == b'\r';
            self.line += 1;
        }
        Ok(len)
    }
}
