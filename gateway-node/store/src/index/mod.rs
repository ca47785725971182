//! The gateway's id index: keyed fingerprints, in RAM for the segment being written, and in sorted
//! runs for the rest.
//!
//! Nearly every look-up is for a new id, and ends at the runs' filters. Runs are merged in the
//! background, so that there are few filters to ask: at most three for each fourfold growth.

mod recent;
pub mod run;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::hash::Hasher;
use std::ops::{Range, RangeInclusive};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::{fs, io};

use bsfg_base::random;
use bsfg_core::log::{IdIndex, IndexCorrupt};
use bsfg_core::position::{Offset, Position};
use itertools::Itertools;
use siphasher::sip::SipHasher13;

use self::recent::Recent;
use self::run::{Run, Span, filter_mask};

const MERGE_WIDTH: usize = 4;

pub struct Fingerprints {
    folder: PathBuf,
    /// Keeps a producer from choosing ids that collide.
    secret: [u8; 16],
    recent: Recent,
    /// They follow on from one another, from offset 0.
    runs: Vec<Arc<Run>>,
    merge: Option<(Range<usize>, JoinHandle<io::Result<Run>>)>,
    trimmed: Offset,
    is_corrupt: bool,
}

impl Fingerprints {
    pub fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            secret: random(),
            recent: Recent::default(),
            runs: Vec::new(),
            merge: None,
            trimmed: Offset(0),
            is_corrupt: false,
        }
    }

    fn fingerprint(&self, key: &[u8]) -> u64 {
        let mut hasher = SipHasher13::new_with_key(&self.secret);
        hasher.write(key);
        hasher.finish()
    }

    fn covered(&self) -> Position {
        self.runs
            .last()
            .map_or(Position::ORIGIN, |run| run.span().through)
    }

    /// Waits until nothing is being written to the folder.
    pub fn finish_merge(&mut self) {
        self.merge.take().map(|(_, merge)| merge.join());
    }

    /// Forgets everything in RAM, and returns the files that there are.
    fn unload(&mut self) -> Vec<PathBuf> {
        self.finish_merge();
        *self = Self::new(std::mem::take(&mut self.folder));
        fs::read_dir(&self.folder)
            .into_iter()
            .flatten()
            .flatten()
            .map(|file| file.path())
            .collect()
    }

    /// Takes in a finished merge, and starts the next that is due.
    fn compact(&mut self) {
        if let Some((merged, merge)) = self.merge.take_if(|(_, merge)| merge.is_finished()) {
            match merge.join().expect("a merge does not panic") {
                Ok(run) => {
                    let path = run.path.clone();
                    let replaced = self.runs.splice(merged, [Arc::new(run)]);
                    replaced
                        .filter(|old| old.path != path)
                        .for_each(|old| old.delete());
                }
                Err(error) => {
                    self.is_corrupt |= error.kind() == io::ErrorKind::InvalidData;
                    return;
                }
            }
        }
        if self.merge.is_none()
            && let Some(due) = self.due_to_merge()
        {
            let (folder, trimmed) = (self.folder.clone(), self.trimmed);
            let runs = self.runs[due.clone()].to_vec();
            let merge = std::thread::Builder::new().spawn(move || merge(folder, &runs, trimmed));
            self.merge = merge.ok().map(|merge| (due, merge));
        }
    }

    /// Runs that are wholly trimmed, which merge to nothing; else neighbours of about one size.
    fn due_to_merge(&self) -> Option<Range<usize>> {
        let dead = self
            .runs
            .partition_point(|run| run.span().through.offset <= self.trimmed);
        if self.runs[..dead].iter().any(|run| run.count() > 0) {
            return Some(0..dead);
        }
        let is_due = |runs: &[Arc<Run>]| {
            runs[0].count() <= runs[1..].iter().map(|run| run.count()).sum::<usize>() * 2 / 3
        };
        self.runs
            .windows(MERGE_WIDTH)
            .position(is_due)
            .map(|first| first..first + MERGE_WIDTH)
    }
}

