//! What to do about an alert: the manual's words, and commands that work as they are pasted.

mod mend;
mod shell;

use bsfg_base::names::DEFAULT_STREAM;
use bsfg_base::{Alert, AlertCode};
use bsfg_proto::status::Status;
use serde::Serialize;

pub use self::shell::{Shell, flag, operand};

/// Its tables have a row for each code, conditions first, and the last column says what to do.
const MANUAL: &str = include_str!("../../../../../docs/reference/alerts.md");

#[derive(Serialize)]
pub struct Command {
    pub purpose: String,
    pub line: String,
}

/// The gateway's, which need not be this program's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Release {
    /// 0.1.0, which has no reports, no ping, no filters and no list of unanswered facts.
    First,
    Current,
}

/// What the list of alerts says to do. A few codes have one row as a condition, and another as an
/// incident.
pub fn what_to_do(alert: &Alert) -> String {
    let (stream, peer) = (alert.stream.as_deref(), alert.peer.as_deref());
    let condition = Alert::condition(alert.code, stream.unwrap_or_default(), peer, String::new());
    let mut rows = rows_of(alert.code);
    let row = match condition.id == alert.id {
        true => rows.next(),
        false => rows.last(),
    };
    let otherwise = "Look the alert up in the manual of the release that raised it";
    without_links(row.unwrap_or(otherwise)) + "."
}

fn rows_of(code: AlertCode) -> impl Iterator<Item = &'static str> {
    let code = format!("`{code}`");
    MANUAL.lines().filter_map(move |line| {
        let mut cells = line.strip_prefix('|')?.strip_suffix('|')?.split('|');
        cells.next().filter(|codes| codes.contains(&code))?;
        cells.next_back().map(str::trim)
    })
}

fn without_links(markdown: &str) -> String {
    let link = markdown.split_once("](").and_then(|(before, after)| {
        let (before, words) = before.rsplit_once('[')?;
        Some([before, words, &without_links(after.split_once(')')?.1)].concat())
    });
    link.unwrap_or_else(|| markdown.into())
}

/// The command that mends the cause, if the alert knows one, and those that show more of it.
pub fn commands(alert: &Alert, status: &Status, release: Release, shell: &Shell) -> Vec<Command> {
    let mend = mend::in_message(alert, &status.zone, shell);
    mend.into_iter()
        .chain(look(alert, status, release, shell))
        .collect()
}

/// `bsfg alert ack`, which mends nothing, and so is offered apart from the others.
pub fn acknowledgement(alert: &Alert, shell: &Shell) -> Option<Command> {
    let purpose = "Take the alert off the list, which mends nothing";
    shell.command(purpose, &["alert", "ack", &alert.id])
}

fn look(alert: &Alert, status: &Status, release: Release, shell: &Shell) -> Option<Command> {
    use AlertCode::*;
    let stream = alert.stream.as_deref().filter(|&it| it != DEFAULT_STREAM);
    let stream = stream.map_or(Vec::new(), |stream| flag("stream", stream));
    let sends_to = |zone: &str| {
        let mut stops = status.zones.iter().flat_map(|it| &it.stops);
        stops.any(|stop| stop.from == status.zone && stop.to == zone)
    };
    let if_current = |purpose: &str, words: &[String]| match release {
        Release::Current => shell.command(purpose, words),
        Release::First => shell.command("See how each link and log is", &["status"]),
    };
    match (alert.code, &alert.peer) {
        // A ping follows only the flows that begin here.
        (FlowHeld, Some(zone)) if !sends_to(zone) => {
            match status.holds.iter().any(|hold| hold.peer == *zone) {
                true => shell.command("See what is held here, and why", &["hold", "list"]),
                false => shell.command("See what waits on the way", &["status", "--fleet"]),
            }
        }
        (Stalled | NoProgress | Unreachable | FlowHeld | Healing | NoRoute, Some(zone)) => {
            let words = [vec!["ping".into()], stream, operand(zone)].concat();
            if_current("See where a fact would stop, and why", &words)
        }
        (Quarantined | Unproven | ArtifactTooLarge, _) => {
            shell.command("See what is in quarantine", &["quarantine", "list"])
        }
        (Expired | QuarantinedByPeer, _) => {
            let words = [vec!["unanswered".into()], stream].concat();
            if_current("See which facts have had no answer", &words)
        }
        (ConnectorStopped | ConnectorSilent | UnreadFile | LostAtEdge, _)
            if alert.peer.is_none() =>
        {
            look_at_connector(alert, status, shell)
        }
        (ConsumerStalled | NearlyFull | StreamFull | DiskLow | Paused | StateDamaged, _) => {
            shell.command("See who has yet to confirm", &["consumer", "list"])
        }
        (ArtifactExpired | ArtifactUnlisted | ArtifactsNearlyFull | ArtifactsWaiting, _) => {
            shell.command("See what takes the quota", &["object", "list"])
        }
        (ConfigDiffers | ListenFailed | RerouteFailed | Stranded, _) => {
            shell.in_folder("Check bsfg.toml", &[&["config", "check"]])
        }
        (ArtifactDamaged | ArtifactsFailed | Gap | StorageFailed | TornTail, _) => {
            shell.in_folder("Check what this zone has stored", &[&["verify"]])
        }
        _ => {
            let words = ["tail", "--stream", "audit", "--since", "1h"].map(String::from);
            if_current("See what has happened here lately", &words)
        }
    }
}

