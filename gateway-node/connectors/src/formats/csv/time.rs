//! The time column: its common spellings, and the instants that they mean.

use std::fmt::Write;

use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

use super::{Fault, Options};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum DateOrder {
    /// Day first
    Dmy,
    /// Month first
    Mdy,
    /// Year first, in two digits
    Ymd,
}

impl DateOrder {
    const ALL: [Self; 3] = [Self::Dmy, Self::Mdy, Self::Ymd];

    fn parse(self, cell: &str) -> Option<(Date, &str)> {
        match self {
            Self::Dmy => parse_date(cell, &DAY_FIRST),
            Self::Mdy => parse_date(cell, &MONTH_FIRST),
            // No year is written with one digit.
            Self::Ymd => {
                parse_date(cell, &YEAR_FIRST).filter(|_| cell.as_bytes()[1].is_ascii_digit())
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum RepeatedHour {
    /// Summer time, until the file's clock steps back
    InOrder,
    /// Summer time
    Earlier,
    /// Winter time
    Later,
}

/// A year of four digits is tried first, and fails on one of two.
const PLAIN_DATES: [&str; 13] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d.%m.%Y",
    "%d-%b-%Y",
    "%d-%b-%y",
    "%d %b %Y",
    "%d %B %Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%b %d %Y",
    "%d/%b/%Y",
    "%Y%m%d",
];
const DAY_FIRST: [&str; 5] = ["%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y", "%d-%m-%y", "%d.%m.%y"];
const MONTH_FIRST: [&str; 5] = ["%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y", "%m-%d-%y", "%m.%d.%y"];
const YEAR_FIRST: [&str; 3] = ["%y/%m/%d", "%y-%m-%d", "%y.%m.%d"];
const TIMES: [&str; 5] = [
    "%I:%M:%S%.f %p",
    "%I:%M %p",
    "%H:%M:%S%.f",
    "%H:%M",
    "%H%M%S",
];

pub fn zone(name: &str) -> Result<TimeZone, String> {
    let fixed = parse_offset(name).map(TimeZone::fixed);
    fixed.or_else(|| TimeZone::get(name).ok()).ok_or_else(|| {
        "not a time zone that this machine knows; write one like Europe/Berlin or +01:00".into()
    })
}

fn parse_offset(text: &str) -> Option<Offset> {
    if matches!(text, "Z" | "z" | "UTC" | "GMT") {
        return Some(Offset::UTC);
    }
    ["%:z", "%z", "%:::z"]
        .iter()
        .find_map(|format| BrokenDownTime::parse(format, text).ok()?.offset())
}

/// The date that `cell` starts with, and the rest.
fn parse_date<'a>(cell: &'a str, formats: &[&str]) -> Option<(Date, &'a str)> {
    formats.iter().find_map(|format| {
        let (parsed, len) = BrokenDownTime::parse_prefix(format, cell).ok()?;
        let rest = cell
            .get(len..)
            .filter(|rest| rest.is_empty() || rest.starts_with([' ', 'T', ',', '_']))?;
        Some((
            parsed.to_date().ok().filter(|date| date.year() >= 1900)?,
            rest,
        ))
    })
}

fn parse_clock(text: &str) -> Option<(Time, Option<Offset>)> {
    let text = text.trim_start_matches([' ', 'T', ',', '_']);
    if text.is_empty() {
        return Some((Time::midnight(), None));
    }
    let text = text.replace(',', ".").replace(['\u{a0}', '\u{202f}'], " ");
    let formats = if text.contains(['M', 'm']) {
        &TIMES[..]
    } else {
        &TIMES[2..]
    };
    formats.iter().find_map(|format| {
        let (parsed, len) = BrokenDownTime::parse_prefix(format, &text).ok()?;
        let offset = match text.get(len..)?.trim_start() {
            "" => None,
            rest => Some(parse_offset(rest)?),
        };
        Some((parsed.to_time().ok()?, offset))
    })
}

/// Seconds or milliseconds since 1970, from 2001 on: shorter numbers are too easily something else.
fn parse_epoch(cell: &str) -> Option<Timestamp> {
    let number = cell
        .parse()
        .ok()
        .filter(|_| cell.starts_with(|c: char| c.is_ascii_digit()))?;
    match cell.len() {
        10 => Timestamp::from_second(number).ok(),
        13 => Timestamp::from_millisecond(number).ok(),
        _ => None,
    }
}

/// Whether `cell` reads as year, month, day and hour, with nothing between them.
fn is_compact_hour(cell: &str) -> bool {
    cell.split_at_checked(8).is_some_and(|(date, hour)| {
        hour.len() == 2 && hour <= "24" && parse_date(date, &["%Y%m%d"]).is_some()
    })
}

pub fn is_date(cell: &str) -> bool {
    parse_date(cell, &PLAIN_DATES).is_some()
        || DateOrder::ALL
            .iter()
            .any(|order| order.parse(cell).is_some())
}

/// The order that these cells show, if no other reads all their dates.
fn shown_order<'a>(cells: impl Iterator<Item = &'a str>) -> Option<DateOrder> {
    let mut orders = DateOrder::ALL.to_vec();
    for cell in cells.filter(|cell| parse_date(cell, &PLAIN_DATES).is_none() && is_date(cell)) {
        orders.retain(|order| order.parse(cell).is_some());
    }
    (orders.len() == 1).then(|| orders[0])
}

pub struct Clock {
    zone: Option<TimeZone>,
    order: Option<DateOrder>,
    format: Option<String>,
    repeated_hour: Option<RepeatedHour>,
    previous: Timestamp,
    /// Whether a time had no offset, and no time zone was given.
    pub assumed_utc: bool,
}

impl Clock {
    pub fn new<'a>(options: &Options, sample: impl Iterator<Item = &'a str>) -> Self {
        Self {
            zone: options.time_zone.clone(),
            order: options.date_order.or_else(|| shown_order(sample)),
            format: options.time_format.clone(),
            repeated_hour: options.repeated_hour,
            previous: Timestamp::MIN,
            assumed_utc: false,
        }
    }

