//! A core log that many threads share: writers take turns, and readers need only its last view.

use std::path::Path;
use std::sync::Arc;

use bsfg_core::journal::{Reader, TornTail, View};
use bsfg_core::log::Log;
use bsfg_core::route::LogName;
use bsfg_core::storage::{Storage, StorageError};
use bsfg_core::{Fullness, Offset};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::News;
use crate::store::copy::explain;
use crate::store::group::{Group, Member};
use crate::store::index::Fingerprints;
use crate::store::scratch::RECORDS;
use crate::store::{Backend, Medium, Writer, log_medium, random};

pub struct SharedLog {
    pub stream: String,
    /// Whose outbox this is; `None` for the inbox.
    pub peer: Option<String>,
    pub medium: Arc<dyn Medium>,
    pub(super) group: Group<LogWriter>,
    /// Keeps changes to the applications' cursors from overlapping.
    pub(super) cursors: Mutex<()>,
    view: watch::Receiver<View>,
    news: LatestNews,
    health: Arc<Mutex<Health>>,
}

type LatestNews = Arc<Mutex<Option<Arc<News>>>>;

/// What has gone wrong lately.
#[derive(Clone, Default)]
pub struct Health {
    /// A write has failed, and none has been committed since.
    pub is_failed: bool,
    /// The last append was refused for want of room, when the log began after this offset.
    pub full: Option<(Fullness, Offset)>,
    /// Found at recovery, and not yet made an alert.
    pub torn: Option<TornTail>,
}

pub(super) struct LogWriter {
    pub log: Log<Writer, Fingerprints>,
    pub full: Option<Fullness>,
    view: watch::Sender<View>,
    /// The view after the last commit or recovery.
    settled: View,
    /// `None` where reading a commit back would hold up its answer.
    news: Option<LatestNews>,
    health: Arc<Mutex<Health>>,
}

impl SharedLog {
    pub(super) fn open(
        backend: &dyn Backend,
        indexes: &Path,
        stream: &str,
        name: LogName<'_>,
    ) -> anyhow::Result<Self> {
        let medium_name = log_medium(stream, name);
        let medium = backend.medium(&medium_name);
        let index = Fingerprints::new(indexes.join(medium_name));
        let log = Log::new(medium.clone().writer(), index, random().into());
        let (sender, view) = watch::channel(View::default());
        let (news, health) = (LatestNews::default(), Arc::<Mutex<Health>>::default());
        let mut writer = LogWriter {
            log,
            full: None,
            view: sender,
            settled: View::default(),
            news: backend.is_local().then(|| news.clone()),
            health: health.clone(),
        };
        writer.recover().map_err(explain(&medium))?;
        writer.publish();
        Ok(Self {
            stream: stream.into(),
            peer: name.peer().map(String::from),
            medium,
            group: Group::new(writer),
            cursors: Mutex::new(()),
            view,
            news,
            health,
        })
    }

    pub fn name(&self) -> LogName<'_> {
        self.peer.as_deref().into()
    }

    /// The committed facts, as of now.
    pub fn view(&self) -> View {
        *self.view.borrow()
    }

    pub fn watch(&self) -> watch::Receiver<View> {
        self.view.clone()
    }

    /// Everything that follows `after`, if it is in memory.
    pub fn news(&self, after: Offset) -> Option<Arc<News>> {
        let (view, news) = (self.view(), self.news.lock().clone());
        news.filter(|news| news.spans(after, &view))
    }

    pub fn health(&self) -> Health {
        self.health.lock().clone()
    }

    /// It is back at the end of this turn, if the log cannot recover.
    pub(super) fn forget_failure(&self) {
        let _turn = self.group.enter();
        self.health.lock().is_failed = false;
    }

    pub(super) fn take_torn(&self) -> Option<TornTail> {
        self.health.lock().torn.take()
    }

    /// Reads the committed facts, and again if the log was trimmed under the reader. It blocks.
    pub fn read<R>(
        &self,
        mut read: impl FnMut(&mut Reader<'_>) -> Result<R, StorageError>,
    ) -> Result<R, StorageError> {
        let (mut source, mut window) = (self.medium.clone().reader(), RECORDS.take());
        loop {
            let view = self.view();
            let outcome = read(&mut Reader::new(&view, &mut *source, &mut window));
            if outcome.is_err() {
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
    pub fn settle(&self) -> Result<(), StorageError> {
        self.group.enter().commit()
    }

    /// Makes the last seal durable too.
    pub(super) fn close(&self) {
        let _ = self.group.enter().log.storage().sync();
    }
}

impl std::fmt::Display for SharedLog {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.peer {
            None => write!(f, "the {} inbox", self.stream),
            Some(peer) => write!(f, "the {} outbox to {peer:?}", self.stream),
        }
    }
}

impl LogWriter {
    fn keep_news(&mut self) {
        let view = self.log.view();
        let before = std::mem::replace(&mut self.settled, view);
        // The shared log itself is always one receiver.
        let is_awaited = view.head() != before.head() && self.view.receiver_count() > 1;
        if let Some(news) = self.news.as_ref().filter(|_| is_awaited) {
            let copy = News::copy(before, view, self.log.storage());
            *news.lock() = copy.map(Arc::new);
        }
    }
}

impl Member for LogWriter {
    fn commit(&mut self) -> Result<(), StorageError> {
        let before = self.log.view().head();
        self.log.commit()?;
        self.health.lock().is_failed &= self.log.view().head() == before;
        self.keep_news();
        Ok(())
    }

    fn is_failed(&self) -> bool {
        self.log.is_failed()
    }

    fn recover(&mut self) -> Result<(), StorageError> {
        if let Some(torn) = self.log.recover(&mut RECORDS.take())? {
            self.health.lock().torn = Some(torn);
        }
        self.settled = self.log.view();
        Ok(())
    }

    fn publish(&mut self) {
        let view = self.log.view();
        self.view.send_if_modified(|shown| {
            let is_news = shown.head() != view.head() || shown.base() != view.base();
            *shown = view;
            is_news
        });
        let mut health = self.health.lock();
        health.is_failed |= self.log.is_failed();
        self.full = self.full.filter(|_| {
            health
                .full
                .is_none_or(|(_, base)| base == view.base().offset)
        });
        health.full = self.full.map(|fullness| (fullness, view.base().offset));
    }
}
