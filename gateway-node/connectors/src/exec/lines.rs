//! The `exec` input: a program's lines.

use std::cell::Cell;
use std::convert::Infallible;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Result, ensure};
use bsfg_base::Code;
use bsfg_client::Batch;
use bsfg_client::proto::Refusal;
use bsfg_core::fact::line;
use bytes::BytesMut;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::process::ChildStdout;
use tokio::time::{Instant, sleep, timeout};

use super::Program;
use crate::formats::LINE_BYTES_MAX;
use crate::keys;
use crate::mapping::{self, Mapping, Names, Payload};
use crate::runtime::{Link, OrOutage, Source, Trouble};

const READ_BYTES: usize = 256 << 10;
/// A program that has lasted so long has started, even if it has said nothing.
const START_TIME: Duration = Duration::from_secs(1);
const PROOF_TIME_MAX: Duration = Duration::from_mins(10);
const LAST_ID: &str = "BSFG_LAST_ID";

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, required = true)]
    command: Vec<String>,
    /// The pause before a program that has ended well is run again
    #[arg(long, default_value = "1s", value_parser = keys::duration)]
    interval: Duration,
    #[command(flatten)]
    mapping: mapping::Options,
}

pub struct Lines {
    command: Vec<String>,
    interval: Duration,
    to: String,
    /// Without one, each line is a whole fact.
    mapping: Option<Mapping>,
    /// How long a silent run must last, to show that the last one's trouble is over.
    proof_time: Cell<Duration>,
}

#[derive(Serialize, Deserialize)]
pub struct Line {
    #[serde(flatten)]
    bytes: Payload,
    /// It was too long, or the program failed in the middle of it.
    is_cut: bool,
}

impl Lines {
    pub fn new(
        Options {
            command,
            interval,
            mapping,
        }: Options,
    ) -> Result<Self> {
        let is_mapped = mapping.subject.is_some() || mapping.predicate.is_some();
        ensure!(
            is_mapped || (mapping.id.is_none() && mapping.time.is_none() && !mapping.fresh_id),
            "without --subject and --predicate each line is a whole fact, with its own id and time"
        );
        Ok(Self {
            command,
            interval,
            to: mapping.to.clone(),
            proof_time: Cell::default(),
            mapping: is_mapped
                .then(|| mapping.resolve(Names::Payload))
                .transpose()?,
        })
    }

    /// Adds the line's fact to `batch`, and gives its id.
    fn add(&self, Line { bytes, is_cut }: &Line, batch: &mut Batch) -> Result<String, Refusal> {
        if *is_cut {
            return Err(Refusal::new(
                Code::InvalidFact,
                "the line is too long, or its program failed before its end",
            ));
        }
        if let Some(mapping) = &self.mapping {
            let object = bytes.object()?;
            let mapped = mapping.map("", &object)?;
            batch.push(&mapping.draft(&mapped, &object));
            return Ok(mapped.id);
        }
        let mut scratch = vec![0; bytes.0.len()];
        let parsed = line::parse_draft(&bytes.0, &mut scratch)?;
        let mut draft = parsed.draft();
        draft.to_zone = draft.to_zone.filter(|to| !to.is_empty()).or(Some(&self.to));
        batch.push(&draft);
        Ok(draft.message_id.into())
    }

    async fn store(
        &self,
        link: &Link<'_>,
        lines: &[Line],
        last_id: &mut String,
    ) -> Result<(), Trouble> {
        let results = link.store(self, lines).await?;
        let stored = results.iter().rposition(Result::is_ok);
        if let Some(Ok(id)) = stored.map(|index| self.add(&lines[index], &mut Batch::default())) {
            link.set_mark("last", &id).await?;
            *last_id = id;
        }
        Ok(())
    }

    /// Stores whole lines until the program's output ends, and gives what is left over.
    async fn read(
        &self,
        link: &Link<'_>,
        mut out: ChildStdout,
        last_id: &mut String,
    ) -> Result<BytesMut, Trouble> {
        let (mut buffer, mut is_skipping, began) = (BytesMut::new(), false, Instant::now());
        loop {
            buffer.reserve(READ_BYTES);
            let (mut searched, mut lines) = (buffer.len(), Vec::new());
            let read = timeout(START_TIME, out.read_buf(&mut buffer)).await;
            if read
                .unwrap_or(Ok(1))
                .or_outage("cannot read from the command")?
                == 0
            {
                return Ok(if is_skipping { BytesMut::new() } else { buffer });
            }
            // One that hangs before each failure has not recovered by hanging again.
            if buffer.len() > searched || began.elapsed() > self.proof_time.get() {
                link.running();
            }
            while let Some(at) = buffer[searched..].iter().position(|&byte| byte == b'\n') {
                let whole = buffer.split_to(std::mem::take(&mut searched) + at + 1);
                if !std::mem::take(&mut is_skipping) {
                    lines.extend(Line::new(whole, false));
                }
            }
            if buffer.len() > LINE_BYTES_MAX {
                let start = buffer.split();
                if !std::mem::replace(&mut is_skipping, true) {
                    lines.extend(Line::new(start, true));
                }
            }
            self.store(link, &lines, last_id).await?;
        }
    }
}

impl Line {
    /// Nothing, if it is blank.
    fn new(mut bytes: BytesMut, is_cut: bool) -> Option<Self> {
        let end = bytes.iter().rposition(|byte| !b"\r\n".contains(byte))?;
        bytes.truncate(end + 1);
        (!line::is_blank(&bytes)).then(|| Self {
            bytes: Payload(bytes.freeze()),
            is_cut,
        })
    }
}

impl Source for Lines {
    type Message = Line;

    fn push(&self, line: &Line, batch: &mut Batch) -> Result<(), Refusal> {
        self.add(line, batch).map(drop)
    }

    async fn run(&self, link: &Link<'_>) -> Result<Infallible, Trouble> {
        let mut last_id: String = link.marks().await?.remove("last").unwrap_or_default();
        loop {
            let (given, began) = (last_id.replace('\0', ""), Instant::now());
            let mut program = Program::start(&self.command, |it| {
                it.stdout(Stdio::piped()).env(LAST_ID, given)
            })?;
            let out = program.process.stdout.take().expect("it is piped");
            let (rest, status) =
                tokio::try_join!(self.read(link, out, &mut last_id), program.end())?;
            self.store(
                link,
                Line::new(rest, !status.success()).as_slice(),
                &mut last_id,
            )
            .await?;
            self.proof_time.take();
            if !status.success() {
                self.proof_time
                    .set(PROOF_TIME_MAX.min(2 * began.elapsed() + START_TIME));
                return Err(Trouble::Outage(program.failure(status)));
            }
            link.running();
            sleep(self.interval).await;
        }
    }
}
