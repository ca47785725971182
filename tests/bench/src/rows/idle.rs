//! A zone whose peers are all connected, have each delivered a fact, and have nothing more to say.

use std::time::Duration;

use anyhow::{Result, ensure};
use bsfg_tests::harness::free_address;
use tokio::time::sleep;

use crate::facts::{Facts, Tally};
use crate::gateway::{DESTINATION, Gateway, Zone};
use crate::machine::{bytes_written, cpu_seconds};
use crate::server::{Server, append_new, arrival, check};
use crate::setup::Bench;
use crate::table::{Row, Target, Unit};

/// For the last confirmations and the work that trails them.
const SETTLE: Duration = Duration::from_secs(5);

pub async fn run(bench: &Bench) -> Result<()> {
    let (facts, address) = (Facts::numbered(0..bench.scaled(100)), free_address());
    let hub = Zone::listening(bench, DESTINATION, address)?;
    let mut zones = Vec::new();
    for number in 0..facts.count() {
        let zone = Zone::init(bench, &format!("Plant{number}"), &[])?;
        zone.link(&hub, address)?;
        zones.push(zone);
    }
    let (hub, mut peers, mut sent) = (hub.start().await?, Vec::new(), Tally::default());
    for (zone, fact) in zones.into_iter().zip(facts.iter()) {
        let peer = zone.start().await?;
        append_new(&peer, &fact).await?;
        sent += fact.tally();
        peers.push(peer);
    }
    arrival(&hub, sent.count).await?;
    check(bench, &hub, sent).await?;
    sleep(SETTLE).await;
    all_up(&hub)?;

    let (_, pid) = hub.process();
    let watch = bench.time("idle", &[hub.process()])?;
    let (bytes_before, cpu_before) = (bytes_written(pid)?, cpu_seconds(pid)?);
    sleep(Duration::from_secs(bench.scaled(30))).await;
    let (bytes, cpu) = (bytes_written(pid)?, cpu_seconds(pid)?);
    let seconds = watch.stop()?;
    all_up(&hub)?;

    let idle = format!("Idle with {} peers for {seconds:.0} s", peers.len());
    let work = format!("{idle}, written to disk");
    Row::new(work, Unit::Bytes, bytes - bytes_before).print(Target::AtMost(0.0));
    let busy = cpu.iter().sum::<f64>() - cpu_before.iter().sum::<f64>();
    let work = format!("{idle}, share of a core");
    Row::new(work, Unit::Percent, 100.0 * busy / seconds).print(Target::AtMost(1.0));
    Ok(())
}

fn all_up(hub: &Gateway) -> Result<()> {
    for link in hub.links()? {
        ensure!(link["state"] == "up", "a link is not up: {link}");
    }
    Ok(())
}
