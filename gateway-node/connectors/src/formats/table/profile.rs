//! What a column's first cells show of it.

use super::number::{self, Form, Mark};
use super::{Record, Type, time};

/// Dates are slow to recognise, so only this many of a column's cells are tried.
const DATE_TRIALS: usize = 200;

/// The decimal marks of cells that can be read only one way.
#[derive(Clone, Copy, Default)]
pub struct Marks {
    pub point: bool,
    pub comma: bool,
}

impl Marks {
    pub fn only(self) -> Option<Mark> {
        match (self.point, self.comma) {
            (true, false) => Some(Mark::Point),
            (false, true) => Some(Mark::Comma),
            _ => None,
        }
    }
}

#[derive(Clone, Default)]
pub struct Profile {
    filled: usize,
    numbers: usize,
    /// Cells such as `A17` and `007`.
    codes: usize,
    bare_exponents: usize,
    dates: usize,
    times_of_day: usize,
    pub marks: Marks,
    /// Some number is negative, or has a fraction.
    pub is_measured: bool,
    /// Some amount has a plus or a minus.
    pub is_signed: bool,
    /// Some date in a workbook is not at midnight.
    pub has_timed_dates: bool,
}

impl Profile {
    /// Adds each of the row's cells to its column's profile.
    pub fn add_row(profiles: &mut [Self], row: &Record) {
        for (index, (profile, cell)) in profiles.iter_mut().zip(row.cells()).enumerate() {
            if !cell.is_empty() {
                profile.add(cell, row.type_of(index));
            }
        }
    }

    fn add(&mut self, cell: &str, kind: Type) {
        self.filled += 1;
        self.has_timed_dates |= kind == Type::Date && !cell.ends_with(time::MIDNIGHT);
        let cell = &*number::narrow(cell);
        let [point, comma] = number::readings(cell);
        if kind == Type::Text {
            self.marks.point |= point.is_some() && comma.is_none();
            self.marks.comma |= comma.is_some() && point.is_none();
        }
        match point.or(comma) {
            Some(number) if number.form == Form::Amount => {
                self.numbers += 1;
                self.is_measured |= number.is_measured();
                self.is_signed |= cell.starts_with(['+', '-']);
            }
            Some(number) if number.form == Form::BareExponent => self.bare_exponents += 1,
            Some(number) => self.codes += usize::from(number.form == Form::Padded),
            None if self.filled <= DATE_TRIALS && time::is_date(cell) => {
                self.dates += 1;
                self.times_of_day += usize::from(time::is_time_of_day(cell));
            }
            None if self.filled <= DATE_TRIALS && time::is_time_of_day(cell) => {
                self.times_of_day += 1;
            }
            None => self.codes += usize::from(is_code(cell)),
        }
    }

    pub fn is_numbers(&self) -> bool {
        self.numbers * 2 > self.filled
    }

    pub fn is_words(&self) -> bool {
        self.filled > 0 && !self.is_numbers()
    }

    /// Whether even a cell such as `2024` is a code here.
    pub fn is_codes(&self) -> bool {
        !self.is_measured && self.codes > self.numbers + self.dates
    }

    /// Whether a cell such as `1E5` is a code here.
    pub fn has_codes(&self) -> bool {
        let words = self.filled - self.numbers - self.bare_exponents;
        !self.is_measured && (self.codes > 0 || words > self.numbers)
    }

    /// Whether most of the table's `rows` have a date here.
    pub fn is_dates(&self, rows: usize) -> bool {
        self.filled * 2 >= rows && self.dates > 0 && self.dates * 2 >= self.filled.min(DATE_TRIALS)
    }

    pub fn is_times_of_day(&self) -> bool {
        self.times_of_day * 2 > self.filled.min(DATE_TRIALS)
    }
}

fn is_code(cell: &str) -> bool {
    let has = |test: fn(&u8) -> bool| cell.as_bytes().iter().any(test);
    has(u8::is_ascii_digit) && has(u8::is_ascii_alphabetic) && !cell.contains([' ', '.', ',', ':'])
}
