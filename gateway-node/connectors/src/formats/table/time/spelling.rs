//! The common spellings of a date, of a time of day, and of Unix time.

use jiff::civil::Date;
use jiff::fmt::strtime::BrokenDownTime;
use jiff::{SignedDuration, Timestamp};

use super::zone::Suffix;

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
    pub const ALL: [Self; 3] = [Self::Dmy, Self::Mdy, Self::Ymd];

    pub fn parse(self, cell: &str) -> Option<(Date, &str)> {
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

/// A year of four digits is tried first, and fails on one of two.
const PLAIN_DATES: [&str; 12] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d-%b-%Y",
    "%d-%b-%y",
    "%d %b %Y",
    "%d %B %Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%b %d %Y",
    "%d/%b/%Y",
    "%Y-%b-%d",
];
const DAY_FIRST: [&str; 6] = [
    "%d.%m.%Y", "%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y", "%d-%m-%y", "%d.%m.%y",
];
const MONTH_FIRST: [&str; 6] = [
    "%m/%d/%Y", "%m-%d-%Y", "%m.%d.%Y", "%m/%d/%y", "%m-%d-%y", "%m.%d.%y",
];
const YEAR_FIRST: [&str; 3] = ["%y/%m/%d", "%y-%m-%d", "%y.%m.%d"];

/// What may stand between a date and its time of day.
pub const SEPARATORS: [char; 6] = [' ', 'T', ',', '_', '-', '\u{a0}'];

/// The cell without the type that a controller puts before it, as in `DT#2024-05-01-10:00:00`.
pub fn untyped(cell: &str) -> &str {
    const TYPES: [&str; 8] = [
        "DT",
        "LDT",
        "DTL",
        "DATE_AND_TIME",
        "D",
        "DATE",
        "TOD",
        "TIME_OF_DAY",
    ];
    match cell.split_once('#') {
        Some((name, rest)) if TYPES.iter().any(|known| known.eq_ignore_ascii_case(name)) => rest,
        _ => cell,
    }
}

/// The date that `cell` starts with, and the rest.
fn parse_date<'a>(cell: &'a str, formats: &[&str]) -> Option<(Date, &'a str)> {
    formats.iter().find_map(|format| {
        let (parsed, len) = BrokenDownTime::parse_prefix(format, cell).ok()?;
        let rest = cell.get(len..).filter(|rest| can_follow_date(rest))?;
        Some((
            parsed.to_date().ok().filter(|date| date.year() >= 1900)?,
            rest,
        ))
    })
}

pub fn can_follow_date(rest: &str) -> bool {
    rest.is_empty() || rest.starts_with(SEPARATORS)
}

/// The date that `cell` starts with, if its spelling shows the order of its parts, and the rest.
pub fn plain_date(cell: &str) -> Option<(Date, &str)> {
    match digits(cell).0.len() {
        8 => parse_date(cell, &["%Y%m%d"]),
        14 => Some((parse_date(&cell[..8], &["%Y%m%d"])?.0, &cell[8..])),
        _ => parse_date(cell, &PLAIN_DATES),
    }
}

/// Whether `cell` starts with a date such as `31.01.2024`, which few write with the month first.
pub fn is_dotted(cell: &str) -> bool {
    parse_date(cell, &["%d.%m.%Y"]).is_some()
}

pub fn is_date(cell: &str) -> bool {
    let cell = untyped(cell);
    // Spares most words and numbers the trial of every format.
    let digit_count = cell.bytes().filter(u8::is_ascii_digit).count();
    if digit_count < 3 || cell.len() > 64 {
        return false;
    }
    plain_date(cell).is_some()
        || DateOrder::ALL
            .iter()
            .any(|order| order.parse(cell).is_some())
}

pub fn is_time_of_day(cell: &str) -> bool {
    cell.contains([':', '.']) && time_of_day(cell).is_some()
}

