//! Links to devices: a task for each, which keeps its line open and works the session on it.

pub mod key;
mod line;
mod reports;
mod session;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bsfg_base::backoff::Backoff;
use bsfg_zone::config::Device;
use bsfg_zone::{PeerStream, Zone};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

/// How soon a line is opened again. Each that fails at once doubles it.
const REOPEN_PAUSE: Range<Duration> = Duration::from_millis(100)..Duration::from_secs(2);

/// Follows the configuration, until it is dropped.
pub async fn run(zone: Arc<Zone>) {
    let mut layouts = zone.layouts();
    let mut tasks: HashMap<String, (Device, AbortOnDropHandle<()>)> = HashMap::new();
    loop {
        let devices = layouts.borrow_and_update().config.devices.clone();
        let outdated: Vec<_> = tasks
            .extract_if(|_, (device, _)| !devices.contains(device))
            .collect();
        for (name, (_, task)) in outdated {
            // Its successor may need the same port.
            task.abort();
            _ = task.await;
            zone.set_link(&name, None, None);
            zone.forget_device(&name);
        }
        for device in devices {
            tasks.entry(device.name.clone()).or_insert_with(|| {
                let task = tokio::spawn(keep_linked(zone.clone(), device.clone()));
                (device, AbortOnDropHandle::new(task))
            });
        }
        if layouts.changed().await.is_err() {
            return;
        }
    }
}

async fn keep_linked(zone: Arc<Zone>, device: Device) {
    let peer_stream = PeerStream {
        zone,
        stream: device.stream.clone(),
        peer: device.name.clone(),
    };
    let mut report = Report {
        peer_stream,
        transport: line::transport(&device),
        logged: None,
    };
    let mut backoff = Backoff::new(REOPEN_PAUSE);
    loop {
        let opened_at = Instant::now();
        let Err(error) = open_and_work(&device, &mut report).await;
        report.down(format!("{error:#}"));
        if opened_at.elapsed() > REOPEN_PAUSE.end {
            backoff.reset();
        }
        tokio::time::sleep(backoff.next_pause()).await;
    }
}

async fn open_and_work(device: &Device, report: &mut Report) -> Result<std::convert::Infallible> {
    let key = key::read(&device.key_file).await?;
    session::work(line::open(device).await?, (device, key), report).await
}

/// Tells the zone's status and the log how a link is.
struct Report {
    peer_stream: PeerStream,
    transport: &'static str,
    /// The reason last logged, so that an absent device does not fill the log.
    logged: Option<String>,
}

impl Report {
    fn up(&mut self) {
        let PeerStream { zone, peer, .. } = &self.peer_stream;
        zone.set_link(peer, Some(self.transport.into()), None);
        tracing::info!(device = ?peer, transport = self.transport, "linked");
        self.logged = None;
    }

    fn down(&mut self, reason: String) {
        let PeerStream { zone, peer, .. } = &self.peer_stream;
        zone.set_link(peer, None, Some(reason.clone()));
        if self.logged.as_ref() != Some(&reason) {
            tracing::warn!(device = ?peer, ?reason, "no link");
            self.logged = Some(reason);
        }
    }
}
