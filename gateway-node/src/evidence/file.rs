//! The records of an evidence file. `docs/reference/evidence-format.md` gives the bytes.

use std::io::{self, Read};

use anyhow::{Context, Result, bail, ensure};
use bsfg_core::evidence::{PROOF_BYTES_MAX, Proof, Salt};
use bsfg_core::fact::{Digest, FACT_BYTES_MAX, Fact};
use sha2::{Digest as _, Sha256};

pub const MAGIC: &[u8] = b"BSFG evidence 1\n";
pub const FACTS_MAX: u64 = 200_000;
/// Of its facts and proofs together. Artifacts take no memory, and have no limit.
pub const BYTES_MAX: u64 = 256 << 20;

const PROOF: u8 = b'P';
const FACT: u8 = b'F';
pub const ARTIFACT: u8 = b'A';
pub const END: u8 = b'E';
const CUT_SHORT: &str = "it is cut short";

pub enum Record<'a> {
    /// For the facts that follow it.
    Proof {
        statement: &'a [u8],
        signature: &'a [u8],
    },
    Fact {
        salt: &'a Salt,
        fact: &'a [u8],
    },
    Artifact {
        digest: Digest,
        size: u64,
    },
}

/// What goes before a record's body.
pub fn header(kind: u8, bytes: u64) -> [u8; 9] {
    let mut header = [kind; 9];
    header[1..].copy_from_slice(&bytes.to_be_bytes());
    header
}

fn put(out: &mut Vec<u8>, kind: u8, parts: &[&[u8]]) {
    out.extend(header(
        kind,
        parts.iter().map(|part| part.len() as u64).sum(),
    ));
    parts.iter().for_each(|part| out.extend_from_slice(part));
}

pub fn put_proof(out: &mut Vec<u8>, proof: &Proof<'_>) {
    let statement = proof.statement.bytes;
    put(
        out,
        PROOF,
        &[
            &(statement.len() as u16).to_be_bytes(),
            statement,
            proof.signature,
        ],
    );
}

pub fn put_fact(out: &mut Vec<u8>, salt: &Salt, fact: &Fact<'_>) {
    put(out, FACT, &[salt, fact.as_bytes()]);
}

pub struct Reader<R> {
    input: R,
    body: Vec<u8>,
    facts: u64,
    /// Of the records so far, but for the bodies of artifacts.
    bytes: u64,
}

impl<R: Read> Reader<R> {
    pub fn new(mut input: R) -> Result<Self> {
        let mut magic = Vec::new();
        (&mut input)
            .take(MAGIC.len() as u64)
            .read_to_end(&mut magic)?;
        ensure!(
            magic == MAGIC,
            "it does not begin as one; a file that was sent as text, or saved by an editor, must be copied again"
        );
        Ok(Self {
            input,
            body: Vec::new(),
            facts: 0,
            bytes: 0,
        })
    }

    /// Gives nothing at the file's end record.
    pub fn next_record(&mut self) -> Result<Option<Record<'_>>> {
        let mut header = [0; 9];
        self.input.read_exact(&mut header).map_err(explain)?;
        let [kind, length @ ..] = header;
        let length = u64::from_be_bytes(length);
        let length_max = match kind {
            PROOF => PROOF_BYTES_MAX as u64,
            FACT => (size_of::<Salt>() + FACT_BYTES_MAX) as u64,
            ARTIFACT => u64::MAX,
            END => 0,
            _ => bail!("it has a record of no known kind"),
        };
        ensure!(
            length <= length_max,
            "it has a record that is longer than any can be"
        );
        self.facts += u64::from(kind == FACT);
        self.bytes += header.len() as u64 + if kind == ARTIFACT { 0 } else { length };
        ensure!(
            self.facts <= FACTS_MAX && self.bytes <= BYTES_MAX,
            "it has more than {FACTS_MAX} facts, or {} MiB of facts and proofs",
            BYTES_MAX >> 20
        );
        if kind == ARTIFACT {
            let mut hasher = Sha256::new();
            let size = io::copy(&mut (&mut self.input).take(length), &mut hasher)?;
            ensure!(size == length, CUT_SHORT);
            let digest = Digest(hasher.finalize().into());
            return Ok(Some(Record::Artifact { digest, size }));
        } else if kind == END {
            ensure!(self.input.read(&mut [0])? == 0, "it goes on past its end");
            return Ok(None);
        }
        self.body.resize(length as usize, 0);
        self.input.read_exact(&mut self.body).map_err(explain)?;
        let record = match kind {
            FACT => (self.body.split_first_chunk()).map(|(salt, fact)| Record::Fact { salt, fact }),
            _ => (self.body.split_first_chunk())
                .and_then(|(length, rest)| {
                    rest.split_at_checked(u16::from_be_bytes(*length).into())
                })
                .map(|(statement, signature)| Record::Proof {
                    statement,
                    signature,
                }),
        };
        record
            .map(Some)
            .context("it has a record that is too short")
    }
}

fn explain(error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => anyhow::anyhow!(CUT_SHORT),
        _ => error.into(),
    }
}
