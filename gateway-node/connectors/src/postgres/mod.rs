//! PostgreSQL: the `postgres` output and the `sql` input, and how both log in.

mod columns;
mod query;
mod table;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bsfg_client::explain;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

pub use self::query::Query;
pub use self::table::Table;
use crate::dial::{self, CONNECT_TIME_MAX, TlsFiles};
use crate::runtime::{Trouble, within};

const WHO: &str = "the database";
/// For any one step. The server gives up a little earlier, and can say why.
const ANSWER_TIME_MAX: Duration = Duration::from_secs(65);
const STATEMENT_TIME_MAX: &str = "60s";

#[derive(clap::Args)]
#[group(id = "login")]
struct LoginOptions {
    #[arg(long)]
    url: String,
    #[arg(long)]
    password_file: Option<PathBuf>,
    #[command(flatten)]
    tls: TlsFiles,
}

struct Login {
    config: Config,
    options: LoginOptions,
}

/// A session, which ends when this is dropped.
struct Database {
    client: Client,
    _driver: AbortOnDropHandle<Result<(), tokio_postgres::Error>>,
}

impl Login {
    fn new(options: LoginOptions) -> Result<Self> {
        // The library knows no such mode, but it is what TLS always means here.
        let url = options
            .url
            .replace("sslmode=verify-full", "sslmode=require");
        let mut config: Config = url
            .parse()
            .context("--url is not like postgres://USER@HOST:PORT/DATABASE")?;
        ensure!(
            config.get_password().is_none(),
            "--url holds a password; put it in the file that --password-file names, or in PGPASSWORD"
        );
        ensure!(!config.get_hosts().is_empty(), "--url names no host");
        let is_remote = |host: &Host| matches!(host, Host::Tcp(name) if !dial::is_local(name));
        let is_local =
            !config.get_hosts().iter().any(is_remote) && config.get_hostaddrs().is_empty();
        let mode = match (config.get_ssl_mode(), options.tls.are_given()) {
            (SslMode::Disable, true) => bail!("there are certificates, but --url disables TLS"),
            (SslMode::Disable, false) => SslMode::Disable,
            (SslMode::Prefer, false) if is_local => SslMode::Disable,
            _ => SslMode::Require,
        };
        config.ssl_mode(mode).application_name("bsfg connector");
        Ok(Self { config, options })
    }

    /// Reads the password and the certificates as they are now.
    async fn connect(&self) -> Result<Database, Trouble> {
        let mut config = self.config.clone();
        if let Some(password) = dial::secret(self.options.password_file.as_ref(), "PGPASSWORD")? {
            config.password(password);
        }
        let tls = MakeRustlsConnect::new(match config.get_ssl_mode() {
            SslMode::Disable => bsfg_base::tls::public::client(None, None)?,
            _ => self.options.tls.read()?,
        });
        let (client, driver) = within(CONNECT_TIME_MAX, WHO, async {
            Ok(config.connect(tls).await?)
        })
        .await?;
        Ok(Database {
            client,
            _driver: AbortOnDropHandle::new(tokio::spawn(driver)),
        })
    }
}

/// Gives up on a database that does not answer.
async fn ask<T>(
    work: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> Result<T, Trouble> {
    within(ANSWER_TIME_MAX, WHO, async { Ok(work.await?) }).await
}

impl From<tokio_postgres::Error> for Trouble {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(answer) = error.as_db_error() else {
            let why = explain(&error.into());
            return Self::Outage(match why.contains("TLS") {
                true => format!(
                    "no connection to {WHO}: {why}; give --ca-file, or put sslmode=disable in --url"
                ),
                false => format!("no connection to {WHO}: {why}"),
            });
        };
        let why = format!("{WHO} says: {}", answer.message());
        // By SQLSTATE: connections, a replica, deadlocks, room, locks, shutdowns, and its own faults.
        match &answer.code().code()[..2] {
            "08" | "25" | "40" | "53" | "55" | "57" | "58" | "XX" => Self::Outage(why),
            _ => Self::Fault(why),
        }
    }
}

/// An identifier, whatever it holds.
fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
