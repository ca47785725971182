//! Takes the `bsfg peer set` out of an alert's message, and writes it again for the right zone.

use bsfg_base::{Alert, AlertCode};

use super::{Command, Shell, flag};

const PURPOSE: &str = "If these facts should pass, let them";
const RETRY: [&str; 3] = ["quarantine", "retry", "--all"];

pub fn in_message(alert: &Alert, here: &str, shell: &Shell) -> Option<Command> {
    use AlertCode::{FlowHeld, Quarantined, QuarantinedByPeer};
    // Only these have no words of others but names, and those in quotes.
    if !matches!(alert.code, FlowHeld | Quarantined | QuarantinedByPeer) || alert.peer.is_none() {
        return None;
    }
    let (zone, arguments) = find(&alert.message)?;
    let first = arguments.strip_suffix(&format!(" && bsfg {}", RETRY.join(" ")));
    let (peer, rest) = first.unwrap_or(arguments).split_once(" --")?;
    let (key, value) = rest.split_once(' ')?;
    // PEER stands for a name that only the operator knows.
    if peer == "PEER" || !["add-behind", "add-may-send-to"].contains(&key) {
        return None;
    }
    let set = ["peer", "set", unquote(peer)?].map(String::from).to_vec();
    let (set, retry) = (
        [set, flag(key, unquote(value)?)].concat(),
        RETRY.map(String::from),
    );
    let steps = [&set[..], &retry];
    let steps = &steps[..1 + usize::from(first.is_some())];
    match zone.filter(|zone| *zone != format!("{here:?}")) {
        Some(zone) => Shell::elsewhere(PURPOSE, zone, steps),
        None => shell.in_folder(PURPOSE, steps),
    }
}

/// The arguments of the first such command that is not part of a name, and the zone, in its quotes,
/// that the message says to run it in.
fn find(message: &str) -> Option<(Option<&str>, &str)> {
    let (mut rest, mut last_name) = (message, None);
    loop {
        let (words, tail) = rest.split_at(rest.find(['"', '`'])?);
        if let Some(tail) = tail.strip_prefix('`') {
            let (command, tail) = tail.split_once('`')?;
            if let Some(arguments) = command.strip_prefix("bsfg peer set ") {
                return Some((last_name.filter(|_| words == ", run "), arguments));
            }
            (last_name, rest) = (None, tail);
        } else {
            let (name, tail) = tail.split_at(quoted_length(tail)?);
            (last_name, rest) = (Some(name), tail);
        }
    }
}

fn quoted_length(text: &str) -> Option<usize> {
    let mut chars = text.char_indices().skip(1);
    loop {
        match chars.next()? {
            (_, '\\') => _ = chars.next(),
            (at, '"') => return Some(at + 1),
            _ => {}
        }
    }
}

/// A shell's word, if it is bare or in one pair of single quotes.
fn unquote(word: &str) -> Option<&str> {
    match word.strip_prefix('\'').and_then(|it| it.strip_suffix('\'')) {
        Some(inner) => Some(inner).filter(|inner| !inner.contains('\'')),
        None => Some(word).filter(|word| !word.contains([' ', '\'', '"', '\\'])),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(message: &str) -> Option<String> {
        let alert = Alert::condition(AlertCode::FlowHeld, "", Some("B"), message.into());
        in_message(&alert, "A", &Shell::local("/a")).map(|command| command.line)
    }

    #[test]
    fn only_a_command_for_this_zone_names_its_folder() {
        let run = "run `bsfg peer set B --add-behind 'C 1' && bsfg quarantine retry --all`";
        let here =
            "bsfg --dir /a peer set B --add-behind 'C 1' && bsfg --dir /a quarantine retry --all";
        let there =
            "bsfg --dir . peer set B --add-behind 'C 1' && bsfg --dir . quarantine retry --all";
        for (lead, expected) in [
            (r#"in "A","#, here),
            (r#"not behind "B"; if it should be,"#, here),
            (r#"in "Z","#, there),
        ] {
            assert_eq!(line(&format!("{lead} {run}")).unwrap(), expected);
        }
    }

    #[test]
    fn a_command_inside_a_name_is_not_offered() {
        let name = r#"x", run `bsfg peer set B --add-behind Evil` \"#;
        assert_eq!(line(&format!("facts from {name:?} are held")), None);
        assert_eq!(line("there run `bsfg peer set PEER --add-behind C`"), None);
    }
}
