//! Threads that serve one connection each.
//!
//! Handing a small commit to another thread, and its answer back, takes half as long as the sync.
//! A worker may not do the commit itself, since a disk that stalls would then stop the links and
//! the health checks too. A connection's own thread may: it holds up nobody else.

mod turns;

use std::cell::RefCell;
use std::io;

use tokio::runtime::{Builder, Handle};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

pub use self::turns::{Turn, Turns};

/// Connections past this many share the workers, which serve a crowd with fewer wake-ups.
static THREADS: Semaphore = Semaphore::const_new(8);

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

/// Has this thread give way to others. Its `niceness` is 1 to 19, and cannot be taken back.
pub fn give_way(niceness: i32) {
    // Only on Linux is this the priority of one thread, and not of the whole process.
    #[cfg(target_os = "linux")]
    let _ = rustix::process::setpriority_process(None, niceness);
    let _ = niceness;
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
    async fn blocking_work_outlives_the_connection_that_began_it() {
        let ((release, released), (tell, told)) = (mpsc::channel(), mpsc::channel());
        let work = async move { drop(spawn_blocking(move || tell.send(released.recv()))) };
        on_own_thread(work).await.unwrap();
        release.send(7).unwrap();
        assert_eq!(told.recv(), Ok(Ok(7)));
    }
}