    /// Adds the cell's one spelling to `out`, and gives its instant in milliseconds since 1970.
    pub fn read(&mut self, cell: &str, out: &mut String) -> Result<u64, Fault> {
        let (local, offset) = self.parse(cell)?;
        let invalid = || Fault::Invalid(format!("{cell:?} is before 1970, or too far ahead"));
        let instant = offset
            .map_or_else(|| self.offset_at(local, cell), Ok)?
            .to_timestamp(local);
        self.previous = instant.map_err(|_| invalid())?;
        let (date, time) = (local.date(), local.time());
        let written = match offset {
            None => write!(out, "{date} {time}"),
            Some(Offset::UTC) => write!(out, "{local}Z"),
            Some(offset) => write!(out, "{}", self.previous.display_with_offset(offset)),
        };
        written.expect("a string has room");
        self.previous
            .as_millisecond()
            .try_into()
            .map_err(|_| invalid())
    }

    fn parse(&self, cell: &str) -> Result<(DateTime, Option<Offset>), Fault> {
        if let Some(format) = self.format.as_ref().filter(|format| *format != "%s") {
            let parsed = BrokenDownTime::parse(format, cell)
                .and_then(|tm| Ok((tm.to_datetime()?, tm.offset())));
            return parsed
                .map_err(|_| Fault::Invalid(format!("{cell:?} does not match --time-format")));
        }
        if let Some(instant) = parse_epoch(cell) {
            if self.format.is_none() && is_compact_hour(cell) {
                return Err(Fault::Ambiguous(format!(
                    "{cell:?} could be a date and an hour, or Unix seconds; \
                     give --time-format %Y%m%d%H or --time-format %s"
                )));
            }
            return Ok((Offset::UTC.to_datetime(instant), Some(Offset::UTC)));
        }
        let date = match (parse_date(cell, &PLAIN_DATES), self.order) {
            (Some(date), _) => Some(date),
            (None, Some(order)) => order.parse(cell),
            (None, None) if DateOrder::Ymd.parse(cell).is_some() => {
                return Err(Fault::Ambiguous(format!(
                    "the file does not show whether the year, the day or the month comes first in {cell:?}; \
                     give --date-order ymd, dmy or mdy"
                )));
            }
            (None, None) if is_date(cell) => {
                return Err(Fault::Ambiguous(format!(
                    "the file does not show whether the day or the month comes first in {cell:?}; \
                     give --date-order dmy or --date-order mdy"
                )));
            }
            (None, None) => None,
        };
        let parsed = date.and_then(|(date, rest)| {
            parse_clock(rest).map(|(time, offset)| (date.to_datetime(time), offset))
        });
        parsed.ok_or_else(|| Fault::Invalid(format!(
            "{cell:?} is not a date and time in a known spelling; write it like 2024-01-31 14:05:00, or give --time-format"
        )))
    }

    fn offset_at(&mut self, local: DateTime, cell: &str) -> Result<Offset, Fault> {
        let Some(zone) = &self.zone else {
            self.assumed_utc = true;
            return Ok(Offset::UTC);
        };
        match zone.to_ambiguous_timestamp(local).offset() {
            AmbiguousOffset::Unambiguous { offset } => Ok(offset),
            AmbiguousOffset::Gap { .. } => Err(Fault::Invalid(format!(
                "{cell:?} was skipped when the clocks went forward; check --time-zone"
            ))),
            AmbiguousOffset::Fold { before, after } => {
                let stepped_back = before
                    .to_timestamp(local)
                    .is_ok_and(|time| time < self.previous);
                match self.repeated_hour {
                    Some(RepeatedHour::Later) => Ok(after),
                    Some(RepeatedHour::InOrder) if stepped_back => Ok(after),
                    Some(RepeatedHour::InOrder | RepeatedHour::Earlier) => Ok(before),
                    None => Err(Fault::Ambiguous(format!(
                        "{cell:?} came twice when the clocks went back; give --repeated-hour in-order, earlier or later"
                    ))),
                }
            }
        }
    }
}
