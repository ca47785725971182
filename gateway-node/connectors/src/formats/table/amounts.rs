//! Reading one column's cells as numbers, by what the column and the file have shown.

use super::Fault;
use super::number::{self, Form, Mark, Number};
use super::profile::{Marks, Profile};

/// What the flags and the other columns say of the decimal mark.
#[derive(Clone, Copy)]
pub struct Locale {
    pub given: Option<Mark>,
    /// `None` for a workbook.
    pub delimiter: Option<u8>,
    /// Over all the columns of numbers.
    pub shown: Marks,
}

impl Locale {
    /// Whether the file is from a country that writes decimal commas.
    pub fn is_continental(self) -> bool {
        self.delimiter == Some(b';') || self.given.or(self.shown.only()) == Some(Mark::Comma)
    }

    /// The mark of a cell with two readings, in a column that shows none.
    fn presume(self, cell: &str) -> Option<Mark> {
        let usual = match self.delimiter {
            Some(b';') => Mark::Comma,
            _ => Mark::Point,
        };
        // Other columns are believed only if the delimiter bears them out.
        let is_borne_out = self.shown.only() == Some(usual);
        let is_plain_csv = self.delimiter == Some(b',') && !self.shown.comma && cell.contains('.');
        (is_borne_out || is_plain_csv).then_some(usual)
    }
}

#[derive(Clone)]
pub struct Amounts {
    locale: Locale,
    profile: Profile,
    /// `--number` names the column.
    is_forced: bool,
    /// The mark under which a cell with two readings has been stored.
    relied_on: Option<Mark>,
}

impl Amounts {
    pub fn new(locale: Locale, profile: &Profile, is_forced: bool) -> Self {
        Self {
            locale,
            profile: profile.clone(),
            is_forced,
            relied_on: None,
        }
    }

    /// Adds the cell to `out` as a JSON number, or gives false if it is text.
    pub fn write(&mut self, cell: &str, column: &str, out: &mut String) -> Result<bool, Fault> {
        // Most cells are plain integers, or start as no number does.
        match cell.as_bytes() {
            [] | [b'A'..=b'Z' | b'a'..=b'z', ..] => return Ok(false),
            [b'1'..=b'9', rest @ ..] if rest.iter().all(u8::is_ascii_digit) => {
                out.push_str(cell);
                return Ok(true);
            }
            _ => {}
        }
        if self.is_plain_decimal(cell) {
            self.profile.is_measured = true;
            self.profile.is_signed |= cell.starts_with('-');
            out.push_str(cell);
            return Ok(true);
        }
        let cell = &*number::narrow(cell);
        let Some(number) = self.choose(cell)? else {
            return Ok(false);
        };
        let profile = &mut self.profile;
        let is_amount = match number.form {
            _ if self.is_forced => true,
            Form::Amount => {
                profile.is_measured |= number.is_measured();
                profile.is_signed |= cell.starts_with(['+', '-']);
                true
            }
            Form::Padded => profile.is_measured,
            Form::Dialled => profile.is_signed,
            Form::BareExponent if profile.has_codes() => false,
            Form::BareExponent if profile.is_measured || cell.contains('e') => true,
            Form::BareExponent => {
                return Err(Fault::Ambiguous(format!(
                    "{cell:?} could be a code or a number; give --text {column:?} or --number {column:?}"
                )));
            }
        };
        if is_amount {
            number.write(out);
        }
        Ok(is_amount)
    }

    /// Whether it is spelt as JSON has it, and tells nothing new of the column's decimal mark.
    fn is_plain_decimal(&self, cell: &str) -> bool {
        let unsigned = cell.strip_prefix('-').unwrap_or(cell).as_bytes();
        let digits = unsigned
            .iter()
            .take_while(|byte| byte.is_ascii_digit())
            .count();
        let ([b'0'] | [b'1'..=b'9', ..], [b'.', fraction @ ..]) = unsigned.split_at(digits) else {
            return false;
        };
        let is_settled = match (self.locale.given, self.relied_on) {
            (Some(given), _) => given == Mark::Point,
            _ if self.profile.marks.only() != Some(Mark::Point) => false,
            // Three digits could be thousands, and reading them as a fraction must be noted.
            (None, None) => fraction.len() != 3,
            (None, Some(relied_on)) => relied_on == Mark::Point,
        };
        is_settled && !fraction.is_empty() && fraction.iter().all(u8::is_ascii_digit)
    }

    fn choose<'a>(&mut self, cell: &'a str) -> Result<Option<Number<'a>>, Fault> {
        let [point, comma] = number::readings(cell);
        let mark = match (self.locale.given, &point, &comma) {
            (Some(given), ..) => given,
            (None, None, None) => return Ok(None),
            _ if !cell.contains(['.', ',']) => Mark::Point,
            _ if self.is_list(cell) => return Ok(None),
            (None, Some(_), Some(_)) => self.settle(cell)?,
            (None, Some(_), None) => self.learn(Mark::Point, cell)?,
            (None, None, Some(_)) => self.learn(Mark::Comma, cell)?,
        };
        Ok(match mark {
            Mark::Point => point,
            Mark::Comma => comma,
        })
    }

    /// In a column of words in a file of commas, `1,2` is a list and no number.
    fn is_list(&self, cell: &str) -> bool {
        self.locale.delimiter == Some(b',')
            && self.locale.shown.only() != Some(Mark::Comma)
            && self.profile.is_words()
            && self.profile.marks.only() != Some(Mark::Point)
            && !self.is_forced
            && !cell.contains('.')
    }

    fn settle(&mut self, cell: &str) -> Result<Mark, Fault> {
        let marks = self.profile.marks;
        let is_list_column = marks.comma && self.is_list("");
        let mark = if (marks.point || marks.comma) && !is_list_column {
            marks.only()
        } else {
            self.locale.presume(cell)
        };
        self.relied_on = mark;
        mark.ok_or_else(|| {
            Fault::Ambiguous(format!(
                "{cell:?} could be a fraction or thousands; give --decimal point or --decimal comma"
            ))
        })
    }

    fn learn(&mut self, mark: Mark, cell: &str) -> Result<Mark, Fault> {
        if self.relied_on.is_some_and(|relied_on| relied_on != mark) {
            return Err(Fault::Ambiguous(format!(
                "{cell:?} has another decimal mark than the rows above were read with; \
                 check those, and give --decimal point or --decimal comma"
            )));
        }
        self.profile.marks.point |= mark == Mark::Point;
        self.profile.marks.comma |= mark == Mark::Comma;
        Ok(mark)
    }
}
