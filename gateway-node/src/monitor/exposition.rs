//! The zone's status and counters, in Prometheus's text format.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bsfg_base::connector::State;
use bsfg_proto::status::{
    ArtifactStatus, ConnectorStatus, ConsumerStatus, EvidenceRole, EvidenceStatus, LinkStatus,
    LogStatus, Status, ZoneStatus,
};
use bsfg_zone::Zone;
use itertools::Itertools;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::Counters;
use super::health::health_problems;
use super::status::status;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// It may block.
pub fn render(zone: Arc<Zone>, counters: Arc<Counters>) -> String {
    text_of(Scrape::Active(zone, counters))
}

/// For a gateway that recovers, stands by or waits for its database.
pub fn render_inactive(zone: String, has_database: bool) -> String {
    text_of(Scrape::Inactive { zone, has_database })
}

fn text_of(scrape: Scrape) -> String {
    let (mut registry, mut text) = (Registry::default(), String::new());
    registry.register_collector(Box::new(scrape));
    text::encode_registry(&mut text, &registry).expect("a string has room");
    text
}

enum Scrape {
    Active(Arc<Zone>, Arc<Counters>),
    Inactive { zone: String, has_database: bool },
}

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Scrape")
    }
}

impl Collector for Scrape {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let out = &mut Metrics(encoder);
        let (zone, counters) = match self {
            Self::Active(zone, counters) => (zone, counters),
            Self::Inactive { zone, has_database } => {
                gateway(out, zone, false, *has_database)?;
                let failed = [("code", "storage_failed"), ("stream", ""), ("peer", "")];
                return alerts(out, (!has_database).then_some(failed).into_iter());
            }
        };
        let status = status(zone);
        let is_healthy = health_problems(zone).is_empty();
        gateway(out, &status.zone, true, is_healthy)?;
        let labels = status.alerts.iter().map(|alert| {
            [
                ("code", alert.code.into()),
                ("stream", or_empty(&alert.stream)),
                ("peer", or_empty(&alert.peer)),
            ]
        });
        alerts(out, labels)?;
        requests(out, counters)?;
        artifacts(out, &status.artifacts)?;
        links(out, &status)?;
        zones(out, &status)?;
        logs(out, &status)?;
        connectors(out, &status)?;
        evidence(out, &status)?;
        consumers(out, &status)
    }
}

fn gateway(out: &mut Metrics<'_>, zone: &str, is_active: bool, is_healthy: bool) -> fmt::Result {
    out.single(
        "bsfg_active",
        "1 while the gateway serves its zone, 0 while it recovers or stands by.",
        is_active.into(),
    )?;
    out.single(
        "bsfg_healthy",
        "1 while /healthz answers 200.",
        is_healthy.into(),
    )?;
    out.family(
        "bsfg_zone_info",
        "The zone's name and the gateway's version.",
        [(
            [("zone", zone), ("version", env!("CARGO_PKG_VERSION"))],
            1.0,
        )],
    )
}

fn alerts<'l>(
    out: &mut Metrics<'_>,
    labels: impl Iterator<Item = [(&'static str, &'l str); 3]>,
) -> fmt::Result {
    let counts = labels.sorted().dedup_with_count();
    out.family(
        "bsfg_alerts",
        "Alerts that have neither cleared nor been acknowledged.",
        counts.map(|(count, labels)| (labels, count as f64)),
    )
}

fn requests(out: &mut Metrics<'_>, counters: &Counters) -> fmt::Result {
    let count = |counter: &AtomicU64| counter.load(Relaxed) as f64;
    out.single(
        "bsfg_append_requests_total",
        "Calls to append, of one fact or of a batch.",
        count(&counters.append_requests),
    )?;
    let facts = [
        ("appended", &counters.appended_facts),
        ("duplicate", &counters.duplicate_facts),
    ];
    let facts = facts.map(|(status, counter)| ([("status", status)], count(counter)));
    out.family(
        "bsfg_append_facts_total",
        "Facts that were acknowledged to applications.",
        facts,
    )?;
    let refusals = counters.refusals.lock().clone();
    let refusals = refusals
        .iter()
        .map(|(code, &count)| ([("code", &**code)], count as f64));
    out.family(
        "bsfg_append_failures_total",
        "Refused facts. A call that is refused as a whole counts once.",
        refusals,
    )?;
    let help = "From an append's reaching the zone until it is durable or refused.";
    counters.append_seconds.encode(out.0.encode_descriptor(
        "bsfg_append_latency_seconds",
        help,
        None,
        MetricType::Histogram,
    )?)?;
    out.single(
        "bsfg_fetch_requests_total",
        "Applications' calls to fetch.",
        count(&counters.fetch_requests),
    )?;
    out.single(
        "bsfg_confirm_requests_total",
        "Applications' calls to confirm.",
        count(&counters.confirm_requests),
    )
}

