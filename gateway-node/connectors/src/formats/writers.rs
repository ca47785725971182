//! Whether something is still writing a file, so that half a line is never taken for a whole one.

use std::fs::File;
use std::time::Duration;
use std::{io, thread};

use bsfg_base::os::open;
use bsfg_base::os::writers::{is_being_written, is_shared, sees_processes_of};

/// How long a file must rest, for the sake of a writer that closes it between writes.
pub const REST: Duration = Duration::from_secs(2);
/// The same where an open file would not be seen. A slow logger takes minutes to fill its buffer.
pub const UNSEEN_REST: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Unfinished {
    #[error(
        "the last line has no line end and the file is still being written, so that line is left for the next run"
    )]
    Growing,
    #[error(
        "the last line has no line end, and another user or machine may still be writing the file; \
         if it is complete, give --finished"
    )]
    Unseen,
}

/// Whether `file` is finished at the `size` that has been read. May wait for [`REST`].
pub fn check(file: &File, size: u64) -> io::Result<Result<(), Unfinished>> {
    let details = open::details(file)?;
    // A file without a name has no next run.
    if details.names == 0 {
        return Ok(Ok(()));
    }
    if is_being_written(file)? {
        return Ok(Err(Unfinished::Growing));
    }
    let age = file.metadata()?.modified()?.elapsed().unwrap_or_default();
    thread::sleep(REST.saturating_sub(age));
    if file.metadata()?.len() != size {
        return Ok(Err(Unfinished::Growing));
    }
    let would_be_seen = !is_shared(file)? && sees_processes_of(details.owner);
    Ok(if would_be_seen || age >= UNSEEN_REST {
        Ok(())
    } else {
        Err(Unfinished::Unseen)
    })
}
