//! What a device says of itself: its state for the status, and its troubles as alerts.

use std::time::Instant;

use bsfg_base::{Alert, AlertCode};
use bsfg_core::link::report::{Loss, Losses, Report};
use bsfg_core::storage::StorageError;
use serde_json::json;

use crate::config::Device;
use crate::incident::{self, Extras};
use crate::{Zone, audit};

/// Flash counts as worn from this share of its rated erases.
const WORN_PERCENT: u64 = 80;

/// Each way to lose lines: its name in the audit stream, what happened, and what to do.
const LINE_LOSSES: [(Loss, &str, &str, &str); 5] = [
    (
        Loss::OutboxFull,
        "outbox_full",
        "lost lines while its outbox was full",
        "keep its link up, or give it a larger flash",
    ),
    (
        Loss::Garbled,
        "garbled",
        "lost lines to errors on its instrument port",
        "the count is a rough one; check the wiring, the baud rate and the parity, and raise `pause_max` if the instrument pauses within its lines",
    ),
    (
        Loss::TooLong,
        "too_long",
        "lost lines that were too long for a fact",
        "check that the instrument ends each with CR or LF",
    ),
    (
        Loss::FlashFailed,
        "flash_failed",
        "lost lines that its flash did not take",
        "replace the board",
    ),
    (
        Loss::Restart,
        "restart",
        "restarted, and has missed any lines that came meanwhile",
        "`bsfg status` gives the cause",
    ),
];

/// A device's latest report.
#[derive(Clone, Debug)]
pub struct DeviceState {
    pub heard_at: Instant,
    pub version: String,
    pub reset_cause: String,
    pub uptime_s: u32,
    pub erase_cycles: u32,
    pub rated_cycles: Option<u32>,
    pub retired_sectors: u32,
}

fn owner(name: &str) -> String {
    format!("device {name}")
}

impl Zone {
    /// Shows a device's report in the status and the alerts. It does not block.
    pub fn show_device(&self, device: &Device, report: &Report<'_>) {
        let state = DeviceState {
            heard_at: Instant::now(),
            version: report.version.into(),
            reset_cause: report.reset_cause.into(),
            uptime_s: report.uptime_s,
            erase_cycles: report.erase_cycles,
            rated_cycles: Some(report.rated_cycles).filter(|&cycles| cycles > 0),
            retired_sectors: report.retired_sectors,
        };
        let alerts = [
            (AlertCode::DeviceStopped, stoppage(report)),
            (AlertCode::DeviceWorn, wear(&state)),
        ];
        let name = &device.name;
        let alerts = alerts.into_iter().filter_map(|(code, what)| {
            let message = format!("device {name:?} {}", what?);
            Some(Alert::condition(code, &device.stream, Some(name), message))
        });
        self.set_conditions(&owner(name), alerts);
        self.links.change(name, |link| link.device = Some(state));
    }

    /// Forgets the report of a device that has been removed or replaced.
    pub fn forget_device(&self, name: &str) {
        self.set_conditions(&owner(name), None);
        self.links.change(name, |link| link.device = None);
    }

    /// Durably raises an alert for each kind of loss. The audit stream gets every count.
    pub fn note_device_losses(&self, device: &Device, losses: &Losses) -> Result<(), StorageError> {
        let Device { name, stream, .. } = device;
        let raise = |code, what: &str, extras| {
            let headline = format!("device {name:?} {what}");
            let report = incident::Report::new(code, stream, Some(name), headline);
            self.table.commit(&report.with(extras).stage(&self.table)?)
        };
        for (loss, cause, what, remedy) in LINE_LOSSES {
            let count @ 1.. = losses[loss] else { continue };
            let object = json!({"device": name, "stream": stream, "cause": cause, "count": count});
            audit::Change::new("messages_lost", "device", &object).store(&self.table)?;
            let extras = Extras {
                remedy: Some(format!("{count} in its latest report; {remedy}")),
                flows: None,
            };
            raise(AlertCode::LostAtEdge, what, extras)?;
        }
        let count @ 1.. = losses[Loss::Expired] else {
            return Ok(());
        };
        // The device does not say whose they were, so every zone that may send to it is told.
        let origins = [self.name()].into_iter().chain(device.accept_from.clone());
        let extras = Extras {
            remedy: Some(format!("{count} in its latest report")),
            flows: Some(origins.map(|from| (from, name.clone())).collect()),
        };
        let what = "had facts expire in its inbox before they were confirmed";
        raise(AlertCode::Expired, what, extras)
    }
}

fn stoppage(report: &Report<'_>) -> Option<String> {
    let causes = [
        (report.is_flash_failing, "cannot use its flash"),
        (
            report.is_instrument_silent,
            "gets no answer from its instrument",
        ),
    ];
    let causes: Vec<_> = causes.iter().filter(|it| it.0).map(|it| it.1).collect();
    (!causes.is_empty()).then(|| causes.join(", and "))
}

fn wear(state: &DeviceState) -> Option<String> {
    let (cycles, retired) = (state.erase_cycles, state.retired_sectors);
    let is_near = |&rated: &u32| u64::from(cycles) * 100 >= u64::from(rated) * WORN_PERCENT;
    match state.rated_cycles.filter(is_near) {
        _ if retired > 0 => Some(format!(
            "has retired {retired} of its flash's sectors, after {cycles} erases"
        )),
        Some(rated) => Some(format!(
            "has erased its flash {cycles} times, of the {rated} that it is made for"
        )),
        None => None,
    }
}
