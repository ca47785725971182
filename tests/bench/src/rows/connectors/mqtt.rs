//! The `mqtt` input beside `mosquitto_sub`, and the output beside a bare publisher.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use bsfg_tests::mosquitto::Broker;

use super::{filled, print};
use crate::connector::Connector;
use crate::facts::Facts;
use crate::gateway::{DESTINATION, Gateway, PREDICATE};
use crate::machine::output;
use crate::mqtt::{self, Session};
use crate::server::Server;
use crate::setup::Bench;
use crate::table::amount;

pub const INBOUND: Session = Session {
    client_id: "in",
    filter: "plant/#",
};
const OUTBOUND: Session = Session {
    client_id: "far",
    filter: "out/#",
};

pub async fn run(bench: &Bench) -> Result<()> {
    let facts = Facts::numbered(0..bench.scaled(200_000));
    let (mut inbound, mut outbound) = (Vec::new(), Vec::new());
    for _ in bench.rounds() {
        let (rate, peak) = input_rate(bench, &facts).await?;
        inbound.push([rate, subscriber_rate(bench, &facts)?, peak]);
        let (rate, peak) = output_rate(bench, &facts).await?;
        outbound.push([rate, publisher_rate(bench, &facts)?, peak]);
    }
    let count = amount(facts.count());
    let work = format!("MQTT input of {count} queued messages");
    print(&work, "`mosquitto_sub`, storing nothing", &inbound);
    let work = format!("MQTT output of {count} facts");
    print(&work, "a bare publisher, 1,000 in flight", &outbound);
    Ok(())
}

/// A new broker that has queued each fact's object for [`INBOUND`].
pub fn backlog(bench: &Bench, facts: &Facts) -> Result<Broker> {
    let broker = mqtt::broker("");
    INBOUND.open(&broker)?;
    mqtt::publish(bench, &broker, "plant/filler", facts)?;
    Ok(broker)
}

/// Those of an input that takes over [`INBOUND`], but for its mapping.
pub fn input_keys(broker: &Broker) -> String {
    let (url, Session { client_id, filter }) = (broker.url(), INBOUND);
    format!(
        "kind = 'mqtt'\nbroker = '{url}'\nclient_id = '{client_id}'\ntopic = '{filter}'\n\
        to = '{DESTINATION}'"
    )
}

/// With the connector's peak memory.
async fn input_rate(bench: &Bench, facts: &Facts) -> Result<(f64, f64)> {
    let (broker, gateway) = (backlog(bench, facts)?, Gateway::alone(bench).await?);
    let keys = format!(
        "{}\nfresh_id = true\nsubject = 'sensor:{{topic.2}}'\npredicate = '{PREDICATE}'",
        input_keys(&broker)
    );
    let mut watch = bench.time("MQTT input", &[gateway.process(), mqtt::process(&broker)])?;
    let mut connector = Connector::input(&gateway, &keys)?;
    watch.include(connector.process());
    connector.stored(facts.count()).await?;
    let seconds = watch.stop()?;
    let (sent, found) = (facts.count(), gateway.count().await?);
    ensure!(found == sent, "sent {sent}, found {found}");
    Ok((found as f64 / seconds, connector.peak_memory()?))
}

fn subscriber_rate(bench: &Bench, facts: &Facts) -> Result<f64> {
    let broker = backlog(bench, facts)?;
    let watch = bench.time("mosquitto_sub", &[mqtt::process(&broker)])?;
    output(INBOUND.drain(&broker, facts.count()).stdout(Stdio::null()))?;
    Ok(facts.count() as f64 / watch.stop()?)
}

/// With the connector's peak memory.
async fn output_rate(bench: &Bench, facts: &Facts) -> Result<(f64, f64)> {
    let (broker, gateway) = (mqtt::broker(""), filled(bench, facts).await?);
    OUTBOUND.open(&broker)?;
    let keys = format!(
        "kind = 'mqtt'\nbroker = '{}'\ntopic = 'out/{{predicate}}'\nobject_only = true",
        broker.url()
    );
    let mut watch = bench.time("MQTT output", &[gateway.process(), mqtt::process(&broker)])?;
    let mut connector = Connector::output(&gateway, &keys)?;
    watch.include(connector.process());
    connector.confirmed(facts.count()).await?;
    let seconds = watch.stop()?;
    must_have_queued(&broker, facts)?;
    Ok((facts.count() as f64 / seconds, connector.peak_memory()?))
}

fn publisher_rate(bench: &Bench, facts: &Facts) -> Result<f64> {
    let broker = mqtt::broker("");
    OUTBOUND.open(&broker)?;
    let seconds = mqtt::publish(bench, &broker, &format!("out/{PREDICATE}"), facts)?;
    must_have_queued(&broker, facts)?;
    Ok(facts.count() as f64 / seconds)
}

/// A last message of our own shows that the queue held no more than was sent.
fn must_have_queued(broker: &Broker, facts: &Facts) -> Result<()> {
    broker.publish("out/end", "end");
    let printed = output(&mut OUTBOUND.drain(broker, facts.count() + 1))?;
    let objects = printed.strip_suffix("end\n");
    mqtt::tally(objects.context("more messages than were sent")?).must_be(facts.object_tally())
}
