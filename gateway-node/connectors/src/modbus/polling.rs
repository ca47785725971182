//! One connection's polls.

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::time::Duration;

use bsfg_base::unix_ms;
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::coverage::Coverage;
use super::line::Connection;
use super::plan::{self, Block};
use super::point::Point;
use super::{Poller, Send};
use crate::equipment::{self, Reading, hash};
use crate::runtime::{Link, Trouble};

/// After so many polls with no answer at all, the connection is made again.
const SILENT_POLLS_MAX: u32 = 3;
/// A point that misses single polls has them reported as losses. After so long, it is an alert too.
const UNREAD_TIME: Duration = Duration::from_secs(10);
/// After so many unanswered requests in a row, a device gets no more in that poll.
const SILENCES_MAX: u8 = 2;
/// Points that have twice had no answer are left alone for so long, so that they do not slow the others.
const SILENT_PAUSE: Duration = Duration::from_secs(5);
const NO_ANSWER: &str = "no answer";

pub struct Polling<'a> {
    poller: &'a Poller,
    link: &'a Link<'a>,
    connection: Connection<'a>,
    blocks: Vec<Block>,
    states: Vec<State>,
    coverage: Coverage,
}

/// Of one point.
#[derive(Clone, Default)]
struct State {
    sent: Option<String>,
    /// Why it gave nothing at the last poll, and from when that is an alert.
    trouble: Option<(String, Instant)>,
    /// It is not asked for before this.
    rests_until: Option<Instant>,
}

/// A point's index, its value in JSON, and when the reply came.
type Sample = (usize, String, u64);

#[derive(Default)]
struct Poll {
    samples: Vec<Sample>,
    /// Spent on the requests that were answered.
    time: Duration,
    /// By unit.
    silences: HashMap<u8, u8>,
    unanswered: Vec<Block>,
}

impl<'a> Polling<'a> {
    pub async fn start(poller: &'a Poller, link: &'a Link<'a>) -> Result<Self, Trouble> {
        Ok(Self {
            connection: poller.line.connect().await?,
            coverage: Coverage::load(link, &poller.points).await?,
            blocks: plan::blocks(&poller.points),
            states: vec![State::default(); poller.points.len()],
            poller,
            link,
        })
    }

    pub async fn run(&mut self) -> Result<Infallible, Trouble> {
        let (mut ticks, mut silent_polls) = (interval(self.poller.interval), 0);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let mut last_time = Duration::ZERO;
        loop {
            ticks.tick().await;
            let Poll { samples, time, .. } = self.poll().await?;
            if samples.is_empty() {
                silent_polls += 1;
                self.judge_silence(silent_polls)?;
                continue;
            }
            // One slow poll misses others. A line that is always so slow sets the pace.
            let period = self.poller.interval.max(time.min(last_time));
            (silent_polls, last_time) = (0, time);
            self.link.set_notice(match period > self.poller.interval {
                true => "a poll takes longer than `interval`, so polls come less often",
                false => "",
            });
            equipment::set_unread(self.link, &self.troubles(self.link.is_check()));
            self.link.running();
            self.store(samples, period * 7 / 4).await?;
        }
    }

    fn judge_silence(&self, polls: u32) -> Result<(), Trouble> {
        let troubles = self.troubles(true);
        if !troubles
            .iter()
            .any(|it| it.ends_with(&format!("({NO_ANSWER})")))
        {
            equipment::set_unread(self.link, &[]);
            let troubles = equipment::some_of(&troubles);
            return Err(Trouble::Fault(format!("no point can be read: {troubles}")));
        }
        // With long intervals, the alert must not wait for more polls.
        if polls >= SILENT_POLLS_MAX || self.poller.interval > UNREAD_TIME / SILENT_POLLS_MAX {
            let why =
                "the device does not answer; check --unit-id, --timeout and the line's settings";
            return Err(Trouble::Outage(why.into()));
        }
        Ok(())
    }

    fn troubles(&self, with_new_ones: bool) -> Vec<String> {
        let troubles = self
            .poller
            .points
            .iter()
            .zip(&self.states)
            .filter_map(|(point, state)| {
                let (why, alert_at) = state.trouble.as_ref()?;
                (with_new_ones || Instant::now() >= *alert_at)
                    .then(|| format!("{} ({why})", point.name))
            });
        troubles.collect()
    }

    async fn poll(&mut self) -> Result<Poll, Trouble> {
        let (mut poll, mut waiting) = (
            Poll::default(),
            VecDeque::from(std::mem::take(&mut self.blocks)),
        );
        let is_any_well = self.states.iter().any(|it| it.trouble.is_none());
        while let Some(block) = waiting.pop_front() {
            let rests_until = self.states[block.start].rests_until;
            match is_any_well && rests_until.is_some_and(|it| Instant::now() < it) {
                true => self.blocks.push(block),
                false => self.read(block, &mut poll, &mut waiting).await?,
            }
        }
        // They go last, so that requests which a device ignores do not starve its others.
        self.blocks.append(&mut poll.unanswered);
        Ok(poll)
    }

