//! The `exec` kinds: any program as an input or an output. No shell reads its arguments.

mod lines;
mod pages;

use std::process::{ExitStatus, Stdio};

use anyhow::Context;
use bsfg_base::os::child;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStderr, Command};

pub use self::lines::Lines;
pub use self::pages::Pages;
use crate::runtime::{Trouble, say};

const COMPLAINT_BYTES_MAX: u64 = 512;

/// A running program, which is killed when this is dropped.
struct Program<'a> {
    name: &'a str,
    process: Child,
    stderr: BufReader<ChildStderr>,
    /// The last line of its standard error.
    complaint: String,
}

impl<'a> Program<'a> {
    fn start(
        words: &'a [String],
        prepare: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Result<Self, Trouble> {
        let mut command = Command::from(child::tied(words));
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped());
        let process = prepare(&mut command).kill_on_drop(true).spawn();
        let mut process = process.with_context(|| format!("cannot run {}", words[0]))?;
        Ok(Self {
            name: &words[0],
            stderr: BufReader::new(process.stderr.take().expect("it is piped")),
            process,
            complaint: String::new(),
        })
    }

    /// Passes on its standard error until it has ended.
    async fn end(&mut self) -> Result<ExitStatus, Trouble> {
        let relay = async {
            let mut line = Vec::new();
            while let Ok(1..) = (&mut self.stderr)
                .take(COMPLAINT_BYTES_MAX)
                .read_until(b'\n', &mut line)
                .await
            {
                self.complaint = String::from_utf8_lossy(line.trim_ascii()).into();
                say(&format!("{}: {}", self.name, self.complaint));
                line.clear();
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            status = relay => status,
            status = self.process.wait() => Ok(status.context("cannot wait for the command")?),
        }
    }

    fn failure(&self, status: ExitStatus) -> String {
        match &*self.complaint {
            "" => format!("{} failed ({status})", self.name),
            complaint => format!("{} failed ({status}): {complaint}", self.name),
        }
    }
}
