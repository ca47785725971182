//! Finding a table's delimiter and header from the start of the file.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

use super::records::{Record, Records};
use super::{Options, number, time};

/// In order of preference: a comma may be a decimal mark, so it wins no tie.
const DELIMITERS: [u8; 4] = *b"\t;|,";
/// How many rows are enough to compare delimiters by.
const TRIAL_ROWS: usize = 200;

pub struct Layout {
    pub delimiter: u8,
    pub header: Record,
    pub title_rows: usize,
    /// The first rows under the header.
    pub sample: Vec<Record>,
}

pub fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !matches!(byte, b'"' | b'\r' | b'\n') => Ok(byte),
        _ => Err("give one ASCII character, or `tab`"),
    }
}

impl Layout {
    /// `cut` says that the file goes on after `start`.
    pub fn find(start: &[u8], cut: bool, options: &Options) -> Result<Self> {
        let workbook = start.starts_with(b"PK\x03\x04") || start.starts_with(b"\xd0\xcf\x11\xe0");
        ensure!(
            !workbook,
            "the input is a workbook or an archive; save the sheet as CSV UTF-8"
        );
        ensure!(
            !start.iter().take(64).any(|&byte| byte == 0),
            "the input is not UTF-8 text; save it as CSV UTF-8"
        );

        // Spreadsheets may name the delimiter in a first line of their own.
        let declared = start
            .strip_prefix(b"sep=")
            .and_then(|rest| rest.first().copied());
        let delimiter = options
            .delimiter
            .or(declared)
            .unwrap_or_else(|| likeliest_delimiter(start));
        let mut rows = rows(start, delimiter, usize::MAX);
        if cut {
            rows.pop();
        }
        if declared.is_some() && !rows.is_empty() {
            rows.remove(0);
        }
        ensure!(
            !rows.is_empty(),
            "the input is empty, or a quote in its first row is never closed"
        );

        let title_rows = match options.header_line {
            Some(line) => rows
                .iter()
                .position(|row| row.line == line)
                .with_context(|| format!("--header-line: no row starts on line {line}"))?,
            None => find_header(&rows, options)?,
        };
        let sample = rows.split_off(title_rows + 1);
        let header = rows.pop().expect("the header");
        Ok(Self {
            delimiter,
            header,
            title_rows,
            sample,
        })
    }

    /// Files that were joined end to end have their header more than once.
    pub fn repeats_header(&self, row: &Record) -> bool {
        self.header.len() > 1 && row.cells().eq(self.header.cells())
    }
}

/// Up to `count` rows. One that cannot be read ends them; it is reported when the import reaches it.
fn rows(start: &[u8], delimiter: u8, count: usize) -> Vec<Record> {
    let mut records = Records::new(start, delimiter);
    std::iter::from_fn(|| records.next().ok()?.cloned())
        .take(count)
        .collect()
}

/// The commonest value, the largest among equals, and how often it occurs.
fn commonest(values: impl Iterator<Item = usize>) -> (usize, usize) {
    let mut counts = BTreeMap::new();
    for value in values {
        *counts.entry(value).or_insert(0) += 1;
    }
    counts
        .into_iter()
        .max_by_key(|&(_, count)| count)
        .unwrap_or_default()
}

/// The delimiter that splits the most rows into the same number of cells.
fn likeliest_delimiter(start: &[u8]) -> u8 {
    let score = |delimiter| {
        let rows = rows(start, delimiter, TRIAL_ROWS);
        let (width, count) = commonest(rows.iter().map(Record::len).filter(|&width| width > 1));
        // A header is split by the true delimiter too, and not by one that is only in the data.
        let headed = rows
            .iter()
            .find(|row| row.len() >= width)
            .is_some_and(|row| !holds_data(row));
        // Splitting only the title of a table with one column counts for nothing.
        (count * 3 >= rows.len() || count > 2).then_some((count, headed))
    };
    let scored = DELIMITERS
        .into_iter()
        .rev()
        .filter_map(|delimiter| Some((score(delimiter)?, delimiter)));
    scored
        .max_by_key(|&(score, _)| score)
        .map_or(b',', |(_, delimiter)| delimiter)
}

/// Whether a flag's `name` can mean this column: exports differ in their letter case.
pub fn same_name(column: &str, name: &str) -> bool {
    column.to_lowercase() == name.to_lowercase()
}

fn holds_data(row: &Record) -> bool {
    row.cells()
        .flatten()
        .any(|cell| number::is_number(cell) || time::is_date(cell))
}

/// The first row with every column that the options name, or else the first full row of words.
fn find_header(rows: &[Record], options: &Options) -> Result<usize> {
    let templates = [&options.id, &options.subject, &options.predicate];
    let named = templates
        .into_iter()
        .flatten()
        .flat_map(|template| template.fields());
    let named: Vec<_> = named
        .filter(|&name| name != "row")
        .chain(&options.time)
        .chain(&options.text)
        .collect();
    let (width, _) = commonest(rows.iter().map(Record::extent));
    let names_all = |row: &Record| {
        named.iter().all(|name| {
            row.cells()
                .any(|cell| cell.is_some_and(|cell| same_name(cell, name)))
        })
    };
    if let Some(index) = rows
        .iter()
        .position(|row| !named.is_empty() && row.extent() >= width && names_all(row))
    {
        return Ok(index);
    }

    let widest = rows.iter().map(Record::extent).max().unwrap_or(0);
    let full = |row: &Record| row.extent() >= width.max(widest.min(2));
    let is_data = |row: &Record| full(row) && holds_data(row);
    // One row with a number may be a title, such as a date of export; two are the table's body.
    let body = rows.windows(2).position(|pair| pair.iter().all(is_data));
    let body = body.or_else(|| is_data(rows.last()?).then(|| rows.len() - 1));
    let above = &rows[..body.unwrap_or(rows.len())];
    let candidates: Vec<_> = (0..above.len())
        .filter(|&i| full(&rows[i]) && !holds_data(&rows[i]))
        .collect();
    let Some(&first) = candidates.first() else {
        bail!(
            "no header was found: add a row that names the columns, or give --header-line or --delimiter"
        );
    };
    let rival = match body {
        // Words under words may be the header under a title, or units or data under the header.
        Some(_) => candidates
            .iter()
            .copied()
            .rfind(|&i| !rows[i].cells().eq(rows[first].cells())),
        // In a table of words, only its width tells a header from a title or from data.
        None => rows[..first].iter().position(|row| row.extent() > 1),
    };
    if let Some(rival) = rival {
        let [upper, lower] = [first.min(rival), first.max(rival)].map(|i| rows[i].line);
        bail!(
            "the header could be on line {upper} or on line {lower}; say which with --header-line"
        );
    }
    Ok(first)
}
