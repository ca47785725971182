//! Takes a device's reports, and answers each with the time.

use std::sync::Arc;

use anyhow::{Context, Result};
use bsfg_base::unix_ms;
use bsfg_core::link::report::{Answer, Report};
use bsfg_zone::Zone;
use bsfg_zone::config::Device;
use bytes::Bytes;
use tokio::sync::mpsc;

const ANSWER_BYTES_MAX: usize = 16;

/// Runs until the session's queues close.
pub async fn answer(
    zone: Arc<Zone>,
    device: Device,
    answers: mpsc::Sender<Bytes>,
    mut reports: mpsc::Receiver<Bytes>,
) -> Result<()> {
    while let Some(message) = reports.recv().await {
        let report = Report::decode(&message).context("the device sent a malformed report")?;
        zone.show_device(&device, &report);
        // Losses that cannot be stored stay with the device, which reports them again.
        let (losses, device) = (report.losses, device.clone());
        let note = move |zone: &Zone| zone.note_device_losses(&device, &losses).is_ok();
        let answer = Answer {
            is_noted: losses.is_empty() || zone.blocking(note).await,
            unix_ms: unix_ms(),
        };
        let mut out = [0; ANSWER_BYTES_MAX];
        let len = answer.encode(&mut out);
        answers.send(Bytes::copy_from_slice(&out[..len])).await?;
    }
    Ok(())
}
