//! The console, as a browser sees it.

mod access;
mod lists;
mod outages;
mod site;
mod traces;

use std::process::Command;

use bsfg_tests::harness::{Outcome, Process, Zone, run, wait_for};

use super::browser::Browser;

/// The running command, and the address that it printed.
fn serve(command: &mut Command) -> (Process, String) {
    let console = Process::spawn(command);
    let url = wait_for("the console's address", || {
        Some(console.stdout().split_once('\n')?.0.to_owned())
    });
    (console, url)
}

/// The zone's console, and a browser that has drawn it.
fn open(zone: &Zone) -> (Process, Browser) {
    let (console, url) = serve(&mut zone.command(&["console"]));
    let page = Browser::open(&url);
    page.wait_for_text("h1", &zone.name);
    (console, page)
}

#[track_caller]
fn wait_until_green(page: &Browser) {
    page.wait_for_text("body:not(.stale) .verdict.good", "No trouble");
}

/// Gives a shell, in no zone's folder, the command on the page that has `words`.
#[track_caller]
fn paste(page: &Browser, words: &str) -> Outcome {
    let line = page.wait_for_text(".command code", words);
    let mut shell = Command::new("/bin/sh");
    run(shell.env_clear().current_dir("/").args(["-c", &line]), "")
}
