//! The time columns, and the instants that they mean.

mod reader;
mod repeated;
mod spelling;
mod zone;

use std::borrow::Cow;
use std::fmt::Write;

use anyhow::{Result, bail};
use jiff::civil::{DateTime, Time};
use jiff::tz::{AmbiguousOffset, Offset};

use self::reader::Reader;
use self::repeated::Order;
pub use self::repeated::RepeatedHour;
pub use self::spelling::{DateOrder, is_date, is_time_of_day};
use self::zone::Suffix;
pub use self::zone::zone;
use super::columns::{Columns, Kind};
use super::{Fault, Import, Record, Type, words};

/// How a workbook's date ends if it has no time of day.
pub const MIDNIGHT: &str = " 00:00:00";

pub struct Clock<'a> {
    import: Import<'a>,
    /// The columns, with the date's first.
    columns: Vec<usize>,
    /// The names of those, for messages.
    name: String,
    is_swapped: bool,
    reader: Reader<'a>,
    /// Reads a workbook's real dates, which `--time-format` is not about.
    typed_reader: Reader<'a>,
    order: Order,
    /// The offset in the column's name, until the user has been told of a different one.
    stated: Option<(Offset, String)>,
}

impl<'a> Clock<'a> {
    /// `None` without `--time`. `sample` is the first readings.
    pub fn new(columns: &Columns, sample: &[Record], import: Import<'a>) -> Result<Option<Self>> {
        let options = import.options;
        let mut indexes = columns.find_all(&options.time)?;
        let is_clock = |index: usize| columns.list[index].profile.is_times_of_day();
        let is_swapped = match indexes[..] {
            [] => return Ok(None),
            [first, second] => {
                options.time_format.is_none() && is_clock(first) && !is_clock(second)
            }
            _ => false,
        };
        if is_swapped {
            indexes.reverse();
        }
        let names: Vec<_> = indexes.iter().map(|&i| &*columns.list[i].name).collect();
        let times: Vec<_> = sample
            .iter()
            .map(|row| text(&indexes, row, options.time_format.is_some()).into_owned())
            .collect();
        let reader = Reader::new(&times, columns.locale.is_continental(), import)?;
        let stated = names.iter().find_map(|name| zone::stated_in(name));
        let clock = Self {
            import,
            name: names.join(" and "),
            columns: indexes,
            is_swapped,
            typed_reader: reader.without_format(),
            reader,
            order: Order::default(),
            stated: stated.map(|(offset, spelling)| (offset, spelling.to_owned())),
        };
        clock.check_whole(columns, &times)?;
        Ok(Some(clock))
    }

    /// Stops if `--time` names only the date, or only the time of day, and the file has both.
    fn check_whole(&self, columns: &Columns, sample: &[String]) -> Result<()> {
        let &[index] = &self.columns[..] else {
            return Ok(());
        };
        let (name, profile) = (&self.name, &columns.list[index].profile);
        let mut others = columns
            .list
            .iter()
            .filter(|c| matches!(c.kind, Kind::NumberOrText(_)));
        if profile.is_times_of_day() && !profile.is_dates(0) && !self.reader.has_format() {
            match others.find(|column| column.profile.is_dates(0)) {
                Some(date) => bail!(
                    "{name} has no date; give --time {:?} --time {name:?}",
                    date.name
                ),
                None => {
                    bail!("{name} has no date; give --time once more, for the column that has it")
                }
            }
        }
        let Some(other) =
            others.find(|c| c.profile.is_times_of_day() || words::is_time_of_day(&c.name))
        else {
            return Ok(());
        };
        let mut reader = self.reader.clone();
        let mut times = sample
            .iter()
            .filter_map(|text| Some(reader.read(text).ok()?.0.time()))
            .peekable();
        if times.peek().is_some() && times.all(|time| time == Time::midnight()) {
            bail!(
                "{name} has no time of day, and {0} may be it; give --time {name:?} --time {0:?}, \
                 or --text {0:?} if midnight is meant",
                other.name
            );
        }
        Ok(())
    }

    /// Finds its columns under a later header.
    pub fn move_to(&mut self, columns: &Columns) -> Result<()> {
        self.columns = columns.find_all(&self.import.options.time)?;
        if self.is_swapped {
            self.columns.reverse();
        }
        Ok(())
    }

    pub fn can_read(&self, row: &Record) -> bool {
        let text = text(&self.columns, row, self.reader.has_format());
        self.reader.clone().read(&text).is_ok()
    }

    /// Gives the row's instant in milliseconds since 1970, and puts the one spelling of its cells in
    /// `values`. Rows with the same `series` are from the same instrument.
    pub fn read(
        &mut self,
        row: &Record,
        series: impl Fn() -> u64,
        values: &mut [String],
    ) -> Result<u64, Fault> {
        let read = self.read_cells(row, series, values);
        read.map_err(|fault| fault.blame(&self.name))
    }

