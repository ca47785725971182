//! Who may write the zone.
//!
//! A session's advisory lock says whose turn it is. The server ends that session when it falls
//! silent, so holding the lock costs no writes. Safety rests on neither the lock nor any clock,
//! only on the random number in the zone's row, which every write checks.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bsfg_base::random;
use tokio::time::{Instant, sleep};
use tokio_postgres::types::Type;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::pool::{Pool, STATEMENT_TIME_MAX};
use super::server::Server;
use super::session::{RUNTIME, Session, within};
use super::{Database, sql};
use crate::files::Folder;
use crate::{Access, Backend, InUse, Location};

/// "bsfg" in ASCII.
const LOCK: i64 = 0x6273_6667;
const PING_INTERVAL: Duration = Duration::from_millis(500);
/// How long either end of the lock's session bears the other's silence.
const SILENCE_MAX: Duration = Duration::from_secs(5);
/// A session outlives its process by a moment, so a lock that is taken is asked for again.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);
const LOCK_INTERVAL: Duration = Duration::from_millis(200);
/// After an outage, how long the others leave the lock to the gateway that had it.
const HEAD_START: Duration = Duration::from_secs(2);

/// A writer that is frozen, or waits for a replica, would hold up the new lease.
const END_WRITES: &str = "
    SET lock_timeout = '2s';
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = session_user AND application_name = 'bsfg'
        AND backend_xid IS NOT NULL AND pid <> pg_backend_pid()";

/// Once this has committed, every earlier write is either durable or ruled out.
const TAKE_LEASE: &str = "
    INSERT INTO bsfg.zone (version, name, lease, holder, held_since)
    VALUES ($1, $2, $3, coalesce(host(inet_client_addr()), 'localhost'), now())
    ON CONFLICT (is_only) DO UPDATE
    SET lease = excluded.lease, holder = excluded.holder, held_since = excluded.held_since";

/// A gateway that wants the lease. It has its own folder to itself all the while.
pub struct Candidate {
    server: Arc<Server>,
    folder: Arc<Folder>,
    session: Option<(Session, Promotion)>,
    is_behind_another: bool,
    is_gateway: bool,
}

/// Ends when another host has become the primary.
type Promotion = AbortOnDropHandle<anyhow::Error>;

impl Candidate {
    /// For `bsfg run`. Unless the zone `was_wiped`, one that has run takes no empty database. It blocks.
    pub fn for_gateway(location: &Location, was_wiped: bool) -> Result<Self> {
        let candidate = Self::new(location, true)?;
        // Before there is a socket, which without this would pass for a sign of an earlier run.
        candidate.server.whereabouts.store();
        if was_wiped {
            candidate.server.whereabouts.allow_empty();
        }
        Ok(candidate)
    }

    /// It takes an empty database, as a restore must. It blocks.
    pub(super) fn for_command(location: &Location) -> Result<Self> {
        let candidate = Self::new(location, false)?;
        candidate.server.whereabouts.allow_empty();
        Ok(candidate)
    }

    fn new(location: &Location, is_gateway: bool) -> Result<Self> {
        Ok(Self {
            server: Server::new(location)?,
            folder: Arc::new(Folder::open(&location.data_dir(), Access::Write)?),
            session: None,
            is_behind_another: false,
            is_gateway,
        })
    }

    /// From now on an empty database is not this zone's. It blocks.
    pub fn note_run(&self) {
        self.server.whereabouts.note_run();
    }

    pub fn server(&self) -> Arc<Server> {
        self.server.clone()
    }

    /// Whether the folder holds a zone in files. It blocks.
    pub fn has_files(&self) -> Result<bool> {
        Ok(!self.folder.names()?.is_empty())
    }

    /// Takes the lease, or fails with [`InUse`] after a second of trying.
    pub async fn claim(&mut self) -> Result<Database> {
        let kept = self
            .session
            .take()
            .filter(|(_, promotion)| !promotion.is_finished());
        let (session, mut promotion) = match kept {
            Some(kept) => kept,
            None => self.connect().await?,
        };
        let at = format!("PostgreSQL at {}", session.address);
        let locking = within(SILENCE_MAX, async {
            let stored = self.server.inspect(&session).await?;
            Ok((try_lock(&session).await?, stored))
        });
        let (is_locked, stored) = locking.await.map_err(|error| error.context(at.clone()))?;
        self.server.whereabouts.note_cluster(&session);
        if self.is_gateway && stored.as_ref().is_some_and(|stored| stored.has_data) {
            self.note_run();
        }
        self.is_behind_another = !is_locked;
        if !is_locked {
            self.session = Some((session, promotion));
            let holder = stored.and_then(|stored| stored.holder);
            let from = holder.map_or(String::new(), |holder| format!(", from {holder}"));
            return Err(InUse(format!("this zone's database{from}")).into());
        }
        let taking = within(STATEMENT_TIME_MAX, take_lease(&self.server, &session));
        // A primary that has lost its synchronous replica never answers a commit.
        let lease = tokio::select! {
            lease = taking => lease.map_err(|error| error.context(at))?,
            promoted = &mut promotion => return Err(promoted?),
        };
        let pool = Pool::beside(&self.server, &session, CancellationToken::new());
        RUNTIME.spawn(hold_lock(session, promotion, pool.clone()));
        Ok(Database::new(pool, Some(lease), Some(self.folder.clone())))
    }

    async fn connect(&self) -> Result<(Session, Promotion)> {
        let session = self.server.find_primary().await?;
        if self.is_behind_another {
            sleep(HEAD_START).await;
        }
        let silence_ms = SILENCE_MAX.as_millis();
        let expire = format!("SET idle_session_timeout = {silence_ms}");
        within(SILENCE_MAX, async {
            Ok(session.client.batch_execute(&expire).await?)
        })
        .await?;
        let promotion = self.server.watch_for_promotion(&session);
        Ok((session, promotion))
    }
}

async fn try_lock(session: &Session) -> Result<bool> {
    let began = Instant::now();
    loop {
        let lock = [(&LOCK as _, Type::INT8)];
        let answer = session
            .client
            .query_typed_one("SELECT pg_try_advisory_lock($1)", &lock);
        let is_locked = answer.await?.try_get(0)?;
        if is_locked || began.elapsed() >= LOCK_PATIENCE {
            return Ok(is_locked);
        }
        sleep(LOCK_INTERVAL).await;
    }
}

async fn take_lease(server: &Server, session: &Session) -> Result<i64> {
    // Again, since whoever had the lock a moment ago may have made the schema.
    if server.inspect(session).await?.is_none() {
        session.client.batch_execute(sql::SCHEMA).await?;
    }
    session.client.batch_execute(END_WRITES).await?;
    let lease = i64::from_le_bytes(random());
    let row = [
        (&sql::VERSION as _, Type::INT4),
        (&server.zone as _, Type::TEXT),
        (&lease as _, Type::INT8),
    ];
    session.client.execute_typed(TAKE_LEASE, &row).await?;
    Ok(lease)
}

/// The session and the pool end together.
async fn hold_lock(session: Session, promotion: Promotion, pool: Arc<Pool>) {
    let ping = async {
        loop {
            sleep(PING_INTERVAL).await;
            let ping = async { Ok(session.client.batch_execute("SELECT").await?) };
            if let Err(error) = within(SILENCE_MAX, ping).await {
                return error;
            }
        }
    };
    tokio::select! {
        error = ping => pool.fail(&error),
        Ok(promoted) = promotion => pool.fail(&promoted),
        _ = pool.closed() => {}
    }
}
