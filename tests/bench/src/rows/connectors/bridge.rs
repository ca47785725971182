//! From a plant's broker to the enterprise's through two zones, beside Mosquitto's own bridge.
//!
//! The plant's broker holds the backlog, and is frozen until all that follows it is ready.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bsfg_tests::harness::{Process, Signal};
use bsfg_tests::mosquitto::Broker;
use tokio::time::sleep;

use super::mqtt::{INBOUND, backlog, input_keys};
use crate::connector::Connector;
use crate::facts::Facts;
use crate::gateway::Zone;
use crate::mqtt::{self, Session};
use crate::server::{Server, retry};
use crate::setup::Bench;
use crate::table::{Row, Target, Unit, amount, medians};

const EXIT_POLL: Duration = Duration::from_millis(5);
const FAR_END: Session = Session {
    client_id: "far",
    ..INBOUND
};

pub async fn run(bench: &Bench) -> Result<()> {
    let facts = Facts::numbered(0..bench.scaled(100_000));
    let mut rounds = Vec::new();
    for _ in bench.rounds() {
        rounds.push([
            bsfg_rate(bench, &facts).await?,
            mosquitto_rate(bench, &facts).await?,
        ]);
    }
    let [ours, theirs] = medians(&rounds);
    let count = amount(facts.count());
    let work = format!("{count} MQTT messages from broker to broker, durable in two zones");
    Row::new(work, Unit::FactsPerSecond, ours)
        .beside("Mosquitto's bridge, in memory", theirs)
        .print(Target::None);
    Ok(())
}

async fn bsfg_rate(bench: &Bench, facts: &Facts) -> Result<f64> {
    let (mut plant, enterprise) = (backlog(bench, facts)?, mqtt::broker(""));
    let (source, receiver) = Zone::pair(bench)?;
    let (source, receiver) = (source.start().await?, receiver.start().await?);
    retry("the link", async || receiver.must_use_quic()).await?;

    plant.process.signal(Signal::STOP);
    let keys = format!("kind = 'mqtt'\nbroker = '{}'", enterprise.url());
    let output = Connector::output(&receiver, &format!("{keys}\nbridge = true"))?;
    let input = Connector::input(&source, &format!("{}\nbridge = true", input_keys(&plant)))?;
    let processes = [
        input.process(),
        source.process(),
        receiver.process(),
        output.process(),
    ];
    let rate = cross(bench, &mut plant, &enterprise, facts, &processes).await;
    let rate = rate.with_context(|| format!("the logs: {}{}", input.log(), output.log()))?;
    receiver.must_use_quic()?;
    let (sent, found) = (facts.count(), receiver.count().await?);
    ensure!(found == sent, "sent {sent}, found {found}");
    Ok(rate)
}

async fn mosquitto_rate(bench: &Bench, facts: &Facts) -> Result<f64> {
    let mut plant = backlog(bench, facts)?;
    plant.process.signal(Signal::STOP);
    let (address, Session { client_id, filter }) = (plant.address, INBOUND);
    let enterprise = mqtt::broker(&format!(
        "connection plant\naddress {address}\nremote_clientid {client_id}\n\
        cleansession false\nnotifications false\ntopic {filter} in 1"
    ));
    cross(bench, &mut plant, &enterprise, facts, &[]).await
}

/// Messages a second, from thawing the plant's broker until the far subscriber has them all.
async fn cross(
    bench: &Bench,
    plant: &mut Broker,
    enterprise: &Broker,
    facts: &Facts,
    processes: &[(&'static str, u32)],
) -> Result<f64> {
    FAR_END.open(enterprise)?;
    let mut subscriber = Process::spawn(&mut FAR_END.drain(enterprise, facts.count()));
    let brokers = [mqtt::process(plant), mqtt::process(enterprise)];
    let watch = bench.time("broker to broker", &[processes, &brokers].concat())?;
    plant.process.signal(Signal::CONT);
    // The subscriber has a time limit of its own.
    while subscriber.is_running() {
        sleep(EXIT_POLL).await;
    }
    let seconds = watch.stop()?;
    mqtt::tally(&subscriber.stdout()).must_be(facts.object_tally())?;
    Ok(facts.count() as f64 / seconds)
}
