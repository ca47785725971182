//! The batch that fills while those before it are in flight.
//!
//! The sender takes whatever has gathered as soon as it is free. So a slow pipe's line goes
//! at once, a fast file goes in large batches, and there is no timer.

use std::ops::Range;
use std::sync::Arc;

use bsfg_client::Batch;
use bsfg_connectors::formats::Sink;
use bsfg_core::fact::Draft;
use bsfg_proto::Refusal;
use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;

use super::additions::Additions;
use super::input::FileSink;

/// Bounds what refused lines take up, since they add nothing to the batch.
const ENTRIES_MAX: usize = 5_000;

/// What the report needs to know of each fact or refused line, in the input's order.
#[derive(Default)]
pub struct Entries {
    entries: Vec<Entry>,
    text: String,
}

struct Entry {
    file: usize,
    line: u64,
    message_id: Range<usize>,
    to_zone: Range<usize>,
    /// Present if it never reached the batch.
    refusal: Option<Box<Refusal>>,
}

/// A fact's place in the input. A name that is not known is empty.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub file: usize,
    pub line: u64,
    pub message_id: &'a str,
    pub to_zone: &'a str,
}

impl Entries {
    pub fn iter(&self) -> impl Iterator<Item = (Origin<'_>, Option<&Refusal>)> {
        self.entries.iter().map(|entry| {
            let origin = Origin {
                file: entry.file,
                line: entry.line,
                message_id: &self.text[entry.message_id.clone()],
                to_zone: &self.text[entry.to_zone.clone()],
            };
            (origin, entry.refusal.as_deref())
        })
    }

    fn take(&mut self) -> Self {
        let next = Self {
            entries: Vec::with_capacity(self.entries.capacity()),
            text: String::with_capacity(self.text.capacity()),
        };
        std::mem::replace(self, next)
    }

    fn push(&mut self, origin: Origin<'_>, refusal: Option<Refusal>) {
        let [message_id, to_zone] = [origin.message_id, origin.to_zone].map(|name| {
            let start = self.text.len();
            self.text.push_str(name);
            start..self.text.len()
        });
        self.entries.push(Entry {
            file: origin.file,
            line: origin.line,
            message_id,
            to_zone,
            refusal: refusal.map(Box::new),
        });
    }
}

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    has_room: Condvar,
    has_work: Notify,
}

#[derive(Default)]
struct State {
    batch: Batch,
    entries: Entries,
    ended: bool,
}

impl Queue {
    pub fn new() -> Arc<Self> {
        Arc::default()
    }

    /// Waits for at least one entry. `None` once the producer is gone and all is taken.
    pub async fn take(&self) -> Option<(Batch, Entries)> {
        loop {
            {
                let state = &mut *self.state.lock();
                if !state.entries.entries.is_empty() {
                    self.has_room.notify_one();
                    return Some((state.batch.take(), state.entries.take()));
                }
                if state.ended {
                    return None;
                }
            }
            self.has_work.notified().await;
        }
    }

    fn push(&self, origin: Origin<'_>, fact: Result<&Draft<'_>, Refusal>) {
        let mut state = self.state.lock();
        while state.batch.is_full() || state.entries.entries.len() >= ENTRIES_MAX {
            self.has_room.wait(&mut state);
        }
        let refusal = fact.map(|draft| state.batch.push(draft)).err();
        state.entries.push(origin, refusal);
        if state.entries.entries.len() == 1 {
            self.has_work.notify_one();
        }
    }
}

/// The reading thread's end of the queue.
pub struct Producer {
    queue: Arc<Queue>,
    additions: Additions,
    file: usize,
}

impl Producer {
    pub fn new(queue: &Arc<Queue>, additions: Additions) -> Self {
        Self {
            queue: queue.clone(),
            additions,
            file: 0,
        }
    }
}

impl FileSink for Producer {
    fn begin(&mut self, file: usize) {
        self.file = file;
    }
}

impl Sink for Producer {
    fn fact(&mut self, line: u64, draft: Draft<'_>) -> anyhow::Result<()> {
        let origin = Origin {
            file: self.file,
            line,
            message_id: draft.message_id,
            to_zone: "",
        };
        let sent = self.additions.apply(line, draft, |draft| {
            let to_zone = draft.to_zone.unwrap_or_default();
            self.queue.push(Origin { to_zone, ..origin }, Ok(draft));
        });
        sent.unwrap_or_else(|refusal| self.queue.push(origin, Err(refusal)));
        Ok(())
    }

    fn refuse(&mut self, line: u64, refusal: Refusal) -> anyhow::Result<()> {
        self.queue.push(
            Origin {
                file: self.file,
                line,
                message_id: "",
                to_zone: "",
            },
            Err(refusal),
        );
        Ok(())
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        self.queue.state.lock().ended = true;
        self.queue.has_work.notify_one();
    }
}
