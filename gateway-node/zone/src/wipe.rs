//! Keeps a new zone from taking the place of one whose disk is not mounted.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use bsfg_base::os::files::{make_folder, remove_durably, write_durably};
use bsfg_store::Access;
use bsfg_store::last_run::LastRun;

use crate::config::Config;
use crate::{Zone, index_dir};

/// Notes that `bsfg run` has opened a zone in files. It blocks.
pub fn note_run(zone: &Zone) -> Result<()> {
    // On a full disk there may be nothing yet that could go missing.
    if !zone.backend.names()?.is_empty() {
        let config = &zone.layout().config;
        remove_durably(&never_run(config))?;
        LastRun::IN_FILES.store(&config.dir);
    }
    Ok(())
}

/// Refuses a zone that has run before, if its data is gone. It blocks, and writes nothing.
pub fn ensure_data(config: &Config) -> Result<()> {
    if LastRun::read(&config.dir).has_run {
        // A database that lacks the zone is refused as it is opened.
        let backend = config.location().open(Access::Read)?;
        ensure!(
            config.postgres.is_some()
                || !(backend.names()?.is_empty() || never_run(config).exists()),
            "this zone has run before, but its data is not in {}; its disk may not be mounted. \
             Mount it, or restore a backup. If the data was wiped on purpose, `bsfg run --wiped` starts an empty zone",
            config.data_dir().display()
        );
    }
    Ok(())
}

/// For a command that is about to write to a stopped zone's data. It blocks.
///
/// What it writes before the first run may end up beneath a disk that is mounted later. That is
/// marked, so that it does not pass for the zone's data on a day when the disk is missing.
pub fn prepare_change(config: &Config) -> Result<()> {
    ensure_data(config)?;
    if config.postgres.is_none() && config.location().open(Access::Write)?.names()?.is_empty() {
        make_folder(&index_dir(config))?;
        write_durably(&never_run(config), &[], 0o600)?;
    }
    Ok(())
}

/// Among the indexes, since a restore removes those and losing one harms nothing.
fn never_run(config: &Config) -> PathBuf {
    index_dir(config).join("never-run")
}