    /// Puts the block back for the next poll, or else its halves into `waiting`.
    async fn read(
        &mut self,
        block: Block,
        poll: &mut Poll,
        waiting: &mut VecDeque<Block>,
    ) -> Result<(), Trouble> {
        let points = &self.poller.points;
        let (request, began) = (plan::request(&points[block.clone()]), Instant::now());
        let silences = poll.silences.entry(request.unit_id).or_default();
        if *silences >= SILENCES_MAX {
            self.fall_silent(block.clone());
            self.blocks.push(block);
            return Ok(());
        }
        // A bridge to a serial line tells of a silent device with an exception.
        let Some(outcome) =
            (self.connection.read(request).await?).filter(|it| !matches!(it, Err(10 | 11)))
        else {
            *silences += 1;
            self.fall_silent(block.clone());
            poll.unanswered.push(block);
            return Ok(());
        };
        (*silences, poll.time) = (0, poll.time + began.elapsed());
        match outcome {
            Ok(data) => {
                let now = unix_ms();
                for index in block.clone() {
                    (self.states[index].trouble, self.states[index].rests_until) = (None, None);
                    poll.samples
                        .push((index, points[index].value(request, &data), now));
                }
            }
            // Halving finds the points that the device lacks, and the most that it gives at once.
            Err(2..=4) if block.len() > 1 => {
                let middle = block.start + block.len() / 2;
                waiting.push_front(middle..block.end);
                waiting.push_front(block.start..middle);
                return Ok(());
            }
            // It is busy.
            Err(5 | 6) => self.fail(block.clone(), NO_ANSWER, UNREAD_TIME),
            Err(code) => self.fail(
                block.clone(),
                &refusal(code, request.address),
                Duration::ZERO,
            ),
        }
        self.blocks.push(block);
        Ok(())
    }

    fn fall_silent(&mut self, block: Block) {
        for state in self.states[block.clone()]
            .iter_mut()
            .filter(|it| it.trouble.is_some())
        {
            state.rests_until = Some(Instant::now() + SILENT_PAUSE);
        }
        self.fail(block, NO_ANSWER, UNREAD_TIME);
    }

    /// It is an alert once the points have given nothing for `grace`.
    fn fail(&mut self, block: Block, why: &str, grace: Duration) {
        for state in &mut self.states[block] {
            let earlier = state.trouble.take().map(|(_, alert_at)| alert_at);
            state.trouble = Some((why.into(), earlier.unwrap_or(Instant::now() + grace)));
        }
    }

    async fn store(&mut self, samples: Vec<Sample>, pause_max: Duration) -> Result<(), Trouble> {
        let (points, mut readings) = (&self.poller.points, Vec::new());
        for (index, value, unix_ms) in &samples {
            let (point, sent) = (&points[*index], &mut self.states[*index].sent);
            if self.poller.send == Send::Poll || is_change(point, sent.as_deref(), value) {
                *sent = Some(value.clone());
                readings.push(Reading {
                    id: format!(
                        "{:016x}-{unix_ms}-{:08x}",
                        hash(&point.name),
                        hash(value) as u32
                    ),
                    point: point.name.clone(),
                    predicate: None,
                    unix_ms: *unix_ms,
                    object_json: point.object(value),
                });
            }
        }
        equipment::store(self.link, self.poller, &readings).await?;
        for (index, _, unix_ms) in samples {
            self.coverage
                .note(index, &points[index], unix_ms, pause_max);
        }
        self.coverage
            .save(self.link, points, !readings.is_empty())
            .await
    }
}

/// It is judged against the last value that was sent, so that a slow drift is seen.
fn is_change(point: &Point, sent: Option<&str>, value: &str) -> bool {
    match (sent.map(str::parse::<f64>), value.parse::<f64>()) {
        (Some(Ok(old)), Ok(new)) if point.deadband > 0.0 => {
            // Decimals such as 20.1 and 20.0 are a little more than 0.1 apart as floats.
            (new - old).abs() > point.deadband * (1.0 + 1e-9)
        }
        _ => sent != Some(value),
    }
}

fn refusal(code: u8, address: u16) -> String {
    match (code, address) {
        (1, _) => "the device has no such table".into(),
        (2, 10_001..20_000 | 30_001..50_000) => format!(
            "the device has no such address; addresses start at 0, so a manual's {address} is {}",
            (address % 10_000).saturating_sub(1)
        ),
        (2, _) => "the device has no such address".into(),
        (3, _) => "the device refuses the request".into(),
        (4, _) => "the device has failed to read it".into(),
        _ => format!("exception {code}"),
    }
}
