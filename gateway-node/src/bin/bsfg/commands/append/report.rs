//! What `bsfg append` says: each fact's result, each refused line, and the totals.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use bsfg_base::text::{printable, printable_json};
use bsfg_client::{Appended, Error, Notice};
use bsfg_connectors::formats::Sink;
use bsfg_core::fact::{Draft, line};
use bsfg_proto::Refusal;
use bsfg_proto::facts::Encoder;
use indicatif::ProgressBar;
use serde::Serialize;

use super::additions::Additions;
use super::input::FileSink;
use super::queue::{Entries, Origin};
use super::repeats::Repeats;

pub struct Report {
    json: bool,
    progress: ProgressBar,
    appended: u64,
    duplicates: u64,
    refused: u64,
    /// Each file's name, if there are several, and which of them is being reported on.
    names: Vec<String>,
    file: usize,
    repeats: Repeats,
}

#[derive(Serialize)]
struct ResultLine<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<&'a str>,
    line: u64,
    message_id: Option<&'a str>,
    to_zone: Option<&'a str>,
    status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    offset: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

impl Report {
    pub fn new(json: bool, names: Vec<String>, progress: ProgressBar) -> Self {
        Self {
            json,
            progress,
            appended: 0,
            duplicates: 0,
            refused: 0,
            names,
            file: 0,
            repeats: Repeats::default(),
        }
    }

    pub fn observer(&self) -> impl Fn(Notice) + use<> {
        let progress = self.progress.clone();
        move |notice| progress.suspend(|| eprintln!("{}", printable(&notice.to_string())))
    }

    pub fn is_blank(&self) -> bool {
        self.appended + self.duplicates + self.refused == 0
    }

    /// `results` has one item for each entry that reached the batch, which is absent if it is not
    /// stored. The first such is where the input stops for this `error`, and its place is returned.
    pub fn batch(
        &mut self,
        entries: &Entries,
        results: &[Option<Result<Appended, Refusal>>],
        error: Option<&Error>,
    ) -> Result<Option<String>> {
        let (mut results, mut out, mut stop) = (results.iter(), String::new(), None);
        let stopper = error.and_then(|error| match error {
            Error::Refused { code, message } => Some(Refusal {
                code: code.clone(),
                message: message.clone(),
            }),
            _ => None,
        });
        for (origin, refusal) in entries.iter() {
            self.turn_to(origin.file);
            let sent = || {
                results
                    .next()
                    .expect("a result for each")
                    .as_ref()
                    .map(Result::as_ref)
            };
            let Some(result) = refusal.map_or_else(sent, |refusal| Some(Err(refusal))) else {
                if stop.is_none() {
                    stop = Some(self.place(origin));
                    if let Some(refusal) = &stopper {
                        self.refused += 1;
                        self.write_line(&mut out, origin, "refused", Err(refusal))?;
                    }
                }
                continue;
            };
            let status = match result {
                Ok(Appended {
                    duplicate: false, ..
                }) => {
                    self.repeats.accept();
                    self.appended += 1;
                    "appended"
                }
                Ok(_) => {
                    self.repeats.accept();
                    self.duplicates += 1;
                    "duplicate"
                }
                Err(refusal) => {
                    self.refuse(origin.line, refusal);
                    "refused"
                }
            };
            self.write_line(&mut out, origin, status, result)?;
        }
        self.show_due_repeats();
        io::stdout().write_all(printable_json(&out).as_bytes())?;
        Ok(stop)
    }

    fn write_line(
        &self,
        out: &mut String,
        origin: Origin<'_>,
        status: &'static str,
        result: Result<&Appended, &Refusal>,
    ) -> Result<()> {
        if self.json {
            let file = self.names.get(origin.file).map(String::as_str);
            *out += &serde_json::to_string(&ResultLine::new(file, origin, status, result))?;
            out.push('\n');
        }
        Ok(())
    }

