//! A few connections to one run of one server, shared by every medium until any of them fails.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_postgres::error::{Severity, SqlState};
use tokio_postgres::types::ToSql;
use tokio_postgres::{Row, SimpleQueryMessage};
use tokio_util::sync::CancellationToken;

use super::login::Address;
use super::server::Server;
use super::session::{Session, Transient, block_on, within};

const CONNECTIONS_MAX: usize = 4;
/// A commit waits without end for a synchronous replica that is gone.
pub(super) const STATEMENT_TIME_MAX: Duration = Duration::from_secs(20);

pub(super) struct Pool {
    server: Arc<Server>,
    address: Address,
    server_started: SystemTime,
    idle: Mutex<Vec<Session>>,
    permits: Semaphore,
    closed: CancellationToken,
    why_closed: OnceLock<String>,
}

impl Pool {
    /// For the server that `session` is with. Cancelling `closed` closes it.
    pub fn beside(server: &Arc<Server>, session: &Session, closed: CancellationToken) -> Arc<Self> {
        Arc::new(Self {
            server: server.clone(),
            address: session.address.clone(),
            server_started: session.server_started,
            idle: Mutex::default(),
            permits: Semaphore::new(CONNECTIONS_MAX),
            closed,
            why_closed: OnceLock::new(),
        })
    }

    pub fn give(&self, session: Session) {
        self.idle.lock().push(session);
    }

    /// Runs one statement as a transaction. It blocks.
    pub fn query(&self, sql: &'static str, parameters: &[&(dyn ToSql + Sync)]) -> Result<Vec<Row>> {
        let query = async {
            let _permit = self.permits.acquire().await?;
            let idle = self.idle.lock().pop();
            let mut session = match idle {
                Some(session) => session,
                None => self
                    .connect()
                    .await
                    .inspect_err(|error| self.close(format!("{error:#}")))?,
            };
            let rows = within(STATEMENT_TIME_MAX, session.query(sql, parameters)).await;
            match &rows {
                Err(error) if !is_own_failure(error) => self.fail(error),
                _ => self.give(session),
            }
            rows
        };
        let rows = block_on(self.closed.run_until_cancelled(query));
        match rows {
            Some(rows) if rows.is_ok() || !self.is_closed() => rows,
            _ => Err(Transient(self.why_closed()).into()),
        }
    }

    /// Runs a statement that no fact depends on, for as long as it takes. Its failure closes nothing.
    pub async fn maintain(&self, sql: &str) -> Result<Vec<SimpleQueryMessage>> {
        let _permit = self.permits.acquire().await?;
        let idle = self.idle.lock().pop();
        let session = match idle {
            Some(session) => session,
            None => self.connect().await?,
        };
        let answer = session.client.simple_query(sql).await?;
        self.give(session);
        Ok(answer)
    }

    async fn connect(&self) -> Result<Session> {
        let session = Session::open(&self.server.login, &self.address).await?;
        // A promoted replica may lack what has been read and written so far.
        ensure!(
            session.server_started == self.server_started,
            "PostgreSQL at {} was restarted or replaced",
            self.address
        );
        Ok(session)
    }

    pub fn fail(&self, error: &anyhow::Error) {
        self.close(format!("PostgreSQL at {}: {error:#}", self.address));
    }

    /// Fails every statement, those under way too.
    pub fn close(&self, why: String) {
        let _ = self.why_closed.set(why);
        self.closed.cancel();
        self.idle.lock().clear();
    }

    pub fn is_closed(&self) -> bool {
        self.closed.is_cancelled()
    }

    pub async fn closed(&self) -> String {
        self.closed.cancelled().await;
        self.why_closed()
    }

    fn why_closed(&self) -> String {
        self.why_closed.get_or_init(|| "stopped".into()).clone()
    }
}

/// Whether the server itself said that this statement failed, as on a full disk. After any other
/// failure a write may have been committed, or may yet be. A locked table is an outage too: it stops
/// reads, which must not pass for damage.
fn is_own_failure(error: &anyhow::Error) -> bool {
    let refusal = error
        .downcast_ref()
        .and_then(tokio_postgres::Error::as_db_error);
    refusal.is_some_and(|refusal| {
        refusal.parsed_severity() == Some(Severity::Error)
            && *refusal.code() != SqlState::LOCK_NOT_AVAILABLE
    })
}
