//! CSV exports: each row becomes a fact whose object is keyed by the header.

mod layout;
mod number;
mod records;
mod rows;
#[cfg(test)]
mod tests;
mod time;

use std::io::Read;

use anyhow::{Context, Result, bail};
use bsfg_base::Code;
use bsfg_client::proto::Refusal;
use jiff::tz::TimeZone;

use self::layout::Layout;
use self::records::Records;
use self::rows::Rows;
use super::Sink;
use super::template::Template;

/// How much of the file's start decides its delimiter, header, decimal mark and date order.
const SAMPLE_BYTES: u64 = 1 << 20;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "CSV (templates take {column} and {row})")]
pub struct Options {
    /// Read a table with a header, and make a fact of each row
    #[arg(long, requires_all = ["id", "subject", "predicate"])]
    pub csv: bool,
    /// Each fact's message_id, such as 'export-7-{row}'
    #[arg(long, value_name = "TEMPLATE", requires = "csv")]
    id: Option<Template>,
    /// Each fact's subject, such as 'sensor:PlantA/{tag}'
    #[arg(long, value_name = "TEMPLATE", requires = "csv")]
    subject: Option<Template>,
    /// Each fact's predicate, such as 'measured'
    #[arg(long, value_name = "TEMPLATE", requires = "csv")]
    predicate: Option<Template>,
    /// The column that says when each row was produced
    #[arg(long, value_name = "COLUMN", requires = "csv")]
    time: Option<String>,
    /// The time zone of times without an offset, such as Europe/Berlin or +01:00 [default: UTC]
    #[arg(long, value_name = "TZ", requires = "time", value_parser = time::zone, allow_hyphen_values = true)]
    time_zone: Option<TimeZone>,
    /// How to read 01/02/2024, where the file does not show it
    #[arg(long, value_name = "ORDER", requires = "time")]
    date_order: Option<time::DateOrder>,
    /// Any other spelling of the time, in strptime's notation
    #[arg(long, value_name = "FORMAT", requires = "time")]
    time_format: Option<String>,
    /// How to read the hour that comes twice when clocks go back
    #[arg(long, value_name = "WHICH", requires = "time")]
    repeated_hour: Option<time::RepeatedHour>,
    /// The decimal mark, where the file does not show it
    #[arg(long, value_name = "MARK", requires = "csv")]
    decimal: Option<number::Mark>,
    /// Keep this column as text, even where it looks like a number; repeatable
    #[arg(long, value_name = "COLUMN", requires = "csv")]
    text: Vec<String>,
    /// One character, or `tab` [default: found from the file]
    #[arg(long, value_name = "CHAR", requires = "csv", value_parser = layout::delimiter)]
    delimiter: Option<u8>,
    /// The line that names the columns [default: found from the file]
    #[arg(long, value_name = "N", requires = "csv")]
    header_line: Option<u64>,
}

/// Why a row is not a fact.
#[derive(Debug, PartialEq)]
enum Fault {
    /// The row is wrong, and the next may be right.
    Invalid(String),
    /// The row has two readings, and a flag must choose. Going on would store rows out of order.
    Ambiguous(String),
}

/// `note` is told what was skipped or assumed.
pub fn read(
    mut input: impl Read,
    options: &Options,
    sink: &mut impl Sink,
    note: impl Fn(&str),
) -> Result<()> {
    let mut sample = Vec::new();
    input
        .by_ref()
        .take(SAMPLE_BYTES)
        .read_to_end(&mut sample)
        .context("cannot read the input")?;
    let layout = Layout::find(&sample, sample.len() as u64 == SAMPLE_BYTES, options)?;
    if layout.title_rows > 0 {
        note(&format!(
            "the header is on line {}; the rows above it were skipped",
            layout.header.line
        ));
    }
    let mut rows = Rows::new(&layout, options, &note)?;

    let mut records = Records::new(sample.as_slice().chain(input), layout.delimiter);
    while let Some(record) = records.next()? {
        if record.line <= layout.header.line || layout.repeats_header(record) {
            continue;
        }
        match rows.draft(record) {
            Ok(draft) => sink.fact(record.line, draft)?,
            Err(Fault::Invalid(why)) => {
                sink.refuse(record.line, Refusal::new(Code::InvalidFact, why))?
            }
            Err(Fault::Ambiguous(why)) => bail!("line {}: {why}", record.line),
        }
    }
    Ok(())
}
