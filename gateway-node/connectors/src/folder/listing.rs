//! The files in a watched folder. It is polled, since a share gives no notifications.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::Duration;

use bsfg_base::os::open::{self, Details, FileExt, FileId, Kind};
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

/// What programs call a file until it is whole.
const UNFINISHED: [&str; 5] = [".tmp", ".part", ".partial", ".filepart", ".crdownload"];

/// It changes when a file does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub modified: (i64, i64),
    pub size: u64,
    /// The inode, and when it was made: a deleted file's number is soon used again.
    pub identity: (u64, u64),
}

impl From<Details> for Stamp {
    fn from(file: Details) -> Self {
        Self {
            modified: file.modified,
            size: file.size,
            identity: (file.id.1, file.created_unix_ns),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Listed {
    pub stamp: Stamp,
    pub id: FileId,
    pub owner: u32,
    /// By the clock of whatever holds the folder.
    changed_unix_s: i64,
}

impl Listed {
    pub fn age(&self) -> Duration {
        let now = bsfg_base::unix_ms() as i64 / 1000;
        Duration::from_secs(
            now.saturating_sub(self.changed_unix_s)
                .try_into()
                .unwrap_or(0),
        )
    }
}

pub type Listing = HashMap<OsString, Listed>;

#[derive(Clone)]
pub struct Selection {
    patterns: Vec<WildMatch>,
    /// Whether `x.csv.1` is what was `x.csv`.
    has_rotation: bool,
}

impl Selection {
    pub fn new(patterns: &[String], has_rotation: bool) -> Self {
        let patterns = patterns
            .iter()
            .map(|it| WildMatch::new(&it.to_lowercase()))
            .collect();
        Self {
            patterns,
            has_rotation,
        }
    }

    /// A file's name before it was rotated.
    pub fn base(&self, name: &OsStr) -> String {
        let name = name.to_string_lossy();
        let rotated = name
            .strip_suffix(".old")
            .unwrap_or(name.trim_end_matches(|c: char| c.is_ascii_digit() || ".-_".contains(c)));
        let has_extension = rotated
            .rsplit_once('.')
            .is_some_and(|(_, it)| it.bytes().all(|byte| byte.is_ascii_alphabetic()));
        let is_rotated = self.has_rotation
            && has_extension
            && name[rotated.len()..].starts_with(['.', '-', '_']);
        if is_rotated {
            rotated.into()
        } else {
            name.into()
        }
    }

    fn has(&self, name: &OsStr) -> bool {
        let (whole, base) = (
            name.to_string_lossy().to_lowercase(),
            self.base(name).to_lowercase(),
        );
        let is_meant = !whole.starts_with('.')
            && !whole.starts_with("~$")
            && !UNFINISHED.iter().any(|it| whole.ends_with(it));
        is_meant
            && self
                .patterns
                .iter()
                .any(|it| it.matches(&whole) || it.matches(&base))
    }

    /// Links and folders are left out.
    pub fn list(&self, folder: &Path) -> io::Result<Listing> {
        let mut all = Listing::new();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let name = entry.file_name();
            let file = match self.has(&name).then(|| open::details_of_entry(&entry)) {
                Some(Err(error)) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                Some(Ok(file)) if file.kind == Kind::File => file,
                _ => continue,
            };
            let listed = Listed {
                stamp: file.into(),
                id: file.id,
                owner: file.owner,
                changed_unix_s: file.changed_unix_s,
            };
            all.insert(name, listed);
        }
        Ok(all)
    }
}

/// Opens a plain file, and neither follows a link nor waits for a pipe that has taken its place.
pub fn open(path: &Path, listed: Stamp) -> io::Result<(File, Stamp)> {
    let file = open::to_read(path)?;
    let stamp = check(&file, listed)?;
    Ok((file, stamp))
}

/// A file that has been replaced or cut since it was listed is not found; the next listing has it.
fn check(file: &File, listed: Stamp) -> io::Result<Stamp> {
    let found = open::details(file)?;
    let stamp = Stamp::from(found);
    match found.kind == Kind::File && stamp.identity == listed.identity && stamp.size >= listed.size
    {
        true => Ok(stamp),
        false => Err(io::ErrorKind::NotFound.into()),
    }
}

/// Whether the file at `path` starts with `copy`, to judge by the two ends of that.
pub fn is_start_of((copy, size): (&File, u64), path: &Path, listed: Stamp) -> io::Result<bool> {
    const COMPARED_BYTES: u64 = 64 << 10;
    let original = match open(path, listed) {
        Ok((file, _)) => file,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(error),
        // That file's own visit reports it.
        Err(_) => return Ok(false),
    };
    let length = size.min(COMPARED_BYTES);
    let piece = |file: &File, at| {
        let mut bytes = vec![0; length as usize];
        file.read_exact_at(&mut bytes, at).ok().map(|()| bytes)
    };
    let is_equal = |at| piece(copy, at).is_some_and(|it| piece(&original, at) == Some(it));
    let is_start = is_equal(0) && is_equal(size - length);
    check(&original, listed).map(|_| is_start)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rotated_file_is_known_by_its_first_name() {
        let selection = Selection::new(&["*.CSV".into()], true);
        for name in [
            "log.csv",
            "log.csv.1",
            "log.csv-20260301",
            "log.csv.2026-03-01",
            "log.csv.old",
        ] {
            assert_eq!(selection.base(name.as_ref()), "log.csv");
            assert!(selection.has(name.as_ref()), "{name}");
        }
        for name in [
            "scan-001",
            "log.csv.gz",
            ".log.csv",
            "~$log.csv",
            "log.csv.part",
            "a.mp3",
            "v1.2",
        ] {
            assert_eq!(selection.base(name.as_ref()), name);
            assert!(!selection.has(name.as_ref()), "{name}");
        }
    }
}
