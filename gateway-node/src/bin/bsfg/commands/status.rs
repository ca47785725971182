//! `bsfg status`: links, logs, consumers and alerts at a glance.

use std::io::{self, Write};
use std::process::ExitCode;

use bsfg_base::AlertCode;
use bsfg_base::text::{printable, printable_json};
use bsfg_proto::StatusRequest;
use bsfg_proto::status::{EvidenceRole, EvidenceStatus, LinkStatus, LogStatus, Status};
use bytesize::ByteSize;
use itertools::Itertools;

use crate::advice::what_to_do;
use crate::context::Context;
use crate::output::table;

#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Show the other zones: which can be reached, and what waits on the way
    #[arg(long)]
    fleet: bool,
    /// Exit 1 if there is an alert
    #[arg(long)]
    check: bool,
    /// Print nothing, and exit 1 unless the gateway answers and its storage works
    #[arg(long, conflicts_with_all = ["json", "fleet", "check"])]
    ready: bool,
}

pub async fn run(args: Args, context: &Context) -> anyhow::Result<ExitCode> {
    let operator = context.connect().await?.operator();
    let response = operator.status(StatusRequest::default()).await?;
    let json = response.view().status_json;
    let status: Status = serde_json::from_str(json)?;
    if args.ready {
        let mut alerts = status.alerts.iter();
        if let Some(failure) = alerts.find(|alert| alert.code == AlertCode::StorageFailed) {
            anyhow::bail!("{}", failure.message);
        }
    } else if args.json {
        writeln!(io::stdout(), "{}", printable_json(json))?;
    } else if args.fleet {
        print_fleet(&status)?;
    } else {
        print(&status)?;
    }
    let fails = args.check && !status.alerts.is_empty();
    Ok(ExitCode::from(u8::from(fails)))
}

fn print(status: &Status) -> io::Result<()> {
    let mut out = io::stdout();
    let alerts = match status.alerts.len() {
        0 => "no alerts".into(),
        1 => "1 alert".into(),
        count => format!("{count} alerts"),
    };
    let (zone, version) = (printable(&status.zone), printable(&status.version));
    writeln!(
        out,
        "{zone}: {alerts} (bsfg {version}, up {})",
        duration(status.uptime_seconds as f64)
    )?;
    let ago = |unix_ms: u64| duration(status.now_unix_ms.saturating_sub(unix_ms) as f64 / 1000.0);

    let alerts = status.alerts.iter().map(|alert| {
        [
            alert.id.clone(),
            alert.code.to_string(),
            ago(alert.since_unix_ms),
            alert.message.clone(),
        ]
    });
    section(["ALERT", "CODE", "FOR", "WHAT"], alerts)?;
    let advice = status.alerts.iter();
    let advice = advice.map(|alert| [alert.code.to_string(), what_to_do(alert)]);
    section(["CODE", "WHAT TO DO"], advice.unique())?;

    let links = status.links.iter().map(|link| {
        let progress = link
            .last_progress_unix_ms
            .map(|at| format!("{} ago", ago(at)));
        [
            link.peer.clone(),
            link.state.clone(),
            or_dash(link.transport.clone()),
            link.waiting.to_string(),
            link.lag_seconds.map_or("unknown".into(), duration),
            link.incoming
                .map_or("unknown".into(), |count| count.to_string()),
            or_dash(progress),
            or_dash(link.sent_bytes.map(|bytes| ByteSize(bytes).to_string())),
            or_dash(link.received_bytes.map(|bytes| ByteSize(bytes).to_string())),
            note(link),
        ]
    });
    section(
        [
            "LINK",
            "STATE",
            "TRANSPORT",
            "WAITING",
            "LAG",
            "INCOMING",
            "LAST PROGRESS",
            "SENT",
            "RECEIVED",
            "",
        ],
        links,
    )?;

    let devices = status.links.iter().filter_map(|link| {
        let device = link.device.as_ref()?;
        let rated = device.rated_cycles.map(|rated| format!(" of {rated}"));
        Some([
            link.peer.clone(),
            device.version.clone(),
            format!("{} ago", ago(device.started_unix_ms)),
            device.reset_cause.clone(),
            format!("{}{}", device.erase_cycles, rated.unwrap_or_default()),
            device.retired_sectors.to_string(),
        ])
    });
    section(
        ["DEVICE", "VERSION", "STARTED", "BY", "ERASES", "RETIRED"],
        devices,
    )?;

    if !status.connectors.is_empty() {
        writeln!(out)?;
        super::connector::print(status)?;
    }

    let evidence = status.evidence.iter().map(|it| {
        let (verb, counts) = match it.role {
            EvidenceRole::Signs => ("signs for", None),
            EvidenceRole::Trusts => ("trusts", Some(it)),
        };
        let count = |of: fn(&EvidenceStatus) -> u64| or_dash(counts.map(|it| of(it).to_string()));
        let tail = counts.map(|it| if it.tail_proven { "proven" } else { "unproven" });
        [
            format!("{verb} {}", it.zone),
            it.stream.clone(),
            it.proven.to_string(),
            count(|it| it.unproven),
            count(|it| it.missing),
            count(|it| it.waiting),
            or_dash(tail.map(String::from)),
        ]
    });
    section(
        [
            "EVIDENCE", "STREAM", "FACTS", "UNPROVEN", "MISSING", "WAITING", "TAIL",
        ],
        evidence,
    )?;

    let used = status
        .logs
        .iter()
        .filter(|log| log.head_offset > 0)
        .map(|log| {
            [
                name(log),
                (log.head_offset + 1 - log.first_offset).to_string(),
                format!("{} of {}", ByteSize(log.bytes), ByteSize(log.max_bytes)),
                format!("{:.0}%", log.fill_percent),
                or_dash(log.seconds_left.map(|seconds| duration(seconds as f64))),
                or_dash(log.duplicate_horizon_seconds.map(duration)),
            ]
        });
    section(
        [
            "LOG",
            "FACTS",
            "SIZE",
            "FILL",
            "FULL IN",
            "DUPLICATE HORIZON",
        ],
        used,
    )?;

    let usage = &status.artifacts;
    let artifacts = (usage.count + usage.bytes > 0).then(|| {
        let size = format!(
            "{} of {}",
            ByteSize(usage.bytes),
            ByteSize(usage.quota_bytes)
        );
        [
            usage.count.to_string(),
            size,
            usage.unlisted.to_string(),
            usage.damaged.to_string(),
        ]
    });
    section(
        ["ARTIFACTS", "SIZE", "UNLISTED", "DAMAGED"],
        artifacts.into_iter(),
    )?;

    let consumers = status.logs.iter().flat_map(|log| {
        log.consumers
            .iter()
            .filter(|consumer| !consumer.is_peer)
            .map(|consumer| {
                let lag = or_dash(consumer.lag_seconds.map(duration));
                [
                    consumer.name.clone(),
                    name(log),
                    consumer.cursor.to_string(),
                    consumer.unconfirmed.to_string(),
                    lag,
                ]
            })
    });
    section(
        ["CONSUMER", "LOG", "CURSOR", "UNCONFIRMED", "LAG"],
        consumers,
    )
}

