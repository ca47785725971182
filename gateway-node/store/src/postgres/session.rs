//! One connection to a primary whose commits are durable, and the thread that drives them all.

use std::collections::HashMap;
use std::future::poll_fn;
use std::io;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::runtime::{Builder, Runtime};
use tokio::task::coop::unconstrained;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::types::ToSql;
use tokio_postgres::{AsyncMessage, Client, Row, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::login::{Address, Login};

pub(super) const CONNECT_TIME_MAX: Duration = Duration::from_secs(5);
/// Keeps a firewall from forgetting an idle connection.
const KEEP_ALIVE: Duration = Duration::from_secs(30);
/// The first with `idle_session_timeout`.
const SERVER_VERSION_MIN: i32 = 14;

/// Whatever the server's defaults are. A plan made while a table was small must still use its index.
///
/// A backend that waits for a lock does not notice that its client has given up, so it must give up
/// first, and where the server's system allows, look out for that too.
const SETTINGS: &str = "
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') <> 'remote_apply';
    SET default_transaction_isolation = 'read committed';
    SET statement_timeout = 0;
    SET lock_timeout = '10s';
    DO $$ BEGIN
        SET client_connection_check_interval = '1s';
    EXCEPTION WHEN OTHERS THEN NULL;
    END $$;
    SET idle_session_timeout = 0;
    SET tcp_keepalives_idle = 30;
    SET client_min_messages = warning;
    SET plan_cache_mode = force_generic_plan;
    SET enable_seqscan = off;
    SET jit = off";

/// Apart from the gateway's own, so that the store works from any thread, however busy those are.
pub(super) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder
        .worker_threads(1)
        .thread_name("postgres")
        .enable_all();
    builder.build().expect("a thread can be started")
});

pub(super) fn block_on<F: Future>(future: F) -> F::Output {
    let _timers = RUNTIME.enter();
    futures::executor::block_on(unconstrained(future))
}

/// A failure that may end by itself.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Transient(pub String);

/// Whether waiting may help. It does not with a wrong password, certificate or setting.
pub fn is_transient(error: &anyhow::Error) -> bool {
    let Some(error) = error.downcast_ref::<tokio_postgres::Error>() else {
        return error.is::<Transient>();
    };
    // The classes for connections, rollbacks, resources, locks and shutdowns.
    if let Some(state) = error.code() {
        return ["08", "40", "53", "55", "57"]
            .iter()
            .any(|class| state.code().starts_with(class));
    }
    let cause =
        std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<io::Error>());
    error.is_closed() || cause.is_some_and(|cause| cause.kind() != io::ErrorKind::InvalidData)
}

pub(super) async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Transient(format!("no answer in {} s", limit.as_secs()));
    tokio::time::timeout(limit, work).await.map_err(late)?
}

pub(super) struct Session {
    pub client: Client,
    pub address: Address,
    /// Tells one run of one server from any other, even at the same address.
    pub server_started: SystemTime,
    /// The same on a primary and its replicas.
    pub cluster: i64,
    /// Rises with each promotion of a replica.
    pub timeline: i64,
    statements: HashMap<&'static str, Statement>,
    _driver: AbortOnDropHandle<()>,
}

impl Session {
    pub async fn open(login: &Arc<Login>, address: &Address) -> Result<Self> {
        let opening = within(
            CONNECT_TIME_MAX,
            Self::connect(login.clone(), address.clone()),
        );
        let opened = AbortOnDropHandle::new(RUNTIME.spawn(opening)).await?;
        opened.with_context(|| format!("PostgreSQL at {address}"))
    }

    async fn connect(login: Arc<Login>, address: Address) -> Result<Self> {
        let (client, driver) = reach(login.clone(), &address).await?;
        let server_started = check_fitness(&client).await?;
        client.batch_execute(SETTINGS).await?;
        let (cluster, timeline) = (cluster(&client).await?, timeline(&client).await?);
        if login.note(cluster, timeline) > timeline {
            let why = "it is on an earlier timeline than this gateway has seen; if it was restored on purpose, restart the gateway";
            return Err(Transient(why.into()).into());
        }
        Ok(Self {
            cluster,
            timeline,
            client,
            address,
            server_started,
            statements: HashMap::new(),
            _driver: driver,
        })
    }

