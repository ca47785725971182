//! Numbers as spreadsheets write them, turned into JSON numbers with the same digits.

use std::borrow::Cow;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Mark {
    /// 1,234.5
    Point,
    /// 1.234,5
    Comma,
}

/// Spaces and apostrophes, which group thousands whatever the decimal mark is.
const SPACERS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];

/// With fewer digits, a plus is a sign and no telephone number.
const DIALLED_DIGITS_MIN: usize = 7;

/// Some numbers are as likely to be names for things as amounts.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Amount,
    /// 007
    Padded,
    /// +4930123
    Dialled,
    /// 1E5
    BareExponent,
}

/// A cell that is a number under some decimal mark.
pub struct Number<'a> {
    pub form: Form,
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
            digits(whole)
        };
        let is_padded = whole.len() > 1 && whole.starts_with('0');
        let form = if fraction.is_some() || exponent.contains(['+', '-']) {
            Form::Amount
        } else if cell.starts_with('+') && !is_padded && whole.len() >= DIALLED_DIGITS_MIN {
            Form::Dialled
        } else if cell.starts_with(['+', '-', '−']) {
            Form::Amount
        } else if is_padded {
            Form::Padded
        } else if exponent.is_empty() {
            Form::Amount
        } else {
            Form::BareExponent
        };
        let valid = whole_valid && fraction.is_none_or(digits) && exponent_valid;
        valid.then_some(Self {
            form,
            negative: negated.is_some(),
            whole,
            fraction,
            exponent,
        })
    }

    /// Whether it has what no code has: a minus, a fraction, or a sign in its exponent.
    pub fn is_measured(&self) -> bool {
        self.negative || self.fraction.is_some() || self.exponent.contains(['+', '-'])
    }

    pub fn write(&self, out: &mut String) {
        if self.negative {
            out.push('-');
        }
        let whole = self.whole.trim_start_matches('0');
        if whole.is_empty() {
            out.push('0');
        }
        out.extend(whole.chars().filter(char::is_ascii_digit));
        if let Some(fraction) = self.fraction {
            out.push('.');
            out.push_str(fraction);
        }
        out.push_str(self.exponent);
    }
}

/// The cell with full-width digits and signs as ASCII.
pub fn narrow(cell: &str) -> Cow<'_, str> {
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

/// The cell under a decimal point, and under a decimal comma.
pub fn readings(cell: &str) -> [Option<Number<'_>>; 2] {
    if !cell.contains(|c: char| c.is_ascii_digit()) {
        return [None, None];
    }
    [Mark::Point, Mark::Comma].map(|mark| Number::parse(cell, mark))
}

/// Whether `cell` is an amount, whatever its column holds.
pub fn is_number(cell: &str) -> bool {
    let cell = narrow(cell);
    let mut numbers = readings(&cell).into_iter().flatten();
    numbers.any(|number| number.form == Form::Amount)
}