/// The zones in trouble come first.
fn print_fleet(status: &Status) -> io::Result<()> {
    let zones = status.zones.iter();
    let zones = zones.sorted_by_key(|zone| (zone.trouble.is_none(), zone.alerts.is_empty()));
    let rows = zones.map(|zone| {
        let (reachable, heard) = match (zone.reachable, zone.last_heard_unix_ms) {
            (Some(true), _) => ("yes", Some("now".into())),
            (reachable, at) => (
                reachable.map_or("unknown", |_| "no"),
                at.map(|at| status.now_unix_ms.saturating_sub(at) as f64 / 1000.0)
                    .map(|seconds| format!("{} ago", duration(seconds))),
            ),
        };
        let alerts = match zone.alerts[..] {
            [] => zone.version.as_ref().map(|_| "none".into()),
            _ => Some(zone.alerts.iter().join(", ")),
        };
        [
            zone.zone.clone(),
            reachable.into(),
            or_dash(heard),
            zone.waiting.to_string(),
            or_dash(zone.version.clone()),
            or_dash(alerts),
            zone.trouble.clone().unwrap_or_default(),
        ]
    });
    let header = [
        "ZONE",
        "REACHABLE",
        "LAST HEARD",
        "WAITING",
        "VERSION",
        "ALERTS",
        "",
    ];
    table(header, rows)
}

/// A table, unless it has no rows.
fn section<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> io::Result<()> {
    let mut rows = rows.peekable();
    if rows.peek().is_none() {
        return Ok(());
    }
    writeln!(io::stdout())?;
    table(header, rows)
}

fn note(link: &LinkStatus) -> String {
    let error = link.last_error.clone().filter(|_| link.state == "down");
    let quarantined = (link.quarantined > 0).then(|| format!("{} in quarantine", link.quarantined));
    quarantined
        .into_iter()
        .chain(error)
        .collect::<Vec<_>>()
        .join("; ")
}

fn name(log: &LogStatus) -> String {
    match &log.outbox {
        None => format!("{} inbox", log.stream),
        Some(peer) => format!("{} to {peer}", log.stream),
    }
}

fn or_dash(text: Option<String>) -> String {
    text.unwrap_or("-".into())
}

/// In its two largest units.
pub fn duration(seconds: f64) -> String {
    match seconds as u64 {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h {}m", seconds / 3600, seconds / 60 % 60),
        seconds @ ..31_536_000 => format!("{}d {}h", seconds / 86_400, seconds / 3600 % 24),
        seconds => format!("{}y {}d", seconds / 31_536_000, seconds / 86_400 % 365),
    }
}