/// The digits that `text` starts with, and the rest.
fn digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// The nanoseconds in these digits after a decimal mark.
fn nanoseconds(fraction: &str) -> i64 {
    let padded = fraction.bytes().chain(std::iter::repeat(b'0')).take(9);
    padded.fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0'))
}

/// Hours, minutes and seconds, and the rest.
fn clock_parts(text: &str) -> Option<([&str; 3], &str)> {
    let (hour, rest) = digits(text);
    if hour.len() == 6 {
        return Some(([&hour[..2], &hour[2..4], &hour[4..]], rest));
    }
    let separator = rest.chars().next().filter(|c| matches!(c, ':' | '.'))?;
    let (minute, rest) = digits(&rest[1..]);
    let (second, rest) = match rest.strip_prefix(separator) {
        Some(rest) => digits(rest),
        // 18.30 may be a number of hours.
        None if separator == '.' => return None,
        // 05:00.3 is a spreadsheet's minutes and seconds, with the hour left out.
        None if rest.starts_with(['.', ',']) => return None,
        None => ("00", rest),
    };
    let shortest = if separator == '.' { 2 } else { 1 };
    let fits = |part: &str| (shortest..=2).contains(&part.len());
    (hour.len() <= 2 && fits(minute) && fits(second)).then_some(([hour, minute, second], rest))
}

/// The time since midnight, which is a whole day for `24:00`, and what follows it.
pub fn time_of_day(text: &str) -> Option<(SignedDuration, Suffix<'_>)> {
    let (parts, rest) = clock_parts(untyped(text))?;
    let [hour, minute, second] = parts.map(|part| part.parse::<i64>().ok());
    let (mut hour, minute, second) = (hour?, minute?, second?);
    let (fraction, rest) = match rest.strip_prefix(['.', ',', ':']).map(digits) {
        None => ("", rest),
        // After a colon, 5 could be 5 or 500 milliseconds.
        Some((fraction, _)) if rest.starts_with(':') && fraction.len() != 3 => return None,
        Some(split) => split,
    };
    let mut rest = rest.trim_start();
    for (half, hours) in [("am", 0), ("pm", 12), ("a.m.", 0), ("p.m.", 12)] {
        if let Some((start, after)) = rest.split_at_checked(half.len())
            && start.eq_ignore_ascii_case(half)
            && !after.starts_with(char::is_alphabetic)
        {
            hour = (1..=12).contains(&hour).then_some(hour % 12 + hours)?;
            rest = after.trim_start();
            break;
        }
    }
    // A leap second counts as the one before it.
    let time = SignedDuration::from_secs(hour * 3600 + minute * 60 + second.min(59))
        + SignedDuration::from_nanos(nanoseconds(fraction));
    let is_valid = minute < 60 && second <= 60 && time <= SignedDuration::from_hours(24);
    is_valid.then_some((time, Suffix::parse(rest)?))
}

/// Seconds, or their thousandths, millionths or billionths, since 1970. It reads those from 2001
/// on: shorter numbers are too easily something else.
pub fn epoch(cell: &str) -> Option<Timestamp> {
    let (whole, rest) = digits(cell);
    if !matches!(whole.len(), 10 | 13 | 16 | 19) {
        return None;
    }
    let fraction = match rest.strip_prefix(['.', ',']).map(digits) {
        Some((fraction, "")) => fraction,
        None if rest.is_empty() => "",
        _ => return None,
    };
    let (seconds, below) = whole.split_at(10);
    let below = nanoseconds(&format!("{below}{fraction}"));
    Timestamp::new(seconds.parse().ok()?, below as i32).ok()
}

/// Whether `cell` reads as year, month, day and hour, with nothing between them.
pub fn is_compact_hour(cell: &str) -> bool {
    cell.split_at_checked(8).is_some_and(|(date, hour)| {
        hour.len() == 2 && hour <= "24" && parse_date(date, &["%Y%m%d"]).is_some()
    })
}
