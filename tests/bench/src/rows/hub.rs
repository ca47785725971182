//! A relay carries Enterprise's facts to many plants, with all of them up and then with some dead.

use std::fmt::Write;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bsfg_tests::harness::free_address;
use serde_json::Value;
use tokio::time::sleep;

use crate::facts::Facts;
use crate::gateway::{DESTINATION, Gateway, PREDICATE, Zone};
use crate::machine::output;
use crate::setup::Bench;
use crate::table::{Row, Target, Unit, median};

const PLANTS: u64 = 100;
const DEAD: u64 = 10;
/// More than fill an outbox of the relay.
const FILLING_FACTS: u64 = 8_000;
const OUTBOX_BYTES: &str = "2MiB";
const POLL: Duration = Duration::from_millis(100);
const WAIT_MAX: Duration = Duration::from_secs(300);

struct Site {
    enterprise: Gateway,
    relay: Gateway,
    /// How many facts have been made, and how many of them were for each plant that stays up.
    made: u64,
    sent_to_each: u64,
}

pub async fn run(bench: &Bench) -> Result<()> {
    let (mut site, mut plants) = Site::start(bench).await?;
    let each = bench.scaled(2_000);
    site.rate(bench, each).await?;
    let usual = site.median_rate(bench, each).await?;

    plants.drain(..DEAD as usize).for_each(drop);
    site.send(0..DEAD, FILLING_FACTS)?;
    let is_held = |status: &Value| status["holds"].as_array().map(Vec::len) == Some(DEAD as usize);
    wait(&site.enterprise, is_held).await?;
    let troubled = site.median_rate(bench, each).await?;
    ensure!(is_held(&status(&site.enterprise)?), "a hold has ended");

    let work =
        format!("Through a relay to {PLANTS} plants, {DEAD} of them dead with full outboxes");
    Row::new(work, Unit::FactsPerSecond, troubled)
        .beside("The same plants, with all up", usual)
        .print(Target::AtLeast(0.8));
    Ok(())
}

impl Site {
    async fn start(bench: &Bench) -> Result<(Self, Vec<Gateway>)> {
        let address = free_address();
        let relay = Zone::listening(bench, "IDMZ", address)?;
        let small = ["stream", "set", "operational", "--outbox-max-bytes"];
        output(relay.command(&small).arg(OUTBOX_BYTES))?;
        let enterprise = Zone::init(bench, DESTINATION, &[])?;
        enterprise.link(&relay, address)?;
        let (mut zones, mut behind) = (Vec::new(), enterprise.command(&["peer", "set", "IDMZ"]));
        for name in (0..PLANTS).map(plant) {
            let zone = Zone::init(bench, &name, &[])?;
            zone.link(&relay, address)?;
            output(&mut zone.command(&["peer", "set", "IDMZ", "--add-behind", DESTINATION]))?;
            behind.args(["--add-behind", &name]);
            zones.push(zone);
        }
        output(&mut behind)?;
        let site = Self {
            relay: relay.start().await?,
            enterprise: enterprise.start().await?,
            made: 0,
            sent_to_each: 0,
        };
        let mut plants = Vec::new();
        for zone in zones {
            plants.push(zone.start().await?);
        }
        let sees_all = |status: &Value| {
            let zones = status["zones"].as_array().into_iter().flatten();
            zones.filter(|zone| zone["reachable"] == true).count() as u64 == PLANTS + 1
        };
        wait(&site.enterprise, sees_all).await?;
        Ok((site, plants))
    }

    async fn median_rate(&mut self, bench: &Bench, each: u64) -> Result<f64> {
        let mut rates = Vec::new();
        for _ in bench.rounds() {
            rates.push(self.rate(bench, each).await?);
        }
        Ok(median(rates))
    }

    /// Every plant is sent its share, dead or not. The clock runs until the healthy ones have theirs.
    async fn rate(&mut self, bench: &Bench, each: u64) -> Result<f64> {
        let file = self.write(0..PLANTS, each)?;
        self.sent_to_each += each;
        let has_arrived = |status: &Value| {
            let logs = status["logs"].as_array().into_iter().flatten();
            let is_served = |log: &&Value| {
                log["stream"] == "operational"
                    && log["outbox"].as_str() >= Some(&plant(DEAD))
                    && log["consumers"][0]["cursor"] == self.sent_to_each
            };
            logs.filter(is_served).count() as u64 == PLANTS - DEAD
        };
        let watch = bench.time("hub", &[])?;
        output(self.enterprise.zone.command(&["append"]).arg(file))?;
        wait(&self.relay, has_arrived).await?;
        Ok(((PLANTS - DEAD) * each) as f64 / watch.stop()?)
    }

    fn send(&mut self, plants: Range<u64>, each: u64) -> Result<()> {
        let file = self.write(plants, each)?;
        output(self.enterprise.zone.command(&["append"]).arg(file)).map(drop)
    }

    /// A file of new facts, which go to the `plants` in turn.
    fn write(&mut self, plants: Range<u64>, each: u64) -> Result<std::path::PathBuf> {
        let numbers = self.made..self.made + (plants.end - plants.start) * each;
        self.made = numbers.end;
        let mut lines = String::new();
        for (fact, to) in Facts::numbered(numbers)
            .iter()
            .zip(plants.map(plant).cycle())
        {
            let (id, subject, object) = (fact.id(), fact.subject(), fact.object());
            writeln!(
                lines,
                r#"{{"message_id":"{id}","to_zone":"{to}","subject":"{subject}","predicate":"{PREDICATE}","object":{object}}}"#
            )?;
        }
        let path = self.enterprise.zone.dir().join("load.jsonl");
        std::fs::write(&path, lines)?;
        Ok(path)
    }
}

fn plant(number: u64) -> String {
    format!("Plant{number:03}")
}

fn status(gateway: &Gateway) -> Result<Value> {
    let json = output(&mut gateway.zone.command(&["status", "--json"]))?;
    Ok(serde_json::from_str(&json)?)
}

async fn wait(gateway: &Gateway, is_done: impl Fn(&Value) -> bool) -> Result<()> {
    let start = Instant::now();
    while !is_done(&status(gateway)?) {
        ensure!(start.elapsed() < WAIT_MAX, "the site has stopped");
        sleep(POLL).await;
    }
    Ok(())
}
