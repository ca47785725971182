//! A workbook's cells, as text in the spellings that a table reads without doubt.

use std::borrow::Cow;

use calamine::{DataRef, ExcelDateTime};
use jiff::civil::DateTime;

use crate::formats::table::Type;

const DAY_MS: f64 = 86_400_000.0;
/// The serial number of the year 10000.
const DAYS_MAX: f64 = 2_958_466.0;

pub fn spelt<'a>(cell: &'a DataRef<'_>) -> (Cow<'a, str>, Type) {
    let text = |text| (text, Type::Text);
    match cell {
        DataRef::Empty => text("".into()),
        DataRef::String(cell) | DataRef::DurationIso(cell) => text(cell.into()),
        DataRef::SharedString(cell) => text((*cell).into()),
        DataRef::Bool(true) => text("TRUE".into()),
        DataRef::Bool(false) => text("FALSE".into()),
        DataRef::Error(error) => text(error.to_string().into()),
        DataRef::Int(value) => (value.to_string().into(), Type::Number),
        DataRef::Float(value) => number(*value),
        DataRef::DateTime(value) => date(value),
        DataRef::DateTimeIso(cell) => match cell.parse::<DateTime>() {
            Ok(local) if !cell.contains('+') && cell.matches('-').count() == 2 => typed(local),
            _ => text(cell.into()),
        },
    }
}

/// With the fewest digits that give the same value.
fn number(value: f64) -> (Cow<'static, str>, Type) {
    let text = match value.abs() {
        0.0 | 1e-7..1e21 => value.to_string(),
        _ => format!("{value:e}"),
    };
    let kind = if value.is_finite() {
        Type::Number
    } else {
        Type::Text
    };
    (text.into(), kind)
}

fn typed(local: DateTime) -> (Cow<'static, str>, Type) {
    (
        format!("{} {}", local.date(), local.time()).into(),
        Type::Date,
    )
}

fn date(value: &ExcelDateTime) -> (Cow<'static, str>, Type) {
    let days = value.as_f64();
    if !(0.0..DAYS_MAX).contains(&days) {
        return number(days);
    }
    // A time of day is a fraction of day zero, and 24:00 the whole of it.
    if value.is_duration() || days <= 1.0 {
        let ms = (days * DAY_MS).round() as u64;
        let (hour, minute, second) = (ms / 3_600_000, ms / 60_000 % 60, ms / 1_000 % 60);
        let text = format!("{hour:02}:{minute:02}:{second:02}.{:03}", ms % 1_000);
        let text = text.trim_end_matches('0').trim_end_matches('.');
        return (text.to_owned().into(), Type::Text);
    }
    let (year, month, day, hour, minute, second, ms) = value.to_ymd_hms_milli();
    let [month, day, hour, minute, second] =
        [month, day, hour, minute, second].map(u8::cast_signed);
    let nanoseconds = i32::from(ms) * 1_000_000;
    // Spreadsheets have a 29 February 1900, which never was.
    DateTime::new(
        year.cast_signed(),
        month,
        day,
        hour,
        minute,
        second,
        nanoseconds,
    )
    .map_or_else(|_| number(days), typed)
}
