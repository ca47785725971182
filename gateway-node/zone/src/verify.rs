//! Checks all that a zone has stored without writing, whether or not its gateway is running.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use bsfg_core::journal::{Recovered, Witness};
use bsfg_core::route::LogName;
use bsfg_core::table::{Damage, Rows};
use bsfg_core::zone::state::{Key, Kind};
use bsfg_core::zone::{holds, witness};
use bsfg_store::copy::{ATTEMPTS_MAX, examine};
use bsfg_store::peek::read_table;
use bsfg_store::verify::{self, Head, Report};
use bsfg_store::{Backend, CATALOG, LOGS, STATE, log_medium};

use crate::artifact;

#[derive(Default)]
pub struct Verdict {
    pub facts: u64,
    pub heads: Vec<Head>,
    /// A line on each, which names the medium.
    pub faults: Vec<String>,
}

/// Checks every journal against its witness and against `recorded`, and then every artifact.
pub fn verify(backend: &dyn Backend, recorded: &[Head], progress: &dyn Fn(u64)) -> Result<Verdict> {
    let (names, mut verdict) = (backend.names()?, Verdict::default());
    let mut logs = witnesses(backend);
    for name in names.iter().filter(|name| name.starts_with(LOGS)) {
        logs.entry(name.clone()).or_default();
    }
    for head in recorded
        .iter()
        .filter(|head| !logs.contains_key(&head.medium))
    {
        verdict
            .faults
            .push(format!("{}: there is no such log", head.medium));
    }
    let is_blank = |found: Recovered| found.view.segments().is_empty();
    if !logs.is_empty() && examine(&backend.medium(STATE)).is_ok_and(is_blank) {
        verdict
            .faults
            .push(format!("{STATE}: its files are gone or empty"));
    }
    let tables = [STATE, CATALOG].map(|name| (name.to_owned(), Witness::NONE));
    for (name, witness) in tables.into_iter().chain(logs) {
        let mut report = verify_journal(backend, (&name, witness), recorded, progress)
            .unwrap_or_else(|error| Report {
                faults: vec![format!("{error:#}")],
                ..Report::default()
            });
        if name.starts_with(LOGS) {
            verdict.facts += report.records;
            verdict.heads.extend(report.head);
        } else if let Ok(rows) = read_table(backend, &name) {
            report.faults.extend(table_fault(&rows).map(String::from));
        }
        verdict
            .faults
            .extend(report.faults.iter().map(|fault| format!("{name}: {fault}")));
    }
    match artifact::verify(backend, progress) {
        Ok(faults) => verdict.faults.extend(faults),
        Err(error) => verdict
            .faults
            .push(format!("artifacts cannot be checked: {error:#}")),
    }
    Ok(verdict)
}

fn table_fault(rows: &dyn Rows) -> Option<&'static str> {
    if Damage::of(rows) == Some(Damage::Lossy) {
        Some("its newest file is damaged, cut short or gone")
    } else {
        holds::is_frozen(rows)
            .then_some("it was damaged, and the alert state_damaged is not yet acknowledged")
    }
}

fn verify_journal(
    backend: &dyn Backend,
    (name, mut witness): (&str, Witness),
    recorded: &[Head],
    progress: &dyn Fn(u64),
) -> Result<Report> {
    let medium = backend.medium(name);
    for _ in 0..ATTEMPTS_MAX {
        let oldest = medium.segments()?.start;
        let report = verify::verify((name, &medium), witness, recorded, progress)?;
        if report.faults.is_empty() {
            return Ok(report);
        }
        // What has been trimmed since the witness was read looks like damage.
        let latest = witnesses(backend).remove(name).unwrap_or_default();
        if medium.segments()?.start == oldest && latest.front == witness.front {
            return Ok(report);
        }
        witness = latest;
    }
    bail!("it is trimmed faster than it can be read")
}

/// What the table remembers of each log, by medium.
fn witnesses(backend: &dyn Backend) -> BTreeMap<String, Witness> {
    // A table that cannot be read is a fault of its own.
    let (rows, mut logs) = (read_table(backend, STATE).unwrap_or_default(), Vec::new());
    for kind in [Kind::Reach, Kind::Front] {
        rows.scan(Key::all(kind).as_bytes(), &mut |key, _| {
            logs.extend(postcard::from_bytes::<(String, String)>(&key[1..]).ok());
        });
    }
    let witness_of = |(stream, peer): &(String, String)| {
        let log = LogName::from(Some(&**peer).filter(|peer| !peer.is_empty()));
        (log_medium(stream, log), witness::of(&rows, stream, log))
    };
    logs.iter().map(witness_of).collect()
}
