//! Making a change to `bsfg.toml` take effect, or not happen at all.

use anyhow::Result;
use bsfg_client::{NotRunning, connect_local};
use bsfg_proto::ReloadRequest;
use bsfg_zone::config::edit::Edit;
use bsfg_zone::{Change, reconfigure_stopped, wipe};
use tokio::task::block_in_place;

/// Saves the edit, and takes it back if the zone refuses it. `note` goes to the audit stream.
pub async fn commit(edit: Edit, force: bool, note: &str) -> Result<()> {
    edit.save()?;
    let outcome = apply(&edit, force, note).await;
    if outcome.is_err() {
        edit.undo()?;
    }
    outcome
}

async fn apply(edit: &Edit, force: bool, note: &str) -> Result<()> {
    let note = note.to_owned();
    match connect_local(&edit.before.dir).await {
        Ok(client) => {
            client
                .operator()
                .reload(ReloadRequest { force, note })
                .await?;
            Ok(())
        }
        Err(error) if error.is::<NotRunning>() => {
            let by = bsfg_base::os::user_name(rustix::process::getuid().as_raw()).await;
            block_in_place(|| {
                wipe::prepare_change(&edit.before)?;
                reconfigure_stopped(
                    edit.before.clone(),
                    edit.after()?,
                    &Change { force, note, by },
                )
            })
        }
        Err(error) => Err(error),
    }
}
