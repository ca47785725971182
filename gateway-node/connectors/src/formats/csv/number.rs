//! Numbers as spreadsheets write them, turned into JSON numbers with the same digits.

use std::borrow::Cow;

use super::Fault;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Mark {
    /// 1,234.5
    Point,
    /// 1.234,5
    Comma,
}

/// Spaces and apostrophes, which group thousands whatever the decimal mark is.
const SPACERS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];

/// A cell that is a number under some decimal mark.
struct Number<'a> {
    negative: bool,
    whole: &'a str,
    fraction: Option<&'a str>,
    exponent: &'a str,
}

impl<'a> Number<'a> {
    fn parse(cell: &'a str, mark: Mark) -> Option<Self> {
        let (decimal, grouping) = match mark {
            Mark::Point => ('.', ','),
            Mark::Comma => (',', '.'),
        };
        let digits =
            |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        // Ledgers write the sign last, or as brackets; but `(1)` is more likely a footnote.
        let bracketed = || {
            cell.strip_prefix('(')?
                .strip_suffix(')')
                .filter(|n| n.contains(decimal))
        };
        let negated = cell
            .strip_prefix(['-', '−'])
            .or(cell.strip_suffix('-'))
            .or_else(bracketed);
        let unsigned = negated.or(cell.strip_prefix('+')).unwrap_or(cell);
        let (mantissa, exponent) =
            unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
        let (whole, fraction) = match mantissa.split_once(decimal) {
            Some((whole, fraction)) => (whole, Some(fraction)),
            None => (mantissa, None),
        };
        let exponent_valid = exponent
            .get(1..)
            .is_none_or(|e| digits(e.strip_prefix(['+', '-']).unwrap_or(e)));
        let mut groups = whole.split(|c| c == grouping || SPACERS.contains(&c));
        let first = groups.next()?;
        let whole_valid = if first.len() < whole.len() {
            // Dots alone in an address, or spaces alone in a telephone number, group nothing.
            let marked =
                fraction.is_some() || (!whole.contains(' ') && whole.matches('.').count() < 2);
            let rest_valid = groups.all(|group| group.len() == 3 && digits(group));
            marked && rest_valid && digits(first) && first.len() <= 3 && !first.starts_with('0')
        } else if whole.is_empty() {
            fraction.is_some()
        } else {
            // 007 and +4930123 are names for things, not amounts.
            let dialled = cell.starts_with('+') && fraction.is_none();
            digits(whole) && (whole == "0" || !whole.starts_with('0')) && !dialled
        };
        let valid = whole_valid && fraction.is_none_or(digits) && exponent_valid;
        valid.then_some(Self {
            negative: negated.is_some(),
            whole,
            fraction,
            exponent,
        })
    }

    fn write(&self, out: &mut String) {
        if self.negative {
            out.push('-');
        }
        if self.whole.is_empty() {
            out.push('0');
        }
        out.extend(self.whole.chars().filter(char::is_ascii_digit));
        if let Some(fraction) = self.fraction {
            out.push('.');
            out.push_str(fraction);
        }
        out.push_str(self.exponent);
    }
}

/// The cell with full-width digits and signs as ASCII.
fn narrow(cell: &str) -> Cow<'_, str> {
    let narrow = |c: char| match c {
        '！'..='～' => char::from((u32::from(c) - 0xfee0) as u8),
        _ => c,
    };
    if cell.is_ascii() {
        cell.into()
    } else {
        cell.chars().map(narrow).collect()
    }
}

pub fn is_number(cell: &str) -> bool {
    let cell = &narrow(cell);
    [Mark::Point, Mark::Comma]
        .into_iter()
        .any(|mark| Number::parse(cell, mark).is_some())
}

/// The mark that these cells show, if some can be read only one way and they all agree.
pub fn shown_mark<'a>(cells: impl Iterator<Item = &'a str>) -> Option<Mark> {
    let mut marks = cells.filter_map(|cell| {
        match (
            Number::parse(cell, Mark::Point),
            Number::parse(cell, Mark::Comma),
        ) {
            (Some(_), None) => Some(Mark::Point),
            (None, Some(_)) => Some(Mark::Comma),
            _ => None,
        }
    });
    let first = marks.next()?;
    marks.all(|mark| mark == first).then_some(first)
}

/// What is known of a column's decimal mark.
#[derive(Clone, Copy)]
pub enum Style {
    /// The user has said; what is no number under this mark is text.
    Given(Mark),
    /// The file shows it.
    Shown(Mark),
    /// A column of words in a file of commas, where `1,2` is a list and no number.
    Remarks,
    /// Nothing shows it. A point is taken at its word, unless semicolons or other columns cast doubt.
    Unknown { points_are_decimal: bool },
}

/// Adds the cell to `out` as a JSON number, or gives false if it is text.
pub fn write(cell: &str, style: Style, out: &mut String) -> Result<bool, Fault> {
    let narrowed = narrow(cell);
    let read = |mark| Number::parse(&narrowed, mark);
    let number = match style {
        Style::Given(mark) => read(mark),
        Style::Remarks if cell.contains(',') && !cell.contains('.') => None,
        Style::Remarks => read(Mark::Point),
        Style::Shown(Mark::Point) => read(Mark::Point).or_else(|| read(Mark::Comma)),
        Style::Shown(Mark::Comma) => read(Mark::Comma).or_else(|| read(Mark::Point)),
        Style::Unknown { points_are_decimal } => match (read(Mark::Point), read(Mark::Comma)) {
            (Some(_), Some(_))
                if cell.contains(',') || (cell.contains('.') && !points_are_decimal) =>
            {
                return Err(Fault::Ambiguous(format!(
                    "{cell:?} could be a fraction or thousands; give --decimal point or --decimal comma"
                )));
            }
            (point, comma) => point.or(comma),
        },
    };
    Ok(number.map(|number| number.write(out)).is_some())
}
