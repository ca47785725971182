//! Time zones, as flags and cells spell them.

use jiff::civil::DateTime;
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

/// Abbreviations that have one meaning everywhere, as CST, IST and BST do not, with their hours.
const ABBREVIATIONS: [(&str, i8); 16] = [
    ("WET", 0),
    ("WEST", 1),
    ("CET", 1),
    ("CEST", 2),
    ("MEZ", 1),
    ("MESZ", 2),
    ("EET", 2),
    ("EEST", 3),
    ("JST", 9),
    ("KST", 9),
    ("AEST", 10),
    ("AEDT", 11),
    ("NZST", 12),
    ("NZDT", 13),
    ("EDT", -4),
    ("PDT", -7),
];

/// What a cell says of its zone, after the time of day.
#[derive(Clone, Copy, PartialEq)]
pub enum Suffix<'a> {
    None,
    Offset(Offset),
    Abbreviation(&'a str),
}

impl<'a> Suffix<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let is_abbreviation = |text: &str| {
            (3..=5).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_uppercase())
        };
        if text.is_empty() {
            return Some(Self::None);
        }
        // In `+0200 CEST` the name adds nothing.
        let bare = match text.split_once(' ') {
            Some((offset, name)) if is_abbreviation(name) => offset,
            _ => text,
        };
        match offset(bare) {
            Some(offset) => Some(Self::Offset(offset)),
            None => is_abbreviation(text).then_some(Self::Abbreviation(text)),
        }
    }
}

pub fn zone(name: &str) -> Result<TimeZone, String> {
    let fixed = offset(name).map(TimeZone::fixed);
    fixed.or_else(|| TimeZone::get(name).ok()).ok_or_else(|| {
        "not a time zone that this machine knows; write one like Europe/Berlin or +01:00".into()
    })
}

/// `+01:00`, `+0100` or `+1`, with or without `UTC` or `GMT` before it. Plus is east.
fn offset(text: &str) -> Option<Offset> {
    let prefixed = ["UTC", "GMT", "utc", "gmt"]
        .iter()
        .find_map(|name| text.strip_prefix(name));
    if prefixed == Some("") || matches!(text, "Z" | "z") {
        return Some(Offset::UTC);
    }
    let text = prefixed.unwrap_or(text).trim_start();
    let parse = |text: &str| {
        let formats = ["%:z", "%z", "%:::z"];
        formats
            .iter()
            .find_map(|format| BrokenDownTime::parse(format, text).ok()?.offset())
    };
    match text.as_bytes() {
        [b'+' | b'-', b'0'..=b'9'] | [b'+' | b'-', b'0'..=b'9', b':', ..] => {
            parse(&format!("{}0{}", &text[..1], &text[1..]))
        }
        _ => parse(text),
    }
}

/// The offset that a column's name states, as `Date Time, GMT+01:00` does, and its spelling there.
pub fn stated_in(name: &str) -> Option<(Offset, &str)> {
    let start = name.find("GMT").or_else(|| name.find("UTC"))?;
    let spelling = name[start..].trim_end_matches([')', ']']);
    Some((offset(spelling)?, spelling))
}

/// The offset that `abbreviation` means at this time, if that is beyond doubt.
pub fn abbreviated(abbreviation: &str, local: DateTime, zone: Option<&TimeZone>) -> Option<Offset> {
    if let Some(zone) = zone {
        let is_so_called = |at: Timestamp| zone.to_offset_info(at).abbreviation() == abbreviation;
        let offsets = match zone.to_ambiguous_timestamp(local).offset() {
            AmbiguousOffset::Unambiguous { offset } => [offset; 2],
            AmbiguousOffset::Gap { before, after } | AmbiguousOffset::Fold { before, after } => {
                [before, after]
            }
        };
        let fits = |offset: &Offset| offset.to_timestamp(local).is_ok_and(is_so_called);
        if let Some(offset) = offsets.into_iter().find(fits) {
            return Some(offset);
        }
        // CET in July is either a clock that is never changed, or a label that never is.
        let instant = offsets[0].to_timestamp(local).ok()?;
        let season = SignedDuration::from_hours(91 * 24);
        if (1..4).any(|n| instant.checked_add(season * n).is_ok_and(is_so_called)) {
            return None;
        }
    }
    let known = ABBREVIATIONS.iter().find(|(name, _)| *name == abbreviation);
    known.map(|&(_, hours)| Offset::constant(hours))
}
