//! A PostgreSQL server of our own, on loopback, from Debian's packages.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::harness::{Outcome, Process, Signal, free_address, run, wait_until};

/// `nobody`, since PostgreSQL will not run as root.
const STAND_IN_FOR_ROOT: u32 = 65_534;

/// It has the role `bsfg`, which owns the database `bsfg` and has no other privilege.
pub struct Postgres {
    pub address: SocketAddr,
    server: Option<Process>,
    home: TempDir,
}

impl Postgres {
    /// A new, running server that asks for no password. Its commits are durable.
    pub fn start() -> Self {
        let mut postgres = Self::without_data();
        let flags = [
            "--no-sync",
            "--auth=trust",
            "--username=postgres",
            "--locale=C",
            "--encoding=UTF8",
        ];
        run(postgres.program("initdb").args(flags), "").success();
        postgres.resume();
        postgres
            .psql("postgres", "CREATE ROLE bsfg LOGIN")
            .success();
        postgres.add_database("bsfg");
        postgres
    }

    /// A running replica, which is asynchronous until [`Self::wait_for_replicas`].
    pub fn replica(&self) -> Self {
        let mut replica = Self::without_data();
        let mut copy = replica.program("pg_basebackup");
        copy.args(self.login()).args([
            "--pgdata=data",
            "--write-recovery-conf",
            "--checkpoint=fast",
            "--no-sync",
        ]);
        run(&mut copy, "").success();
        replica.resume();
        replica
    }

    /// From now on no commit returns before a replica has it.
    pub fn wait_for_replicas(&self) {
        self.set("synchronous_standby_names", "*");
        wait_until("a synchronous replica", || {
            self.sql("SELECT sync_state FROM pg_stat_replication") == "sync"
        });
    }

    pub fn promote(&self) {
        assert_eq!(self.sql("SELECT pg_promote()"), "t");
    }

    fn without_data() -> Self {
        // Root's own temporary folder may be closed to its stand-in.
        let home = account()
            .map_or_else(TempDir::new, |_| TempDir::new_in("/tmp"))
            .unwrap();
        chown(home.path(), account(), account()).unwrap();
        Self {
            address: free_address(),
            server: None,
            home,
        }
    }

    pub fn url(&self) -> String {
        self.url_of("bsfg")
    }

    fn url_of(&self, database: &str) -> String {
        format!("postgres://bsfg@{}/{database}", self.address)
    }

    /// Makes a database for a further zone, and gives its URL.
    pub fn add_database(&self, name: &str) -> String {
        self.psql("postgres", &format!("CREATE DATABASE {name} OWNER bsfg"))
            .success();
        self.url_of(name)
    }

    /// Runs a statement in the database `bsfg` as the superuser, and gives its rows.
    #[track_caller]
    pub fn sql(&self, statement: &str) -> String {
        self.psql("bsfg", statement)
            .success()
            .stdout
            .trim_end()
            .to_owned()
    }

    /// A session in the database `bsfg` that runs what is written to its standard input.
    pub fn session(&self, options: &str) -> Process {
        let mut psql = self.program("psql");
        psql.args(self.login()).arg("--no-psqlrc");
        Process::spawn(psql.arg(format!("--dbname=dbname=bsfg {options}")))
    }

    /// Changes a setting of the running server.
    pub fn set(&self, name: &str, value: &str) {
        self.sql(&format!("ALTER SYSTEM SET {name} = '{value}'"));
        self.sql("SELECT pg_reload_conf()");
        wait_until(name, || self.sql(&format!("SHOW {name}")) == value);
        // The checkpointer, which tells the others whether to wait for replicas, reloads first.
        self.sql("CHECKPOINT");
    }

    /// Writes a private file in the data folder.
    pub fn write(&self, name: &str, text: &str) {
        let path = self.home.path().join("data").join(name);
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        chown(&path, account(), account()).unwrap();
    }

    /// Starts the stopped server, and waits until it answers.
    pub fn resume(&mut self) {
        assert!(self.server.is_none(), "the server is already running");
        let mut server = self.program("postgres");
        let (ip, port) = (
            self.address.ip().to_string(),
            self.address.port().to_string(),
        );
        server.args(["-h", &ip, "-p", &port, "-k", ""]);
        self.server = Some(Process::spawn(&mut server));
        wait_until("PostgreSQL", || {
            let server = self.server.as_mut().unwrap();
            assert!(server.is_running(), "{}", server.stderr());
            self.psql("postgres", "SELECT").code == Some(0)
        });
    }

    /// An orderly shutdown, which cuts off every session.
    pub fn stop(&mut self) {
        self.end(Signal::INT);
    }

    /// Every process quits at once, and the next start has to recover.
    pub fn crash(&mut self) {
        self.end(Signal::QUIT);
    }

    fn end(&mut self, signal: Signal) {
        let mut server = self.server.take().expect("a running server");
        server.signal(signal);
        server.finish();
    }

    fn psql(&self, database: &str, statement: &str) -> Outcome {
        let mut psql = self.program("psql");
        psql.args(self.login())
            .args(["--no-psqlrc", "--no-align", "--tuples-only"]);
        run(
            psql.args(["--dbname", database, "--command", statement]),
            "",
        )
    }

    fn login(&self) -> [String; 3] {
        [
            format!("--host={}", self.address.ip()),
            format!("--port={}", self.address.port()),
            "--username=postgres".into(),
        ]
    }

    fn program(&self, name: &str) -> Command {
        let mut command = Command::new(programs().join(name));
        command
            .env_clear()
            .env("PGDATA", "data")
            .current_dir(self.home.path());
        if let Some(id) = account() {
            command.uid(id).gid(id);
        }
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Killed outright, it would leave its children and its shared memory behind.
        if let Some(server) = &mut self.server {
            server.signal(Signal::QUIT);
            wait_until("the end of PostgreSQL", || !server.is_running());
        }
    }
}

fn account() -> Option<u32> {
    rustix::process::geteuid()
        .is_root()
        .then_some(STAND_IN_FOR_ROOT)
}

/// The newest version's programs, which Debian keeps off the path.
fn programs() -> PathBuf {
    let versions = fs::read_dir(Path::new("/usr/lib/postgresql"))
        .into_iter()
        .flatten();
    let folders = versions.map(|version| version.unwrap().path().join("bin"));
    let with_server = folders.filter(|folder| folder.join("postgres").exists());
    with_server
        .max()
        .expect("Debian's package `postgresql` is installed")
}
