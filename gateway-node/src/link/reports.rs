//! Carries reports between two gateways. Each end asks for the other's.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bsfg_net::{Channel, Connection, Purpose};
use bsfg_zone::{Report, Zone};
use tokio::time::{Instant, sleep, timeout_at};

/// The least time between two reports. A peer that sends them faster is read no faster.
const INTERVAL_MIN: Duration = Duration::from_millis(500);
/// The least time before a report in which only counts of facts have changed.
const COUNTS_INTERVAL: Duration = Duration::from_secs(5);
/// Signed heads do not wait so long, since a cut tail is noticed by them.
const METERED_COUNTS_INTERVAL: Duration = Duration::from_hours(2);
const REOPEN_PAUSE: Duration = Duration::from_secs(2);

/// Hears the peer's reports until the connection ends.
pub async fn listen(zone: Arc<Zone>, connection: Connection) {
    while let Ok(mut channel) = connection.open(Purpose::Reports).await {
        while let Ok(bytes) = channel.rx.recv().await
            && let Ok(report) = Report::decode(&bytes)
        {
            zone.hear(connection.peer(), Some(report));
            sleep(INTERVAL_MIN).await;
        }
        drop(channel);
        sleep(REOPEN_PAUSE).await;
    }
}

/// Sends the peer its report, and again whenever that changes.
pub async fn tell(zone: Arc<Zone>, connection: Connection, mut channel: Channel) -> Result<()> {
    let is_metered = connection.terms().is_metered;
    let mut reports = zone.reports();
    let mut last: Option<(Report, Instant)> = None;
    loop {
        let report = reports.borrow_and_update().get(connection.peer()).cloned();
        let report = report.unwrap_or_default();
        let due = match &last {
            Some((sent, _)) if *sent == report => None,
            Some((sent, at)) if sent.says_the_same_as(&report) => {
                match is_metered && sent.has_the_heads_of(&report) {
                    true => Some(*at + METERED_COUNTS_INTERVAL),
                    false => Some(*at + COUNTS_INTERVAL),
                }
            }
            _ => Some(Instant::now()),
        };
        match due {
            None => reports.changed().await?,
            Some(due) if due > Instant::now() => _ = timeout_at(due, reports.changed()).await,
            Some(now) => {
                channel.tx.send(report.encode().into()).await?;
                last = Some((report, now));
                sleep(INTERVAL_MIN).await;
            }
        }
    }
}
