//! What a zone's folder remembers of its data. Data that is gone cannot say so itself, and would
//! pass for a new zone's.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use bsfg_base::names::SOCKET_FILE;
use bsfg_base::os::files::write_durably;
use serde::{Deserialize, Serialize};

const FILE: &str = "last-run.toml";
const HEADING: &str = "# Kept by bsfg, to tell a new zone from one whose data is missing.\n";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastRun {
    /// Whether `bsfg run` has had the zone's data before it. No other command counts.
    pub has_run: bool,
    /// Where a zone in PostgreSQL was last found.
    pub cluster: Option<Cluster>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cluster {
    /// PostgreSQL's system identifier, which a primary shares with its replicas.
    pub id: i64,
    pub host: String,
}

impl LastRun {
    pub const IN_FILES: Self = Self {
        has_run: true,
        cluster: None,
    };

    /// A file that cannot be read still shows that a gateway was here.
    pub fn read(dir: &Path) -> Self {
        Self::parse(dir).unwrap_or_else(|error| Self {
            // Version 0.1.0 kept no such file, but left its socket behind.
            has_run: error.kind() != ErrorKind::NotFound || dir.join(SOCKET_FILE).exists(),
            cluster: None,
        })
    }

    /// Writes it, if it is news. A failure is only logged, since a zone must start on a full disk.
    pub fn store(&self, dir: &Path) {
        if Self::parse(dir).is_ok_and(|stored| stored == *self) {
            return;
        }
        let text = HEADING.to_owned() + &toml::to_string(self).expect("it is plain data");
        if let Err(error) = write_durably(&dir.join(FILE), text.as_bytes(), 0o644) {
            tracing::warn!(%error, "cannot write {FILE}");
        }
    }

    fn parse(dir: &Path) -> io::Result<Self> {
        toml::from_str(&fs::read_to_string(dir.join(FILE))?).map_err(io::Error::other)
    }
}
