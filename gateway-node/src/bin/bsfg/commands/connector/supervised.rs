//! A connector's process as the gateway starts it: the other half of the service's supervisor.

use std::io::{self, BufRead, Read};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use bsfg_base::os::child;
use bsfg_connectors::{OnFault, configured};
use tokio::io::AsyncWriteExt;

use crate::context::Context;

pub async fn run(context: &Context) -> Result<()> {
    let mut table = Vec::new();
    io::stdin().lock().read_until(0, &mut table)?;
    table.pop();
    let connectors = configured(str::from_utf8(&table)?, None)?;
    thread::spawn(|| {
        _ = io::stdin().read_to_end(&mut Vec::new());
        child::kill_own_group();
    });
    let pulse = async {
        let mut out = tokio::io::stdout();
        loop {
            // If the gateway has gone, the thread above ends everything.
            _ = out.write_all(b"\n").await;
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
    };
    tokio::select! {
        failure = pulse => failure,
        failure = connectors[0].run(context.gateway(), OnFault::TryAgain) => failure.map(drop),
    }
}
