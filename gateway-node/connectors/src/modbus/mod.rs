//! The `modbus` input. A device keeps nothing, so what was not polled is reported as lost.

mod coverage;
mod line;
mod pending;
mod plan;
mod point;
mod polling;
mod wire;

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bsfg_client::Batch;
use bsfg_client::proto::Refusal;
use itertools::Itertools;
use toml::{Table, Value};

use self::line::Line;
use self::point::{Order, Point};
use self::polling::Polling;
use crate::equipment::{self, Facts, Reading};
use crate::keys::{self, Keys};
use crate::runtime::{Link, Source, Trouble};

const POINTS_MAX: usize = 10_000;
/// The keys of a point whose values are words, in any letter case.
const WORD_KEYS: [&str; 3] = ["table", "type", "word_order"];

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Send {
    Change,
    Poll,
}

#[derive(clap::Args)]
#[group(id = "modbus")]
struct Options {
    #[command(flatten)]
    line: line::Options,
    #[arg(long, default_value_t = 1)]
    unit_id: u8,
    #[arg(long, default_value = "abcd", ignore_case = true)]
    word_order: Order,
    #[arg(long, default_value = "1s", value_parser = keys::duration)]
    interval: Duration,
    #[arg(long, default_value = "change")]
    send: Send,
    #[command(flatten)]
    facts: equipment::Options,
}

pub struct Poller {
    line: Line,
    /// Sorted by device, table and address.
    points: Vec<Point>,
    interval: Duration,
    send: Send,
    facts: Facts,
}

impl Poller {
    pub fn new(name: &str, keys: &mut Keys) -> Result<Self> {
        let tables: Vec<Table> = keys.take("points")?.unwrap_or_default();
        ensure!(
            !tables.is_empty(),
            r#"it needs `points`, such as [{{ name = "level", table = "holding", address = 0 }}]"#
        );
        ensure!(
            tables.len() <= POINTS_MAX,
            "an input takes up to {POINTS_MAX} points"
        );
        let options: Options = keys.parse()?;
        let points = tables.into_iter().enumerate().map(|(index, table)| {
            let name = table.get("name").and_then(Value::as_str);
            let place = name.map_or(format!("point {}", index + 1), |it| format!("point {it:?}"));
            point(table, &options).context(place)
        });
        let mut points: Vec<_> = points.try_collect()?;
        if let Some(twice) = points.iter().map(|it| &it.name).duplicates().next() {
            return Err(anyhow!("there are two points called {twice:?}"));
        }
        points.sort_by_key(|it| it.request);
        let line = Line::new(options.line)?;
        ensure!(
            !line.is_rtu() || points.iter().all(|it| it.request.unit_id != 0),
            "on a serial line, --unit-id 0 is for broadcasts, which no device answers"
        );
        ensure!(
            options.send == Send::Change || points.iter().all(|it| it.deadband == 0.0),
            "with --send = \"poll\" every reading is sent, so no point takes `deadband`"
        );
        let facts = Facts::new(name, options.facts)?;
        if points.len() > 1 {
            facts.require_point()?;
        }
        Ok(Self {
            line,
            points,
            interval: options.interval,
            send: options.send,
            facts,
        })
    }
}

fn point(mut table: Table, options: &Options) -> Result<Point> {
    for key in WORD_KEYS {
        if let Some(Value::String(word)) = table.get_mut(key) {
            *word = word.trim().to_lowercase();
        }
    }
    let keys = table.try_into();
    let keys =
        keys.map_err(|error| anyhow!("{}", error.to_string().split_whitespace().join(" ")))?;
    Point::new(keys, options.unit_id, options.word_order)
}

impl Source for Poller {
    type Message = Reading;

    fn push(&self, reading: &Reading, batch: &mut Batch) -> Result<(), Refusal> {
        self.facts.push(reading, batch);
        Ok(())
    }

    async fn run(&self, link: &Link<'_>) -> Result<Infallible, Trouble> {
        Polling::start(self, link).await?.run().await
    }
}
