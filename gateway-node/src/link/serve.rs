//! Serves one outbox to its peer.

use anyhow::{Result, bail};
use bsfg_zone::{PeerStream, Serving};

use super::{Incoming, Outgoing};

/// Answers requests, in messages of at most `message_bytes_max`, until the channel or the peer
/// fails. The peer then opens another.
pub async fn serve(
    link: PeerStream,
    message_bytes_max: usize,
    mut tx: impl Outgoing,
    mut rx: impl Incoming,
) -> Result<()> {
    let mut serving = Serving::start(link.clone(), message_bytes_max).await?;
    let interrupted = serving.interrupted();
    let work = async {
        loop {
            let due_ms = serving.due_ms();
            // A page that is due goes first: a confirmation would hold it up for a sync.
            let request = if due_ms.is_some_and(|due_ms| due_ms <= link.now_ms()) {
                None
            } else {
                tokio::select! {
                    request = rx.recv() => Some(request?),
                    changed = serving.views.changed(), if due_ms.is_some() => {
                        changed?;
                        continue;
                    }
                    () = link.sleep_until(due_ms) => None,
                }
            };
            if request.is_none()
                && let Some(page) = serving.recent_page()
            {
                tx.send(page).await?;
                continue;
            }
            let reply;
            (reply, serving) = serving.step(request).await;
            if let Some(reply) = reply? {
                tx.send(reply).await?;
            }
        }
    };
    match interrupted.run_until_cancelled(work).await {
        Some(outcome) => outcome,
        None => bail!("the cursor was rewound, or the peer has opened another channel"),
    }
}
