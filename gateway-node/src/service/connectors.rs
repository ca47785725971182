//! Keeps a process running for each connector in `bsfg.toml`.
//!
//! A process gets its own table on standard input, ended by a zero byte, and ends when that pipe
//! does. It writes to standard output for as long as it is not frozen.

use std::collections::HashMap;
use std::ops::Range;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bsfg_base::backoff::Backoff;
use bsfg_base::os::child::{self, Group};
use bsfg_zone::Zone;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

const RESTART_PAUSE: Range<Duration> = Duration::from_millis(100)..Duration::from_secs(15);
/// Counted one by one, so that a gateway which was frozen itself blames nobody.
const SILENT_SECONDS_MAX: u32 = 20;
const LINE_BYTES_MAX: u64 = 4 << 10;

/// Says what is wrong with a connector's table. The service cannot tell, since it knows no kinds.
pub type CheckConnector = fn(&str) -> Result<()>;

/// Follows the configuration, until it is dropped.
pub async fn run(zone: Arc<Zone>) {
    let mut layouts = zone.layouts();
    let mut tasks = HashMap::new();
    loop {
        let layout = layouts.borrow_and_update().clone();
        let wanted: Vec<_> = (layout.config.connectors())
            .map(|(connector, is_output)| (connector.name.clone(), connector.to_toml(is_output)))
            .collect();
        drop(layout);
        tasks.retain(|definition, _| wanted.contains(definition));
        for definition in wanted {
            tasks.entry(definition).or_insert_with_key(|definition| {
                AbortOnDropHandle::new(tokio::spawn(keep_running(zone.clone(), definition.clone())))
            });
        }
        if layouts.changed().await.is_err() {
            return;
        }
    }
}

async fn keep_running(zone: Arc<Zone>, (name, table): (String, String)) {
    zone.connector_begins(&name);
    let mut backoff = Backoff::new(RESTART_PAUSE);
    loop {
        let started_at = Instant::now();
        let Err(error) = run_once(&zone, &name, &table).await;
        let reason = format!("{error:#}");
        tracing::warn!(connector = name, ?reason, "its process has ended");
        zone.connector_ended(&name, &reason);
        if started_at.elapsed() > RESTART_PAUSE.end {
            backoff.reset();
        }
        sleep(backoff.next_pause()).await;
    }
}

async fn run_once(zone: &Zone, name: &str, table: &str) -> Result<std::convert::Infallible> {
    let mut command = Command::from(child::this_program());
    command
        .args(["connector", "run", "--supervised", "--dir", ".", "--", name])
        .current_dir(&zone.layout().config.dir);
    let piped = Group::prepare(&mut command)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut process = piped.spawn().context("cannot start it")?;
    // A connector may be killed at any moment.
    let group = Group::of(&process);
    let mut stdin = process.stdin.take().expect("it is piped");
    let (stdout, stderr) = process
        .stdout
        .take()
        .zip(process.stderr.take())
        .expect("they are piped");
    tracing::info!(connector = name, pid = process.id(), "started");
    let watch = async {
        _ = stdin.write_all(format!("{table}\0").as_bytes()).await;
        let outcome = watch_pulse(stdout).await;
        drop(group);
        outcome
    };
    let mut last = String::new();
    let log = async {
        log_lines(name, stderr, &mut last).await;
        std::future::pending().await
    };
    tokio::select! {
        // Its last words are read before its end is seen.
        biased;
        () = log => {}
        outcome = watch => outcome?,
    }
    let status = process.wait().await?;
    Err(match last.strip_prefix("error: ") {
        Some(why) => anyhow!("{why}"),
        None => anyhow!("{status}"),
    })
}

/// Returns when the process has ended.
async fn watch_pulse(mut stdout: impl AsyncRead + Unpin) -> Result<()> {
    let mut silent_seconds = 0;
    while silent_seconds < SILENT_SECONDS_MAX {
        match timeout(Duration::from_secs(1), stdout.read(&mut [0; 64])).await {
            Ok(Ok(1..)) => silent_seconds = 0,
            Ok(_) => return Ok(()),
            Err(_) => silent_seconds += 1,
        }
    }
    bail!("it was frozen for {SILENT_SECONDS_MAX} s, and has been killed")
}

async fn log_lines(name: &str, stderr: impl AsyncRead + Unpin, last: &mut String) {
    let (mut stderr, mut line) = (BufReader::new(stderr), Vec::new());
    while let Ok(1..) = (&mut stderr)
        .take(LINE_BYTES_MAX)
        .read_until(b'\n', &mut line)
        .await
    {
        *last = String::from_utf8_lossy(line.trim_ascii_end()).into();
        tracing::info!(connector = name, says = ?last);
        line.clear();
    }
}