fn merge(folder: PathBuf, runs: &[Arc<Run>], trimmed: Offset) -> io::Result<Run> {
    let span = Span {
        after: runs[0].span().after,
        trimmed,
        ..runs[runs.len() - 1].span()
    };
    let live = || {
        runs.iter()
            .filter(|run| run.span().through.offset > trimmed)
    };
    // An error sorts first, and so ends the merge at once.
    let entries = live()
        .map(|run| run.entries())
        .kmerge_by(|a, b| a.as_ref().ok() < b.as_ref().ok());
    let entries = entries.filter_ok(|entry| entry.1 > trimmed);
    Run::write(&folder, span, live().map(|run| run.count()).sum(), entries)
}

impl IdIndex for Fingerprints {
    fn resume(&mut self, base: Offset) -> Position {
        let files = self.unload();
        let runs = files.iter().filter_map(|path| Run::open(path).ok());
        for run in runs.sorted_by_key(|run| (run.span().after, Reverse(run.span().through.offset)))
        {
            let span = run.span();
            if span.after == self.covered().offset
                && (self.runs.is_empty() || span.secret == self.secret)
            {
                self.secret = span.secret;
                self.runs.push(Arc::new(run));
            }
        }
        let trimmed = self.runs.iter().map(|run| run.span().trimmed).max();
        match trimmed.unwrap_or_default() {
            trimmed if trimmed > base => self.runs.clear(),
            trimmed => self.trimmed = trimmed,
        }
        let unused = files
            .iter()
            .filter(|&path| self.runs.iter().all(|run| run.path != *path));
        unused.for_each(|path| _ = fs::remove_file(path));
        self.covered()
    }

    fn clear(&mut self) {
        self.unload()
            .iter()
            .for_each(|path| _ = fs::remove_file(path));
    }

    fn insert(&mut self, key: &[u8], offset: Offset, _segment: u64) {
        self.recent.insert((self.fingerprint(key), offset));
    }

    fn candidates(
        &mut self,
        key: &[u8],
        visit: &mut dyn FnMut(RangeInclusive<Offset>),
    ) -> Result<(), IndexCorrupt> {
        let fingerprint = self.fingerprint(key);
        let mask = filter_mask(fingerprint);
        let mut visit = |offset| visit(offset..=offset);
        for run in self
            .runs
            .iter()
            .filter(|run| run.may_hold(fingerprint, mask))
        {
            run.find(fingerprint, &mut visit)
                .map_err(|_| IndexCorrupt)?;
        }
        (self.recent.find(fingerprint)).for_each(|entry| visit(entry.1));
        if self.is_corrupt {
            Err(IndexCorrupt)
        } else {
            Ok(())
        }
    }

    fn lacks(&self, keys: &[&[u8]]) -> u32 {
        if self.is_corrupt {
            return 0;
        }
        let fingerprints = keys.iter().map(|key| self.fingerprint(key));
        let probes = fingerprints.map(|it| (it, filter_mask(it))).collect_vec();
        // No answer is branched on, so that the next read need not wait for it.
        let mut held = 0;
        for run in &self.runs {
            for (bit, &(fingerprint, mask)) in probes.iter().enumerate() {
                held |= u32::from(run.may_hold(fingerprint, mask)) << bit;
            }
        }
        for (bit, &(fingerprint, _)) in probes.iter().enumerate() {
            held |= u32::from(self.recent.find(fingerprint).next().is_some()) << bit;
        }
        !held
    }

    fn checkpoint(&mut self, through: Position) {
        let span = Span {
            secret: self.secret,
            after: self.covered().offset,
            through,
            trimmed: self.trimmed,
        };
        if span.after < through.offset {
            let written = fs::create_dir_all(&self.folder).and_then(|()| {
                let entries = self.recent.sorted()?;
                Run::write(&self.folder, span, entries.len(), entries.map(Ok))
            });
            // Where the disk is full, the fingerprints stay in RAM until the next checkpoint.
            if let Ok(run) = written {
                self.runs.push(Arc::new(run));
                self.recent.clear();
            }
        }
        self.compact();
    }

    fn trim(&mut self, through: Offset) {
        self.trimmed = self.trimmed.max(through);
        self.compact();
    }
}
