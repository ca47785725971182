//! The `exec` output: a program is run for each page, which is its standard input.

use std::time::Duration;

use anyhow::Context;
use bsfg_base::os::child::Group;
use bsfg_base::os::pipe;
use bsfg_client::LineWriter;
use tokio::task::spawn_blocking;

use super::Program;
use crate::keys;
use crate::runtime::{Link, OrOutage, Sink, Stored, Target, Trouble, Verdicts, line, say, within};

/// `EX_DATAERR`: the input was bad.
const BAD_DATA: i32 = 65;

#[derive(clap::Args)]
pub struct Pages {
    #[arg(long, required = true)]
    command: Vec<String>,
    /// The most facts in a page
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u16).range(1..=5000))]
    batch: u16,
    #[arg(long, default_value = "1min", value_parser = keys::duration)]
    timeout: Duration,
}

impl Sink for Pages {
    fn offer_max(&self) -> usize {
        self.batch.into()
    }

    async fn connect<'a>(&'a self, link: &'a Link<'a>) -> Result<impl Target + 'a, Trouble> {
        if link.is_check() {
            say("note: a check does not run an output's command");
        }
        Ok((self, LineWriter::default()))
    }
}

impl Target for (&Pages, LineWriter) {
    async fn deliver(
        &mut self,
        facts: &[Stored<'_>],
        verdicts: &mut Verdicts,
    ) -> Result<(), Trouble> {
        let ((pages, lines), mut text) = (self, String::new());
        for fact in facts {
            line(lines, &mut text, fact)?;
            text.push('\n');
        }
        let (reader, writer) = pipe::new().context("cannot write to the command")?;
        let mut program = Program::start(&pages.command, |command| {
            Group::prepare(command.stdin(reader))
        })?;
        let group = Group::of(&program.process);
        let handing = spawn_blocking(move || pipe::hand_over(&writer, text.as_bytes()));
        within(pages.timeout, &pages.command[0], async {
            match program.end().await? {
                status if status.code() == Some(BAD_DATA) => {
                    Err(Trouble::Refused(program.failure(status)))
                }
                status if !status.success() => Err(Trouble::Outage(program.failure(status))),
                _ => (handing.await.expect("it does not panic"))
                    .or_outage("the command did not read its input"),
            }
        })
        .await?;
        group.release();
        verdicts.resize(facts.len(), Ok(()));
        Ok(())
    }
}
