//! Telling readings from the other rows under a header: units, totals, remarks and more headers.

use std::collections::HashSet;

use anyhow::{Result, bail};

use super::columns::{Columns, Kind};
use super::options::Totals;
use super::{Fault, Options, Record, is_reading, words};

/// The most rows of units that are looked for under a header.
pub const UNIT_ROWS_MAX: usize = 3;

#[derive(PartialEq)]
pub enum Role {
    Reading,
    SameHeader,
    /// A header with mostly the same names.
    ChangedHeader,
    /// A header with other names, or so it seems.
    OtherHeader,
    /// No reading, but what the text says.
    Aside(&'static str),
}

/// Where a reading has its date and its numbers.
pub struct Shape {
    header: Record,
    names: HashSet<String>,
    /// The first column with a name.
    first: usize,
    dated: Option<usize>,
    /// `--time` names the dated column.
    is_timed: bool,
    numeric: Vec<usize>,
    totals: Option<Totals>,
}

impl Shape {
    /// The columns' profiles are of so many `rows`.
    pub fn new(columns: &Columns, rows: usize, options: &Options) -> Self {
        let list = &columns.list;
        let is_free = |&index: &usize| matches!(list[index].kind, Kind::NumberOrText(_));
        let free = (0..list.len()).filter(is_free);
        let timed = list
            .iter()
            .position(|column| matches!(column.kind, Kind::Time));
        let has_dates = |&index: &usize| {
            let profile = &list[index].profile;
            profile.is_dates(rows) || profile.is_times_of_day()
        };
        Self {
            header: columns.header.clone(),
            names: columns.header.filled().map(str::to_lowercase).collect(),
            first: list
                .iter()
                .position(|column| !column.is_unnamed)
                .unwrap_or(0),
            dated: timed.or_else(|| free.clone().find(has_dates)),
            is_timed: timed.is_some(),
            numeric: free
                .filter(|&index| list[index].profile.is_numbers())
                .collect(),
            totals: options.totals,
        }
    }

    /// How many of the `leading` rows, which hold no number and no date, are units and the like.
    pub fn unit_rows(&self, leading: &[Record], body: &[Record]) -> Result<usize> {
        for (index, row) in leading.iter().enumerate() {
            let is_undated = self.dated.is_some_and(|dated| !has_digit(row.get(dated)));
            if is_undated || words::are_units(row) || row.same_as(&self.header) {
                continue;
            }
            let is_strange = |&column: &usize| {
                let cell = row.get(column);
                !words::is_missing(cell) && body.iter().all(|row| row.get(column) != cell)
            };
            let mut filled = self.numeric.iter().filter(|&&i| !row.get(i).is_empty());
            if self.dated.is_none() && filled.clone().count() > 0 && filled.all(is_strange) {
                let next = leading.get(index + 1).or(body.first());
                bail!(
                    "line {0}: this row could be units or a reading; give --data-line {1} to skip it, \
                     or --data-line {0} to keep it",
                    row.line,
                    next.map_or(row.last_line + 1, |next| next.line),
                );
            }
            return Ok(index);
        }
        Ok(leading.len())
    }

    /// `is_time` says whether `--time` can read the row.
    pub fn role(&self, row: &Record, is_time: impl Fn() -> bool) -> Result<Role, Fault> {
        let is_wide = self.header.len() > self.first + 1;
        if is_wide && row.same_as(&self.header) {
            return Ok(Role::SameHeader);
        }
        let Some(lead) = (0..row.len()).find(|&index| !row.get(index).is_empty()) else {
            return Ok(Role::Reading);
        };
        let label = row.get(lead);
        if label == "$RT_COUNT$" {
            return Ok(Role::Aside("WinCC's count of rows"));
        }
        let is_alone = is_wide && lead == self.first && row.extent() == lead + 1;
        let is_dated = |cell: &str| {
            (starts_as_number(cell) && !is_alone)
                || is_reading(cell)
                || (self.is_timed && is_time())
        };
        if self.dated.is_some_and(|dated| is_dated(row.get(dated))) {
            return Ok(Role::Reading);
        }
        if self.is_total(row, lead)? {
            return Ok(Role::Aside("a total"));
        }
        let has_number = self.numeric.iter().any(|&i| starts_as_number(row.get(i)));
        if self.dated.is_none() && has_number && !is_alone {
            return Ok(Role::Reading);
        }
        let is_out_of_place = self.is_measured(lead) && label.contains(char::is_alphabetic);
        if is_alone && !is_reading(label) && (label.starts_with('#') || is_out_of_place) {
            return Ok(Role::Aside("a remark"));
        }
        if let Some(role) = self.as_header(row) {
            return Ok(role);
        }
        if self.dated == Some(lead) && !self.is_timed && !words::is_missing(label) {
            return Err(Fault::Invalid(format!(
                "{label:?} stands where other rows have a date; to keep such rows, give --text {:?}",
                self.header.get(lead)
            )));
        }
        Ok(Role::Reading)
    }

