//! What is in a pipe, and the standard streams without their buffers.

use std::fs::File;
use std::io::{self, PipeWriter};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, ioctl_fionread};

use crate::backoff::Backoff;

pub fn stdin() -> io::Result<File> {
    Ok(io::stdin().as_fd().try_clone_to_owned()?.into())
}

pub fn stdout() -> io::Result<File> {
    Ok(io::stdout().as_fd().try_clone_to_owned()?.into())
}

pub fn into_file(pipe: PipeWriter) -> File {
    OwnedFd::from(pipe).into()
}

/// Whether bytes, or the end, come in that time.
pub fn is_readable_within(pipe: &File, time: Duration) -> io::Result<bool> {
    let time = Timespec::try_from(time).expect("a short wait");
    Ok(poll(&mut [PollFd::new(pipe, PollFlags::IN)], Some(&time))? > 0)
}

/// Gives `BrokenPipe` if the reader leaves first.
pub fn wait_until_empty(pipe: &File) -> io::Result<()> {
    // No event tells a writer that a pipe is empty.
    let mut pauses = Backoff::new(Duration::from_micros(100)..Duration::from_millis(50));
    let mut has_left = false;
    while ioctl_fionread(pipe)? > 0 {
        if has_left {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        let pause = Timespec::try_from(pauses.next_pause()).expect("a short one");
        has_left = match poll(&mut [PollFd::new(pipe, PollFlags::empty())], Some(&pause)) {
            Err(Errno::INTR) => false,
            events => events? > 0,
        };
    }
    Ok(())
}
