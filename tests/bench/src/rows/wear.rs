//! What each zone on the way writes to its disk for a small fact that comes alone.

use std::time::Duration;

use anyhow::Result;
use bsfg_client::Batch;
use bsfg_core::fact::Draft;
use bsfg_tests::harness::free_address;
use tokio::time::{interval, sleep};

use crate::gateway::{DESTINATION, Gateway, PREDICATE, SOURCE, Zone};
use crate::machine::{bytes_written, output};
use crate::server::{Server, arrival};
use crate::setup::Bench;
use crate::table::{Row, Target, Unit};

const INTERVAL: Duration = Duration::from_millis(500);
/// These make each log's first file, and are not counted.
const FIRST_FACTS: u64 = 10;
/// For the witnesses that follow the last fact, which are counted.
const SETTLE: Duration = Duration::from_secs(4);
const BYTES_MAX: f64 = 5000.0;

/// Two sites run side by side, since the clock sets the pace.
pub async fn run(bench: &Bench) -> Result<()> {
    let (eager, patient) = (Site::start(bench).await?, Site::start(bench).await?);
    let ([source, relay, each], [.., batched]) =
        futures::try_join!(eager.wear(bench, 1), patient.wear(bench, 20))?;
    for (zone, bytes) in [
        ("the source", source),
        ("a relay", relay),
        ("the destination, whose consumer confirms each", each),
        (
            "the destination, whose consumer confirms every 10 s",
            batched,
        ),
    ] {
        let work = format!("Written for each of two facts a second, in {zone}");
        Row::new(work, Unit::Bytes, bytes).print(Target::AtMost(BYTES_MAX));
    }
    Ok(())
}

/// A source, a relay and a destination.
struct Site([Gateway; 3]);

impl Site {
    async fn start(bench: &Bench) -> Result<Self> {
        let address = free_address();
        let relay = Zone::listening(bench, "IDMZ", address)?;
        let end = |name, other| -> Result<Zone> {
            let zone = Zone::init(bench, name, &[])?;
            zone.link(&relay, address)?;
            output(&mut zone.command(&["peer", "set", "IDMZ", "--add-behind", other]))?;
            Ok(zone)
        };
        let (source, destination) = (end(SOURCE, DESTINATION)?, end(DESTINATION, SOURCE)?);
        let relay = relay.start().await?;
        Ok(Self([
            source.start().await?,
            relay,
            destination.start().await?,
        ]))
    }

    /// The bytes for each fact in each zone.
    async fn wear(&self, bench: &Bench, confirm_every: u64) -> Result<[f64; 3]> {
        let count = bench.scaled(240);
        self.send(0, FIRST_FACTS, 1).await?;
        let before = self.written()?;
        self.send(FIRST_FACTS, count, confirm_every).await?;
        let after = self.written()?;
        Ok(std::array::from_fn(|at| {
            (after[at] - before[at]) / count as f64
        }))
    }

    async fn send(&self, after: u64, count: u64, confirm_every: u64) -> Result<()> {
        let ([source, _, destination], mut ticks) = (&self.0, interval(INTERVAL));
        for offset in after + 1..=after + count {
            ticks.tick().await;
            let (id, mut batch) = (format!("reading-{offset:08}"), Batch::default());
            let mut draft = Draft::new(&id, "sensor:line-1/oven", PREDICATE, r#"{"c":21.5}"#);
            draft.to_zone = Some(DESTINATION);
            batch.push(&draft);
            source.send(batch).await?;
            arrival(destination, offset).await?;
            if (offset - after).is_multiple_of(confirm_every) {
                destination.confirm(offset).await?;
            }
        }
        sleep(SETTLE).await;
        Ok(())
    }

    fn written(&self) -> Result<[f64; 3]> {
        let [source, relay, destination] =
            (self.0.each_ref()).map(|gateway| bytes_written(gateway.process().1));
        Ok([source?, relay?, destination?])
    }
}
