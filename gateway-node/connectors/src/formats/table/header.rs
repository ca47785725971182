//! Finding the row that names the columns, from the start of the file.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result, anyhow, bail};

use super::{Options, Record, Type, words};

pub struct Header<'a> {
    /// On line 0 if the file has none.
    pub names: Record,
    pub above: &'a [Record],
    pub below: &'a [Record],
    /// No flag and no known format vouches for it.
    pub is_guessed: bool,
}

impl<'a> Header<'a> {
    pub fn find(rows: &'a [Record], options: &Options) -> Result<Self> {
        let known = match options.header_line {
            Some(line) => Some(
                rows.iter()
                    .position(|row| row.line == line)
                    .with_context(|| format!("--header-line: no row starts on line {line}"))?,
            ),
            None if !options.columns.is_empty() => {
                return Ok(Self {
                    names: given(options, 0),
                    above: &[],
                    below: rows,
                    is_guessed: false,
                });
            }
            None => by_format(rows).or_else(|| by_flags(rows, options)),
        };
        let mut index = known.map_or_else(|| by_shape(rows), Ok)?;
        if options.header_line.is_none() {
            index = first_form(rows, index);
        }
        Ok(Self {
            names: match options.columns[..] {
                [] => rows[index].clone(),
                _ => given(options, rows[index].line),
            },
            above: &rows[..index],
            below: &rows[index + 1..],
            is_guessed: known.is_none(),
        })
    }
}

fn given(options: &Options, line: u64) -> Record {
    let mut names = Record::default();
    names.start(line, line);
    for name in &options.columns {
        names.push(name, Type::Text);
    }
    names
}

pub fn rivals(upper: u64, lower: u64) -> anyhow::Error {
    anyhow!("the header could be on line {upper} or on line {lower}; say which with --header-line")
}

/// The commonest value, the largest among equals, and how often it occurs.
pub fn commonest(values: impl Iterator<Item = usize>) -> (usize, usize) {
    let mut counts = BTreeMap::new();
    for value in values {
        *counts.entry(value).or_insert(0) += 1;
    }
    counts
        .into_iter()
        .max_by_key(|&(_, count)| count)
        .unwrap_or_default()
}

/// Campbell's loggers and LabVIEW name their formats in the first cell.
fn by_format(rows: &[Record]) -> Option<usize> {
    match rows.first()?.get(0) {
        "TOA5" | "TOACI1" => (rows.len() > 1).then_some(1),
        "LabVIEW Measurement" => rows.iter().position(|row| row.get(0) == "X_Value"),
        _ => None,
    }
}

/// The first full row with every column that the flags name.
fn by_flags(rows: &[Record], options: &Options) -> Option<usize> {
    let (width, _) = commonest(rows.iter().map(Record::extent));
    let mut named = (0..rows.len())
        .filter(|&index| rows[index].extent() >= width && options.are_named_in(&rows[index]));
    // A preamble's `Time,10:00` has the name too.
    let of_words = named.clone().find(|&index| !rows[index].holds_data());
    of_words.or_else(|| named.next())
}

/// The header that the one at `index` replaces, if readings stand under one with mostly its names.
fn first_form(rows: &[Record], index: usize) -> usize {
    let earlier = rows[..index].iter().position(is_form_of(&rows[index]));
    earlier
        .filter(|&earlier| rows[earlier..index].iter().any(Record::holds_data))
        .unwrap_or(index)
}

/// Tells whether a row is a header with most of the names of this one.
pub fn is_form_of(header: &Record) -> impl Fn(&Record) -> bool {
    let names: HashSet<_> = header.filled().collect();
    move |row| {
        let shared = row.filled().filter(|name| names.contains(name)).count();
        shared > 1 && shared * 2 >= names.len() && !row.holds_data()
    }
}

/// The first full row of words, if no other could be the header.
fn by_shape(rows: &[Record]) -> Result<usize> {
    let (width, _) = commonest(rows.iter().map(Record::extent));
    let widest = rows.iter().map(Record::extent).max().unwrap_or(0);
    let full = |row: &Record| row.extent() >= width.max(widest.min(2));
    let is_data = |row: &Record| full(row) && row.holds_data();
    // One row with a number may be a title, such as a date of export; two are the table's body.
    let body = rows.windows(2).position(|pair| pair.iter().all(is_data));
    let body = body.or_else(|| rows.iter().rposition(is_data));
    let above = &rows[..body.unwrap_or(rows.len())];
    let mut candidates = (0..above.len()).filter(|&i| full(&rows[i]) && !rows[i].holds_data());
    let Some(first) = candidates.next() else {
        bail!(
            "no header was found; name the columns with --columns, or give --header-line or --delimiter"
        );
    };
    let header = &rows[first];
    let has_its_names = |row: &Record| {
        let mut names = [row, header].map(|row| row.filled().collect::<Vec<_>>());
        names.iter_mut().for_each(|names| names.sort_unstable());
        names[0] == names[1]
    };
    let rival = match body {
        // Words under words may be the header under a title, or data under the header.
        Some(_) => candidates.rfind(|&i| !words::are_units(&rows[i]) && !has_its_names(&rows[i])),
        // In a table of words, only its width tells a header from a title or from data.
        None => rows[..first].iter().position(|row| row.extent() > 1),
    };
    // A long preamble of names and values looks like a narrow table above the true one.
    let wider = || {
        let is_wider = |row: &Record| row.extent() > header.extent();
        (first + 1..rows.len() - 1).find(|&i| {
            let (row, next) = (&rows[i], &rows[i + 1]);
            is_wider(row) && is_wider(next) && row.get(0) != header.get(0) && !row.holds_data()
        })
    };
    match rival.or_else(wider) {
        Some(rival) => Err(rivals(
            rows[first.min(rival)].line,
            rows[first.max(rival)].line,
        )),
        None => Ok(first),
    }
}
