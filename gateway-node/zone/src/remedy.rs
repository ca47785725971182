//! What to tell an operator of a fact that was quarantined for its origin or its destination.

use bsfg_base::names::check_zone_name;
use bsfg_base::text::printable;
use bsfg_core::Refusal;
use bsfg_core::fact::Fact;
use bsfg_core::route::{Routes, lies_in};
use bsfg_core::zone::quarantine::Reason;

use crate::Neighbour;

pub(crate) const RETRY: &str = "bsfg quarantine retry --all";

pub(crate) fn is_about_routes(reason: Reason) -> bool {
    matches!(
        reason,
        Reason::ForeignOrigin | Reason::NoRoute | Reason::RoutingLoop
    )
}

/// For the zone that holds `fact`, which `sender` delivered. It goes by today's routes.
pub(crate) fn at_receiver(
    routes: &Routes<'_, Neighbour>,
    fact: &Fact<'_>,
    sender: &str,
) -> Option<String> {
    let (from, to) = (fact.from_zone(), fact.to_zone());
    let sender = routes.peers.iter().find(|peer| peer.name == sender)?;
    Some(match routes.route(fact, Some(&sender.name)) {
        Ok(_) => format!("facts from {from:?} to {to:?} have a route now; run `{RETRY}`"),
        Err(Refusal::ForeignOrigin) => unknown_origin(routes, from, sender),
        Err(Refusal::NoRoute) => unknown_destination(routes, to, sender),
        Err(Refusal::RoutingLoop) => format!(
            "the route to {to:?} leads back to {:?}, which sent facts for it; correct `behind` in one of the two zones",
            sender.name
        ),
        Err(_) => return None,
    })
}

fn unknown_origin(routes: &Routes<'_, Neighbour>, origin: &str, sender: &Neighbour) -> String {
    let peer = &sender.name;
    let cause = format!("the origin {origin:?} is not behind {peer:?}");
    // No command is offered that would let one neighbour speak for what is another's.
    if let Some(side) = routes.side_of(origin) {
        let side = &side.name;
        format!("{cause}, but on the side of {side:?}; find out why {peer:?} sends in its name")
    } else if sender.is_device || lies_in(origin, routes.zone) {
        format!("{cause}; find out why {peer:?} sends in its name")
    } else {
        format!(
            "{cause}; if it should be, {}",
            add_behind(peer, origin, Some(RETRY))
        )
    }
}

fn unknown_destination(routes: &Routes<'_, Neighbour>, to: &str, sender: &Neighbour) -> String {
    let cause = format!("no peer leads to {to:?}");
    if lies_in(to, routes.zone) {
        return format!(
            "{cause}; if it is a device, add it with `bsfg device add`, and run `{RETRY}`"
        );
    }
    let as_peer = format!("add it with `bsfg peer add`, and run `{RETRY}`");
    let onward = (routes.peers.iter()).filter(|peer| !peer.is_device && peer.name != sender.name);
    match onward.collect::<Vec<_>>()[..] {
        [] => format!("{cause}; if it is a neighbour, {as_peer}"),
        [only] => format!(
            "{cause}; if it is behind {:?}, {}; if it is a neighbour, {as_peer}",
            only.name,
            add_behind(&only.name, to, Some(RETRY))
        ),
        _ => format!(
            "{cause}; if it is behind a peer, name that one for PEER and {}; if it is a neighbour, {as_peer}",
            add_behind("PEER", to, Some(RETRY))
        ),
    }
}

/// For the zone that sent `fact` to `peer`. It knows the peer's reason, but not its routes.
pub(crate) fn at_source(
    routes: &Routes<'_, Neighbour>,
    fact: &Fact<'_>,
    peer: &str,
    reason: Reason,
) -> Option<String> {
    let (here, from, to) = (routes.zone, fact.from_zone(), fact.to_zone());
    (routes.peers.iter()).find(|other| other.name == peer && !other.is_device)?;
    Some(match reason {
        Reason::ForeignOrigin if lies_in(from, here) => format!(
            "{peer:?} expects the origin {from:?} from another side; correct `behind` there, and run `{RETRY}`"
        ),
        Reason::ForeignOrigin => format!(
            "{peer:?} does not know that {from:?} is behind {here:?}; in {peer:?}, {}",
            add_behind(here, from, Some(RETRY))
        ),
        Reason::NoRoute => format!(
            "{peer:?} has no route to {to:?}; `bsfg quarantine list` in {peer:?} says how to add one"
        ),
        Reason::RoutingLoop => format!(
            "the route from {peer:?} to {to:?} leads back here; correct `behind` in one of the two zones"
        ),
        _ => return None,
    })
}

/// The command that puts `zone` behind `peer`, and `then` another.
pub(crate) fn add_behind(peer: &str, zone: &str, then: Option<&str>) -> String {
    add_to_list("behind", peer, zone, then)
}

/// The command that adds `zone` to the list that `peer` has under `key`, and `then` another.
pub(crate) fn add_to_list(key: &str, peer: &str, zone: &str, then: Option<&str>) -> String {
    let then = then.map_or(String::new(), |then| format!(" && {then}"));
    let (Some(peer_word), Some(zone_word)) = (word(peer), word(zone)) else {
        return format!("correct `{key}` in bsfg.toml, and run `bsfg reload{then}`");
    };
    // A name that starts with a dash must not be taken for a flag.
    let joint = if zone.starts_with('-') { '=' } else { ' ' };
    let flag = format!("--add-{}{joint}{zone_word}", key.replace('_', "-"));
    if peer.starts_with('-') {
        format!("run `bsfg peer set {flag} -- {peer_word}{then}`")
    } else {
        format!("run `bsfg peer set {peer_word} {flag}{then}`")
    }
}

/// A `bsfg` command in backticks, with `zone` between the words `before` and `after` it.
pub(crate) fn command(before: &str, zone: &str, after: &str) -> String {
    let zone = word(zone).filter(|_| !zone.starts_with('-'));
    format!(
        "`bsfg {before} {}{after}`",
        zone.as_deref().unwrap_or("ZONE")
    )
}

/// A zone's name as one word for a shell, unless the command would be refused, or be shown
/// otherwise than it runs. Whoever sent the fact chose the name.
fn word(zone: &str) -> Option<String> {
    let is_plain =
        check_zone_name(zone).is_ok() && printable(zone) == zone && !zone.contains(['*', '`']);
    let quoted = shlex::try_quote(zone).ok().filter(|_| is_plain);
    quoted.map(String::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_command_is_made_of_a_name_that_would_hide_a_part_of_it() {
        for zone in ["a` && reboot `", "a\nreboot", "a\u{202e}b", "Plant*"] {
            let advice = add_behind("IDMZ", zone, Some(RETRY));
            assert!(advice.starts_with("correct `behind`"), "{advice}");
        }
    }
}
