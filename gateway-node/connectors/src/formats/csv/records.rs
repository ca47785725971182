//! A table's rows, each with the line on which it starts, and none larger than a fact can be.

use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Result, bail};
use csv::{ByteRecord, Reader, ReaderBuilder};

use crate::formats::LINE_BYTES_MAX;
use crate::formats::input::failure;
use crate::formats::table::{Record, Type};

pub enum Next<'a> {
    Row(&'a Record),
    /// A pipe has nothing more for now.
    Pause,
    End,
}

pub struct Records<R> {
    reader: Reader<ByLine<R>>,
    cells: ByteRecord,
    record: Record,
}

impl<R: Read> Records<R> {
    pub fn new(input: R, delimiter: u8) -> Self {
        let input = ByLine {
            input: BufReader::with_capacity(64 << 10, input),
            delimiter,
            text: Vec::new(),
            given: None,
            line: 0,
            after_cr: false,
            row_bytes: 0,
            quoting: Quoting::CellStart,
        };
        let mut builder = ReaderBuilder::new();
        builder
            .delimiter(delimiter)
            .has_headers(false)
            .flexible(true);
        Self {
            reader: builder.from_reader(input),
            cells: ByteRecord::new(),
            record: Record::default(),
        }
    }

    /// The next row that is not blank.
    pub fn next(&mut self) -> Result<Next<'_>> {
        loop {
            let source = self.reader.get_mut();
            (source.row_bytes, source.quoting) = (0, Quoting::CellStart);
            match source.load() {
                Ok(true) if source.text == b"\n" => continue,
                Ok(true) => self.parse_row()?,
                Ok(false) => return Ok(Next::End),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(Next::Pause),
                Err(error) => return Err(failure(error)),
            }
            if self.record.extent() > 0 {
                return Ok(Next::Row(&self.record));
            }
        }
    }

    /// Reads the row that starts with the line just loaded.
    fn parse_row(&mut self) -> Result<()> {
        let first = self.reader.get_ref().line;
        let parsed = self.reader.read_byte_record(&mut self.cells);
        parsed.map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => failure(error),
            kind => unreachable!("rows are bytes, and of any length: {kind:?}"),
        })?;
        let source = self.reader.get_ref();
        let last = source.line;
        if source.row_bytes > LINE_BYTES_MAX || source.quoting == Quoting::Open {
            bail!("line {first}: a quote is never closed, or the row is far too long");
        }
        // The parser forgives text after a closing quote, and so would make one cell of many rows.
        if source.quoting == Quoting::Stray && last > first {
            bail!(
                "line {first}: a stray quote joins this row to those up to line {last}; \
                 put its cell in quotes, and double the quote within"
            );
        }
        self.record.start(first, last);
        for cell in &self.cells {
            self.record.push(&String::from_utf8_lossy(cell), Type::Text);
        }
        Ok(())
    }
}

/// Gives the parser one line at a time, always ending in LF, and so knows where each row starts.
struct ByLine<R> {
    input: BufReader<R>,
    delimiter: u8,
    text: Vec<u8>,
    /// How much of `text` the parser has had. `None` until it is a whole line.
    given: Option<usize>,
    line: u64,
    after_cr: bool,
    row_bytes: usize,
    quoting: Quoting,
}

impl<R: Read> ByLine<R> {
    /// Reads the next line, or gives false at the end. After a pause, it goes on where it was.
    fn load(&mut self) -> io::Result<bool> {
        if self.given.take().is_some() {
            self.text.clear();
        }
        while self.text.len() <= LINE_BYTES_MAX {
            let available = self.input.fill_buf()?;
            if std::mem::take(&mut self.after_cr) && available.starts_with(b"\n") {
                self.input.consume(1);
                continue;
            }
            if available.is_empty() && self.text.is_empty() {
                return Ok(false);
            }
            let end = available.iter().position(|b| matches!(b, b'\r' | b'\n'));
            let len = end.unwrap_or(available.len());
            self.text.extend_from_slice(&available[..len]);
            self.after_cr = end.is_some_and(|end| available[end] == b'\r');
            self.input.consume(len + usize::from(end.is_some()));
            if end.is_some() || len == 0 {
                break;
            }
        }
        self.text.push(b'\n');
        // Some loggers write a byte-order mark each time that they open the file.
        if self.text.starts_with("\u{feff}".as_bytes()) {
            let marks = self
                .text
                .chunks(3)
                .take_while(|&bytes| bytes == "\u{feff}".as_bytes());
            self.text.drain(..3 * marks.count());
        }
        // Most lines are a whole row without a quote.
        if self.text.contains(&b'"') {
            self.follow_quotes();
        }
        self.row_bytes += self.text.len();
        self.line += 1;
        self.given = Some(0);
        Ok(true)
    }

    /// Also drops the spaces before an opening quote, which would make the parser miss it.
    fn follow_quotes(&mut self) {
        let (mut kept, mut spaces) = (0, 0);
        for index in 0..self.text.len() {
            let byte = self.text[index];
            if self.quoting == Quoting::CellStart && byte == b' ' && byte != self.delimiter {
                spaces += 1;
            } else {
                if byte == b'"' {
                    kept -= spaces;
                }
                spaces = 0;
                self.quoting = self.quoting.after(byte, self.delimiter);
            }
            self.text[kept] = byte;
            kept += 1;
        }
        self.text.truncate(kept);
    }
}

impl<R: Read> Read for ByLine<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            if let Some(given) = self.given.filter(|&given| given < self.text.len()) {
                let len = (&self.text[given..]).read(out)?;
                self.given = Some(given + len);
                return Ok(len);
            }
            if self.row_bytes > LINE_BYTES_MAX {
                return Ok(0);
            }
            match self.load() {
                Ok(true) => {}
                Ok(false) => {
                    // Every line is given an ending, so only an open quote can run into the end.
                    self.quoting = Quoting::Open;
                    return Ok(0);
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }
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
