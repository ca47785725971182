//! The hour that comes twice in autumn: which of the two a row is in, from the order of the rows.
//!
//! A row gets its answer at once, but only later rows can show that the file is in order. Until
//! then the answer is provisional, and the caller holds the row back.

use std::collections::HashSet;

use jiff::SignedDuration;
use jiff::civil::DateTime;

/// How close to the repeated hour the rows must be in order.
const NEAR: SignedDuration = SignedDuration::from_hours(3);
const HOUR: SignedDuration = SignedDuration::from_hours(1);
/// Half of the least that any zone's clocks go back.
const SHORTENED: SignedDuration = SignedDuration::from_mins(15);
/// A step back of less than this is more likely a late row than the clocks going back.
const JITTER: SignedDuration = SignedDuration::from_mins(1);
/// The most series that are told apart among rows with one time.
const SERIES_MAX: usize = 1 << 20;

pub const OUT_OF_ORDER: &str = "the rows around the hour that came twice are not in order of time, \
    so they do not show which hour each is in; export them with offsets or in UTC, \
    or give --repeated-hour earlier or later";
pub const NO_STEP: &str = "the file's clock does not step back in the hour that came twice, \
    so it does not show which hour its rows are in; give --repeated-hour earlier or later";

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum RepeatedHour {
    /// By the order of the rows, oldest or newest first
    InOrder,
    /// Summer time
    Earlier,
    /// Winter time
    Later,
}

/// The rows' way through one repeated hour.
#[derive(Clone, Copy)]
struct Passage {
    /// The local time of its first row.
    start: DateTime,
    is_newest_first: bool,
    /// From the row before it, if there was one.
    lead_in: Option<SignedDuration>,
    has_stepped_back: bool,
    has_left: bool,
}

#[derive(Default)]
pub struct Order {
    /// The last row's local time and series.
    last: Option<(DateTime, u64)>,
    /// The series that have had a row at that time, and the first of them.
    at_last: HashSet<u64>,
    first_at_last: u64,
    /// Outside the repeated hour, some series has had two rows at one time.
    has_twins: bool,
    /// When a series last went forward, and back.
    last_rise: Option<DateTime>,
    last_fall: Option<DateTime>,
    /// The last step between two times, other than the step into the hour.
    pace: Option<SignedDuration>,
    passage: Option<Passage>,
}

impl Order {
    /// Takes the next row. If its time came twice, gives whether it is the later of the two.
    pub fn place(
        &mut self,
        local: DateTime,
        is_repeated: bool,
        series: u64,
    ) -> Result<bool, &'static str> {
        let step = self.last.map(|(last, _)| local.duration_since(last));
        let is_twin = step == Some(SignedDuration::ZERO) && self.at_last.contains(&series);
        let inside = self.passage.filter(|passage| !passage.has_left);
        let stays = inside.is_some_and(|passage| is_repeated && is_near(passage.start, local));

        let mut is_new_time = step != Some(SignedDuration::ZERO);
        if let (Some(passage), Some(step), true) = (inside, step, stays) {
            let steps_back = self.steps_back(passage, step, is_twin, series)?;
            if steps_back && passage.has_stepped_back {
                return Err(OUT_OF_ORDER);
            }
            is_new_time |= steps_back;
            self.passage = Some(Passage {
                has_stepped_back: passage.has_stepped_back || steps_back,
                ..passage
            });
        } else {
            self.has_twins |= is_twin;
            if self.last.is_some_and(|(_, last)| last == series) {
                match step.map(|step| step.signum()) {
                    Some(1) => self.last_rise = Some(local),
                    Some(-1) => self.last_fall = Some(local),
                    _ => {}
                }
            }
            self.cross_edge(local, is_repeated, step)?;
        }
        if let Some(step) = step.filter(|step| !step.is_zero() && (stays || !is_repeated)) {
            self.pace = Some(step.abs());
        }
        if is_new_time {
            self.at_last.clear();
            self.first_at_last = series;
        }
        if self.at_last.len() < SERIES_MAX {
            self.at_last.insert(series);
        }
        self.last = Some((local, series));
        Ok(self
            .passage
            .is_some_and(|p| p.has_stepped_back != p.is_newest_first))
    }

    /// Whether the clocks went back between the last row and this, which are both in the hour.
    fn steps_back(
        &self,
        passage: Passage,
        step: SignedDuration,
        is_twin: bool,
        series: u64,
    ) -> Result<bool, &'static str> {
        let step = if passage.is_newest_first { -step } else { step };
        if step <= -JITTER {
            return Ok(true);
        }
        if !step.is_negative() && (!is_twin || self.has_twins) {
            return Ok(false);
        }
        // In hourly rows, the clock only stands still, and then the same series begin again.
        let is_hourly = passage
            .lead_in
            .is_none_or(|lead_in| lead_in > HOUR - JITTER)
            && self
                .last
                .is_some_and(|(last, _)| last.duration_since(passage.start).abs() < JITTER);
        if is_hourly && series == self.first_at_last {
            Ok(true)
        } else {
            Err(OUT_OF_ORDER)
        }
    }

    /// Follows a step into the hour, out of it, or outside it.
    fn cross_edge(
        &mut self,
        local: DateTime,
        is_repeated: bool,
        step: Option<SignedDuration>,
    ) -> Result<(), &'static str> {
        let falls = step.is_some_and(|step| step.is_negative());
        if let Some(passage) = self.passage.as_mut().filter(|passage| !passage.has_left) {
            if falls != passage.is_newest_first {
                return Err(OUT_OF_ORDER);
            }
            if !passage.has_stepped_back {
                return Err(NO_STEP);
            }
            passage.has_left = true;
        }
        self.check_direction()?;
        if is_repeated {
            self.passage = Some(Passage {
                start: local,
                is_newest_first: falls,
                lead_in: step.map(|step| step.abs()),
                has_stepped_back: false,
                has_left: false,
            });
            return self.check_direction();
        }
        self.passage
            .take_if(|passage| !is_near(passage.start, local));
        Ok(())
    }

    fn check_direction(&self) -> Result<(), &'static str> {
        let Some(passage) = self.passage else {
            return Ok(());
        };
        let against = if passage.is_newest_first {
            self.last_rise
        } else {
            self.last_fall
        };
        match against {
            Some(local) if is_near(passage.start, local) => Err(OUT_OF_ORDER),
            _ => Ok(()),
        }
    }

    /// Whether later rows may still show that the last answers were wrong.
    pub fn is_provisional(&self) -> bool {
        self.passage.is_some()
    }

    /// Why the provisional answers cannot stand if no more rows come.
    pub fn doubt(&self) -> Option<&'static str> {
        let passage = self.passage?;
        // Only a row outside the hour shows whether the oldest or the newest comes first.
        if passage.has_stepped_back && passage.lead_in.is_none() && !passage.has_left {
            return Some(OUT_OF_ORDER);
        }
        // Without a step, only the row before shows that these are in the first of the two hours.
        // A step into the hour that is shorter than the others may have the clocks' change in it.
        let steps = passage.lead_in.zip(self.pace);
        let follows_on =
            steps.is_some_and(|(lead_in, pace)| lead_in <= HOUR && pace < lead_in + SHORTENED);
        (!passage.has_stepped_back && !follows_on).then_some(NO_STEP)
    }
}

fn is_near(a: DateTime, b: DateTime) -> bool {
    a.duration_since(b).abs() <= NEAR
}
