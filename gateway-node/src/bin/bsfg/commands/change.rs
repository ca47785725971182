//! Making a change to `bsfg.toml` take effect, or not happen at all.

use anyhow::Result;
use bsfg_base::text::printable;
use bsfg_client::{NotRunning, connect_local};
use bsfg_proto::ReloadRequest;
use bsfg_zone::config::edit::Edit;
use bsfg_zone::{Change, reconfigure_stopped, wipe};
use tokio::task::block_in_place;

use crate::output::print_changes;

/// Saves the edit, and takes it back if the zone refuses it. `note` goes to the audit stream.
/// It prints each setting that has changed, and says whether any has.
pub async fn commit(edit: Edit, force: bool, note: &str) -> Result<bool> {
    let edited = edit.before.differences(&edit.after()?);
    edit.save()?;
    let outcome = apply(&edit, force, note).await;
    if outcome.is_err() {
        edit.undo()?;
    }
    // A running gateway's answer also covers edits by hand, which have now come into force.
    let mut changes = outcome?;
    if changes.is_empty() {
        changes.extend(edited.iter().map(ToString::to_string));
    }
    print_changes(&changes);
    Ok(!changes.is_empty())
}

/// As [`commit`], and sums the change up with its `note`.
pub async fn commit_and_tell(edit: Edit, force: bool, note: &str) -> Result<()> {
    let zone = edit.before.zone.clone();
    let summary = match commit(edit, force, note).await? {
        true => note,
        false => "no setting has changed",
    };
    eprintln!("{}", printable(&format!("{zone}: {summary}")));
    Ok(())
}

/// Gives the changes that a running gateway reports.
async fn apply(edit: &Edit, force: bool, note: &str) -> Result<Vec<String>> {
    let note = note.to_owned();
    match connect_local(&edit.before.dir).await {
        Ok(client) => {
            let operator = client.operator();
            let reloaded = operator.reload(ReloadRequest { force, note }).await?;
            Ok(reloaded.into_owned().changes)
        }
        Err(error) if error.is::<NotRunning>() => {
            let by = bsfg_base::os::own_user_name().await;
            block_in_place(|| {
                wipe::prepare_change(&edit.before)?;
                reconfigure_stopped(
                    edit.before.clone(),
                    edit.after()?,
                    &Change { force, note, by },
                )
            })?;
            Ok(Vec::new())
        }
        Err(error) => Err(error),
    }
}
