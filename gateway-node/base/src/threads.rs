//! Threads that serve one connection each, and turns at the pool for work that comes in crowds.
//!
//! Handing a small commit to another thread, and its answer back, takes half as long as the sync.
//! A worker may not do the commit itself, since a disk that stalls would then stop the links and
//! the health checks too. A connection's own thread may: it holds up nobody else.

use std::cell::RefCell;
use std::io;
use std::pin::pin;
use std::time::Duration;

use tokio::runtime::{Builder, Handle};
use tokio::sync::{Mutex, Semaphore, SemaphorePermit};
use tokio::task::JoinHandle;

/// Connections past this many share the workers, which serve a crowd with fewer wake-ups.
static THREADS: Semaphore = Semaphore::const_new(8);
/// Work that has taken this long is waiting for something, and makes way for the next.
const TURN_TIME: Duration = Duration::from_secs(1);
/// Turns are given up no faster than this, so that a disk which stalls for a moment adds few threads.
const RELEASE_INTERVAL: Duration = Duration::from_millis(250);
/// How much such work there may be, so that the pool of 512 always has threads for other work.
const OVERDUE_MAX: usize = 128;

thread_local! {
    /// The process's runtime, while this thread runs one of its own.
    static SHARED: RefCell<Option<Handle>> = const { RefCell::new(None) };
}

/// Runs `work`, and the tasks that it spawns, on a thread of their own if one is left. It must
/// register its sockets itself, so that the same thread waits for them.
pub async fn on_own_thread<R: Send + 'static>(
    work: impl Future<Output = R> + Send + 'static,
) -> io::Result<R> {
    let Ok(permit) = THREADS.try_acquire() else {
        return Ok(work.await);
    };
    let shared = Handle::current();
    let run = move || {
        let own = Builder::new_current_thread().enable_all().build()?;
        SHARED.set(Some(shared));
        let outcome = own.block_on(work);
        SHARED.set(None);
        drop(permit);
        Ok(outcome)
    };
    spawn_blocking(run).await?
}

fn has_own_thread() -> bool {
    SHARED.with_borrow(Option::is_some)
}

/// Whether this thread has nothing to do but the present call. HTTP/2 spawns a task for each.
pub fn may_block() -> bool {
    has_own_thread() && Handle::current().metrics().num_alive_tasks() <= 1
}

/// Runs `work` in the process's pool, where it outlives any connection.
pub fn spawn_blocking<R: Send + 'static>(
    work: impl FnOnce() -> R + Send + 'static,
) -> JoinHandle<R> {
    let shared = SHARED.with_borrow(Clone::clone);
    shared.unwrap_or_else(Handle::current).spawn_blocking(work)
}

/// Computes for milliseconds, which other connections should not wait for.
pub fn compute<R>(work: impl FnOnce() -> R) -> R {
    if has_own_thread() {
        work()
    } else {
        tokio::task::block_in_place(work)
    }
}

/// Bounds how many threads one kind of work takes, without letting work that hangs stop the rest.
pub struct Turns {
    turns: Semaphore,
    overdue: Semaphore,
    releasing: Mutex<()>,
}

pub struct Turn<'a> {
    permit: SemaphorePermit<'a>,
    of: &'a Turns,
}

impl Turns {
    pub const fn new(count: usize) -> Self {
        Self {
            turns: Semaphore::const_new(count),
            overdue: Semaphore::const_new(OVERDUE_MAX),
            releasing: Mutex::const_new(()),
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
    /// Keeps the turn until `work` is done or overdue.
    pub async fn during<R>(self, work: impl Future<Output = R>) -> R {
        let mut work = pin!(work);
        let overdue = async {
            tokio::time::sleep(TURN_TIME).await;
            let _releasing = self.of.releasing.lock().await;
            tokio::time::sleep(RELEASE_INTERVAL).await;
            self.of.overdue.acquire().await
        };
        let _overdue = tokio::select! {
            biased;
            outcome = &mut work => return outcome,
            permit = overdue => permit,
        };
        drop(self.permit);
        work.await
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[tokio::test]
    async fn only_the_sole_call_on_a_thread_of_its_own_may_block() {
        let (tell, told) = mpsc::channel();
        let work = async move {
            let call = || tokio::spawn(async { may_block() });
            let alone = call().await.unwrap();
            let _waiting = tokio::spawn(std::future::pending::<()>());
            tell.send((alone, call().await.unwrap())).unwrap();
        };
        on_own_thread(work).await.unwrap();
        assert_eq!(told.recv(), Ok((true, false)));
        assert!(!may_block());
        assert!(!spawn_blocking(may_block).await.unwrap());
    }

    #[tokio::test]
    async fn work_that_hangs_gives_up_its_turn_until_too_much_hangs() {
        static TURNS: Turns = Turns::new(2);
        TURNS.overdue.forget_permits(OVERDUE_MAX - 2);
        let hang = async || tokio::spawn(TURNS.take().await.during(std::future::pending::<()>()));
        let first = hang().await;
        // The last two get their turns only from the first two.
        for _ in 1..4 {
            hang().await;
        }
        let free = |semaphore: &Semaphore| semaphore.available_permits();
        assert_eq!((free(&TURNS.turns), free(&TURNS.overdue)), (0, 0));
        first.abort();
        assert_eq!(TURNS.take().await.during(async { 7 }).await, 7);
    }

    #[tokio::test]
    async fn blocking_work_outlives_the_connection_that_began_it() {
        let ((release, released), (tell, told)) = (mpsc::channel(), mpsc::channel());
        let work = async move { drop(spawn_blocking(move || tell.send(released.recv()))) };
        on_own_thread(work).await.unwrap();
        release.send(7).unwrap();
        assert_eq!(told.recv(), Ok(Ok(7)));
    }
}
