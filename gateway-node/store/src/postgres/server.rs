//! Where a zone's database is, and how to reach whichever of its hosts is the primary.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::IpAddr;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fmt};

use anyhow::{Context, Result, bail, ensure};
use bsfg_base::{text, tls};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::lease::inspect;
use super::session::{
    CONNECT_TIME_MAX, RUNTIME, Session, Transient, cluster, is_transient, reach, timeline, within,
};
use super::whereabouts::{Elsewhere, Whereabouts};
use crate::Location;

const DEFAULT_PORT: u16 = 5432;
/// How long the other hosts get to answer, once one has.
const STRAGGLER_TIME_MAX: Duration = Duration::from_millis(500);
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

pub struct Server {
    pub(super) zone: String,
    login: tokio_postgres::Config,
    pub(super) addresses: Vec<Address>,
    pub(super) whereabouts: Whereabouts,
    password_file: Option<PathBuf>,
    ca: Option<PathBuf>,
    /// For each cluster, the latest that any of its hosts has been seen on.
    timelines: Mutex<HashMap<i64, i64>>,
}

#[derive(Clone, PartialEq)]
pub(super) enum Address {
    Tcp(String, u16),
    Unix(PathBuf),
}

/// Refuses what can be no `postgres.url`.
pub fn check_url(url: &str) -> Result<()> {
    parse(url).map(drop)
}

fn parse(url: &str) -> Result<(tokio_postgres::Config, Vec<Address>)> {
    // The library knows no such mode, but it is what TLS always means here.
    let login = url
        .replace("sslmode=verify-full", "sslmode=require")
        .parse();
    let login: tokio_postgres::Config =
        login.context("postgres.url is not like postgres://USER@HOST:PORT/DATABASE")?;
    ensure!(
        login.get_password().is_none(),
        "postgres.url holds a password; put it in the file that postgres.password_file names, or in PGPASSWORD"
    );
    let (hosts, ports) = (login.get_hosts(), login.get_ports());
    ensure!(!hosts.is_empty(), "postgres.url names no host");
    ensure!(
        login.get_hostaddrs().is_empty(),
        "postgres.url cannot have `hostaddr`; give the address as the host"
    );
    let addresses = hosts.iter().enumerate().map(|(index, host)| {
        let port = *ports.get(index).or(ports.first()).unwrap_or(&DEFAULT_PORT);
        match host {
            Host::Tcp(name) => Address::Tcp(name.clone(), port),
            Host::Unix(folder) => Address::Unix(folder.join(format!(".s.PGSQL.{port}"))),
        }
    });
    let addresses = addresses.collect();
    Ok((login, addresses))
}

impl Server {
    pub fn new(location: &Location) -> Result<Arc<Self>> {
        let postgres = location.postgres.as_ref().context("the zone is in files")?;
        let (mut login, addresses) = parse(&postgres.url)?;
        let mode = match (login.get_ssl_mode(), &postgres.ca) {
            (SslMode::Disable, Some(_)) => bail!("postgres.ca is set, but the URL disables TLS"),
            (_, Some(_)) => SslMode::Require,
            (SslMode::Disable, None) => SslMode::Disable,
            (SslMode::Prefer, None) if addresses.iter().all(Address::is_local) => SslMode::Disable,
            (_, None) => bail!(
                "set postgres.ca to the CA of the database's certificate, or put sslmode=disable in postgres.url"
            ),
        };
        login.ssl_mode(mode).application_name("bsfg");
        Ok(Arc::new(Self {
            zone: location.zone.clone(),
            login,
            addresses,
            password_file: postgres.password_file.clone(),
            ca: postgres.ca.clone(),
            whereabouts: Whereabouts::read(&location.dir),
            timelines: Mutex::default(),
        }))
    }

    /// Tries every host at once, so that one which hangs delays little. An old primary may still be
    /// running beside the replica that was promoted, which is on a later timeline.
    pub(super) async fn find_primary(self: &Arc<Self>) -> Result<Session> {
        let attempts = self.addresses.iter().map(|at| self.try_host(at));
        let mut attempts: FuturesUnordered<_> = attempts.collect();
        let (mut found, mut failures) = (Vec::new(), Vec::new());
        // An empty database is the last resort, so it hurries no other host.
        while !found.iter().any(|(_, has_data)| *has_data)
            && let Some(attempt) = attempts.next().await
        {
            match attempt {
                Ok(primary) => found.push(primary),
                Err(failure) => failures.push(failure),
            }
        }
        let others = attempts.take_until(sleep(STRAGGLER_TIME_MAX));
        found.extend(others.collect::<Vec<_>>().await.into_iter().flatten());
        let best = found.into_iter().max_by_key(|(session, has_data)| {
            let rank = self.addresses.iter().position(|at| *at == session.address);
            let is_known = self.whereabouts.is_last_cluster(session);
            (*has_data, is_known, session.timeline, Reverse(rank))
        });
        best.map(|(session, _)| session)
            .ok_or_else(|| self.sum_up(&failures))
    }

