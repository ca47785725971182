//! Passes a probe along a flow's route, and brings back each zone's verdict.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bsfg_core::peer::REPORT_VERSION;
use bsfg_core::report::HOPS_MAX;
use bsfg_core::route::lies_in;
use bsfg_net::{Channel, Connection, Purpose};
use bsfg_proto::status::{Ping, PingHop};
use bsfg_zone::{Hop, Probe, Verdict, Zone};
use tokio::time::timeout;

use super::peers::Connections;

/// A zone waits this long for each hop that may lie ahead, so the one nearest a silence reports it.
const HOP_TIME_MAX: Duration = Duration::from_secs(2);

/// Asks the way for a fact that begins in this zone.
pub async fn ping(zone: &Zone, connections: &Connections, probe: Probe) -> Ping {
    let hops = follow(zone, connections, probe.clone(), None).await;
    let arrives = match hops.last().map(|hop| &hop.verdict) {
        Some(Verdict::TooOld) => None,
        Some(Verdict::Arrives | Verdict::Delivers(_)) => Some(true),
        _ => Some(false),
    };
    Ping {
        hops: hops
            .into_iter()
            .map(|hop| describe(hop, &probe.to))
            .collect(),
        to: probe.to.into(),
        stream: probe.stream.into(),
        arrives,
    }
}

/// Answers the one probe that `peer` sends on this channel.
pub async fn serve(
    zone: Arc<Zone>,
    connections: Connections,
    peer: String,
    mut channel: Channel,
) -> Result<()> {
    let probe = timeout(HOP_TIME_MAX * HOPS_MAX.into(), channel.rx.recv()).await??;
    let probe = postcard::from_bytes(&probe)?;
    let hops = follow(&zone, &connections, probe, Some(&peer)).await;
    channel.tx.send(postcard::to_stdvec(&hops)?.into()).await?;
    // The peer closes the channel once it has read the answer.
    let _ = timeout(HOP_TIME_MAX * HOPS_MAX.into(), channel.rx.recv()).await;
    Ok(())
}

async fn follow(
    zone: &Zone,
    connections: &Connections,
    mut probe: Probe,
    sender: Option<&str>,
) -> Vec<Hop> {
    let verdict = zone.judge(&probe, sender);
    let mut hops = vec![Hop {
        zone: zone.name(),
        verdict: verdict.clone(),
    }];
    let Verdict::Forwards(peer) = verdict else {
        return hops;
    };
    let (connection, patience) = (
        connections.get(&peer),
        HOP_TIME_MAX * (HOPS_MAX - probe.hops).into(),
    );
    probe.hops += 1;
    let verdict = match connection {
        Some(connection) if connection.version() < REPORT_VERSION => Verdict::TooOld,
        connection => match timeout(patience, ask(connection, &probe)).await {
            Ok(Ok(further)) => return [hops, further].concat(),
            _ => Verdict::Silent,
        },
    };
    hops.push(Hop {
        zone: peer,
        verdict,
    });
    hops
}

async fn ask(connection: Option<Connection>, probe: &Probe) -> Result<Vec<Hop>> {
    let connection = connection.context("not connected")?;
    let mut channel = connection.open(Purpose::Ping).await?;
    channel.tx.send(postcard::to_stdvec(probe)?.into()).await?;
    Ok(Hop::decode_all(&channel.rx.recv().await?)?)
}

fn describe(Hop { zone, verdict }: Hop, to: &str) -> PingHop {
    let (verdict, message) = match verdict {
        Verdict::Arrives => ("arrives", "would take it into its inbox".into()),
        Verdict::Delivers(device) => ("arrives", format!("would hand it to the device {device:?}")),
        Verdict::Forwards(peer) => ("forwards", format!("would pass it to {peer:?}")),
        Verdict::Stops(trouble) => ("stops", trouble.to_string()),
        Verdict::Silent => (
            "stops",
            "does not answer; check that it is running, and see `bsfg status` there".into(),
        ),
        Verdict::TooOld if lies_in(to, &zone) => (
            "unknown",
            "is connected, but too old to be asked, or to honour valid_for_ms: it delivers expired facts; upgrade it".into(),
        ),
        Verdict::TooOld => (
            "unknown",
            "is connected, but too old to be asked; upgrade it to see further, and whether the destination honours valid_for_ms".into(),
        ),
    };
    PingHop {
        zone,
        verdict: verdict.into(),
        message,
    }
}