fn look_at_connector(alert: &Alert, status: &Status, shell: &Shell) -> Option<Command> {
    let mut supervised = status.connectors.iter().filter(|it| it.supervised);
    let named = supervised.find(|it| {
        let opening = format!("{} {:?} ", it.direction, it.name);
        alert.message.starts_with(&opening)
    });
    match named {
        Some(connector) => {
            let words = [
                vec!["connector".into(), "check".into()],
                operand(&connector.name),
            ];
            shell.in_folder("Try it, without storing anything", &[&words.concat()])
        }
        None => shell.command("See how each connector is", &["connector", "list"]),
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use serde_json::json;

    use super::*;
    use crate::commands::Cli;

    /// Read from the enum's source, so that a new code cannot be left out.
    fn codes() -> Vec<AlertCode> {
        let source = include_str!("../../../../base/src/alert.rs");
        let variants = source.split_once("pub enum AlertCode {").unwrap().1;
        let variants = variants.split_once("Unknown,").unwrap().0.lines();
        let names = variants.filter_map(|line| line.trim().strip_suffix(','));
        let codes = names.filter(|name| !name.starts_with('/')).map(|name| {
            let parts = name.chars().flat_map(|c| {
                let joint = c.is_uppercase().then_some('_');
                joint.into_iter().chain(c.to_lowercase())
            });
            parts.skip(1).collect::<String>().parse().unwrap()
        });
        let codes: Vec<_> = codes.collect();
        assert!(codes.contains(&AlertCode::Stalled));
        codes
    }

    #[test]
    fn every_code_has_words_in_the_manual() {
        for code in codes() {
            let words: Vec<_> = rows_of(code).map(without_links).collect();
            assert!(!words.is_empty(), "alerts.md has no row for {code}");
            assert!(words.iter().all(|it| !it.is_empty() && !it.contains("](")));
        }
    }

    fn status() -> Status {
        let status = serde_json::from_value(json!({
            "zone": "A", "version": "", "uptime_seconds": 0, "now_unix_ms": 0, "links": [], "logs": [], "alerts": [],
            "artifacts": {"count": 0, "bytes": 0, "unlisted": 0, "damaged": 0, "quota_bytes": 0},
            "holds": [{"stream": "lab", "peer": "-B", "siding": "", "flows": [], "waiting": 1}],
        }));
        status.unwrap()
    }

    #[test]
    fn the_first_release_is_offered_no_command_that_it_refuses() {
        let (status, shell) = (status(), Shell::local("/a"));
        for code in codes() {
            let alert = Alert::condition(code, "lab", Some("C"), String::new());
            let line = look(&alert, &status, Release::First, &shell).unwrap().line;
            let refused = [" ping ", " unanswered", " --since "];
            assert!(!refused.iter().any(|word| line.contains(word)), "{line}");
        }
    }

    #[test]
    fn every_code_has_a_command_that_the_command_line_takes() {
        let (status, shell) = (status(), Shell::local("/a"));
        for code in codes() {
            for peer in [None, Some("-B"), Some("C")] {
                let alert = Alert::condition(code, "lab", peer, String::new());
                let line = look(&alert, &status, Release::Current, &shell)
                    .unwrap()
                    .line;
                assert!(Cli::try_parse_from(line.split(' ')).is_ok(), "{line}");
            }
        }
    }

    #[test]
    fn a_gap_further_along_is_not_treated_as_one_here() {
        let far = Alert::condition(AlertCode::Gap, "operational", Some("B"), String::new());
        assert_eq!(what_to_do(&far), "Deal with it there.");
        let id = Alert::id_of(b"an incident");
        assert!(what_to_do(&Alert { id, ..far }).contains("append the others again"));
    }
}