    /// A session with a primary that may be the zone's, and whether its database has any data.
    async fn try_host(
        self: &Arc<Self>,
        address: &Address,
    ) -> Result<(Session, bool), (Address, anyhow::Error)> {
        let attempt = async {
            let session = Session::open(self, address).await?;
            let stored = within(CONNECT_TIME_MAX, inspect(self, &session)).await;
            let stored = stored.with_context(|| format!("PostgreSQL at {address}"))?;
            anyhow::Ok((session, stored.is_some_and(|stored| stored.has_data)))
        };
        attempt.await.map_err(|error| (address.clone(), error))
    }

    /// Waiting may help if a host that is out of reach could be the one with the zone.
    fn sum_up(&self, failures: &[(Address, anyhow::Error)]) -> anyhow::Error {
        let errors = || failures.iter().map(|(_, error)| error);
        let causes = errors().map(|error| format!("{error:#}"));
        let causes = causes.sorted().join("; ");
        let is_last_away = failures
            .iter()
            .any(|(at, error)| self.whereabouts.is_last_host(at) && is_transient(error));
        if errors().all(|error| error.is::<Elsewhere>()) {
            Elsewhere(causes).into()
        } else if is_last_away
            || errors().all(|error| is_transient(error) || error.is::<Elsewhere>())
        {
            Transient(causes).into()
        } else {
            anyhow::Error::msg(causes)
        }
    }

    /// Ends when another host has taken the place of the session's.
    pub(super) fn watch_for_promotion(
        self: &Arc<Self>,
        session: &Session,
    ) -> AbortOnDropHandle<anyhow::Error> {
        let others = self.addresses.iter().filter(|at| **at != session.address);
        let mut watches: FuturesUnordered<_> = others
            .map(|at| {
                self.clone()
                    .promotion(at.clone(), session.cluster, session.timeline)
            })
            .collect();
        AbortOnDropHandle::new(RUNTIME.spawn(async move {
            match watches.next().await {
                Some(at) => Transient(format!("PostgreSQL at {at} has been promoted")).into(),
                None => std::future::pending().await,
            }
        }))
    }

    /// Takes note of a host's timeline, and returns the latest yet in its cluster.
    pub(super) fn note(&self, cluster: i64, timeline: i64) -> i64 {
        let mut timelines = self.timelines.lock();
        let latest = timelines.entry(cluster).or_default();
        *latest = timeline.max(*latest);
        *latest
    }

    async fn promotion(self: Arc<Self>, address: Address, ours: i64, past: i64) -> Address {
        let watch = async || {
            let (client, _driver) = within(CONNECT_TIME_MAX, reach(self.clone(), &address)).await?;
            let theirs = within(CONNECT_TIME_MAX, cluster(&client)).await?;
            loop {
                let timeline = within(CONNECT_TIME_MAX, timeline(&client)).await?;
                if theirs == ours && self.note(ours, timeline) > past {
                    break;
                }
                sleep(WATCH_INTERVAL).await;
            }
            anyhow::Ok(())
        };
        while watch().await.is_err() {
            sleep(WATCH_INTERVAL).await;
        }
        address
    }

    /// Read anew for each connection, so that a password or a CA can change without a restart.
    pub(super) fn credentials(&self) -> Result<(tokio_postgres::Config, MakeRustlsConnect)> {
        let mut login = self.login.clone();
        if let Some(path) = &self.password_file {
            login.password(text::read(path)?.trim_end_matches(['\r', '\n']));
        } else if let Some(password) = env::var_os("PGPASSWORD") {
            login.password(password.into_vec());
        }
        let tls = tls::public::client(self.ca.as_deref(), None)?;
        Ok((login, MakeRustlsConnect::new(tls)))
    }
}

impl Address {
    fn is_local(&self) -> bool {
        match self {
            Self::Tcp(host, _) => {
                host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
            }
            Self::Unix(_) => true,
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) => write!(f, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Postgres;

    fn mode(url: &str, ca: Option<&str>) -> Result<SslMode, String> {
        let postgres = Postgres {
            url: url.into(),
            password_file: None,
            ca: ca.map(PathBuf::from),
        };
        let server = Server::new(&Location {
            dir: ".".into(),
            zone: "Z".into(),
            postgres: Some(postgres),
        });
        let mode = server.map(|server| server.login.get_ssl_mode());
        mode.map_err(|error| error.to_string())
    }

    #[test]
    fn plain_text_leaves_the_machine_only_when_asked_for() {
        let ca = Some("ca.crt");
        for url in [
            "postgres://localhost/z",
            "postgres://[::1]/z",
            "postgres:///z?host=/run/db",
        ] {
            assert_eq!(mode(url, None), Ok(SslMode::Disable), "{url}");
        }
        for url in [
            "postgres://db.example/z",
            "postgres://localhost,db.example/z",
            "postgres://localhost/z?sslmode=verify-full",
        ] {
            assert!(
                mode(url, None).unwrap_err().contains("postgres.ca"),
                "{url}"
            );
            assert_eq!(mode(url, ca), Ok(SslMode::Require), "{url}");
        }
        let plain = "postgres://db.example/z?sslmode=disable";
        assert_eq!(mode(plain, None), Ok(SslMode::Disable));
        assert!(mode(plain, ca).is_err());
    }

    #[test]
    fn a_password_in_the_url_is_refused_and_not_repeated() {
        let error = format!(
            "{:#}",
            check_url("postgres://z:secret@db.example/z").unwrap_err()
        );
        assert!(error.contains("password_file") && !error.contains("secret"));
    }
}
