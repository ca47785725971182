//! Checks all that a zone has stored without writing, whether or not its gateway is running.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, bail};
use bsfg_core::journal::{Recovered, Witness};
use bsfg_core::route::LogName;
use bsfg_core::storage::{Geometry, Segments, Storage, StorageError};
use bsfg_core::table::{Damage, Mirror, Rows, Table};
use bsfg_core::zone::state::{Key, Kind};
use bsfg_core::zone::{holds, witness};

use super::table::{RowMap, media};
use crate::artifact;
use crate::store::copy::{ATTEMPTS_MAX, examine, explain};
use crate::store::scratch::RECORDS;
use crate::store::verify::{self, Head, Report};
use crate::store::{Backend, CATALOG, LOGS, Medium, STATE, log_medium, random};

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

/// The rows of a table that another process may be writing, with any damage noted in them.
pub fn read_table(backend: &dyn Backend, name: &str) -> Result<RowMap> {
    let [medium, copy] = media(backend, name);
    for _ in 0..ATTEMPTS_MAX {
        let (segments, mut rows) = (medium.segments()?, RowMap::default());
        let table = || Table::new(ReadOnly::new(&medium), random().into());
        let scratch = &mut RECORDS.take();
        (Mirror::new(ReadOnly::new(&copy), random().into()))
            .load(&mut table(), &mut rows, scratch)
            // A mirror that cannot be read is made again, and costs nothing.
            .or_else(|_| table().recover(&mut rows, scratch))
            .map_err(explain(&medium))?;
        // A segment that is erased under the reader looks like damage.
        if Damage::of(&rows).is_none() || medium.segments()? == segments {
            return Ok(rows);
        }
    }
    bail!("{name} is rewritten faster than it can be read")
}

/// Lets a table recover from a medium that it may not write.
struct ReadOnly(Arc<dyn Medium>, Box<dyn Segments + Send>);

impl ReadOnly {
    fn new(medium: &Arc<dyn Medium>) -> Self {
        Self(medium.clone(), medium.clone().reader())
    }
}

impl Segments for ReadOnly {
    fn geometry(&self) -> Geometry {
        self.1.geometry()
    }

    fn read(&mut self, segment: u64, at: u32, buffer: &mut [u8]) -> Result<(), StorageError> {
        self.1.read(segment, at, buffer)
    }

    fn extent(&mut self, segment: u64) -> Result<u32, StorageError> {
        self.1.extent(segment)
    }
}

impl Storage for ReadOnly {
    fn mount(&mut self) -> Result<Range<u64>, StorageError> {
        self.0.segments().map_err(|_| StorageError::Failed)
    }

    fn create(&mut self, _: u64) -> Result<(), StorageError> {
        Err(StorageError::Failed)
    }

    fn write(&mut self, _: u64, _: u32, _: &[u8]) -> Result<(), StorageError> {
        Err(StorageError::Failed)
    }

    fn sync(&mut self) -> Result<(), StorageError> {
        Err(StorageError::Failed)
    }

    fn erase(&mut self, _: u64) -> Result<(), StorageError> {
        Err(StorageError::Failed)
    }
}
