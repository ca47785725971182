//! Judges an evidence file by some certificates alone.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use anyhow::{Context, Result, ensure};
use bsfg_base::tls::identity::Fingerprint;
use bsfg_base::tls::signature::PublicKey;
use bsfg_core::evidence::{Closing, Hash, Salt, Statement, content_digest, is_hidden};
use bsfg_core::fact::{Digest, Fact, line};
use bsfg_core::route::lies_in;
use serde::Serialize;
use serde_json::value::RawValue;

use super::file::{Reader, Record};

const FAULTS_MAX: usize = 100;

/// What `bsfg evidence check --json` shows.
#[derive(Default, Serialize)]
pub struct Verdict {
    /// It has facts, and no fault.
    pub proven: bool,
    pub faults: Vec<String>,
    pub signers: Vec<Signer>,
    pub batches: Vec<Batch>,
    pub facts: Vec<CheckedFact>,
    pub artifacts: Vec<Artifact>,
}

#[derive(Serialize)]
pub struct Signer {
    pub zone: String,
    pub key: String,
    /// The name under which the certificate was given.
    pub certificate: String,
    pub facts: u64,
    pub first_signed_at_unix_ms: u64,
    pub last_signed_at_unix_ms: u64,
}

/// The proven facts that one zone has signed for one destination under one correlation id.
#[derive(Default, Serialize)]
pub struct Batch {
    pub correlation_id: String,
    pub signer: String,
    pub to_zone: String,
    pub facts: u64,
    pub closed: bool,
    /// It is closed, and has exactly the facts that it was closed with.
    pub complete: bool,
    pub closed_with: Option<u64>,
    pub closed_by: Option<String>,
    pub closed_at_unix_ms: Option<u64>,
}

#[derive(Serialize)]
pub struct CheckedFact {
    pub proven: bool,
    pub stream: String,
    /// As `bsfg fetch` prints it.
    pub fact: Box<RawValue>,
}

#[derive(Serialize)]
pub struct Artifact {
    pub digest: String,
    pub size: u64,
}

#[derive(Default)]
struct Gathered {
    digests: BTreeSet<Hash>,
    closings: Vec<(Closing, Option<String>, Option<u64>)>,
}

/// The proof that the next fact is to be listed in.
struct Current {
    statement: Vec<u8>,
    /// Its place among the signers, if its signature holds.
    signer: Option<usize>,
    has_facts: bool,
}

struct Checker<'a> {
    keys: &'a [(String, PublicKey)],
    verdict: Verdict,
    current: Option<Current>,
    /// By correlation id, signer and destination.
    batches: BTreeMap<[String; 3], Gathered>,
    /// Each that a fact lists, and whether the file has had it.
    artifacts: BTreeMap<Digest, bool>,
}

/// Each key comes with a name for its certificate. An error means that it is no evidence file.
pub fn check(input: impl Read, keys: &[(String, PublicKey)]) -> Result<Verdict> {
    let mut reader = Reader::new(input)?;
    let mut checker = Checker {
        keys,
        verdict: Verdict::default(),
        current: None,
        batches: BTreeMap::new(),
        artifacts: BTreeMap::new(),
    };
    while let Some(record) = reader.next_record()? {
        match record {
            Record::Proof {
                statement,
                signature,
            } => checker.take_proof(statement, signature)?,
            Record::Fact { salt, fact } => checker.take_fact(salt, fact)?,
            Record::Artifact { digest, size } => checker.take_artifact(digest, size)?,
        }
    }
    checker.finish()
}

