//! What is in the zone's quarantine, grouped by where it came from and why it is there.

use anyhow::Result;
use bsfg_proto::{QuarantineRequest, QuarantinedFact};
use itertools::Itertools;
use serde::Serialize;

use super::fact::Part;
use super::source::Source;
use crate::advice::{Command, Shell};

const GROUPS_MAX: usize = 50;
const GROUP_FACTS_MAX: usize = 20;

#[derive(Serialize)]
pub struct Quarantine {
    groups: Part<Group>,
    commands: Vec<Command>,
}

#[derive(Serialize)]
struct Group {
    #[serde(flatten)]
    cause: Cause,
    facts: Part<Entry>,
    command: Option<Command>,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
struct Cause {
    stream: String,
    peer: String,
    connector: String,
    reason: String,
    remedy: String,
}

#[derive(Serialize)]
struct Entry {
    id: String,
    message_id: String,
}

pub async fn list(source: &Source, shell: &Shell) -> Result<Quarantine> {
    let operator = source.client().await?.operator();
    let listed = operator
        .list_quarantine(QuarantineRequest::default())
        .await?;
    let facts = listed.into_owned().facts.into_iter();
    let groups = facts.map(split).into_group_map().into_iter();
    let groups = groups.sorted_by(|a, b| a.0.cmp(&b.0)).collect_vec();
    // No retry lets an unproven fact through.
    let may_retry = groups.iter().any(|(cause, _)| cause.reason != "unproven");
    let group = |(cause, facts): (Cause, Vec<Entry>)| {
        let show = ["quarantine", "show", &facts[0].id];
        Ok(Group {
            command: shell.command("Print the first of them", &show),
            facts: Part::of(facts, GROUP_FACTS_MAX, Ok)?,
            cause,
        })
    };
    let retry = "Once the cause is mended, append them";
    let commands = [
        shell.command("List them all", &["quarantine", "list"]),
        shell
            .command(retry, &["quarantine", "retry", "--all"])
            .filter(|_| may_retry),
    ];
    Ok(Quarantine {
        groups: Part::of(groups, GROUPS_MAX, group)?,
        commands: commands.into_iter().flatten().collect(),
    })
}

fn split(fact: QuarantinedFact) -> (Cause, Entry) {
    let cause = Cause {
        stream: fact.stream,
        peer: fact.peer,
        connector: fact.connector,
        reason: fact.reason,
        remedy: fact.remedy,
    };
    let (id, message_id) = (fact.id, fact.message_id);
    (cause, Entry { id, message_id })
}
