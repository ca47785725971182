//! Checks a journal's records and chain from outside the gateway, whether or not that is running.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, Result};
use bsfg_core::Offset;
use bsfg_core::journal::{self, Chain, Finding, Reader, Witness};

use crate::Medium;
use crate::copy::{examine_with, explain};
use crate::scratch::RECORDS;

/// A journal's chain at one offset, to be recorded somewhere else and checked later.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Head {
    pub medium: String,
    pub offset: Offset,
    chain: Chain,
}

impl fmt::Display for Head {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}:{}:{}",
            self.medium,
            self.offset,
            hex::encode(self.chain.0)
        )
    }
}

impl FromStr for Head {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let [medium, offset, digest] =
                text.trim().split(':').collect::<Vec<_>>().try_into().ok()?;
            let chain = Chain(hex::FromHex::from_hex(digest).ok()?);
            Some(Self {
                medium: medium.into(),
                offset: Offset(offset.parse().ok()?),
                chain,
            })
        };
        parse().context("a head is LOG:OFFSET:DIGEST, as `bsfg verify` prints it")
    }
}

#[derive(Default)]
pub struct Report {
    pub records: u64,
    /// Absent where damage has broken the chain.
    pub head: Option<Head>,
    pub faults: Vec<String>,
}

/// Checks the journal in `medium` against its witness, and against those of `recorded` that name
/// it. What is trimmed meanwhile looks like damage.
pub fn verify(
    (name, medium): (&str, &Arc<dyn Medium>),
    witness: Witness,
    recorded: &[Head],
    progress: &dyn Fn(u64),
) -> Result<Report> {
    let view = examine_with(medium, witness)?.view;
    let mut unmatched: Vec<_> = recorded.iter().filter(|head| head.medium == name).collect();
    let (mut report, mut last) = (Report::default(), None);
    let (mut source, mut window) = (medium.clone().reader(), RECORDS.take());
    journal::verify(
        &mut Reader::new(&view, &mut *source, &mut window),
        |finding| {
            let payload = match finding {
                Finding::Chained(offset, chain, payload) => {
                    unmatched.retain(|head| (head.offset, head.chain) != (offset, chain));
                    last = Some((offset, chain));
                    payload
                }
                Finding::Unchained(_, payload) => Some(payload),
                Finding::Damaged(gap, segment) => {
                    return report.faults.push(format!(
                        "offsets {} to {} are damaged, in or just after {segment:012}.seg",
                        gap.first, gap.last
                    ));
                }
                Finding::Altered(offset) => {
                    return report.faults.push(format!(
                        "the chain breaks at offset {offset}: a record was altered or lost"
                    ));
                }
                Finding::StartDamaged(segment) => {
                    return report.faults.push(format!(
                        "{segment:012}.seg is gone, or its start is damaged"
                    ));
                }
            };
            report.records += u64::from(payload.is_some());
            progress(payload.map_or(0, |payload| payload.len() as u64));
        },
    )
    .map_err(explain(medium))?;

    let last = last.filter(|(offset, _)| *offset == view.head().offset);
    report.head = last.map(|(offset, chain)| Head {
        medium: name.into(),
        offset,
        chain,
    });
    report
        .faults
        .extend(unmatched.iter().map(|Head { offset, .. }| match *offset {
            offset if offset < view.base().offset => {
                format!("the recorded head at offset {offset} is trimmed, so it cannot be checked")
            }
            offset => format!("the recorded head at offset {offset} is not in this history"),
        }));
    Ok(report)
}
