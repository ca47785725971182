//! Where one zone's data is kept.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use bsfg_base::names::DATA_DIR;
use serde::Deserialize;

use crate::{Access, Backend, files, postgres};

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

    pub fn open(&self, access: Access) -> Result<Arc<dyn Backend>> {
        Ok(match self.postgres {
            Some(_) => Arc::new(postgres::Database::open(self, access)?),
            None => Arc::new(files::Folder::open(&self.data_dir(), access)?),
        })
    }
}
