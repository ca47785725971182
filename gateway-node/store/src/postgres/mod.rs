//! A zone in PostgreSQL: each segment's bytes in rows, written only under the zone's lease.
//!
//! A [`Database`] never reconnects. Once it cannot tell what became of a write, or whether it
//! still has the lease, it fails for good, and the zone is opened afresh under a new lease. So
//! nothing in memory outlives the history that it was read from.

mod cache;
mod lease;
mod login;
mod medium;
mod pool;
mod server;
mod session;
mod sql;
mod stored;
mod vacuum;
mod whereabouts;

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;
use tokio_util::sync::CancellationToken;

use self::cache::Cache;
pub use self::lease::Candidate;
pub use self::login::check_url;
use self::medium::Rows;
use self::pool::Pool;
pub use self::server::Server;
pub use self::session::is_transient;
use self::session::{RUNTIME, block_on};
pub use self::whereabouts::Elsewhere;
use crate::{Access, Backend, Location, Medium};

pub struct Database {
    store: Arc<Store>,
    /// The writer's handles on a medium are one and the same, so that each sees every write.
    media: Mutex<HashMap<String, Weak<Rows>>>,
    _folder_lock: Option<Arc<super::files::Folder>>,
}

/// What all the media share.
struct Store {
    pool: Arc<Pool>,
    cache: Cache,
    /// What the database knows this writer by. A reader has none.
    lease: Option<i64>,
    erased_bytes: watch::Sender<u64>,
}

impl Database {
    /// It blocks, though not for long: it does not wait for another gateway to go.
    pub fn open(location: &Location, access: Access) -> Result<Self> {
        match access {
            Access::Read => Self::to_read(&Server::new(location)?, &CancellationToken::new()),
            Access::Write => block_on(Candidate::for_command(location)?.claim()),
        }
    }

    /// Reads beside whichever gateway is active, until `stop`. It blocks.
    pub fn to_read(server: &Arc<Server>, stop: &CancellationToken) -> Result<Self> {
        let connect = async {
            let session = server.find_primary().await?;
            let zone = server.inspect(&session).await?;
            zone.context("the database holds no zone yet; `bsfg run` makes it")?;
            anyhow::Ok(session)
        };
        let session = block_on(stop.run_until_cancelled(connect)).context("stopped")??;
        let pool = Pool::beside(server, &session, stop.child_token());
        pool.give(session);
        Ok(Self::new(pool, None, None))
    }

    fn new(pool: Arc<Pool>, lease: Option<i64>, lock: Option<Arc<super::files::Folder>>) -> Self {
        let (cache, (erased_bytes, erased)) = (Cache::default(), watch::channel(0));
        if lease.is_some() {
            RUNTIME.spawn(vacuum::run_maintenance(pool.clone(), erased));
        }
        Self {
            store: Arc::new(Store {
                pool,
                cache,
                lease,
                erased_bytes,
            }),
            media: Mutex::default(),
            _folder_lock: lock,
        }
    }

    /// Waits until this has failed for good, and says why.
    pub async fn failure(&self) -> String {
        self.store.pool.closed().await
    }

    pub fn has_failed(&self) -> bool {
        self.store.pool.is_closed()
    }

    /// Gives up the lease and the connections, whoever still has a handle.
    pub fn close(&self) {
        self.store.pool.close("this gateway is stopping".into());
    }

    /// Each medium whose name starts with `prefix`, and its newest segment. It blocks.
    pub fn newest_segments(&self, prefix: &str) -> Result<Vec<(String, u64)>> {
        let rows = self.store.pool.query(sql::MEDIA, &[&prefix])?;
        let newest = |row: &Row| Ok((row.try_get(0)?, row.try_get::<_, i64>(1)? as u64));
        rows.iter().map(newest).collect()
    }

    fn rows(&self, name: &str) -> Arc<Rows> {
        let mut media = self.media.lock();
        if let Some(rows) = media.get(name).and_then(Weak::upgrade) {
            return rows;
        }
        let rows = Arc::new(Rows::new(self.store.clone(), name));
        if self.store.lease.is_some() {
            media.retain(|_, rows| rows.strong_count() > 0);
            media.insert(name.into(), Arc::downgrade(&rows));
        }
        rows
    }
}

impl Store {
    /// Commits one of the fenced statements, whose first parameter is the lease.
    fn change(&self, statement: &'static str, parameters: &[&(dyn ToSql + Sync)]) -> Result<()> {
        let lease = self.lease.context("the database is open for reading")?;
        let parameters = [&[&lease as _], parameters].concat();
        let is_held = !self.pool.query(statement, &parameters)?.is_empty();
        let why = "another gateway has taken over, or the server's fsync or full_page_writes was turned off";
        if !is_held {
            self.pool.close(why.into());
        }
        ensure!(is_held, why);
        Ok(())
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.pool.close("the database was closed".into());
    }
}

impl Backend for Database {
    fn names(&self) -> Result<Vec<String>> {
        let media = self.newest_segments("")?;
        Ok(media.into_iter().map(|(name, _)| name).collect())
    }

    fn medium(&self, name: &str) -> Arc<dyn Medium> {
        self.rows(name)
    }

    fn remove(&self, name: &str) -> Result<()> {
        // A segment at a time, so that no statement outlasts its deadline.
        let rows = self.rows(name);
        rows.load()?.try_for_each(|segment| rows.erase(segment))
    }

    fn confirm_writer(&self) -> Result<()> {
        self.store.change(sql::CONFIRM, &[])
    }
}
