//! The `bsfg` binary.

mod advice;
mod commands;
mod console;
mod context;
mod output;
mod trace_text;

use std::io::{self, Write};
use std::process::ExitCode;

use bsfg_base::text::printable;
use bsfg_client::explain;

use self::commands::Cli;

fn main() -> ExitCode {
    bsfg_base::os::start();
    let cli = Cli::from_arguments();
    let outcome = tokio::runtime::Runtime::new()
        .map_err(Into::into)
        .and_then(|runtime| {
            let outcome = runtime.block_on(cli.run());
            // A thread that is still waiting on standard input must not hold up the exit.
            runtime.shutdown_background();
            outcome
        });
    outcome.unwrap_or_else(|error| {
        report(&error);
        ExitCode::FAILURE
    })
}

fn report(error: &anyhow::Error) {
    // `bsfg tail | head` is not worth a message.
    let only_cause = error.chain().count() == 1;
    let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
    if only_cause && kind == Some(io::ErrorKind::BrokenPipe) {
        return;
    }
    let text = explain(error);
    let lines: Vec<_> = text.lines().map(printable).collect();
    let _ = writeln!(io::stderr(), "error: {}", lines.join("\n  "));
}
