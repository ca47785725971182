//! A PostgreSQL server of our own on loopback, with its default settings.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use bsfg_tests::harness::{Process, Signal, free_address, wait_until};
use tempfile::TempDir;

use crate::machine::output;
use crate::server::retry;
use crate::setup::Bench;

pub struct Postgres {
    process: Process,
    address: SocketAddr,
    _folder: TempDir,
}

impl Postgres {
    pub async fn start(bench: &Bench) -> Result<Self> {
        let programs = output(Command::new("pg_config").arg("--bindir"))
            .context("this row needs PostgreSQL, which tests/run installs")?;
        let (folder, address, user) = (bench.folder()?, free_address(), unprivileged_user()?);
        chown(folder.path(), user, None)?;
        let command = |name: &str| {
            let mut command = Command::new(Path::new(programs.trim()).join(name));
            command.current_dir("/").env("PGDATA", folder.path());
            if let Some(user) = user {
                command.uid(user);
            }
            command
        };
        // It trusts loopback, which it is reached from at 127.0.0.1.
        output(command("initdb").args(["--auth=trust", "--username=bench", "--no-sync"]))?;
        let (host, port) = (address.ip().to_string(), address.port().to_string());
        let place = ["-h", &host, "-p", &port];
        let process = Process::spawn(command("postgres").args(place).args(["-k", ""]));
        retry("PostgreSQL", async || {
            output(command("pg_isready").args(place))
        })
        .await?;
        Ok(Self {
            process,
            address,
            _folder: folder,
        })
    }

    pub fn url(&self) -> String {
        format!("postgres://bench@{}/postgres?sslmode=disable", self.address)
    }

    /// The processes that the server has now: one a connection, and its background workers.
    pub fn processes(&self) -> Result<Vec<(&'static str, u32)>> {
        let pid = self.process.id();
        let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"))?;
        let children = children.split_whitespace();
        children.map(|pid| Ok(("postgres", pid.parse()?))).collect()
    }
}

/// PostgreSQL refuses to run as root.
fn unprivileged_user() -> Result<Option<u32>> {
    if !rustix::process::geteuid().is_root() {
        return Ok(None);
    }
    let id = output(Command::new("id").args(["-u", "postgres"]))?;
    Ok(Some(id.trim().parse()?))
}

impl Drop for Postgres {
    /// Unlike SIGKILL, this also ends its children and frees its shared memory.
    fn drop(&mut self) {
        self.process.signal(Signal::QUIT);
        wait_until("PostgreSQL's end", || !self.process.is_running());
    }
}