fn artifacts(out: &mut Metrics<'_>, artifacts: &ArtifactStatus) -> fmt::Result {
    out.single(
        "bsfg_artifacts",
        "Artifacts that the zone holds.",
        artifacts.count as f64,
    )?;
    out.single(
        "bsfg_artifact_bytes",
        "Their size, with transfers that are under way.",
        artifacts.bytes as f64,
    )?;
    out.single(
        "bsfg_artifact_quota_bytes",
        "The most that they may take.",
        artifacts.quota_bytes as f64,
    )
}

fn links(out: &mut Metrics<'_>, status: &Status) -> fmt::Result {
    let mut gauge = |name, help, value: fn(&LinkStatus) -> Option<f64>| {
        let sample = |link| value(link).unwrap_or(f64::NAN);
        out.family(
            name,
            help,
            status
                .links
                .iter()
                .map(|link| ([("peer", &*link.peer)], sample(link))),
        )
    };
    gauge(
        "bsfg_link_up",
        "1 while the link is connected and is neither stalled nor paused.",
        |link| Some((link.state == "up").into()),
    )?;
    gauge(
        "bsfg_replication_lag_seconds",
        "Age of the oldest fact that waits for the peer. NaN if none waits and the link is not up.",
        |link| link.lag_seconds,
    )?;
    gauge(
        "bsfg_link_waiting_facts",
        "Facts here that the peer has not confirmed.",
        |link| Some(link.waiting as f64),
    )?;
    gauge(
        "bsfg_link_incoming_facts",
        "Facts at the peer that are not committed here. NaN unless it is answering.",
        |link| Some(link.incoming? as f64),
    )?;
    gauge(
        "bsfg_link_sent_bytes_total",
        "Bytes sent to the peer, inside UDP or TCP. NaN for a device.",
        |link| Some(link.sent_bytes? as f64),
    )?;
    gauge(
        "bsfg_link_received_bytes_total",
        "Bytes received from the peer, inside UDP or TCP. NaN for a device.",
        |link| Some(link.received_bytes? as f64),
    )?;
    gauge(
        "bsfg_link_quarantined_facts",
        "Facts of this link in this zone's quarantine.",
        |link| Some(link.quarantined as f64),
    )
}

fn zones(out: &mut Metrics<'_>, status: &Status) -> fmt::Result {
    let mut gauge = |name, help, value: fn(&ZoneStatus) -> Option<f64>| {
        let sample = |zone| value(zone).unwrap_or(f64::NAN);
        let zones = status.zones.iter();
        out.family(
            name,
            help,
            zones.map(|it| ([("zone", &*it.zone)], sample(it))),
        )
    };
    gauge(
        "bsfg_fleet_reachable",
        "1 while facts can reach that zone, 0 while they cannot. NaN if that is unknown.",
        |zone| Some(zone.reachable?.into()),
    )?;
    gauge(
        "bsfg_fleet_waiting_facts",
        "Facts between that zone and this one that are known to be held on the way.",
        |zone| Some(zone.waiting as f64),
    )?;
    gauge(
        "bsfg_fleet_alerts",
        "Kinds of alert in that zone. NaN unless this zone is in its alerts_to.",
        |zone| zone.version.as_ref().map(|_| zone.alerts.len() as f64),
    )
}

fn evidence(out: &mut Metrics<'_>, status: &Status) -> fmt::Result {
    let mut family = |name, help, value: fn(&EvidenceStatus) -> u64| {
        let trusted = (status.evidence.iter()).filter(|it| it.role == EvidenceRole::Trusts);
        let samples = trusted.map(|it| {
            (
                [("origin", &*it.zone), ("stream", &*it.stream)],
                value(it) as f64,
            )
        });
        out.family(name, help, samples)
    };
    family(
        "bsfg_evidence_unproven_facts",
        "Facts in a trusted origin's name that are quarantined for want of a proof.",
        |it| it.unproven,
    )?;
    family(
        "bsfg_evidence_missing_facts",
        "Facts that it has signed, and that have not come though later ones have.",
        |it| it.missing,
    )
}

