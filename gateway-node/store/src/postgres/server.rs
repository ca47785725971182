//! Where a zone's database is, and how to reach whichever of its hosts is the primary.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use itertools::Itertools;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::login::{Address, Login};
use super::session::{
    CONNECT_TIME_MAX, RUNTIME, Session, Transient, cluster, is_transient, reach, timeline, within,
};
use super::stored::{Stored, read_zone};
use super::whereabouts::{Elsewhere, Whereabouts};
use crate::Location;

/// How long the other hosts get to answer, once one has.
const STRAGGLER_TIME_MAX: Duration = Duration::from_millis(500);
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

pub struct Server {
    pub(super) zone: String,
    pub(super) login: Arc<Login>,
    pub(super) whereabouts: Whereabouts,
}

impl Server {
    pub fn new(location: &Location) -> Result<Arc<Self>> {
        let postgres = location.postgres.as_ref().context("the zone is in files")?;
        Ok(Arc::new(Self {
            zone: location.zone.clone(),
            login: Arc::new(Login::new(postgres)?),
            whereabouts: Whereabouts::read(&location.dir),
        }))
    }

    /// Refuses a database that is not this zone's, and a newer release's. `None` if it has no schema yet.
    pub(super) async fn inspect(&self, session: &Session) -> Result<Option<Stored>> {
        let stored = read_zone(&self.zone, session).await?;
        let has_data = stored.as_ref().is_some_and(|stored| stored.has_data);
        self.whereabouts
            .check(session, has_data, &self.login.addresses)?;
        Ok(stored)
    }

    /// Tries every host at once, so that one which hangs delays little. An old primary may still be
    /// running beside the replica that was promoted, which is on a later timeline.
    pub(super) async fn find_primary(self: &Arc<Self>) -> Result<Session> {
        let attempts = self.login.addresses.iter().map(|at| self.try_host(at));
        let mut attempts: FuturesUnordered<_> = attempts.collect();
        let (mut found, mut failures) = (Vec::new(), Vec::new());
        // An empty database is the last resort, so it hurries no other host.
        while !found.iter().any(|(_, has_data)| *has_data)
            && let Some(attempt) = attempts.next().await
        {
            match attempt {
                Ok(primary) => found.push(primary),
                Err(failure) => failures.push(failure),
            }
        }
        let others = attempts.take_until(sleep(STRAGGLER_TIME_MAX));
        found.extend(others.collect::<Vec<_>>().await.into_iter().flatten());
        let best = found.into_iter().max_by_key(|(session, has_data)| {
            let rank = self
                .login
                .addresses
                .iter()
                .position(|at| *at == session.address);
            let is_known = self.whereabouts.is_last_cluster(session);
            (*has_data, is_known, session.timeline, Reverse(rank))
        });
        best.map(|(session, _)| session)
            .ok_or_else(|| self.sum_up(&failures))
    }

    /// A session with a primary that may be the zone's, and whether its database has any data.
    async fn try_host(
        self: &Arc<Self>,
        address: &Address,
    ) -> Result<(Session, bool), (Address, anyhow::Error)> {
        let attempt = async {
            let session = Session::open(&self.login, address).await?;
            let stored = within(CONNECT_TIME_MAX, self.inspect(&session)).await;
            let stored = stored.with_context(|| format!("PostgreSQL at {address}"))?;
            anyhow::Ok((session, stored.is_some_and(|stored| stored.has_data)))
        };
        attempt.await.map_err(|error| (address.clone(), error))
    }

    /// Waiting may help if a host that is out of reach could be the one with the zone.
    fn sum_up(&self, failures: &[(Address, anyhow::Error)]) -> anyhow::Error {
        let errors = || failures.iter().map(|(_, error)| error);
        let causes = errors().map(|error| format!("{error:#}"));
        let causes = causes.sorted().join("; ");
        let is_last_away = failures
            .iter()
            .any(|(at, error)| self.whereabouts.is_last_host(at) && is_transient(error));
        if errors().all(|error| error.is::<Elsewhere>()) {
            Elsewhere(causes).into()
        } else if is_last_away
            || errors().all(|error| is_transient(error) || error.is::<Elsewhere>())
        {
            Transient(causes).into()
        } else {
            anyhow::Error::msg(causes)
        }
    }

    /// Ends when another host has taken the place of the session's.
    pub(super) fn watch_for_promotion(
        self: &Arc<Self>,
        session: &Session,
    ) -> AbortOnDropHandle<anyhow::Error> {
        let others = self
            .login
            .addresses
            .iter()
            .filter(|at| **at != session.address);
        let mut watches: FuturesUnordered<_> = others
            .map(|at| {
                self.clone()
                    .promotion(at.clone(), session.cluster, session.timeline)
            })
            .collect();
        AbortOnDropHandle::new(RUNTIME.spawn(async move {
            match watches.next().await {
                Some(at) => Transient(format!("PostgreSQL at {at} has been promoted")).into(),
                None => std::future::pending().await,
            }
        }))
    }

    async fn promotion(self: Arc<Self>, address: Address, ours: i64, past: i64) -> Address {
        let watch = async || {
            let (client, _driver) =
                within(CONNECT_TIME_MAX, reach(self.login.clone(), &address)).await?;
            let theirs = within(CONNECT_TIME_MAX, cluster(&client)).await?;
            loop {
                let timeline = within(CONNECT_TIME_MAX, timeline(&client)).await?;
                if theirs == ours && self.login.note(ours, timeline) > past {
                    break;
                }
                sleep(WATCH_INTERVAL).await;
            }
            anyhow::Ok(())
        };
        while watch().await.is_err() {
            sleep(WATCH_INTERVAL).await;
        }
        address
    }
}
