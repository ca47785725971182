//! The `opcua` input on an open62541 server, beside two subscribers that store nothing.

mod peers;

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bsfg_tests::equipment::{Equipment, Program};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use self::peers::Peer;
use crate::connector::Connector;
use crate::gateway::{DESTINATION, Gateway};
use crate::machine::{cpu_seconds, output, peak_memory};
use crate::server::{Server, reach};
use crate::setup::Bench;
use crate::table::{Row, Target, Unit, amount, medians};

const NODES: u64 = 5000;
const SECONDS: u64 = 30;
/// How many values each node takes at once, in a burst. The server queues up to 100.
const BURST: u64 = 40;
/// A value that comes later than this after the last change does not count towards the rate.
const GRACE: Duration = Duration::from_secs(2);
const PEERS: [&str; 2] = ["a plain asyncua subscriber", "Node-RED"];

/// The rate, the share of a core, the peak memory, and the rate in a burst.
type Round = [f64; 4];

pub async fn run(bench: &Bench) -> Result<()> {
    let (nodes, mut rounds) = (bench.scaled(NODES), [const { Vec::new() }; 3]);
    for _ in bench.rounds() {
        rounds[0].push(ours(bench, nodes).await?);
        rounds[1].push(theirs(bench, nodes, false).await?);
        rounds[2].push(theirs(bench, nodes, true).await?);
    }
    let [ours, peers @ ..] = rounds.map(|it| medians(&it));
    let work = format!("OPC UA, {} nodes that change each second", amount(nodes));
    let figures = [
        ("", Unit::FactsPerSecond),
        (", CPU with the gateway's", Unit::Percent),
        (", peak memory", Unit::Mib),
    ];
    for (index, (figure, unit)) in figures.into_iter().enumerate() {
        for (name, theirs) in PEERS.into_iter().zip(peers) {
            let row = Row::new(format!("{work}{figure}"), unit, ours[index]);
            row.beside(name, theirs[index]).print(Target::None);
        }
    }
    Row::new(format!("{work}, peak memory"), Unit::Mib, ours[2]).print(Target::AtMost(64.0));
    let burst = format!("OPC UA, a burst of {} values", amount(nodes * BURST));
    (Row::new(burst, Unit::FactsPerSecond, ours[3]).beside(PEERS[0], peers[0][3]))
        .print(Target::None);
    Ok(())
}

fn server(nodes: u64) -> Equipment {
    Equipment::start(Program::Open62541, &[("NODES", &nodes.to_string())])
}

async fn ours(bench: &Bench, nodes: u64) -> Result<Round> {
    let (mut server, gateway) = (server(nodes), Gateway::alone(bench).await?);
    let keys = format!(
        "kind = 'opcua'\nendpoint = '{}'\nsecurity = 'none'\nunder = 'Many'\nto = '{DESTINATION}'",
        server.address
    );
    let mut connector = Connector::input(&gateway, &keys)?;
    connector.stored(nodes).await?;
    let (pids, count) = ([connector.process().1, gateway.process().1], async || {
        gateway.count().await
    });
    let [rate, cpu] = steady(bench, &mut server, nodes, &pids, count).await?;
    let peak = connector.peak_memory()?;
    let burst = burst(&mut server, nodes, count).await?;

    let last = server.journal().len() as u64;
    let stored = output(&mut gateway.zone.command(&["tail", "--from", "1"]))?;
    let mut distinct = HashSet::new();
    for line in stored.lines() {
        let fact: Value = serde_json::from_str(line)?;
        let value = fact["object"]["value"].as_u64().filter(|&it| it <= last);
        ensure!(
            value.is_some() && distinct.insert((fact["subject"].to_string(), value)),
            "stored: {line}"
        );
    }
    ensure!(
        distinct.len() as u64 == nodes * (last + 1),
        "only {} were stored",
        distinct.len()
    );
    ensure!(
        !connector.log().contains("may be missing"),
        "{}",
        connector.log()
    );
    Ok([rate, cpu, peak, burst])
}

async fn theirs(bench: &Bench, nodes: u64, is_node_red: bool) -> Result<Round> {
    let mut server = server(nodes);
    let mut peer = match is_node_red {
        true => Peer::node_red(bench, server.address, nodes)?,
        false => Peer::asyncua(server.address, nodes),
    };
    let pid = peer.process.id();
    reach(nodes, async || peer.count()).await?;
    let [rate, cpu] = steady(bench, &mut server, nodes, &[pid], async || peer.count()).await?;
    let peak = peak_memory(pid)?;
    // Node-RED asks for queues of one.
    let burst = match is_node_red {
        true => 0.0,
        false => burst(&mut server, nodes, async || peer.count()).await?,
    };
    Ok([rate, cpu, peak, burst])
}

/// The values taken each second while all nodes change that often, and the percentage of a core.
async fn steady(
    bench: &Bench,
    server: &mut Equipment,
    nodes: u64,
    pids: &[u32],
    mut count: impl AsyncFnMut() -> Result<u64>,
) -> Result<[f64; 2]> {
    let cpu = || -> Result<f64> {
        pids.iter()
            .map(|&it| Ok(cpu_seconds(it)?.iter().sum::<f64>()))
            .sum()
    };
    let (before, cpu_before) = (count().await?, cpu()?);
    server.tell("run 1000");
    sleep(Duration::from_secs(bench.scaled(SECONDS)) - Duration::from_millis(500)).await;
    server.tell("run 0");
    let changes = server.journal().len() as u64;
    if let Ok(reached) = timeout(GRACE, reach(before + nodes * changes, &mut count)).await {
        reached?;
    }
    let (taken, spent) = ((count().await? - before) as f64, cpu()? - cpu_before);
    Ok([taken, spent * 100.0].map(|it| it / changes as f64))
}

/// The clock includes the server's own time to change the nodes.
async fn burst(
    server: &mut Equipment,
    nodes: u64,
    mut count: impl AsyncFnMut() -> Result<u64>,
) -> Result<f64> {
    let before = nodes * (server.journal().len() as u64 + 1);
    reach(before, &mut count).await?;
    let start = Instant::now();
    server.tell(&format!("count {BURST}"));
    reach(before + nodes * BURST, count).await?;
    Ok((nodes * BURST) as f64 / start.elapsed().as_secs_f64())
}
