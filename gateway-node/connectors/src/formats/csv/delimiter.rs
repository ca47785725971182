//! Finding the delimiter from the start of the file.

use anyhow::{Result, ensure};

use super::rows;
use crate::formats::table::{Options, Record, commonest, is_reading};

/// In order of preference: a comma may be a decimal mark, so it wins no tie.
const DELIMITERS: [u8; 4] = *b"\t;|,";
/// How many rows are enough to compare delimiters by.
const TRIAL_ROWS: usize = 1_000;

/// How well a delimiter makes a table of the file.
struct Trial {
    delimiter: u8,
    /// How many rows it splits into the same number of cells.
    rows: usize,
    /// It splits a header too, as one that is only in the data does not.
    is_headed: bool,
    /// It gives the columns that the flags name.
    fits_flags: bool,
}

impl Trial {
    fn new(start: &[u8], delimiter: u8, options: &Options) -> Option<Self> {
        let mut rows = rows(start, delimiter, TRIAL_ROWS);
        rows.retain(|row| row.line >= options.header_line.unwrap_or(0));
        let (width, count) = commonest(rows.iter().map(Record::len).filter(|&width| width > 1));
        let mut wide = rows.iter().filter(|row| row.len() >= width);
        let fits_flags = match options.columns.len() {
            0 => wide.clone().any(|row| options.are_named_in(row)),
            columns => columns == width,
        };
        // Splitting only the title of a table with one column counts for nothing.
        (count > 0 && (count * 3 >= rows.len() || count > 2)).then(|| Self {
            delimiter,
            rows: count,
            is_headed: wide.any(|row| !row.holds_data()),
            fits_flags,
        })
    }
}

pub fn likeliest(start: &[u8], options: &Options) -> Result<u8> {
    let mut trials: Vec<_> = DELIMITERS
        .into_iter()
        .filter_map(|delimiter| Trial::new(start, delimiter, options))
        .collect();
    if trials.iter().any(|trial| trial.fits_flags) {
        trials.retain(|trial| trial.fits_flags);
    }
    let best = trials.iter().rev().max_by_key(|t| (t.rows, t.is_headed));
    let Some(best) = best else {
        check_one_column(&rows(start, b',', TRIAL_ROWS))?;
        return Ok(b',');
    };
    // Decimal commas can split more rows than the true delimiter, where they are in a preamble too.
    let preferred = trials
        .iter()
        .find(|trial| trial.is_headed && trial.rows > 1 && trial.rows * 2 > best.rows);
    Ok(preferred.unwrap_or(best).delimiter)
}

/// Stops at rows of several values that no usual delimiter splits, which would each become one text.
fn check_one_column(rows: &[Record]) -> Result<()> {
    let holds_several = |row: &&Record| {
        let parts = row.get(0).split([' ', ':', '~', '^']);
        !is_reading(row.get(0)) && parts.filter(|part| is_reading(part)).count() > 1
    };
    ensure!(
        rows.iter().filter(holds_several).count() * 2 < rows.len().max(1),
        "no comma, semicolon, tab or bar separates the values; give --delimiter"
    );
    Ok(())
}
