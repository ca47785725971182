//! The flags that say how to read a table.

use jiff::tz::TimeZone;

use super::{Record, number, time};
use crate::formats::template::Template;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Tables (templates take {column}, {row} and {file})")]
pub struct Options {
    /// Read a table, as CSV or an .xlsx workbook, and make a fact of each row
    #[arg(long, visible_alias = "xlsx", requires_all = ["id", "subject", "predicate"])]
    pub csv: bool,
    /// Each fact's message_id, such as '{file}-{row}'
    #[arg(long, value_name = "TEMPLATE", requires = "csv")]
    pub id: Option<Template>,
    /// Each fact's subject, such as 'sensor:PlantA/{tag}'
    #[arg(long, value_name = "TEMPLATE", requires = "csv")]
    pub(super) subject: Option<Template>,
    /// Each fact's predicate, such as 'measured'
    #[arg(long, value_name = "TEMPLATE", requires = "csv")]
    pub(super) predicate: Option<Template>,
    /// The column that says when each row was produced; repeat it for a date and a time of day
    #[arg(long, value_name = "COLUMN", requires = "csv")]
    pub(super) time: Vec<String>,
    /// The time zone of times without an offset, such as Europe/Berlin, UTC or +01:00
    #[arg(long, value_name = "TZ", requires = "time", value_parser = time::zone, allow_hyphen_values = true)]
    pub(super) time_zone: Option<TimeZone>,
    /// How to read 01/02/2024, where the file does not show it
    #[arg(long, value_name = "ORDER", requires = "time")]
    pub(super) date_order: Option<time::DateOrder>,
    /// Any other spelling of the time, in strptime's notation
    #[arg(long, value_name = "FORMAT", requires = "time")]
    pub(super) time_format: Option<String>,
    /// How to read the hour that comes twice when clocks go back
    #[arg(long, value_name = "WHICH", requires = "time")]
    pub(super) repeated_hour: Option<time::RepeatedHour>,
    /// The decimal mark, where the file does not show it
    #[arg(long, value_name = "MARK", requires = "csv")]
    pub(super) decimal: Option<number::Mark>,
    /// Keep this column as text, even where it looks like a number; repeatable
    #[arg(long, value_name = "COLUMN", requires = "csv")]
    pub(super) text: Vec<String>,
    /// Read this column as numbers, even where it looks like a code, as 007 does; repeatable
    #[arg(long, value_name = "COLUMN", requires = "csv")]
    pub(super) number: Vec<String>,
    /// One character, or `tab` [default: found from the file]
    #[arg(long, value_name = "CHAR", requires = "csv", value_parser = delimiter)]
    pub(crate) delimiter: Option<u8>,
    /// The workbook's sheet [default: the only one that holds anything]
    #[arg(long, value_name = "NAME", requires = "csv")]
    pub(crate) sheet: Option<String>,
    /// The line that names the columns [default: found from the file]
    #[arg(long, value_name = "N", requires = "csv")]
    pub(crate) header_line: Option<u64>,
    /// The line of the first reading, below any rows of units [default: found from the file]
    #[arg(long, value_name = "N", requires = "csv")]
    pub(super) data_line: Option<u64>,
    /// The columns' names, for a file without a header, or in place of those on --header-line
    #[arg(long, value_name = "A,B,...", requires = "csv", value_delimiter = ',')]
    pub(crate) columns: Vec<String>,
    /// What to do with a row that is labelled as a total, where it could be a reading
    #[arg(long, value_name = "WHAT", requires = "csv")]
    pub(super) totals: Option<Totals>,
    /// Take a row with too few cells to have left out empty ones at its end
    #[arg(long, requires = "csv")]
    pub(super) short_rows: bool,
    /// Take a quoted cell of several lines as one, even where its lines look like rows
    #[arg(long, requires = "csv")]
    pub(super) multiline: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Totals {
    Skip,
    Keep,
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !matches!(byte, b'"' | b'\r' | b'\n') => Ok(byte),
        _ => Err("give one ASCII character, or `tab`"),
    }
}

impl Options {
    /// Id, subject and predicate.
    pub(super) fn templates(&self) -> impl Iterator<Item = &Template> {
        [&self.id, &self.subject, &self.predicate]
            .into_iter()
            .flatten()
    }

    /// The columns that flags other than templates name.
    pub(super) fn flagged(&self) -> impl Iterator<Item = &String> {
        self.time.iter().chain(&self.text).chain(&self.number)
    }

    /// Whether the flags name some columns, and `row` has them all.
    pub(crate) fn are_named_in(&self, row: &Record) -> bool {
        let fields = self.templates().flat_map(Template::fields);
        let fields = fields.filter(|&name| name != "row" && name != "file");
        let mut names = fields.chain(self.flagged()).peekable();
        names.peek().is_some() && names.all(|name| row.cells().any(|cell| same_name(cell, name)))
    }
}

/// Whether a flag's `name` can mean this column: exports differ in their letter case.
pub fn same_name(column: &str, name: &str) -> bool {
    let [column, name] = [column, name].map(|text| text.chars().flat_map(char::to_lowercase));
    column.eq(name)
}
