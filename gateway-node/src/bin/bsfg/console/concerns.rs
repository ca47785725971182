//! Everything that keeps the page from being green: the alerts, and what is wrong without one.

use std::cmp::Reverse;

use bsfg_base::connector::State;
use bsfg_base::names::AUDIT_STREAM;
use bsfg_base::text::{agreeing, counted};
use bsfg_base::{Alert, AlertCode};
use bsfg_proto::status::{LinkStatus, Status, ZoneStatus};
use serde::Serialize;

use crate::advice::{self, Command, Release, Shell};

/// A link whose oldest waiting fact is this old is behind, though it is up.
const LAG_SECONDS_MAX: f64 = 3.0;

#[derive(Serialize)]
pub struct Concern {
    #[serde(flatten)]
    alert: Alert,
    standing: Standing,
    /// Facts have stopped, or are lost.
    is_grave: bool,
    what_to_do: String,
    commands: Vec<Command>,
    acknowledgement: Option<Command>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum Standing {
    Alert,
    /// It has not lasted long enough to be an alert here.
    Early,
    /// It is another zone's alert, of which the reports give only the code.
    Reported,
    /// Its cause goes on.
    Acknowledged,
}

/// The gravest come first.
pub fn of(status: &Status, release: Release, shell: &Shell) -> Vec<Concern> {
    let raised = status.alerts.iter().map(|it| (it.clone(), Standing::Alert));
    let acknowledged = status.acknowledged.iter().cloned();
    let mut all: Vec<_> = raised
        .chain(acknowledged.map(|it| (it, Standing::Acknowledged)))
        .collect();
    let early = early(status).map(|it| (it, Standing::Early));
    let reported = status.zones.iter().flat_map(reported);
    for other in early.chain(reported.map(|it| (it, Standing::Reported))) {
        if !all.iter().any(|known| covers(known, &other)) {
            all.push(other);
        }
    }
    let concern = |(alert, standing): (Alert, Standing)| Concern {
        is_grave: is_grave(alert.code, standing),
        what_to_do: advice::what_to_do(&alert),
        commands: match standing {
            Standing::Reported => ask_there(&alert).into_iter().collect(),
            _ => advice::commands(&alert, status, release, shell),
        },
        acknowledgement: advice::acknowledgement(&alert, shell)
            .filter(|_| standing == Standing::Alert),
        alert,
        standing,
    };
    let mut all: Vec<_> = all.into_iter().map(concern).collect();
    let is_of_audit = |it: &Concern| it.alert.stream.as_deref() == Some(AUDIT_STREAM);
    all.sort_by_key(|it| (Reverse(it.is_grave), it.standing, is_of_audit(it)));
    all
}

fn is_grave(code: AlertCode, standing: Standing) -> bool {
    use AlertCode::*;
    match code {
        // It may only be catching up.
        NoProgress if standing == Standing::Early => false,
        Unreachable | Unproven | Gap | LostAtEdge | StateDamaged | ClonedZone | Stranded => true,
        _ => code.stops_facts(),
    }
}

/// Whether `known` says already what `other` would, and as gravely.
fn covers((known, known_as): &(Alert, Standing), (other, other_as): &(Alert, Standing)) -> bool {
    use AlertCode::*;
    let is_a_stop = |code| matches!(code, Stalled | Paused | NoProgress | FlowHeld | Unreachable);
    let are_stops = is_a_stop(known.code) && is_a_stop(other.code);
    // Connectors' alerts name no peer, and have ids of their own.
    let is_of_the_same = known.peer == other.peer && (other.peer.is_some() || known.id == other.id);
    let is_as_grave = is_grave(known.code, *known_as) >= is_grave(other.code, *other_as);
    let is_one_stop = are_stops && is_of_the_same && is_as_grave;
    match other_as {
        // A stop has two ends, but any other alert of a zone's is not the one here of that code.
        Standing::Reported => is_one_stop || known.id == other.id,
        _ => {
            is_one_stop
                || (known.code == other.code && is_of_the_same && is_as_grave)
                || known.message.contains(&other.message)
        }
    }
}

/// Each as the alert that it would become.
fn early(status: &Status) -> impl Iterator<Item = Alert> {
    let holds = status.holds.iter().filter_map(|hold| {
        let (count, peer, cause) = (hold.waiting, &hold.peer, hold.cause.as_ref()?);
        // An alert at one of the flow's ends names the other end, and not the peer.
        let mut alerts = status.alerts.iter().chain(&status.acknowledged);
        if alerts.any(|alert| alert.message.contains(cause)) {
            return None;
        }
        let message = format!(
            "{} for {peer:?} {} held here: {cause}",
            counted(count, &format!("{} fact", hold.stream)),
            agreeing(count, "is", "are")
        );
        Some(Alert::condition(
            AlertCode::FlowHeld,
            &hold.stream,
            Some(peer),
            message,
        ))
    });
    let connectors = status.connectors.iter().filter_map(|it| {
        let cause = it.last_error.as_deref().unwrap_or("it has given no cause");
        let message = format!("{} {:?} is {}: {cause}", it.direction, it.name, it.state);
        let code = AlertCode::ConnectorStopped;
        matches!(it.state, State::Waiting | State::Failed | State::Stopped).then(|| Alert {
            id: Alert::id_of(format!("{code} {} ", it.name).as_bytes()),
            ..Alert::condition(code, &it.stream, None, message)
        })
    });
    let zones = status
        .zones
        .iter()
        .filter_map(|zone| cut_off(zone, &status.zone));
    let links = status.links.iter().filter_map(unwell);
    holds.chain(links).chain(zones).chain(connectors)
}

fn unwell(link: &LinkStatus) -> Option<Alert> {
    let (peer, count) = (&link.peer, link.waiting);
    let is_behind = count > 0 && link.lag_seconds.is_none_or(|lag| lag >= LAG_SECONDS_MAX);
    let (code, message) = match &*link.state {
        "up" if !is_behind => return None,
        "up" => (
            AlertCode::NoProgress,
            format!(
                "{} {} for {peer:?}, which is connected and has yet to confirm {}",
                counted(count, "fact"),
                agreeing(count, "waits", "wait"),
                agreeing(count, "it", "them")
            ),
        ),
        "paused" => (
            AlertCode::Paused,
            format!("this zone has stopped taking facts from {peer:?}"),
        ),
        "stalled" => (
            AlertCode::Stalled,
            format!("{peer:?} is connected, and does not answer"),
        ),
        state => {
            let cause = link.last_error.as_deref().unwrap_or("it has not connected");
            let message = format!("the link with {peer:?} is {state}: {cause}");
            (AlertCode::Stalled, message)
        }
    };
    Some(Alert::condition(code, "", Some(peer), message))
}

fn cut_off(zone: &ZoneStatus, here: &str) -> Option<Alert> {
    // What stops here is one concern already, however many zones lie beyond it.
    let stop = zone.stops.iter().find(|stop| stop.at != here)?;
    let code = match stop.link_down {
        true => AlertCode::Unreachable,
        false => AlertCode::FlowHeld,
    };
    Some(Alert::condition(
        code,
        "",
        Some(&zone.zone),
        zone.trouble.clone()?,
    ))
}

fn reported(zone: &ZoneStatus) -> impl Iterator<Item = Alert> {
    let name = &zone.zone;
    let down = (zone.links.unwrap_or(0)).saturating_sub(zone.links_up.unwrap_or(0));
    let links = (down > 0).then(|| {
        let message = format!("{name:?} reports that {down} of its links are down");
        (AlertCode::Stalled, message)
    });
    let alerts = zone.alerts.iter();
    let alerts = alerts.map(move |&code| (code, format!("{name:?} reports the alert {code}")));
    links
        .into_iter()
        .chain(alerts)
        .map(move |(code, message)| Alert {
            id: Alert::id_of(format!("{code} in {name}").as_bytes()),
            ..Alert::condition(code, "", Some(name), message)
        })
}

fn ask_there(alert: &Alert) -> Option<Command> {
    let zone = format!("{:?}", alert.peer.as_ref()?);
    Shell::elsewhere("Read the whole alert", &zone, &[&["status"]])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The codes shown, and which are grave, where facts have waited for B and B reports `codes`.
    fn shown(alerts: &[Alert], codes: &[&str]) -> Vec<(String, bool)> {
        let status = serde_json::from_value(json!({
            "zone": "A", "version": "", "uptime_seconds": 0, "now_unix_ms": 0, "logs": [], "alerts": alerts,
            "artifacts": {"count": 0, "bytes": 0, "unlisted": 0, "damaged": 0, "quota_bytes": 0},
            "links": [{"peer": "B", "kind": "peer", "state": "up", "quarantined": 0, "waiting": 1, "lag_seconds": 9}],
            "zones": [{"zone": "B", "waiting": 0, "alerts": codes}],
        }));
        let all = of(&status.unwrap(), Release::Current, &Shell::local("/a"));
        all.iter()
            .map(|it| (it.alert.code.to_string(), it.is_grave))
            .collect()
    }

    #[test]
    fn a_slow_link_does_not_hide_that_its_peer_has_stopped() {
        assert_eq!(shown(&[], &["stalled"])[0], ("stalled".into(), true));
    }

    #[test]
    fn another_zones_alert_is_not_hidden_by_one_of_a_like_name() {
        let count =
            |all: Vec<(String, bool)>| all.iter().filter(|it| it.0 == "quarantined").count();
        assert_eq!(
            count(shown(&[], &["quarantined_by_peer", "quarantined"])),
            1
        );
        let here = Alert::condition(AlertCode::Quarantined, "", Some("B"), "here".into());
        assert_eq!(count(shown(&[here], &["quarantined"])), 2);
    }

    #[test]
    fn a_link_that_is_up_is_a_concern_once_its_facts_have_waited() {
        let code = |waiting: u64, lag_seconds: Option<f64>| {
            let link = json!({
                "peer": "B", "kind": "peer", "state": "up", "quarantined": 0,
                "waiting": waiting, "lag_seconds": lag_seconds,
            });
            unwell(&serde_json::from_value(link).unwrap()).map(|alert| alert.code)
        };
        assert_eq!(code(0, Some(0.0)), None);
        assert_eq!(code(4711, Some(0.2)), None);
        assert_eq!(code(1, Some(10.0)), Some(AlertCode::NoProgress));
        // The clock has been set back, so nothing says that they are fresh.
        assert_eq!(code(1, None), Some(AlertCode::NoProgress));
    }
}