impl Checker<'_> {
    fn fault(&mut self, what: String) {
        let faults = &mut self.verdict.faults;
        if faults.len() < FAULTS_MAX && !faults.contains(&what) {
            faults.push(what);
        }
    }

    fn end_proof(&mut self) -> Result<()> {
        let is_used = self.current.take().is_none_or(|proof| proof.has_facts);
        ensure!(is_used, "it has a proof with no fact");
        Ok(())
    }

    fn take_proof(&mut self, bytes: &[u8], signature: &[u8]) -> Result<()> {
        self.end_proof()?;
        let statement = Statement::parse(bytes).context("it has a proof that cannot be read")?;
        let signer = self.signer_of(&statement, signature);
        self.current = Some(Current {
            statement: bytes.into(),
            signer: signer.map_err(|what| self.fault(what)).ok(),
            has_facts: false,
        });
        Ok(())
    }

    fn signer_of(&mut self, statement: &Statement<'_>, signature: &[u8]) -> Result<usize, String> {
        let (header, named) = (statement.header, Fingerprint(statement.header.key));
        let (zone, at_unix_ms) = (header.signer, header.signed_at_unix_ms);
        let mut keys = self.keys.iter();
        let (certificate, key) = keys.find(|(_, key)| key.fingerprint == named).ok_or_else(|| {
            format!("some facts are signed as {zone:?} with the key {named}, which no certificate that was given has")
        })?;
        if !key.has_signed(statement.bytes, signature) {
            return Err(format!(
                "a proof in the name of {zone:?} has a signature that {certificate} did not make"
            ));
        } else if !lies_in(header.flow.0, zone) {
            return Err(format!(
                "{zone:?} has signed facts from {:?}, which is no part of it",
                header.flow.0
            ));
        }
        let signers = &mut self.verdict.signers;
        let known =
            (signers.iter()).position(|it| it.zone == zone && it.certificate == *certificate);
        if known.is_none() {
            if let Some(owner) = key.made_for().filter(|owner| owner != zone) {
                return Err(format!(
                    "some facts are signed as {zone:?}, but {certificate} was made for {owner:?}"
                ));
            }
            signers.push(Signer {
                zone: zone.into(),
                key: named.to_string(),
                certificate: certificate.clone(),
                facts: 0,
                first_signed_at_unix_ms: at_unix_ms,
                last_signed_at_unix_ms: at_unix_ms,
            });
        }
        let index = known.unwrap_or(signers.len() - 1);
        let signer = &mut signers[index];
        signer.first_signed_at_unix_ms = at_unix_ms.min(signer.first_signed_at_unix_ms);
        signer.last_signed_at_unix_ms = at_unix_ms.max(signer.last_signed_at_unix_ms);
        Ok(index)
    }

    fn take_fact(&mut self, salt: &Salt, bytes: &[u8]) -> Result<()> {
        let fact = Fact::decode(bytes).context("it has a fact that cannot be read")?;
        let current = self
            .current
            .as_mut()
            .context("it has a fact before any proof")?;
        current.has_facts = true;
        let statement = Statement::parse(&current.statement).expect("it has been parsed before");
        let (is_listed, header) = (statement.position(salt, &fact).is_some(), statement.header);
        let signer = current.signer.filter(|_| is_listed);
        if let (Some(_), Some(id)) = (signer, fact.correlation_id()) {
            let name = [id, header.signer, fact.to_zone()].map(String::from);
            let batch = self.batches.entry(name).or_default();
            if !is_hidden(&fact) {
                batch.digests.insert(content_digest(&fact));
            } else if let Some(closing) =
                Closing::of(&fact).filter(|_| fact.from_zone() == header.signer)
            {
                let by = fact.appended_by().map(String::from);
                batch
                    .closings
                    .push((closing, by, fact.produced_at_unix_ms()));
            }
        }
        if !is_hidden(&fact) {
            let mut text = String::new();
            line::write(&mut text, &fact, None, None)?;
            self.verdict.facts.push(CheckedFact {
                proven: signer.is_some(),
                stream: header.stream.into(),
                fact: RawValue::from_string(text)?,
            });
            signer.inspect(|&signer| self.verdict.signers[signer].facts += 1);
        }
        for digest in fact.artifacts() {
            self.artifacts.entry(digest).or_default();
        }
        if !is_listed {
            self.fault(format!(
                "the fact {:?} is not one that its proof lists, so it was changed or added",
                fact.message_id()
            ));
        }
        Ok(())
    }

    fn take_artifact(&mut self, digest: Digest, size: u64) -> Result<()> {
        match self
            .artifacts
            .get_mut(&digest)
            .map(|has| std::mem::replace(has, true))
        {
            Some(false) => self.verdict.artifacts.push(Artifact {
                digest: digest.to_string(),
                size,
            }),
            Some(true) => anyhow::bail!("it has an artifact twice"),
            None => self.fault(format!(
                "no fact lists the artifact {digest}, so it was changed or added"
            )),
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Verdict> {
        self.end_proof()?;
        for (digest, _) in std::mem::take(&mut self.artifacts)
            .into_iter()
            .filter(|(_, has)| !has)
        {
            self.fault(format!(
                "a fact lists the artifact {digest}, which is not in the file"
            ));
        }
        for ([correlation_id, signer, to_zone], gathered) in std::mem::take(&mut self.batches) {
            let found = Closing::over(&gathered.digests);
            // A batch that was closed again has the later closing's facts.
            let last = (gathered.closings.into_iter())
                .max_by_key(|(closing, ..)| (closing.facts, *closing == found));
            let mut batch = Batch {
                correlation_id,
                signer,
                to_zone,
                facts: found.facts,
                ..Batch::default()
            };
            if let Some((closing, by, at_unix_ms)) = last {
                (batch.closed, batch.complete) = (true, closing == found);
                (batch.closed_with, batch.closed_by, batch.closed_at_unix_ms) =
                    (Some(closing.facts), by, at_unix_ms);
                if !batch.complete {
                    self.fault(mismatch(&batch, closing.facts));
                }
            }
            self.verdict.batches.push(batch);
        }
        if self.verdict.facts.is_empty() {
            self.fault("the file has no facts".into());
        }
        self.verdict.proven = self.verdict.faults.is_empty();
        Ok(self.verdict)
    }
}

fn mismatch(batch: &Batch, closed_with: u64) -> String {
    let (id, facts) = (&batch.correlation_id, batch.facts);
    let here = match facts.cmp(&closed_with) {
        std::cmp::Ordering::Less => format!("only {facts} are proven here"),
        std::cmp::Ordering::Equal => "those that are proven here are others".into(),
        std::cmp::Ordering::Greater => {
            format!("{facts} are proven here, so some came after its closing")
        }
    };
    format!("the batch {id:?} was closed with {closed_with} facts, and {here}")
}
