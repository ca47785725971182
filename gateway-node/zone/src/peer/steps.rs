//! Shares a few threads among the steps of any number of links.

use std::sync::Arc;
use std::time::Duration;

use bsfg_base::threads::Turns;
use parking_lot::{Condvar, Mutex};

use super::PeerStream;

/// Of each direction. Steps that run together share their syncs.
const STEPS_MAX: usize = 12;
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// How long a stop waits for links to store their positions.
const STOP_TIME_MAX: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    /// Of a receiver.
    Commit,
    /// Of a source, which may store a cursor.
    Answer,
    /// Of a source, which has no need of the table's disk.
    Read,
}

pub(crate) struct Steps {
    pulling: Turns,
    serving: Turns,
    pulls: Arc<(Mutex<usize>, Condvar)>,
}

impl Default for Steps {
    fn default() -> Self {
        Self {
            pulling: Turns::new(STEPS_MAX),
            serving: Turns::new(STEPS_MAX),
            pulls: Arc::default(),
        }
    }
}

/// Counts a pull for as long as it is kept.
pub(super) struct Running(Arc<(Mutex<usize>, Condvar)>);

impl Steps {
    pub(super) fn begin_pull(&self) -> Running {
        *self.pulls.0.lock() += 1;
        Running(self.pulls.clone())
    }

    /// Waits for the pulls, which must have been told to end. It blocks.
    pub fn wait_for_pulls(&self) {
        let (count, ended) = &*self.pulls;
        ended.wait_while_for(&mut count.lock(), |count| *count > 0, STOP_TIME_MAX);
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let (count, ended) = &*self.0;
        *count.lock() -= 1;
        ended.notify_all();
    }
}

impl PeerStream {
    /// Runs a step on a thread that may block, once it is its turn.
    pub(super) async fn run<R: Send + 'static>(
        self,
        step: Step,
        work: impl FnOnce() -> R + Send + 'static,
    ) -> R {
        let zone = &self.zone;
        let turns = match step {
            Step::Commit => &zone.steps.pulling,
            Step::Answer | Step::Read => &zone.steps.serving,
        };
        let turn = loop {
            let turn = turns.take().await;
            if !self.would_wait(step) {
                break turn;
            }
            drop(turn);
            tokio::time::sleep(RETRY_INTERVAL).await;
        };
        turn.run(work).await
    }

    /// Whether a step would only wait, as would those of every other link. It does so best with no thread.
    fn would_wait(&self, step: Step) -> bool {
        let layout = self.zone.layout();
        let stream = layout.stream(&self.stream);
        stream.is_ok_and(|stream| stream.gate.moving.is_locked_exclusive())
            || (step != Step::Read && self.zone.table.is_hung())
    }
}
