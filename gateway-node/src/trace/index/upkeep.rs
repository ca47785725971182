//! Keeps the index close behind the logs, with only the time that nothing else wants.

use std::collections::HashMap;
use std::convert::Infallible;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, TryRecvError};
use std::time::{Duration, Instant};

use bsfg_base::threads;
use bsfg_store::SharedLog;
use bsfg_zone::Zone;

use super::{Chunk, Span, folder_of};
use crate::trace::index_folder;

const INTERVAL: Duration = Duration::from_secs(1);
/// While a zone takes in more than this, the index waits.
const BUSY_FACTS_PER_S: f64 = 20_000.0;
const LOWEST_PRIORITY: i32 = 19;

/// Runs until it is dropped.
pub async fn run_maintenance(zone: Arc<Zone>) {
    let (_running, dropped) = mpsc::channel();
    let indexer = Indexer {
        seen: (Instant::now(), Extent::of(&zone).facts_ever),
        zone,
        dropped,
        done: HashMap::new(),
    };
    if let Err(error) = std::thread::Builder::new()
        .name("lineage".into())
        .spawn(|| indexer.run())
    {
        tracing::warn!(%error, "cannot start the lineage index; traces will be slower");
    }
    std::future::pending().await
}

struct Indexer {
    zone: Arc<Zone>,
    dropped: Receiver<Infallible>,
    /// When the logs were last looked at, and how many facts they had ever taken.
    seen: (Instant, u64),
    /// By folder, the spans that were last seen to.
    done: HashMap<PathBuf, Vec<Span>>,
}

impl Indexer {
    fn run(mut self) {
        threads::give_way(LOWEST_PRIORITY);
        let mut covered = None;
        while self.dropped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
            let extent = Extent::of(&self.zone);
            if covered == Some(extent) {
                self.seen = (Instant::now(), extent.facts_ever);
            } else if !self.must_yield() {
                covered = self.catch_up().then_some(extent);
            }
        }
    }

    /// Says whether it got to the end.
    fn catch_up(&mut self) -> bool {
        let (layout, lineage) = (self.zone.layout(), index_folder(&self.zone));
        let (known, mut folders) = (self.done.len(), Vec::new());
        for (_, log) in layout.logs() {
            let (folder, mut spans) =
                (folder_of(&lineage, log), Span::cover(&log.view(), |_| true));
            spans.retain(|span| !span.is_tail());
            if self.done.get(&folder) != Some(&spans) {
                if !self.index(log, &folder, &spans) {
                    return false;
                }
                self.done.insert(folder.clone(), spans);
            }
            folders.push(folder);
        }
        if (known, self.done.len()) != (folders.len(), folders.len()) {
            self.done.retain(|folder, _| folders.contains(folder));
            others(&lineage, &folders).for_each(|removed_log| _ = fs::remove_dir_all(removed_log));
        }
        true
    }

    /// Makes `folder` hold exactly these spans, unless it must yield first.
    fn index(&mut self, log: &SharedLog, folder: &Path, spans: &[Span]) -> bool {
        let is_missing = |span: &&Span| Chunk::open(folder, log, **span).is_none();
        for &span in spans.iter().filter(is_missing) {
            // What fails is tried again when the log has grown, or when a trace needs it.
            if !Chunk::build(log, span).is_ok_and(|mut chunk| chunk.store(folder).is_ok()) {
                break;
            }
            if self.must_yield() {
                return false;
            }
        }
        let wanted: Vec<_> = spans.iter().map(|span| span.path(folder)).collect();
        others(folder, &wanted).for_each(|superseded| _ = fs::remove_file(superseded));
        true
    }

    fn must_yield(&mut self) -> bool {
        let (then, before) = self.seen;
        // Over a shorter time, one batch would pass for a flood.
        let is_due = then.elapsed() >= INTERVAL;
        let (facts, seconds) = (
            Extent::of(&self.zone).facts_ever,
            then.elapsed().max(INTERVAL).as_secs_f64(),
        );
        if is_due {
            self.seen = (Instant::now(), facts);
        }
        facts.saturating_sub(before) as f64 / seconds > BUSY_FACTS_PER_S
            || self.dropped.try_recv() == Err(TryRecvError::Disconnected)
    }
}

/// Sums over a zone's logs. While they stay the same, so does the index.
#[derive(Clone, Copy, Default, PartialEq)]
struct Extent {
    logs: usize,
    facts_ever: u64,
    trimmed: u64,
}

impl Extent {
    fn of(zone: &Zone) -> Self {
        let mut extent = Self::default();
        for view in zone.layout().logs().map(|(_, log)| log.view()) {
            extent.logs += 1;
            extent.facts_ever += view.head().offset.0;
            extent.trimmed += view.base().offset.0;
        }
        extent
    }
}

/// What is in `folder` besides `wanted`.
fn others(folder: &Path, wanted: &[PathBuf]) -> impl Iterator<Item = PathBuf> {
    let paths = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    paths.filter(|path| !wanted.contains(path))
}
