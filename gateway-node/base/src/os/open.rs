//! Opening files that other programs use too, and asking what a file is.

use std::fs::Metadata;
use std::time::SystemTime;

pub use super::system::open::*;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// A plain file.
    File,
    Folder,
    Pipe,
    /// Such as a link or a terminal.
    Other,
}

/// A file's device, and its number there. A deleted file's is soon used again.
pub type FileId = (u64, u64);

#[derive(Clone, Copy)]
pub struct Details {
    pub kind: Kind,
    pub id: FileId,
    pub size: u64,
    /// Seconds and nanoseconds since 1970.
    pub modified: (i64, i64),
    /// 0 where the file system does not keep it.
    pub created_unix_ns: u64,
    /// When it was last written or put there, though a copy may have kept its time of modification.
    pub changed_unix_s: i64,
    pub names: u64,
    /// For [`super::writers::sees_processes_of`].
    pub owner: u32,
}

pub(super) fn created_unix_ns(file: &Metadata) -> u64 {
    let created = file.created().ok();
    let created = created.and_then(|at| at.duration_since(SystemTime::UNIX_EPOCH).ok());
    created.unwrap_or_default().as_nanos() as u64
}
