//! Bounds how many of the pool's threads one kind of work takes, without letting work that hangs
//! stop the rest.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit, oneshot};
use tokio::time::sleep;

/// Work that has taken this long is waiting for something, and makes way for the next.
const TURN_TIME: Duration = Duration::from_secs(1);
/// Turns are given up no faster than this, so that a disk which stalls for a moment adds few threads.
const RELEASE_INTERVAL: Duration = Duration::from_millis(250);
/// How much such work there may be, so that the pool of 512 always has threads for other work.
const OVERDUE_MAX: usize = 128;

pub struct Turns {
    turns: Semaphore,
    overdue: Semaphore,
    releasing: tokio::sync::Mutex<()>,
    handover: Arc<Handover>,
}

pub struct Turn<'a> {
    permit: SemaphorePermit<'a>,
    of: &'a Turns,
}

impl Turns {
    pub fn new(count: usize) -> Self {
        Self {
            turns: Semaphore::new(count),
            overdue: Semaphore::new(OVERDUE_MAX),
            releasing: Default::default(),
            handover: Arc::default(),
        }
    }

    /// Turns are given in the order in which they are asked for.
    pub async fn take(&self) -> Turn<'_> {
        Turn {
            permit: self.turns.acquire().await.expect("it is never closed"),
            of: self,
        }
    }
}

impl Turn<'_> {
    /// Runs `work` in the pool, to its end even if the caller gives up. The turn is kept until that
    /// is done or overdue.
    pub async fn run<R: Send + 'static>(self, work: impl FnOnce() -> R + Send + 'static) -> R {
        let (reply, mut replied) = oneshot::channel();
        self.of.handover.start(Box::new(move |handover| {
            let outcome = catch_unwind(AssertUnwindSafe(work));
            handover.0.lock().finishing += 1;
            let _ = reply.send(outcome);
        }));
        let overdue = async {
            sleep(TURN_TIME).await;
            let _releasing = self.of.releasing.lock().await;
            sleep(RELEASE_INTERVAL).await;
            self.of.overdue.acquire().await
        };
        let outcome = tokio::select! {
            biased;
            outcome = &mut replied => outcome,
            _overdue = overdue => {
                drop(self.permit);
                replied.await
            }
        };
        match outcome {
            Ok(outcome) => outcome.unwrap_or_else(|panic| resume_unwind(panic)),
            // The runtime is shutting down, and takes this task with it.
            Err(_) => std::future::pending().await,
        }
    }
}

type Job = Box<dyn FnOnce(&Handover) + Send>;

/// Gives work to a thread that is just answering. The pool counts that one as busy, for long if the
/// machine is, and would start another.
#[derive(Default)]
struct Handover(Mutex<Waiting>);

#[derive(Default)]
struct Waiting {
    /// The threads that are about to look for a job. There are never more jobs than that.
    finishing: usize,
    jobs: VecDeque<Job>,
}

impl Handover {
    fn start(self: &Arc<Self>, job: Job) {
        let mut waiting = self.0.lock();
        if waiting.jobs.len() < waiting.finishing {
            return waiting.jobs.push_back(job);
        }
        drop(waiting);
        let (this, mut next) = (self.clone(), Some(job));
        super::spawn_blocking(move || {
            while let Some(job) = next {
                job(&this);
                let mut waiting = this.0.lock();
                waiting.finishing -= 1;
                next = waiting.jobs.pop_front();
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[tokio::test]
    async fn work_that_hangs_gives_up_its_turn_until_too_much_hangs() {
        let turns: &Turns = Box::leak(Box::new(Turns::new(2)));
        turns.overdue.forget_permits(OVERDUE_MAX - 2);
        let mut hung = Vec::new();
        // The last two get their turns only from the first two.
        for _ in 0..4 {
            let (release, released) = mpsc::channel::<()>();
            tokio::spawn(turns.take().await.run(move || released.recv()));
            hung.push(release);
        }
        let free = [&turns.turns, &turns.overdue].map(Semaphore::available_permits);
        assert_eq!(free, [0, 0]);
        hung.remove(0);
        assert_eq!(turns.take().await.run(|| 7).await, 7);
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_crowd_is_answered_in_full_and_a_panic_reaches_only_its_caller() {
        let turns: &Turns = Box::leak(Box::new(Turns::new(3)));
        let call = |number: u32| {
            let work = move || number.checked_sub(1).expect("it is not the first");
            tokio::spawn(async move { turns.take().await.run(work).await })
        };
        for (number, call) in (0u32..).zip((0..2000).map(call).collect::<Vec<_>>()) {
            assert_eq!(call.await.ok(), number.checked_sub(1));
        }
    }
}