    fn place(&self, origin: Origin<'_>) -> String {
        match self.names.get(origin.file) {
            Some(name) => format!("line {} of {name}", origin.line),
            None => format!("line {}", origin.line),
        }
    }

    fn turn_to(&mut self, file: usize) {
        if file != self.file {
            self.show_repeats();
            self.file = file;
        }
    }

    fn refuse(&mut self, line: u64, refusal: &Refusal) {
        self.refused += 1;
        if let Some(message) = self.repeats.refuse(line, refusal) {
            self.say(&message);
        }
    }

    pub fn show_repeats(&mut self) {
        for message in self.repeats.take() {
            self.say(&message);
        }
    }

    fn show_due_repeats(&mut self) {
        if self.repeats.is_due() {
            self.show_repeats();
        }
    }

    fn say(&self, text: &str) {
        let text = match self.names.get(self.file) {
            Some(name) => &format!("{name}: {text}"),
            None => text,
        };
        self.progress.suspend(|| eprintln!("{}", printable(text)));
    }

    pub fn finish(mut self, outcome: Result<()>, dry_run: bool) -> Result<ExitCode> {
        self.progress.finish_and_clear();
        self.show_repeats();
        let Self {
            appended,
            duplicates,
            refused,
            ..
        } = self;
        if dry_run && outcome.is_ok() {
            eprintln!("{appended} would be sent, {refused} refused; nothing was appended");
        } else if !dry_run && (outcome.is_ok() || appended + duplicates + refused > 0) {
            eprintln!("{appended} appended, {duplicates} duplicate, {refused} refused");
        }
        outcome?;
        Ok(if refused == 0 {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }
}

impl<'a> ResultLine<'a> {
    fn new(
        file: Option<&'a str>,
        origin: Origin<'a>,
        status: &'static str,
        result: Result<&Appended, &'a Refusal>,
    ) -> Self {
        let known = |name: &'a str| Some(name).filter(|name| !name.is_empty());
        Self {
            file,
            line: origin.line,
            message_id: known(origin.message_id),
            to_zone: known(origin.to_zone),
            status,
            offset: result.ok().map(|appended| appended.offset),
            code: result.err().map(|refusal| refusal.code.as_str()),
            error: result.err().map(Refusal::to_string),
        }
    }
}

/// Prints facts as lines that `bsfg append` reads, in place of sending them.
pub struct DryRun<'a> {
    report: &'a mut Report,
    additions: Additions,
    encoder: Encoder,
}

impl<'a> DryRun<'a> {
    pub fn new(report: &'a mut Report, additions: Additions) -> Self {
        Self {
            report,
            additions,
            encoder: Encoder::default(),
        }
    }
}

impl FileSink for DryRun<'_> {
    fn begin(&mut self, file: usize) {
        self.report.turn_to(file);
    }
}

impl Sink for DryRun<'_> {
    fn fact(&mut self, number: u64, draft: Draft<'_>) -> Result<()> {
        /// Stands in for the zone's name, which only the gateway knows, and is then left out.
        const HERE: &str = "\0";
        let mut copies = Vec::new();
        let applied = self.additions.apply(number, draft, |draft| {
            let fact = self
                .encoder
                .encode(&line::Defaults::new(HERE).apply(*draft));
            copies.push(
                fact.map(|fact| format!("{fact:?}").replacen(r#","from_zone":"\u0000""#, "", 1)),
            );
        });
        if let Err(refusal) = applied {
            return self.refuse(number, refusal);
        }
        for copy in copies {
            let text = match copy {
                Ok(text) => text,
                Err(error) => return self.refuse(number, error.into()),
            };
            writeln!(io::stdout(), "{}", printable_json(&text))?;
            self.report.appended += 1;
            self.report.repeats.accept();
        }
        self.report.show_due_repeats();
        Ok(())
    }

    fn refuse(&mut self, line: u64, refusal: Refusal) -> Result<()> {
        self.report.refuse(line, &refusal);
        self.report.show_due_repeats();
        Ok(())
    }
}
