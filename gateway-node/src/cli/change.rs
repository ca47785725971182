//! Making a change to `bsfg.toml` take effect, or not happen at all.

use anyhow::Result;

use crate::config::edit::Edit;

pub async fn commit(edit: Edit, _force: bool, _note: &str) -> Result<()> {
    edit.save()
}