    pub fn could_be_reading(&self, row: &Record) -> bool {
        let is_full = row.len() >= self.header.extent();
        match self.dated {
            Some(dated) => is_full && is_reading(row.get(dated)),
            None => is_full && self.numeric.iter().all(|&i| is_reading(row.get(i))),
        }
    }

    fn is_measured(&self, column: usize) -> bool {
        self.dated == Some(column) || self.numeric.binary_search(&column).is_ok()
    }

    fn is_total(&self, row: &Record, lead: usize) -> Result<bool, Fault> {
        let label = row.get(lead);
        if self.totals == Some(Totals::Keep) || starts_as_number(label) {
            return Ok(false);
        }
        let lacks_date = self.dated.is_some_and(|dated| row.get(dated).is_empty());
        if lacks_date || self.is_measured(lead) {
            return Ok(words::mentions_total(label) && row.holds_data());
        }
        if self.dated.is_some() || !words::is_total(label) || !row.holds_data() {
            return Ok(false);
        }
        self.totals.map(|_| true).ok_or_else(|| {
            Fault::Ambiguous(format!(
                "{label:?} could be a total or a reading; give --totals skip or --totals keep"
            ))
        })
    }

    fn as_header(&self, row: &Record) -> Option<Role> {
        let filled = row.filled().count();
        let is_name = |cell: &&str| self.names.contains(&cell.to_lowercase());
        let shared = row.filled().filter(is_name).count();
        if self.dated.is_none() && self.numeric.is_empty() {
            return (shared > 1 && shared == filled).then_some(Role::OtherHeader);
        }
        if shared > 1 && shared * 2 >= filled {
            return Some(Role::ChangedHeader);
        }
        if row.holds_data() {
            return None;
        }
        if words::are_units(row) {
            return Some(Role::Aside("a row of units"));
        }
        let measured = self.dated.iter().chain(&self.numeric).map(|&i| row.get(i));
        let strange: HashSet<_> = measured.filter(|cell| !words::is_missing(cell)).collect();
        let has_word_for_date = self.dated.is_some_and(|i| !words::is_missing(row.get(i)));
        let is_header =
            strange.len() > 1 || (strange.len() == 1 && (shared > 0 || has_word_for_date));
        (is_header && filled > 1).then_some(Role::OtherHeader)
    }

    /// Whether each line of a row with several would be a row itself, were it not for two quotes.
    pub fn could_be_rows(&self, row: &Record, delimiter: u8) -> bool {
        let delimiter = char::from(delimiter);
        // A delimiter in a quoted cell of one line would not split it.
        let unquoted = row.cells().map(|cell| match cell.contains('\n') {
            true => cell.to_owned(),
            false => cell.replace(delimiter, " "),
        });
        let text = unquoted.collect::<Vec<_>>().join(&delimiter.to_string());
        let is_row = |line: &&str| {
            let mut cells = line.split(delimiter);
            (self.header.extent()..=self.header.len() + 1).contains(&cells.clone().count())
                && (!self.is_measured(self.first) || cells.nth(self.first).is_some_and(has_digit))
        };
        let lines = text.lines().filter(|line| !line.is_empty());
        let rows = lines.clone().filter(is_row).count();
        rows > 1 && rows * 2 > lines.count()
    }
}

fn starts_as_number(cell: &str) -> bool {
    let digits = cell.trim_start_matches(['-', '+', '.', ',', '−']);
    digits.starts_with(char::is_numeric)
}

fn has_digit(cell: &str) -> bool {
    cell.contains(char::is_numeric)
}
