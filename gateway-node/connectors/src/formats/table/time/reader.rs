//! From a time's text to the local time that it says, in the file's order of day and month.

use anyhow::{Result, bail};
use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::Offset;

use super::spelling::{self, DateOrder, SEPARATORS};
use super::zone::Suffix;
use crate::formats::table::{Fault, Import};

#[derive(Clone)]
pub struct Reader<'a> {
    format: Option<&'a str>,
    order: Option<DateOrder>,
    /// Some of the first dates can be read in no other order.
    is_order_shown: bool,
    /// The last date, and its text. Most rows have the same as the row before.
    last_date: Option<(Date, String)>,
}

impl<'a> Reader<'a> {
    /// `sample` is the first times. In a continental file, `01.02.2024` has its day first.
    pub fn new(sample: &[String], is_continental: bool, import: Import<'a>) -> Result<Self> {
        let options = import.options;
        let mut reader = Self {
            format: options.time_format.as_deref(),
            order: options.date_order,
            is_order_shown: false,
            last_date: None,
        };
        if reader.format.is_some() {
            return Ok(reader);
        }
        // Each date whose order is open, with how many rows in a run have it.
        let dates = sample.iter().map(|cell| spelling::untyped(cell));
        let dates: Vec<_> = dates
            .map(|cell| cell.split([' ', 'T']).next().unwrap_or(cell))
            .collect();
        let runs = dates.chunk_by(|a, b| a == b).map(|run| (run[0], run.len()));
        let open: Vec<_> = runs
            .filter(|(date, _)| spelling::plain_date(date).is_none() && spelling::is_date(date))
            .collect();
        let misfits = |order: DateOrder| {
            open.iter()
                .filter(move |(date, _)| order.parse(date).is_none())
        };
        let mut fitting = DateOrder::ALL.to_vec();
        fitting.retain(|&order| misfits(order).next().is_none());

        match (options.date_order, &fitting[..]) {
            (Some(given), [_, ..]) if !fitting.contains(&given) => bail!(
                "--date-order does not fit {} of the first {} rows, such as the one dated {:?}; check it",
                misfits(given).map(|(_, rows)| rows).sum::<usize>(),
                sample.len(),
                misfits(given).next().map_or("", |(date, _)| date),
            ),
            (Some(_), fitting) => reader.is_order_shown = fitting.len() < 2,
            (None, &[order]) => (reader.order, reader.is_order_shown) = (Some(order), true),
            (None, [_, _])
                if is_continental && open.iter().all(|(date, _)| spelling::is_dotted(date)) =>
            {
                (import.note)(&format!(
                    "{:?} is read with the day first; --date-order mdy changes that",
                    open[0].0
                ));
                reader.order = Some(DateOrder::Dmy);
            }
            (None, _) => {}
        }
        Ok(reader)
    }

    pub fn without_format(&self) -> Self {
        Self {
            format: None,
            ..self.clone()
        }
    }

    pub fn has_format(&self) -> bool {
        self.format.is_some()
    }

    pub fn read<'t>(&mut self, text: &'t str) -> Result<(DateTime, Suffix<'t>), Fault> {
        if let Some(format) = self.format.filter(|&format| format != "%s") {
            let parsed = BrokenDownTime::parse(format, text).and_then(|tm| {
                Ok((
                    tm.to_datetime()?,
                    tm.offset().map_or(Suffix::None, Suffix::Offset),
                ))
            });
            return parsed
                .map_err(|_| Fault::Invalid(format!("{text:?} does not match --time-format")));
        }
        if let Some(instant) = spelling::epoch(text) {
            if self.format.is_none() && spelling::is_compact_hour(text) {
                return Err(Fault::Ambiguous(format!(
                    "{text:?} could be a date and an hour, or Unix seconds; \
                     give --time-format %Y%m%d%H or --time-format %s"
                )));
            }
            return Ok((
                Offset::UTC.to_datetime(instant),
                Suffix::Offset(Offset::UTC),
            ));
        }
        let parsed = self
            .date(spelling::untyped(text))?
            .and_then(|(date, rest)| {
                let midnight = date.to_datetime(Time::midnight());
                // 2024-05-01-05:00 may be a date and an offset.
                if rest.starts_with('-') && rest.len() <= "-05:00".len() {
                    return None;
                }
                match rest.trim_start_matches(SEPARATORS) {
                    "" => Some((midnight, Suffix::None)),
                    rest => {
                        let (time, suffix) = spelling::time_of_day(rest)?;
                        Some((midnight.checked_add(time).ok()?, suffix))
                    }
                }
            });
        parsed.ok_or_else(|| Fault::Invalid(format!(
            "{text:?} is not a date and time in a known spelling; write it like 2024-01-31 14:05:00, or give --time-format"
        )))
    }

    fn date<'t>(&mut self, text: &'t str) -> Result<Option<(Date, &'t str)>, Fault> {
        if let Some((date, spelt)) = &self.last_date
            && let Some(rest) = text.strip_prefix(spelt.as_str())
            && spelling::can_follow_date(rest)
        {
            return Ok(Some((*date, rest)));
        }
        let found = spelling::plain_date(text).or_else(|| self.order?.parse(text));
        if let Some((date, rest)) = found {
            self.last_date = Some((date, text[..text.len() - rest.len()].to_owned()));
            return Ok(found);
        }
        if !spelling::is_date(text) {
            return Ok(None);
        }
        Err(match self.order {
            Some(_) if self.is_order_shown => Fault::Invalid(format!(
                "{text:?} has its day and month in another order than the other rows"
            )),
            Some(_) => Fault::Ambiguous(format!(
                "{text:?} does not fit the order of day and month that the rows above were read in; \
                 check those, and --date-order"
            )),
            None if DateOrder::Ymd.parse(text).is_some() => Fault::Ambiguous(format!(
                "the file does not show whether the year, the day or the month comes first in {text:?}; \
                 give --date-order ymd, dmy or mdy"
            )),
            None => Fault::Ambiguous(format!(
                "the file does not show whether the day or the month comes first in {text:?}; \
                 give --date-order dmy or --date-order mdy"
            )),
        })
    }
}
