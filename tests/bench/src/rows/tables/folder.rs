//! A `folder` input over many small files: the first reading, and the cost of watching them after.

use std::fs;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::sleep;

use crate::connector::Connector;
use crate::gateway::{DESTINATION, Gateway, PREDICATE};
use crate::machine::{cpu_seconds, memory};
use crate::server::Server;
use crate::setup::Bench;
use crate::table::{Row, Target, Unit, amount};

/// For the listing that finds nothing left to do.
const SETTLE: Duration = Duration::from_secs(10);

pub async fn run(bench: &Bench) -> Result<()> {
    let (folder, files) = (bench.folder()?, bench.scaled(100_000));
    for number in 0..files {
        let path = folder.path().join(format!("batch-{number:06}.csv"));
        fs::write(path, format!("batch,tag,value\n{number},TT101,21.5\n"))?;
    }
    let gateway = Gateway::alone(bench).await?;
    let keys = format!(
        "kind = 'folder'\npath = '{}'\nformat = 'csv'\nto = '{DESTINATION}'\n\
        id = '{{file}}-{{row}}'\nsubject = 'sensor:{{tag}}'\npredicate = '{PREDICATE}'",
        folder.path().display()
    );
    let mut watch = bench.time("read the folder", &[gateway.process()])?;
    let mut connector = Connector::input(&gateway, &keys)?;
    watch.include(connector.process());
    connector.stored(files).await?;
    let reading = watch.stop()?;
    sleep(SETTLE).await;

    let (_, pid) = connector.process();
    let watch = bench.time("watch the folder", &[connector.process()])?;
    let before: f64 = cpu_seconds(pid)?.iter().sum();
    sleep(Duration::from_secs(bench.scaled(60))).await;
    let busy = cpu_seconds(pid)?.iter().sum::<f64>() - before;
    let seconds = watch.stop()?;
    let found = gateway.count().await?;
    ensure!(found == files, "sent {files}, found {found}");

    let work = format!("A folder input of {} files", amount(files));
    let share = format!("idle for {seconds:.0} s, share of a core");
    for (what, unit, figure) in [
        ("first reading", Unit::Seconds, reading),
        (&share, Unit::Percent, 100.0 * busy / seconds),
        ("idle, memory", Unit::Mib, memory(pid)?.total),
    ] {
        Row::new(format!("{work}, {what}"), unit, figure).print(Target::None);
    }
    Ok(())
}
