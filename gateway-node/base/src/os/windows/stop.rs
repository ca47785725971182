//! Being asked to stop.

use std::io;

use tokio::signal::windows::{ctrl_break, ctrl_c};

/// Completes at Ctrl-C or Ctrl-Break, which from this call on no longer end the process.
pub fn requested() -> io::Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (ctrl_c()?, ctrl_break()?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
