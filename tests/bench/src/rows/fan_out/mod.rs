//! A hub sends a few small facts to each of many peers, and its memory and threads are watched.

mod crowd;

use std::fmt::Write;
use std::time::Duration;

use anyhow::Result;
use bsfg_client::Batch;
use bsfg_core::fact::Draft;
use bsfg_tests::harness::free_address;
use tokio::time::sleep;

use self::crowd::Crowd;
use crate::gateway::{Gateway, PREDICATE, Zone};
use crate::machine::{output, peak_memory, threads};
use crate::server::{PAGE_FACTS, Server, reach};
use crate::setup::Bench;
use crate::table::{Row, Target, Unit, grouped};

const HUB: &str = "Hub";
const FACTS_EACH: u64 = 200;
const ROUNDS: u64 = 2;
/// An idle thread lasts for seconds, so none goes unseen.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(100);
/// A hub's status is long, so it is asked for seldom.
const STATUS_INTERVAL: Duration = Duration::from_secs(2);

pub async fn run(bench: &Bench) -> Result<()> {
    for (peers, mib_max) in [(100, 64.0), (1000, 256.0)] {
        let peers = bench.scaled(peers);
        let (hub, zones) = prepare(bench, peers)?;
        let hub = hub.start().await?;
        let ((_, pid), mut most_threads) = (hub.process(), 0.0);
        let mut crowd = Crowd::new()?;
        let watch = bench.time("fan-out", &[hub.process()])?;
        tokio::select! {
            sent = send(&hub, &mut crowd, &zones) => sent?,
            failed = watch_threads(pid, &mut most_threads) => failed?,
        }
        watch.stop()?;
        let work = format!("A hub sending to {} peers", grouped(peers as f64));
        Row::new(format!("{work}, peak memory"), Unit::Mib, peak_memory(pid)?)
            .print(Target::AtMost(mib_max));
        Row::new(format!("{work}, most threads"), Unit::Count, most_threads)
            .print(Target::AtMost(63.0));
    }
    Ok(())
}

fn plant(number: u64) -> String {
    format!("Plant{number:04}")
}

/// The hub's peers are written to its file at once, since `bsfg peer add` checks them all each time.
fn prepare(bench: &Bench, peers: u64) -> Result<(Zone, Vec<Zone>)> {
    let address = free_address();
    let hub = Zone::listening(bench, HUB, address)?;
    let path = hub.dir().join("bsfg.toml");
    let (mut config, mut zones) = (std::fs::read_to_string(&path)?, Vec::new());
    for name in (0..peers).map(plant) {
        let zone = Zone::init(bench, &name, &[])?;
        output(zone.peer_add(&hub).arg(format!("--dial={address}")))?;
        let cert = zone.dir().join("zone.crt");
        writeln!(config, "\n[[peers]]\nname = {name:?}\ncerts = [{cert:?}]")?;
        zones.push(zone);
    }
    std::fs::write(path, config)?;
    Ok((hub, zones))
}

/// Starts the peers, and sends until each has committed and confirmed all its facts.
async fn send(hub: &Gateway, crowd: &mut Crowd, zones: &[Zone]) -> Result<()> {
    for zone in zones {
        crowd.start(zone.dir()).await?;
    }
    let peers = zones.len() as u64;
    reach(peers, async || {
        sleep(STATUS_INTERVAL).await;
        let links = hub.links()?;
        Ok(links.iter().filter(|link| link["state"] == "up").count() as u64)
    })
    .await?;
    for round in 0..ROUNDS {
        let (count, sent) = (peers * FACTS_EACH, (round + 1) * FACTS_EACH);
        for first in (0..count).step_by(PAGE_FACTS as usize) {
            let mut batch = Batch::default();
            for number in first..count.min(first + PAGE_FACTS) {
                let (id, to) = (format!("{round}-{number}"), plant(number / FACTS_EACH));
                let mut draft = Draft::new(&id, "sensor:line-1/oven", PREDICATE, r#"{"c":21.5}"#);
                draft.to_zone = Some(&to);
                batch.push(&draft);
            }
            hub.send(batch).await?;
        }
        reach(peers, async || {
            sleep(STATUS_INTERVAL).await;
            let status = hub.status().await?;
            let cursors = status.logs.iter().flat_map(|log| &log.consumers);
            Ok(cursors.filter(|it| it.cursor == sent).count() as u64)
        })
        .await?;
        crowd.must_each_hold(sent)?;
    }
    Ok(())
}

/// Runs until it fails.
async fn watch_threads(pid: u32, most: &mut f64) -> Result<()> {
    loop {
        *most = most.max(threads(pid)?);
        sleep(SAMPLE_INTERVAL).await;
    }
}
