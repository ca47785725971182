//! This zone's applications as readers: their pages, their cursors and their leases.

mod cursors;
mod fetch;
mod leases;
mod page;

use bsfg_core::route::LogName;

pub use self::cursors::{Added, Reader, Wanted};
pub use self::fetch::{Fetch, Origin};
pub(crate) use self::leases::Leases;
pub use self::leases::Session;
pub use self::page::{Encoding, Page};

/// A log, as a request names it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LogRef {
    pub stream: String,
    /// The peer whose outbox is meant; `None` for the inbox.
    pub outbox: Option<String>,
}

impl LogRef {
    pub fn name(&self) -> LogName<'_> {
        self.outbox.as_deref().into()
    }
}
