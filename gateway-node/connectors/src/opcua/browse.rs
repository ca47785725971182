//! `bsfg connector browse`: a server's tree, as lines of TOML.

use anyhow::{Result, anyhow};
use bsfg_base::text::{printable, printable_json};
use opcua_types::{AttributeId, DataValue};
use serde_json::json;

use super::Options;
use super::ledger::Ledger;
use super::selection::Place;
use super::server::Server;
use super::session::Session;
use super::tree::Branch;
use super::value::{self, Namespaces};
use crate::runtime::{Trouble, say};

const SHOWN_MAX: usize = 2000;
const VALUE_CHARACTERS_MAX: usize = 40;

/// What is under `place`, which is a path or a node's id.
pub async fn browse(name: &str, options: Options, place: &str) -> Result<String> {
    let place: Place = place.parse().map_err(|why: String| anyhow!(why))?;
    let mut session = Server::new(name, options.server)?
        .connect(None, false)
        .await?;
    let lines = lines(&mut session, &place).await;
    session.close().await;
    Ok(lines?)
}

async fn lines(session: &mut Session, place: &Place) -> Result<String, Trouble> {
    let namespaces = session.about().await?.namespaces;
    let root = place
        .find(session, &namespaces, &mut Ledger::default())
        .await?;
    let mut branches = session
        .walk(root.map_err(Trouble::Fault)?, SHOWN_MAX)
        .await?;
    if branches.len() > SHOWN_MAX {
        say(&format!(
            "these are the {SHOWN_MAX} nearest nodes; give a path to see what is under it"
        ));
        branches.truncate(SHOWN_MAX);
    }
    for complaint in branches.iter().filter_map(Branch::complaint) {
        say(&format!(
            "the server does not list {}",
            printable(&complaint)
        ));
    }
    let top = branches[0].path.len();
    branches.sort_by(|a, b| a.path.cmp(&b.path));
    let variables = branches.iter().filter(|it| it.is_variable);
    let ids: Vec<_> = variables.map(|it| it.id.clone()).collect();
    let mut values = session.read(&ids, AttributeId::Value).await?.into_iter();
    let mut text = String::from("nodes = [\n");
    for branch in branches.iter().filter(|it| !it.path.is_empty()) {
        let indent = "  ".repeat(branch.path.len() + 1 - top.max(1));
        text += &match branch.is_variable.then(|| values.next()).flatten() {
            Some(data) => format!(
                "{indent}{},  # {} = {}\n",
                quoted(&namespaces.spell(&branch.id)),
                printable(branch.path.last().expect("it is not the root")),
                printable(&described(&data, &namespaces)),
            ),
            None if place.is_path() => {
                format!("{indent}# under = {}\n", quoted(&pasteable(&branch.path)))
            }
            None => format!(
                "{indent}# under = {}\n",
                quoted(&namespaces.spell(&branch.id))
            ),
        };
    }
    Ok(text + "]")
}

/// Slashes keep a space at either end from being trimmed, and a name from passing for a node id.
fn pasteable(path: &[String]) -> String {
    let text = path.join("/");
    match text == text.trim() && text.parse().is_ok_and(|it: Place| it.is_path()) {
        true => text,
        false => format!("/{text}/"),
    }
}

/// TOML takes the escapes that JSON writes.
fn quoted(text: &str) -> String {
    printable_json(&json!(text).to_string()).into()
}

fn described(data: &DataValue, namespaces: &Namespaces) -> String {
    match (&data.value, data.status.filter(|it| it.is_bad())) {
        (Some(value), None) => {
            let mut json = namespaces.json(value).to_string();
            if let Some((end, _)) = json.char_indices().nth(VALUE_CHARACTERS_MAX) {
                json.replace_range(end.., "...");
            }
            format!("{json} ({})", value::type_name(value))
        }
        (_, status) => status.map_or("null".into(), value::status),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_that_would_be_misread_is_put_between_slashes() {
        for (name, shown) in [("Line 1", "Line 1"), ("Tank ", "/Tank /"), ("s=1", "/s=1/")] {
            assert_eq!(pasteable(&[name.into()]), shown);
        }
    }
}
