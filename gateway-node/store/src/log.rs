//! A core log that many threads share: writers take turns, and readers need only its last view.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bsfg_base::random;
use bsfg_core::journal::{Reader, TornTail, View};
use bsfg_core::log::Log;
use bsfg_core::route::LogName;
use bsfg_core::storage::{Storage, StorageError};
use bsfg_core::zone::siding::is_siding;
use bsfg_core::zone::witness;
use bsfg_core::{Fullness, Offset};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};

use crate::group::{Group, Member};
use crate::health::quiet_at;
use crate::index::Fingerprints;
use crate::recent::RecentCommit;
use crate::scratch::RECORDS;
use crate::table::RowMap;
use crate::watch::Stopwatch;
use crate::{Backend, Failure, Medium, Writer, log_medium};

/// Work that can wait passes over a log whose write has taken this long.
const BUSY_TIME: Duration = Duration::from_millis(500);
/// Confirmations take turns anyway, and each that waits for one holds a thread.
const CONFIRMS_MAX: usize = 4;

pub struct SharedLog {
    pub stream: String,
    /// Whose outbox this is; `None` for the inbox.
    pub peer: Option<String>,
    pub medium: Arc<dyn Medium>,
    pub group: Group<LogWriter>,
    /// Keeps changes to the log's cursors from overlapping.
    pub cursors: Mutex<()>,
    pub confirms: Arc<Semaphore>,
    /// How many bytes had been written up to an offset that was once the slowest cursor.
    pub measured: Mutex<(Offset, u64)>,
    /// Whether the start-up rules have checked it. Until then it is neither served nor changed.
    is_started: AtomicBool,
    view: watch::Receiver<View>,
    recent: LatestCommit,
    health: Arc<Mutex<Health>>,
    stopwatch: Stopwatch,
}

type LatestCommit = Arc<Mutex<Option<Arc<RecentCommit>>>>;

#[derive(Clone, Default)]
pub struct Health {
    /// A write has failed, and none has been committed since.
    pub is_failed: bool,
    /// Why the last append was refused for want of room, and the size of its fact.
    pub full: Option<(Fullness, usize)>,
    is_readable: bool,
    /// It has recovered since the start-up rules last saw it.
    is_unchecked: bool,
    /// Found at the first recovery, and not yet reported.
    torn: Option<TornTail>,
    committed_at: Option<Instant>,
}

pub struct LogWriter {
    pub log: Log<Writer, Fingerprints>,
    pub full: Option<(Fullness, usize)>,
    /// The table's rows, and the names under which the log's witness is in them.
    witness: (RowMap, String, Option<String>),
    view: watch::Sender<View>,
    /// The view after the last commit or recovery.
    settled: View,
    /// `None` where reading a commit back would hold up its answer.
    recent: Option<LatestCommit>,
    health: Arc<Mutex<Health>>,
}

impl SharedLog {
    /// A log that cannot recover is opened all the same, as failed, unless its format is too new.
    pub fn open(
        (backend, rows): (&dyn Backend, RowMap),
        indexes: &Path,
        stream: &str,
        name: LogName<'_>,
    ) -> anyhow::Result<Self> {
        let (medium_name, peer) = (log_medium(stream, name), name.peer().map(String::from));
        let (medium, stopwatch) = (backend.medium(&medium_name), Stopwatch::default());
        let index = Fingerprints::new(indexes.join(medium_name));
        let (sender, view) = watch::channel(View::default());
        let (recent, health) = (LatestCommit::default(), Arc::<Mutex<Health>>::default());
        let mut writer = LogWriter {
            log: Log::new(
                stopwatch.watch(medium.clone().writer()),
                index,
                random().into(),
            ),
            full: None,
            witness: (rows, stream.into(), peer.clone()),
            view: sender,
            settled: View::default(),
            recent: backend.is_local().then(|| recent.clone()),
            health: health.clone(),
        };
        if let Err(error @ StorageError::NewerFormat) = writer.recover() {
            return Err(error.into());
        }
        writer.publish();
        Ok(Self {
            stream: stream.into(),
            peer,
            medium,
            group: Group::new(writer),
            cursors: Mutex::new(()),
            confirms: Arc::new(Semaphore::new(CONFIRMS_MAX)),
            measured: Mutex::default(),
            is_started: AtomicBool::new(false),
            view,
            recent,
            health,
            stopwatch,
        })
    }