    /// Runs a statement as a transaction of its own, in one round trip once it is prepared.
    pub async fn query(
        &mut self,
        sql: &'static str,
        parameters: &[&(dyn ToSql + Sync)],
    ) -> Result<Vec<Row>> {
        if !self.statements.contains_key(sql) {
            self.statements.insert(sql, self.client.prepare(sql).await?);
        }
        Ok(self.client.query(&self.statements[sql], parameters).await?)
    }
}

/// Logs in to a host, be it a primary or a replica.
pub(super) async fn reach(
    login: Arc<Login>,
    address: &Address,
) -> Result<(Client, AbortOnDropHandle<()>)> {
    let (mut login, tls) = tokio::task::spawn_blocking(move || login.credentials()).await??;
    let unreachable = |error: io::Error| Transient(error.to_string());
    Ok(match address {
        Address::Tcp(host, port) => {
            let stream = TcpStream::connect((&**host, *port))
                .await
                .map_err(unreachable)?;
            stream.set_nodelay(true)?;
            SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEP_ALIVE))?;
            log_in(stream, &login, tls, host).await?
        }
        Address::Unix(path) => {
            let stream = UnixStream::connect(path).await.map_err(unreachable)?;
            log_in(stream, login.ssl_mode(SslMode::Disable), tls, "").await?
        }
    })
}

/// The cluster's system identifier, or 0 on a server that keeps it from this role.
pub(super) async fn cluster(client: &Client) -> Result<i64> {
    let asked = "SELECT system_identifier FROM pg_control_system()";
    match client.query_typed_one(asked, &[]).await {
        Err(error) if error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE) => Ok(0),
        row => Ok(row?.try_get(0)?),
    }
}

/// The timeline that a primary writes, or 0 for a replica.
pub(super) async fn timeline(client: &Client) -> Result<i64> {
    let asked = "
        SELECT CASE WHEN pg_is_in_recovery() THEN 0
        ELSE ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::bigint END";
    Ok(client.query_typed_one(asked, &[]).await?.try_get(0)?)
}

async fn log_in<S: AsyncRead + AsyncWrite + Unpin + Send + 'static>(
    stream: S,
    login: &tokio_postgres::Config,
    mut tls: MakeRustlsConnect,
    host: &str,
) -> Result<(Client, AbortOnDropHandle<()>)> {
    let tls = MakeTlsConnect::<S>::make_tls_connect(&mut tls, host)?;
    let (client, mut connection) = login.connect_raw(stream, tls).await?;
    let driver = tokio::spawn(async move {
        while let Some(Ok(message)) = poll_fn(|context| connection.poll_message(context)).await {
            // A commit whose wait for the replicas was cancelled goes on to report success. Only
            // this warning gives it away, and hanging up makes it a commit of unknown outcome.
            if let AsyncMessage::Notice(notice) = message
                && notice.routine() == Some("SyncRepWaitForLSN")
            {
                return;
            }
        }
    });
    Ok((client, AbortOnDropHandle::new(driver)))
}

/// Refuses a server that a zone cannot rely on, and says when this one was started.
async fn check_fitness(client: &Client) -> Result<SystemTime> {
    let asked = "
        SELECT current_setting('server_version_num')::integer / 10000, pg_is_in_recovery(),
            current_setting('fsync'), current_setting('synchronous_commit'), current_setting('full_page_writes'),
            pg_postmaster_start_time()";
    let row = client.query_typed_one(asked, &[]).await?;
    let version: i32 = row.try_get(0)?;
    ensure!(
        version >= SERVER_VERSION_MIN,
        "it is version {version}, and a zone needs {SERVER_VERSION_MIN} or later"
    );
    if row.try_get(1)? {
        return Err(Transient("it is a replica".into()).into());
    }
    for (column, setting) in [
        (2, "fsync"),
        (3, "synchronous_commit"),
        (4, "full_page_writes"),
    ] {
        ensure!(
            row.try_get::<_, &str>(column)? != "off",
            "its commits are not durable, since {setting} is off; turn it on"
        );
    }
    Ok(row.try_get(5)?)
}