    fn read_cells(
        &mut self,
        row: &Record,
        series: impl Fn() -> u64,
        values: &mut [String],
    ) -> Result<u64, Fault> {
        if self.columns.iter().any(|&index| row.get(index).is_empty()) {
            return Err(Fault::Invalid("is empty, and --time needs it".into()));
        }
        let reader = match row.type_of(self.columns[0]) {
            Type::Date => &mut self.typed_reader,
            _ => &mut self.reader,
        };
        let text = text(&self.columns, row, reader.has_format());
        let (local, suffix) = reader.read(&text)?;
        let (offset, is_spelt) = match suffix {
            Suffix::Offset(offset) => (offset, true),
            Suffix::Abbreviation(name) => (self.abbreviated(name, local, &text)?, true),
            Suffix::None => self.offset_at(local, series, &text)?,
        };
        let instant = offset.to_timestamp(local).ok();
        let unix_ms = instant.and_then(|instant| u64::try_from(instant.as_millisecond()).ok());
        let unix_ms = unix_ms
            .ok_or_else(|| Fault::Invalid(format!("{text:?} is before 1970, or too far ahead")))?;
        self.spell(row, local, is_spelt.then_some(offset), values)
            .expect("a string has room");
        Ok(unix_ms)
    }

    fn spell(
        &self,
        row: &Record,
        local: DateTime,
        offset: Option<Offset>,
        values: &mut [String],
    ) -> std::fmt::Result {
        let (date, time) = (local.date(), local.time());
        let last = *self.columns.last().expect("a time column");
        match self.columns[..] {
            [_] if offset.is_some() => write!(values[last], "{local}")?,
            [_] => write!(values[last], "{date} {time}")?,
            [first, _] if is_date(row.get(first)) && is_time_of_day(row.get(last)) => {
                write!(values[first], "{date}")?;
                write!(values[last], "{time}")?;
            }
            _ if offset.is_some() && Suffix::parse(row.get(last)).is_some() => return Ok(()),
            _ => values[last].push_str(row.get(last)),
        }
        match offset.map(Offset::seconds) {
            None => Ok(()),
            Some(0) => write!(values[last], "Z"),
            Some(seconds) => {
                let (sign, minutes) = (if seconds < 0 { '-' } else { '+' }, seconds.abs() / 60);
                write!(
                    values[last],
                    "{sign}{:02}:{:02}",
                    minutes / 60,
                    minutes % 60
                )
            }
        }
    }

    fn abbreviated(&self, name: &str, local: DateTime, text: &str) -> Result<Offset, Fault> {
        let zone = self.import.options.time_zone.as_ref();
        zone::abbreviated(name, local, zone).ok_or_else(|| Fault::Ambiguous(format!(
            "{name} in {text:?} has more than one meaning; give a --time-zone that is called so on that date, \
             such as America/Chicago for CST"
        )))
    }

    /// The zone's offset, and whether to spell it out: the second of two equal times needs that, or
    /// it would have the id of the first.
    fn offset_at(
        &mut self,
        local: DateTime,
        series: impl Fn() -> u64,
        text: &str,
    ) -> Result<(Offset, bool), Fault> {
        let options = self.import.options;
        let Some(zone) = &options.time_zone else {
            let example = self
                .stated
                .as_ref()
                .map_or("Europe/Berlin or UTC", |(_, spelling)| spelling);
            return Err(Fault::Ambiguous(format!(
                "{text:?} does not say its time zone; give --time-zone, such as {example}"
            )));
        };
        let (earlier, later) = match zone.to_ambiguous_timestamp(local).offset() {
            AmbiguousOffset::Unambiguous { offset } => (offset, None),
            AmbiguousOffset::Fold { before, after } => (before, Some(after)),
            AmbiguousOffset::Gap { .. } => {
                return Err(Fault::Invalid(format!(
                    "{text:?} was skipped when the clocks went forward; check --time-zone"
                )));
            }
        };
        if let Some((_, spelling)) = self.stated.take_if(|(offset, _)| *offset != earlier) {
            (self.import.note)(&format!(
                "the header says {spelling}, but {text:?} is read by --time-zone, which differs"
            ));
        }
        let is_later = match (options.repeated_hour, later) {
            (Some(RepeatedHour::InOrder), _) => {
                let placed = self.order.place(local, later.is_some(), series());
                placed.map_err(|why| Fault::Ambiguous(why.into()))?
            }
            (None, Some(_)) => {
                return Err(Fault::Ambiguous(format!(
                    "{text:?} came twice when the clocks went back; give --repeated-hour in-order, earlier or later"
                )));
            }
            (which, _) => which == Some(RepeatedHour::Later),
        };
        Ok(later
            .filter(|_| is_later)
            .map_or((earlier, false), |later| (later, true)))
    }

    /// Whether later rows may still show that the last times were wrong.
    pub fn is_provisional(&self) -> bool {
        self.order.is_provisional()
    }

    /// Why the provisional times cannot stand if no more rows come.
    pub fn doubt(&self) -> Option<&'static str> {
        self.order.doubt()
    }
}

/// The cells of these columns, with spaces between them.
fn text<'r>(columns: &[usize], row: &'r Record, has_format: bool) -> Cow<'r, str> {
    let mut cells: Vec<_> = match *columns {
        [index] => return row.get(index).into(),
        _ => columns
            .iter()
            .map(|&index| spelling::untyped(row.get(index)))
            .collect(),
    };
    // Workbooks and databases give a midnight to a date that has no time of its own.
    if !has_format && is_time_of_day(cells[1]) {
        let midnights = [MIDNIGHT, " 0:00:00", " 00:00", " 0:00", " 12:00:00 AM"];
        cells[0] = midnights
            .iter()
            .find_map(|midnight| cells[0].strip_suffix(midnight))
            .unwrap_or(cells[0]);
    }
    cells.join(" ").into()
}
