//! What stands in for evidence in a build without it, where no fact is signed or checked.

use crate::{
    Refusal,
    fact::Fact,
    log::{Appended, Arrival},
    route::LogName,
    storage::StorageError,
};

pub(crate) const FACTS_MAX: usize = 0;

pub(crate) fn is_hidden(_: &Fact<'_>) -> bool {
    false
}

pub(crate) fn facts_listed(_: &Fact<'_>) -> Option<u64> {
    None
}

pub(crate) fn checks_any<H>(_: &H) -> bool {
    false
}

#[derive(Default)]
pub(crate) struct Signer {}

impl Signer {
    pub fn is_covering(&self) -> bool {
        false
    }

    pub fn enter<H, R, I>(
        &mut self,
        _: &mut H,
        _: &R,
        _: (LogName<'_>, &Fact<'_>, Arrival),
        _: I,
    ) -> Option<Result<Appended, Refusal>> {
        None
    }
}

#[derive(Default)]
pub(crate) struct Judge {}

impl Judge {
    pub fn enter<H, R>(
        &mut self,
        _: &mut H,
        _: &R,
        _: (LogName<'_>, &Fact<'_>, Arrival),
    ) -> Option<Result<Appended, Refusal>> {
        None
    }

    pub fn is_idle(&self) -> bool {
        true
    }

    pub fn store<H, R>(&mut self, _: &mut H, _: &R) -> Result<(), StorageError> {
        Ok(())
    }
}
