//! Tables that are large, many or past a limit. Each is measured once.

mod csv;
mod folder;
mod workbook;

use anyhow::Result;

use crate::setup::Bench;

pub async fn run(bench: &Bench) -> Result<()> {
    csv::run(bench).await?;
    workbook::run(bench)?;
    folder::run(bench).await
}
