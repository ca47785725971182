//! What is in a pipe, and the standard streams without their buffers.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, PipeWriter};
use std::os::windows::io::{AsHandle, AsRawHandle, OwnedHandle};
use std::ptr::null_mut;
use std::thread::sleep;
use std::time::{Duration, Instant};

use windows_sys::Win32::System::Pipes::PeekNamedPipe;

use super::checked;

const PEEK_INTERVAL: Duration = Duration::from_millis(2);

pub fn stdin() -> io::Result<File> {
    Ok(io::stdin().as_handle().try_clone_to_owned()?.into())
}

pub fn stdout() -> io::Result<File> {
    Ok(io::stdout().as_handle().try_clone_to_owned()?.into())
}

pub fn into_file(pipe: PipeWriter) -> File {
    OwnedHandle::from(pipe).into()
}

/// Whether bytes, or the end, come in that time. A console always counts as readable.
pub fn is_readable_within(pipe: &File, time: Duration) -> io::Result<bool> {
    let (deadline, pipe) = (Instant::now() + time, pipe.as_raw_handle());
    loop {
        let mut bytes = 0;
        // SAFETY: the handle is open, and only `bytes` is written.
        let peeked =
            unsafe { PeekNamedPipe(pipe, null_mut(), 0, null_mut(), &mut bytes, null_mut()) };
        // A failure is the next read's to tell.
        if checked(peeked).is_err() || bytes > 0 {
            return Ok(true);
        }
        if Instant::now() >= deadline {
            return Ok(false);
        }
        sleep(PEEK_INTERVAL);
    }
}

/// Gives `BrokenPipe` if the reader leaves first. To flush a pipe is to wait for its reader.
pub fn wait_until_empty(pipe: &File) -> io::Result<()> {
    pipe.sync_all()
}