fn connectors(out: &mut Metrics<'_>, status: &Status) -> fmt::Result {
    let mut family = |name, help, value: fn(&ConnectorStatus) -> f64| {
        let all = status.connectors.iter();
        let samples = all.map(|it| ([("connector", &*it.name), ("kind", &*it.kind)], value(it)));
        out.family(name, help, samples)
    };
    family(
        "bsfg_connector_up",
        "1 while the connector is running or standing by.",
        |it| matches!(it.state, State::Running | State::StandingBy).into(),
    )?;
    family(
        "bsfg_connector_facts_total",
        "Facts that it has carried.",
        |it| it.facts as f64,
    )?;
    family(
        "bsfg_connector_last_progress_timestamp_seconds",
        "When it last carried one. NaN if it has not since the gateway started.",
        |it| {
            it.last_progress_unix_ms
                .map_or(f64::NAN, |at| at as f64 / 1000.0)
        },
    )?;
    family(
        "bsfg_connector_quarantined_facts",
        "Its messages in quarantine.",
        |it| it.quarantined as f64,
    )
}

fn logs(out: &mut Metrics<'_>, status: &Status) -> fmt::Result {
    let mut gauge = |name, help, value: fn(&LogStatus) -> f64| {
        out.family(
            name,
            help,
            status.logs.iter().map(|log| {
                (
                    [("stream", &*log.stream), ("outbox", or_empty(&log.outbox))],
                    value(log),
                )
            }),
        )
    };
    gauge("bsfg_head_offset", "The log's newest offset.", |log| {
        log.head_offset as f64
    })?;
    gauge("bsfg_store_bytes", "The log's size.", |log| {
        log.bytes as f64
    })?;
    gauge(
        "bsfg_store_buffer_fill_percent",
        "The share of max_bytes that cannot make way for new facts.",
        |log| log.fill_percent,
    )?;
    gauge(
        "bsfg_duplicate_horizon_seconds",
        "Age of the oldest retained fact. NaN if there is none.",
        |log| log.duplicate_horizon_seconds.unwrap_or(f64::NAN),
    )
}

fn consumers(out: &mut Metrics<'_>, status: &Status) -> fmt::Result {
    let all = status
        .logs
        .iter()
        .flat_map(|log| log.consumers.iter().map(move |consumer| (log, consumer)));
    let mut gauge = |name, help, value: fn(&ConsumerStatus) -> u64| {
        let samples = all.clone().map(|(log, consumer)| {
            let name = if consumer.is_peer { "" } else { &consumer.name };
            (
                [
                    ("stream", &*log.stream),
                    ("outbox", or_empty(&log.outbox)),
                    ("consumer", name),
                ],
                value(consumer) as f64,
            )
        });
        out.family(name, help, samples)
    };
    gauge(
        "bsfg_frontier_offset",
        "The offset up to which a consumer, or with no name the outbox's peer, has confirmed.",
        |consumer| consumer.cursor,
    )?;
    gauge(
        "bsfg_unconfirmed_facts",
        "Retained facts after that offset.",
        |consumer| consumer.unconfirmed,
    )
}

fn or_empty(name: &Option<String>) -> &str {
    name.as_deref().unwrap_or_default()
}

/// The library speaks OpenMetrics, where a counter is described without its `_total`, and promtool
/// rejects that. So counters are given their full names, and their samples written as a gauge's.
struct Metrics<'a>(DescriptorEncoder<'a>);

impl Metrics<'_> {
    fn single(&mut self, name: &str, help: &str, value: f64) -> fmt::Result {
        self.0
            .encode_descriptor(name, help, None, kind(name))?
            .encode_gauge(&value)
    }

    fn family<'l, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = ([(&'static str, &'l str); N], f64)>,
    ) -> fmt::Result {
        let mut metric = self.0.encode_descriptor(name, help, None, kind(name))?;
        samples
            .into_iter()
            .try_for_each(|(labels, value)| metric.encode_family(&labels)?.encode_gauge(&value))
    }
}

fn kind(name: &str) -> MetricType {
    if name.ends_with("_total") {
        MetricType::Counter
    } else {
        MetricType::Gauge
    }
}
