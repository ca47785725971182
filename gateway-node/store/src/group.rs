//! Group commit, with no timer and no thread of its own.
//!
//! Threads take turns to stage their changes. One that wants a commit while others are queueing
//! leaves it to them, and the last to leave syncs for all. So a lone writer waits for nobody, and
//! a crowd shares one sync.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bsfg_core::storage::StorageError;
use parking_lot::{Mutex, MutexGuard};

/// A round is committed after this many turns at the latest, however long the queue stays.
const TURNS_MAX: usize = 128;
const RECOVERY_PAUSE: Duration = Duration::from_secs(1);

/// A journal's writer, as a group drives it.
pub trait Member {
    fn commit(&mut self) -> Result<(), StorageError>;

    fn is_failed(&self) -> bool;

    fn recover(&mut self) -> Result<(), StorageError>;

    /// Shows readers what the turn that is ending has changed.
    fn publish(&mut self) {}
}

/// The outcome of one commit, for all who staged something before it.
#[derive(Clone, Default)]
pub struct Round(Arc<OnceLock<Result<(), StorageError>>>);

impl PartialEq for Round {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

pub struct Group<T> {
    state: Mutex<State<T>>,
    queueing: AtomicUsize,
}

struct State<T> {
    member: T,
    round: Round,
    /// The turns taken since someone began to wait for this round.
    awaited_for: Option<usize>,
    recovered_at: Option<Instant>,
}

impl<T: Member> Group<T> {
    pub fn new(member: T) -> Self {
        let state = State {
            member,
            round: Round::default(),
            awaited_for: None,
            recovered_at: None,
        };
        Self {
            state: Mutex::new(state),
            queueing: AtomicUsize::new(0),
        }
    }

    /// Waits for a turn. A failed member is given a chance to recover first, now and then. Hold
    /// no other turn meanwhile.
    pub fn enter(&self) -> Turn<'_, T> {
        self.queueing.fetch_add(1, Ordering::SeqCst);
        let mut state = self.state.lock();
        self.queueing.fetch_sub(1, Ordering::SeqCst);
        if state.member.is_failed()
            && state
                .recovered_at
                .is_none_or(|at| at.elapsed() > RECOVERY_PAUSE)
        {
            // Recovery may drop what was staged, so no later commit can answer for it.
            state.end_round(Err(StorageError::Failed));
            let _ = state.member.recover();
            state.recovered_at = Some(Instant::now());
        }
        Turn {
            state,
            queueing: &self.queueing,
        }
    }

    /// Waits until what was staged in `round` is durable.
    pub fn commit(&self, round: &Round) -> Result<(), StorageError> {
        if round.0.get().is_none() {
            let turn = self.enter();
            if turn.round() == *round {
                return turn.commit();
            }
        }
        *round.0.wait()
    }
}

impl<T> State<T> {
    fn end_round(&mut self, outcome: Result<(), StorageError>) {
        self.awaited_for = None;
        let _ = std::mem::take(&mut self.round).0.set(outcome);
    }
}

pub struct Turn<'a, T: Member> {
    state: MutexGuard<'a, State<T>>,
    queueing: &'a AtomicUsize,
}

impl<T: Member> Turn<'_, T> {
    /// The round that what is staged in this turn belongs to.
    pub fn round(&self) -> Round {
        self.state.round.clone()
    }

    /// Ends the turn, and waits until all that was staged is durable.
    pub fn commit(mut self) -> Result<(), StorageError> {
        let round = self.round();
        self.state.awaited_for.get_or_insert(0);
        drop(self);
        *round.0.wait()
    }
}

impl<T: Member> Drop for Turn<'_, T> {
    fn drop(&mut self) {
        let is_last = self.queueing.load(Ordering::SeqCst) == 0;
        let state = &mut *self.state;
        state.awaited_for = state.awaited_for.map(|turns| turns + 1);
        let is_due = state
            .awaited_for
            .is_some_and(|turns| is_last || turns >= TURNS_MAX);
        let outcome = is_due.then(|| state.member.commit());
        // Whoever is told of a commit must be able to read it.
        state.member.publish();
        if let Some(outcome) = outcome {
            state.end_round(outcome);
        }
    }
}

impl<T: Member> Deref for Turn<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.state.member
    }
}

impl<T: Member> DerefMut for Turn<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.state.member
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default)]
    struct Counter {
        staged: usize,
        durable: usize,
        syncs: usize,
        is_failed: bool,
    }

    impl Member for Counter {
        fn commit(&mut self) -> Result<(), StorageError> {
            (self.durable, self.syncs) = (self.staged, self.syncs + 1);
            if self.is_failed {
                Err(StorageError::Failed)
            } else {
                Ok(())
            }
        }

        fn is_failed(&self) -> bool {
            self.is_failed
        }

        fn recover(&mut self) -> Result<(), StorageError> {
            (self.staged, self.is_failed) = (self.durable, false);
            Ok(())
        }
    }

    #[test]
    fn writers_that_queue_up_share_one_sync() {
        let group = Group::new(Counter::default());
        std::thread::scope(|scope| {
            let first = group.enter();
            for _ in 0..8 {
                scope.spawn(|| {
                    let mut turn = group.enter();
                    turn.staged += 1;
                    turn.commit().unwrap();
                });
            }
            while group.queueing.load(Ordering::SeqCst) < 8 {
                std::thread::yield_now();
            }
            drop(first);
        });
        let counter = group.enter();
        assert_eq!((counter.durable, counter.syncs), (8, 1));
    }

    #[test]
    fn a_change_lost_in_recovery_is_never_reported_durable() {
        let group = Group::new(Counter::default());
        let mut turn = group.enter();
        (turn.staged, turn.is_failed) = (1, true);
        let round = turn.round();
        drop(turn);
        assert_eq!(group.enter().commit(), Ok(()));
        assert_eq!(group.commit(&round), Err(StorageError::Failed));
    }
}
