//! Where one zone's data is kept.

use std::path::PathBuf;

use bsfg_base::names::DATA_DIR;
use serde::Deserialize;

pub struct Location {
    /// The zone's folder.
    pub dir: PathBuf,
    pub zone: String,
    pub postgres: Option<Postgres>,
}

/// The database that holds the zone, in place of `data/`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Postgres {
    pub url: String,
    pub password_file: Option<PathBuf>,
    pub ca: Option<PathBuf>,
}

impl Location {
    pub fn data_dir(&self) -> PathBuf {
        self.dir.join(DATA_DIR)
    }
}
