//! One of the demo's zones: a process of this same binary, set up and asked with its own commands.

use std::fs::File;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bsfg_client::connect_local;
use bsfg_proto::StatusRequest;
use bsfg_proto::status::Status;
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

const PATIENCE: Duration = Duration::from_secs(60);

pub struct Zone {
    pub name: &'static str,
    pub dir: PathBuf,
}

impl Zone {
    pub fn command(&self, args: &[&str]) -> Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        command
            .arg("--dir")
            .arg(&self.dir)
            .args(args)
            .kill_on_drop(true);
        Ok(command)
    }

    /// Runs a command that must succeed, and gives what it printed.
    pub async fn run(&self, args: &[&str], input: &str) -> Result<String> {
        let mut child = self
            .command(args)?
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        child
            .stdin
            .take()
            .expect("piped")
            .write_all(input.as_bytes())
            .await?;
        let output = child.wait_with_output().await?;
        let said = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "`bsfg {}` failed in {}: {said}",
            args.join(" "),
            self.name
        );
        Ok(String::from_utf8(output.stdout)?)
    }

    /// As [`Self::run`], for a command that reads or prints JSON lines.
    pub async fn json(&self, args: &[&str], input: &[Value]) -> Result<Vec<Value>> {
        let input: String = input.iter().map(|line| format!("{line}\n")).collect();
        let output = self.run(args, &input).await?;
        Ok(output
            .lines()
            .map(serde_json::from_str)
            .collect::<Result<_, _>>()?)
    }

    pub async fn status(&self) -> Result<Status> {
        let reply = connect_local(&self.dir)
            .await?
            .operator()
            .status(StatusRequest::default())
            .await?;
        Ok(serde_json::from_str(reply.view().status_json)?)
    }

    /// How many operational facts `peer` has committed, and how many still wait for it.
    pub async fn sent_to(&self, peer: &Zone) -> Result<(u64, u64)> {
        let status = self.status().await?;
        let outbox = status
            .logs
            .iter()
            .find(|log| log.outbox.as_deref() == Some(peer.name));
        let peer = outbox
            .and_then(|outbox| outbox.consumers.first())
            .context("no outbox")?;
        Ok((peer.cursor, peer.unconfirmed))
    }

    /// The inbox, once it holds at least `count` facts.
    pub async fn inbox(&self, count: usize) -> Result<Vec<Value>> {
        let probe = async || {
            Ok(Some(self.json(&["tail"], &[]).await?).filter(|facts| facts.len() >= count))
        };
        wait_for(&format!("{count} facts in {}", self.name), probe).await
    }

    pub async fn init(&self, flags: &[&str]) -> Result<String> {
        self.run(
            &[
                &["init", &self.dir.to_string_lossy(), "--zone", self.name],
                flags,
            ]
            .concat(),
            "",
        )
        .await
    }

    pub async fn add_peer(&self, peer: &Zone, flags: &[&str]) -> Result<String> {
        let cert = peer.dir.join("zone.crt");
        self.run(
            &[
                &["peer", "add", peer.name, "--cert", &cert.to_string_lossy()],
                flags,
            ]
            .concat(),
            "",
        )
        .await
    }

    pub async fn start(&self) -> Result<Child> {
        let log = self.dir.join("gateway.log");
        let mut gateway = self
            .command(&["run"])?
            .stdin(Stdio::null())
            .stderr(File::create(&log)?)
            .spawn()?;
        let probe = async || {
            ensure!(
                gateway.try_wait()?.is_none(),
                "{}",
                std::fs::read_to_string(&log)?
            );
            Ok(self.status().await.ok())
        };
        wait_for(&format!("{}'s gateway", self.name), probe).await?;
        Ok(gateway)
    }
}

pub async fn wait_for<T>(
    what: &str,
    mut probe: impl AsyncFnMut() -> Result<Option<T>>,
) -> Result<T> {
    let began = Instant::now();
    loop {
        if let Some(value) = probe().await? {
            return Ok(value);
        }
        ensure!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
