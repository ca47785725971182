//! One row of a table, whichever format it came from.

use super::{number, time};

/// What the format itself knows of a cell. Only a workbook knows more than `Text`.
#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    Text,
    /// Spelt as JSON spells it.
    Number,
    /// Spelt like `2024-01-31 14:05:00`.
    Date,
}

#[derive(Clone, Default)]
pub struct Record {
    pub line: u64,
    pub last_line: u64,
    text: String,
    /// Where each cell ends in `text`.
    cells: Vec<(usize, Type)>,
}

impl Record {
    /// Empties it for the row that is on these lines.
    pub fn start(&mut self, line: u64, last_line: u64) {
        (self.line, self.last_line) = (line, last_line);
        self.text.clear();
        self.cells.clear();
    }

    /// Adds a cell, without the white space around it, or DOS's mark for the end of a file.
    pub fn push(&mut self, cell: &str, kind: Type) {
        let padding = |c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{1a}');
        self.text.push_str(cell.trim_matches(padding));
        self.cells.push((self.text.len(), kind));
    }

    pub(crate) fn len(&self) -> usize {
        self.cells.len()
    }

    /// Its size as a line of CSV.
    pub fn bytes(&self) -> usize {
        self.text.len() + self.cells.len()
    }

    /// Empty past the last cell.
    pub fn get(&self, index: usize) -> &str {
        let Some(&(end, _)) = self.cells.get(index) else {
            return "";
        };
        let start = index
            .checked_sub(1)
            .map_or(0, |before| self.cells[before].0);
        &self.text[start..end]
    }

    pub fn type_of(&self, index: usize) -> Type {
        self.cells.get(index).map_or(Type::Text, |&(_, kind)| kind)
    }

    pub fn cells(&self) -> impl Iterator<Item = &str> + Clone {
        (0..self.len()).map(|index| self.get(index))
    }

    /// The cells that hold something.
    pub fn filled(&self) -> impl Iterator<Item = &str> + Clone {
        self.cells().filter(|cell| !cell.is_empty())
    }

    /// How many cells there are up to the last that holds something.
    pub fn extent(&self) -> usize {
        let last = (0..self.len()).rfind(|&index| !self.get(index).is_empty());
        last.map_or(0, |index| index + 1)
    }

    /// Whether the two differ only in empty cells at their ends.
    pub fn same_as(&self, other: &Self) -> bool {
        self.text == other.text && (0..self.extent()).all(|i| self.get(i) == other.get(i))
    }

    /// The first cell with bytes that the encoding has no character for.
    pub fn undecoded(&self) -> Option<usize> {
        if self.text.is_ascii() {
            return None;
        }
        self.cells()
            .position(|cell| cell.contains(char::REPLACEMENT_CHARACTER))
    }

    pub fn holds_data(&self) -> bool {
        self.filled().any(is_reading)
    }
}

/// Whether `cell` is a number, a date or a time of day, as a name or a unit is not.
pub fn is_reading(cell: &str) -> bool {
    number::is_number(cell) || time::is_date(cell) || time::is_time_of_day(cell)
}
