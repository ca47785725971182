//! Being asked to stop.

use std::io;

use tokio::signal::unix::{SignalKind, signal};

/// Completes at SIGTERM or Ctrl-C, which from this call on no longer end the process.
pub fn requested() -> io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
