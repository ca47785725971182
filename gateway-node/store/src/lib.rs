//! Where a zone's bytes live: named media, each a run of segments, in files or in a database; and the
//! logs, tables and artifacts that many threads share on top of them.

pub mod artifact;
pub mod copy;
pub mod files;
pub mod group;
mod health;
pub mod index;
pub mod last_run;
mod location;
pub mod log;
pub mod peek;
pub mod postgres;
pub mod recent;
pub mod scratch;
pub mod table;
pub mod verify;
pub mod warm;
pub mod watch;

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use bsfg_core::room::Space;
use bsfg_core::route::LogName;
use bsfg_core::storage::{Geometry, Segments, Storage, StorageError};
use sha2::{Digest, Sha256};

pub use self::health::Failure;
pub use self::location::{Location, Postgres};
pub use self::log::SharedLog;

/// The medium of the zone's table.
pub const STATE: &str = "state";
/// The prefix of every log's medium.
pub const LOGS: &str = "logs/";
/// The medium of the table that says which artifact is in which medium.
pub const CATALOG: &str = "catalog";
/// The prefix of the media that hold artifacts: plain bytes, not journals.
pub const ARTIFACTS: &str = "artifacts/";

/// The prefix of the media that hold each table's second copy.
pub const MIRRORS: &str = "mirror/";

/// The medium that exists from the start of a restore to its end.
pub const RESTORING: &str = "restoring";
/// The medium that exists in a backup until all of it is there.
pub const COPYING: &str = "copying";

/// How full a log or the artifacts' quota may get before that is an alert.
pub const WARN_AT_PERCENT: u64 = 80;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Alongside a running gateway, if there is one.
    Read,
    /// As the only writer, or not at all: see [`InUse`].
    Write,
}

#[derive(Debug, thiserror::Error)]
#[error("another gateway is running on {0}")]
pub struct InUse(pub String);

/// All the media of one zone. Every method may block.
pub trait Backend: Send + Sync {
    /// The media that have segments.
    fn names(&self) -> Result<Vec<String>>;

    /// A handle on a medium, which costs nothing until it is written. Names are `/`-separated and
    /// safe as paths.
    fn medium(&self, name: &str) -> Arc<dyn Medium>;

    /// Durably erases a whole medium.
    fn remove(&self, name: &str) -> Result<()>;

    /// Whether reading and syncing cost no round trip to a server.
    fn is_local(&self) -> bool {
        false
    }

    /// The disk, if it is this machine's. It also takes or gives up the ballast, as the disk needs.
    fn space(&self) -> Option<Space> {
        None
    }

    /// Fails if another writer may have taken over. Every sync checks as much, so this is for
    /// answers that need none.
    fn confirm_writer(&self) -> Result<()> {
        Ok(())
    }
}

pub trait Medium: Send + Sync {
    /// The one writer.
    fn writer(self: Arc<Self>) -> Writer;

    /// A reader of whatever the writer has flushed. It fails, rather than reading blank, in a
    /// segment that this process has erased.
    fn reader(self: Arc<Self>) -> Box<dyn Segments + Send>;

    /// The segments that exist now.
    fn segments(&self) -> Result<Range<u64>>;

    /// The cause of the last [`StorageError`].
    fn last_error(&self) -> String;

    /// The segments that exist, and that could not be read at the last try. It does not block.
    fn unreadable(&self) -> Vec<Unreadable> {
        Vec::new()
    }

    /// Whether anybody may have written or replaced a segment since the last call. If so, readers
    /// go on to get what it holds now.
    fn has_changed(&self, _segment: u64) -> bool {
        false
    }

    /// Frees the memory that caches a durable segment. It is only advice.
    fn forget_cache(&self, _segment: u64) {}

    /// Tries the unreadable segments again.
    fn retry_reads(&self) {}

    /// Gives a segment its usual mode again, which only its owner can. Says whether it can now be read.
    fn reset_mode(&self, _segment: u64) -> bool {
        false
    }

    /// Takes an unreadable segment out of the medium, and says where its bytes are kept.
    fn set_aside(&self, segment: u64) -> Result<String> {
        bail!("segment {segment} cannot be set aside")
    }
}

#[derive(Clone, Debug)]
pub struct Unreadable {
    pub segment: u64,
    /// The address of the read that failed.
    at: u32,
    /// It names the file.
    pub cause: String,
    /// Its owner or mode is at fault, so its bytes are as good as ever.
    pub is_denied: bool,
    pub since: Instant,
}

impl Location {
    pub fn open(&self, access: Access) -> Result<Arc<dyn Backend>> {
        Ok(match self.postgres {
            Some(_) => Arc::new(postgres::Database::open(self, access)?),
            None => Arc::new(files::Folder::open(&self.data_dir(), access)?),
        })
    }
}

/// Refuses what a backup or a restore has left half done.
pub fn ensure_whole(backend: &dyn Backend) -> Result<()> {
    let is_whole = backend.medium(RESTORING).segments()?.is_empty();
    ensure!(
        is_whole,
        "a restore into this zone did not finish; run it again"
    );
    ensure!(
        backend.medium(COPYING).segments()?.is_empty(),
        "this is a backup that did not finish, so facts are missing from it; make another"
    );
    Ok(())
}

/// The name of a log's medium. A peer's name is free text, so it is only hinted at.
pub fn log_medium(stream: &str, log: LogName<'_>) -> String {
    let Some(peer) = log.peer() else {
        return format!("{LOGS}{stream}/inbox");
    };
    let safe = |c: char| if c.is_ascii_alphanumeric() { c } else { '_' };
    let hint: String = peer.chars().map(safe).take(40).collect();
    format!(
        "{LOGS}{stream}/to-{hint}-{}",
        hex::encode(&Sha256::digest(peer)[..8])
    )
}

/// Any medium's writer, as the one type that the core is instantiated with.
pub struct Writer(pub Box<dyn Storage + Send>);

impl Segments for Writer {
    fn geometry(&self) -> Geometry {
        self.0.geometry()
    }

    fn read(&mut self, segment: u64, at: u32, buffer: &mut [u8]) -> Result<(), StorageError> {
        self.0.read(segment, at, buffer)
    }

    fn extent(&mut self, segment: u64) -> Result<u32, StorageError> {
        self.0.extent(segment)
    }
}

impl Storage for Writer {
    fn mount(&mut self) -> Result<Range<u64>, StorageError> {
        self.0.mount()
    }

    fn create(&mut self, segment: u64) -> Result<(), StorageError> {
        self.0.create(segment)
    }

    fn write(&mut self, segment: u64, at: u32, bytes: &[u8]) -> Result<(), StorageError> {
        self.0.write(segment, at, bytes)
    }

    fn sync(&mut self) -> Result<(), StorageError> {
        self.0.sync()
    }

    fn flush(&mut self) -> Result<(), StorageError> {
        self.0.flush()
    }

    fn erase(&mut self, segment: u64) -> Result<(), StorageError> {
        self.0.erase(segment)
    }
}