    pub fn name(&self) -> LogName<'_> {
        self.peer.as_deref().into()
    }

    /// The committed facts, as of now. A log that has yet to recover looks empty.
    pub fn view(&self) -> View {
        *self.view.borrow()
    }

    pub fn watch(&self) -> watch::Receiver<View> {
        self.view.clone()
    }

    /// Everything that follows `after`, if it is in memory.
    pub fn recent(&self, after: Offset) -> Option<Arc<RecentCommit>> {
        let (view, recent) = (self.view(), self.recent.lock().clone());
        recent.filter(|recent| recent.spans(after, &view))
    }

    /// Whether it has no file, as most outboxes of a hub have not.
    pub fn is_blank(&self) -> bool {
        self.view.borrow().segments().is_empty()
    }

    pub fn health(&self) -> Health {
        self.health.lock().clone()
    }

    /// Why the log cannot do its work, if it cannot. It does not block.
    pub fn failure(&self) -> Option<Failure> {
        let is_failed = self.health.lock().is_failed;
        Failure::of(&*self.medium, &self.stopwatch, is_failed)
    }

    /// Whether waiting for a turn could take long.
    pub fn is_busy(&self) -> bool {
        self.stopwatch.elapsed() > BUSY_TIME
    }

    /// Whether a write has taken so long that it is an alert.
    pub fn is_hung(&self) -> bool {
        self.stopwatch.is_hung()
    }

    /// When it will have fallen quiet, unless it has.
    pub fn quiet_at(&self) -> Option<Instant> {
        quiet_at(self.health.lock().committed_at)
    }

    /// Frees the copy of the last commit, once its readers have had their time.
    pub fn forget_recent(&self) {
        self.recent.lock().take();
    }

    pub fn is_started(&self) -> bool {
        self.is_started.load(Ordering::Acquire)
    }

    pub fn set_started(&self, is_started: bool) {
        self.is_started.store(is_started, Ordering::Release);
    }

    /// Whether the start-up rules are due, and with what torn tail.
    pub fn take_recovery(&self) -> Option<Option<TornTail>> {
        let health = &mut *self.health.lock();
        let is_due = std::mem::take(&mut health.is_unchecked) || !self.is_started();
        (is_due && health.is_readable).then(|| health.torn.take())
    }

    /// Makes the start-up rules due again, since they could not finish.
    pub fn check_again(&self) {
        self.health.lock().is_unchecked = true;
    }

    /// Reads the committed facts, and again if the log was trimmed under the reader. It blocks.
    pub fn read<R>(
        &self,
        mut read: impl FnMut(&mut Reader<'_>) -> Result<R, StorageError>,
    ) -> Result<R, StorageError> {
        if !self.health.lock().is_readable {
            return Err(StorageError::Failed);
        }
        let (mut source, mut window) = (self.medium.clone().reader(), RECORDS.take());
        loop {
            let view = self.view();
            let outcome = read(&mut Reader::new(&view, &mut *source, &mut window));
            if outcome.is_err() && !self.is_busy() {
                // A writer shows its trimming when its turn ends.
                drop(self.group.enter());
            }
            if outcome.is_ok() || self.view().segments().start == view.segments().start {
                return outcome;
            }
        }
    }

    /// Commits whatever is staged, after recovering if need be. If this succeeds, no fact from
    /// before the call can turn up in the log later. It blocks.
    pub fn flush(&self) -> Result<(), StorageError> {
        self.group.enter().commit()
    }

    /// Makes the last seal durable too.
    pub fn close(&self) {
        let _ = self.group.enter().log.storage().sync();
    }
}

impl std::fmt::Display for SharedLog {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&describe(&self.stream, self.name()))
    }
}

/// A log, as messages name it.
pub fn describe(stream: &str, log: LogName<'_>) -> String {
    match log {
        LogName::Inbox => format!("the {stream} inbox"),
        LogName::Outbox(name) if is_siding(log) => format!("the {stream} siding {name:?}"),
        LogName::Outbox(peer) => format!("the {stream} outbox to {peer:?}"),
    }
}

impl LogWriter {
    /// Clears the failure flag if the log can be written again.
    pub fn probe(&mut self) {
        if self.log.probe().is_ok() {
            self.health.lock().is_failed = false;
        }
    }

    /// Takes in what the medium holds now, after a segment has been set aside or overwritten.
    pub fn reload(&mut self) {
        if self.log.commit().is_ok() {
            let _ = self.recover();
        }
    }

    fn keep_recent(&mut self) {
        let view = self.log.view();
        let before = std::mem::replace(&mut self.settled, view);
        // The shared log itself is always one receiver.
        let is_awaited = view.head() != before.head() && self.view.receiver_count() > 1;
        if let Some(recent) = self.recent.as_ref().filter(|_| is_awaited) {
            let copy = RecentCommit::copy(before, view, self.log.storage());
            *recent.lock() = copy.map(Arc::new);
        }
    }
}

impl Member for LogWriter {
    fn commit(&mut self) -> Result<(), StorageError> {
        let before = self.log.view().head();
        self.log.commit()?;
        if self.log.view().head() != before {
            let mut health = self.health.lock();
            (health.is_failed, health.committed_at) = (false, Some(Instant::now()));
        }
        self.keep_recent();
        Ok(())
    }

    fn is_failed(&self) -> bool {
        self.log.is_failed()
    }

    fn recover(&mut self) -> Result<(), StorageError> {
        let (rows, stream, peer) = &self.witness;
        let witness = witness::of(rows, stream, peer.as_deref().into());
        let is_first = !self.log.is_readable();
        let outcome = self.log.recover(witness, &mut RECORDS.take());
        self.settled = self.log.view();
        let torn = outcome?;
        let mut health = self.health.lock();
        health.is_unchecked = true;
        if is_first {
            health.torn = torn;
        }
        Ok(())
    }

    fn publish(&mut self) {
        let view = self.log.view();
        self.view.send_if_modified(|shown| {
            let has_changed = shown.head() != view.head() || shown.base() != view.base();
            *shown = view;
            has_changed
        });
        let mut health = self.health.lock();
        health.is_failed |= self.log.is_failed();
        (health.is_readable, health.full) = (self.log.is_readable(), self.full);
    }
}
