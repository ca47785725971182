//! Giving bytes to another program, and knowing that it has taken them.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, ioctl_fionread};

use crate::backoff::Backoff;

/// Writes to a pipe, and waits until its reader has taken the last byte out.
pub fn hand_over(pipe: &mut (impl Write + AsFd), bytes: &[u8]) -> io::Result<()> {
    let left = || io::Error::other("the reader left before it had taken everything");
    match pipe.write_all(bytes) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Err(left()),
        written => written?,
    }
    // No event tells a writer that a pipe is empty.
    let mut pauses = Backoff::new(Duration::from_micros(100)..Duration::from_millis(50));
    let mut has_left = false;
    while ioctl_fionread(&*pipe)? > 0 {
        if has_left {
            return Err(left());
        }
        let pause = Timespec::try_from(pauses.next_pause()).expect("a short one");
        has_left = match poll(&mut [PollFd::new(&*pipe, PollFlags::empty())], Some(&pause)) {
            Err(Errno::INTR) => false,
            events => events? > 0,
        };
    }
    Ok(())
}

/// Runs a command, which must read all of `input` and exit with 0.
pub fn run(words: &[OsString], input: &[u8]) -> Result<()> {
    let program = words[0].display();
    let child = super::child::tied(words).stdin(Stdio::piped()).spawn();
    let mut child = child.with_context(|| format!("cannot run {program}"))?;
    let taken = hand_over(&mut child.stdin.take().expect("it is piped"), input);
    let status = child.wait()?;
    ensure!(status.success(), "{program} failed ({status})");
    taken.with_context(|| format!("{program} did not read its input"))
}
