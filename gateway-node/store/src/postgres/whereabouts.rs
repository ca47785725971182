//! Tells the zone's own database from any other that the hosts in its URL may hold.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::login::Address;
use super::session::Session;
use crate::last_run::{Cluster, LastRun};

/// The host answers, but the zone is not there.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Elsewhere(pub String);

pub(super) struct Whereabouts {
    dir: PathBuf,
    last: Mutex<LastRun>,
    may_be_empty: AtomicBool,
}

impl Whereabouts {
    pub fn read(dir: &Path) -> Self {
        Self {
            dir: dir.into(),
            last: Mutex::new(LastRun::read(dir)),
            may_be_empty: false.into(),
        }
    }

    /// Lets an empty database pass, until a gateway has found the zone.
    pub fn allow_empty(&self) {
        self.may_be_empty.store(true, Relaxed);
    }

    pub fn is_last_host(&self, address: &Address) -> bool {
        let last = &self.last.lock().cluster;
        last.as_ref()
            .is_some_and(|last| last.host == address.to_string())
    }

    pub fn is_last_cluster(&self, session: &Session) -> bool {
        let last = &self.last.lock().cluster;
        last.as_ref().is_some_and(|last| last.id == session.cluster)
    }

    /// Refuses a database that is not the zone's. `hosts` are those in the URL.
    pub fn check(
        &self,
        session: &Session,
        has_data: bool,
        hosts: &[Address],
    ) -> Result<(), Elsewhere> {
        // `pg_upgrade` and a restored dump make a new cluster too. That is told from an unrelated
        // one by its being on the old one's host, or by that host's having left the URL.
        if !self.is_last_cluster(session)
            && let Some(last) = hosts.iter().find(|host| self.is_last_host(host))
            && *last != session.address
        {
            return Err(Elsewhere(format!(
                "it is not the cluster that holds this zone, which was last at {last}; if the zone has moved for good, take that host out of postgres.url and restart the gateway"
            )));
        }
        if !has_data && self.last.lock().has_run && !self.may_be_empty.load(Relaxed) {
            return Err(Elsewhere(
                "this zone has run before, but this database is empty; it may be the wrong one, or its disk may not be mounted. \
                 Bring the right one back, or restore a backup. If it was wiped on purpose, `bsfg run --wiped` starts an empty zone".into(),
            ));
        }
        Ok(())
    }

    /// Notes where the zone is. It blocks if that is news.
    pub fn note_cluster(&self, session: &Session) {
        self.update(|last| {
            last.cluster = Some(Cluster {
                id: session.cluster,
                host: session.address.to_string(),
            });
        });
    }

    /// Notes that a gateway has found the zone's data, or made it. It blocks if that is news.
    pub fn note_run(&self) {
        self.may_be_empty.store(false, Relaxed);
        self.update(|last| last.has_run = true);
    }

    /// Writes down what is known. It blocks.
    pub fn store(&self) {
        self.last.lock().store(&self.dir);
    }

    fn update(&self, change: impl FnOnce(&mut LastRun)) {
        let mut last = self.last.lock();
        let before = last.clone();
        change(&mut last);
        if *last != before {
            last.store(&self.dir);
        }
    }
}
