//! Links to devices: a task for each, which keeps its line open and works the session on it.

pub mod key;
mod line;
mod session;

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::config::Device;
use crate::link::Route;
use crate::zone::Zone;

/// How soon a line is opened again. Each that fails at once doubles it.
const REOPEN_PAUSE: Range<Duration> = Duration::from_millis(100)..Duration::from_secs(2);

/// Follows the configuration, until it is dropped.
pub async fn run(zone: Zone) {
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
            zone.links.set(&name, None, None);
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

async fn keep_linked(zone: Zone, device: Device) {
    let route = Route {
        zone,
        stream: device.stream.clone(),
        peer: device.name.clone(),
    };
    let mut report = Report {
        route,
        transport: line::transport(&device),
        logged: None,
    };
    let mut pause = REOPEN_PAUSE.start;
    loop {
        let opened_at = Instant::now();
        let Err(error) = open_and_work(&device, &mut report).await;
        report.down(format!("{error:#}"));
        let has_lasted = opened_at.elapsed() > REOPEN_PAUSE.end;
        pause = if has_lasted {
            REOPEN_PAUSE.start
        } else {
            (2 * pause).min(REOPEN_PAUSE.end)
        };
        tokio::time::sleep(pause).await;
    }
}

async fn open_and_work(device: &Device, report: &mut Report) -> Result<std::convert::Infallible> {
    let key = key::read(&device.key_file).await?;
    session::work(line::open(device).await?, key, report).await
}

/// Tells the zone's status and the log how a link is.
struct Report {
    route: Route,
    transport: &'static str,
    /// The reason last logged, so that an absent device does not fill the log.
    logged: Option<String>,
}

impl Report {
    fn up(&mut self) {
        let Route { zone, peer, .. } = &self.route;
        zone.links.set(peer, Some(self.transport.into()), None);
        tracing::info!(device = ?peer, transport = self.transport, "linked");
        self.logged = None;
    }

    fn down(&mut self, reason: String) {
        let Route { zone, peer, .. } = &self.route;
        zone.links.set(peer, None, Some(reason.clone()));
        if self.logged.as_ref() != Some(&reason) {
            tracing::warn!(device = ?peer, ?reason, "no link");
            self.logged = Some(reason);
        }
    }
}
