//! The hosts of a database, and how to log in to them.

use std::collections::HashMap;
use std::net::IpAddr;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::{env, fmt};

use anyhow::{Context, Result, bail, ensure};
use bsfg_base::{text, tls};

use parking_lot::Mutex;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::Postgres;

const DEFAULT_PORT: u16 = 5432;

pub(super) struct Login {
    config: tokio_postgres::Config,
    pub addresses: Vec<Address>,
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

impl Login {
    pub fn new(postgres: &Postgres) -> Result<Self> {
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
        Ok(Self {
            config: login,
            addresses,
            password_file: postgres.password_file.clone(),
            ca: postgres.ca.clone(),
            timelines: Mutex::default(),
        })
    }

    /// Read anew for each connection, so that a password or a CA can change without a restart.
    pub fn credentials(&self) -> Result<(tokio_postgres::Config, MakeRustlsConnect)> {
        let mut login = self.config.clone();
        if let Some(path) = &self.password_file {
            login.password(text::read(path)?.trim_end_matches(['\r', '\n']));
        } else if let Some(password) = env::var_os("PGPASSWORD") {
            login.password(password.into_vec());
        }
        let tls = tls::public::client(self.ca.as_deref(), None)?;
        Ok((login, MakeRustlsConnect::new(tls)))
    }

    /// Takes note of a host's timeline, and returns the latest yet in its cluster.
    pub fn note(&self, cluster: i64, timeline: i64) -> i64 {
        let mut timelines = self.timelines.lock();
        let latest = timelines.entry(cluster).or_default();
        *latest = timeline.max(*latest);
        *latest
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

    fn mode(url: &str, ca: Option<&str>) -> Result<SslMode, String> {
        let postgres = Postgres {
            url: url.into(),
            password_file: None,
            ca: ca.map(PathBuf::from),
        };
        let mode = Login::new(&postgres).map(|login| login.config.get_ssl_mode());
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
