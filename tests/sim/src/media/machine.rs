//! What the media of one zone share: a power supply, and whatever else is wrong with them.

use std::{
    cell::{Cell, RefCell, RefMut},
    rc::Rc,
};

use bsfg_core::storage::StorageError;
use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    /// Some operations fail half done, and a failed sync forgets what it was to write.
    Io,
    /// Nothing more can be written, but segments can be erased.
    Full,
    ReadOnly,
}

/// Clones are the same machine.
#[derive(Clone)]
pub struct Machine(Rc<State>);

struct State {
    rng: RefCell<Rng>,
    steps_left: Cell<Option<u32>>,
    is_off: Cell<bool>,
    trouble: Cell<Option<Trouble>>,
    /// What the logs may take between them, and what they have taken.
    room_bytes: Cell<u64>,
    used_bytes: Cell<u64>,
}

/// How far one step of a change gets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    Whole,
    Part,
}

impl Step {
    pub fn outcome(self) -> Result<(), StorageError> {
        match self {
            Self::Whole => Ok(()),
            Self::Part => Err(StorageError::Failed),
        }
    }
}

impl Machine {
    pub fn new(seed: u64) -> Self {
        Self(Rc::new(State {
            rng: RefCell::new(Rng::with_seed(seed)),
            steps_left: Cell::new(None),
            is_off: Cell::new(false),
            trouble: Cell::new(None),
            room_bytes: Cell::new(u64::MAX),
            used_bytes: Cell::new(0),
        }))
    }

    /// Lets `steps` more steps finish, and cuts the power during the next. On a disk a step is an
    /// operation; on flash it is the programming of one write unit, or an erase.
    pub fn cut_after(&self, steps: u32) {
        self.0.steps_left.set(Some(steps));
    }

    pub fn is_cut_pending(&self) -> bool {
        self.0.steps_left.get().is_some()
    }

    /// Whether the power was cut. Whatever the zone has said since then was never said.
    pub fn is_off(&self) -> bool {
        self.0.is_off.get()
    }

    /// Restores the power, and calls off any cut to come.
    pub fn switch_on(&self) {
        self.0.is_off.set(false);
        self.0.steps_left.set(None);
    }

    pub fn set_trouble(&self, trouble: Option<Trouble>) {
        self.0.trouble.set(trouble);
    }

    pub fn trouble(&self) -> Option<Trouble> {
        self.0.trouble.get()
    }

    pub fn set_room(&self, bytes: u64) {
        self.0.room_bytes.set(bytes);
    }

    pub fn used_bytes(&self) -> u64 {
        self.0.used_bytes.get()
    }

    pub fn free_bytes(&self) -> u64 {
        self.0.room_bytes.get().saturating_sub(self.used_bytes())
    }

    pub(super) fn recharge(&self, before: u64, now: u64) {
        self.0.used_bytes.update(|used| used - before + now);
    }

    pub fn rng(&self) -> RefMut<'_, Rng> {
        self.0.rng.borrow_mut()
    }

    pub(super) fn one_in(&self, odds: u32) -> bool {
        self.rng().u32(..odds) == 0
    }

    /// Begins one step of a change, unless the medium refuses outright.
    pub(super) fn step(&self, takes_space: bool) -> Result<Step, StorageError> {
        let is_refused = match self.trouble() {
            Some(Trouble::Full) => takes_space,
            trouble => trouble == Some(Trouble::ReadOnly),
        };
        if self.is_off() || is_refused {
            return Err(StorageError::Failed);
        }
        let steps_left = self.0.steps_left.get();
        self.0.is_off.set(steps_left == Some(0));
        let steps_left = steps_left.and_then(|steps| steps.checked_sub(1));
        self.0.steps_left.set(steps_left);
        let is_eio = self.trouble() == Some(Trouble::Io) && self.one_in(6);
        Ok(if self.is_off() || is_eio {
            Step::Part
        } else {
            Step::Whole
        })
    }

    pub(super) fn read(&self) -> Result<(), StorageError> {
        if self.is_off() || (self.trouble() == Some(Trouble::Io) && self.one_in(40)) {
            Err(StorageError::Failed)
        } else {
            Ok(())
        }
    }
}
