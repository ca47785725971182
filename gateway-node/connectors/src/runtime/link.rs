//! A connector's tie to its gateway.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bsfg_base::connector::REJECTED_BYTES_MAX;
use bsfg_client::proto::{ConnectorReport, KeepRequest, ListMarksRequest, Mark, Rejected};
use bsfg_client::{Error, Gateway, Notice};
use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};

use super::health::Health;
use super::{Connector, Identity, OnFault, Trouble, say};
use crate::keys::Flags;

const REPORT_INTERVAL: Duration = Duration::from_secs(2);
/// Changes that come faster than this share a report.
const REPORT_PAUSE: Duration = Duration::from_millis(50);
const KEEP_BYTES: usize = 1 << 20;

pub struct Link<'a> {
    pub identity: &'a Identity,
    /// Its calls wait for a gateway that is away or full, and that shows in the reports.
    pub gateway: Gateway,
    /// Absent in a check.
    pub(super) on_fault: Option<OnFault>,
    /// Tells a check that it has shown its facts, and how many messages were bad.
    pub(super) shown: watch::Sender<Option<usize>>,
    flags: &'a Flags,
    /// Its name at the gateway is free again when this connection ends.
    reporter: Gateway,
    instance: u64,
    health: Arc<Mutex<Health>>,
    changed: Notify,
    granted: watch::Sender<bool>,
    zone: RefCell<String>,
    revision: Cell<u64>,
    to_retry: watch::Sender<Vec<Rejected>>,
    retried: RefCell<Vec<Rejected>>,
}

impl<'a> Link<'a> {
    pub(super) fn new(
        connector: &'a Connector,
        gateway: Gateway,
        on_fault: Option<OnFault>,
    ) -> Self {
        let (health, reporter) = (Arc::<Mutex<Health>>::default(), gateway.apart());
        let observed = health.clone();
        let observer = move |notice: Notice| {
            say(&notice.to_string());
            let health = &mut *observed.lock();
            match notice {
                Notice::Retrying(why) => {
                    let since = health
                        .held_up
                        .take()
                        .map_or_else(Instant::now, |(_, since)| since);
                    (health.held_up, health.hold_ups) = (Some((why, since)), health.hold_ups + 1);
                }
                Notice::Resumed => health.held_up = None,
                Notice::StandingBy(_) => health.is_standing_by = true,
                Notice::TookOver(_) => health.is_standing_by = false,
                _ => {}
            }
        };
        Self {
            identity: &connector.identity,
            gateway: gateway
                .stream(&connector.identity.stream)
                .on_notice(observer),
            on_fault,
            shown: watch::Sender::default(),
            flags: &connector.flags,
            reporter,
            instance: u64::from_le_bytes(bsfg_base::random()),
            health,
            changed: Notify::new(),
            granted: watch::Sender::default(),
            zone: RefCell::default(),
            revision: Cell::default(),
            to_retry: watch::Sender::default(),
            retried: RefCell::default(),
        }
    }

    /// In a check, the far end must be left as it is.
    pub fn is_check(&self) -> bool {
        self.on_fault.is_none()
    }

    /// The gateway's. It is empty in a check.
    pub fn zone(&self) -> String {
        self.zone.borrow().clone()
    }

    pub(super) fn health(&self) -> MutexGuard<'_, Health> {
        self.health.lock()
    }

    /// Says that all is well with the far end.
    pub fn running(&self) {
        if self.health().recover() {
            self.changed.notify_one();
        }
    }

    /// Says that an answer from the far end is due from now on.
    pub fn busy(&self) {
        self.health().busy_since = Some(Instant::now());
    }

    /// Rises whenever a call to the gateway may have been made twice.
    pub fn hold_ups(&self) -> u64 {
        self.health().hold_ups
    }

    /// Says what cannot be guaranteed as things are, or with no text that all can.
    pub fn set_notice(&self, notice: &str) {
        if std::mem::replace(&mut self.health().notice, notice.into()) != notice
            && !notice.is_empty()
        {
            say(notice);
        }
    }

    /// Raises an alert about files or points that cannot be read, or with no text ends it.
    pub fn set_unread(&self, text: &str) {
        let text = self.flags.spell(text);
        if std::mem::replace(&mut self.health().unread, text.clone()) != text {
            self.changed.notify_one();
        }
    }

    pub(super) fn note_trouble(&self, trouble: &Trouble) {
        if self.health().fail(trouble.clone()) {
            say(&format!(
                "{}; retrying",
                self.flags.spell(&trouble.to_string())
            ));
            self.changed.notify_one();
        }
    }

    pub(super) async fn until_granted(&self, is_granted: bool) {
        _ = self
            .granted
            .subscribe()
            .wait_for(|&now| now == is_granted)
            .await;
    }

    /// Reports until a fault ends the connector.
    pub(super) async fn report(&self) -> Trouble {
        let mut said = String::new();
        loop {
            let news = match self.report_once().await {
                Ok(true) => String::new(),
                Ok(false) => format!(
                    "another process runs {:?}, or it was forgotten; standing by",
                    self.identity.name
                ),
                Err(error) if self.on_fault == Some(OnFault::End) => return error.into(),
                Err(error) => format!("{error}; retrying"),
            };
            if news != said && !news.is_empty() {
                say(&news);
            }
            said = news;
            sleep(REPORT_PAUSE).await;
            _ = timeout(REPORT_INTERVAL, self.changed.notified()).await;
        }
    }

    pub(super) async fn say_farewell(&self, fault: &Trouble) {
        self.health().fail(fault.clone());
        if *self.granted.borrow() {
            _ = timeout(REPORT_INTERVAL, self.report_once()).await;
        }
    }

    /// Says whether this process has the name.
    async fn report_once(&self) -> Result<bool, Error> {
        let retried = &self.retried.take();
        let orders = self.reporter.call(|client| async move {
            Ok(client
                .connectors()
                .report(self.describe(retried.clone()))
                .await?)
        });
        let orders = orders.await?.into_owned();
        self.zone.replace(orders.zone);
        self.granted.send_replace(orders.granted);
        self.to_retry
            .send_modify(|waiting| waiting.extend(orders.retry));
        Ok(orders.granted)
    }

    fn describe(&self, retried: Vec<Rejected>) -> ConnectorReport {
        let (health, identity) = (self.health(), self.identity.clone());
        let (state, trouble, time) = health.state();
        ConnectorReport {
            name: identity.name,
            instance: self.instance,
            kind: identity.kind,
            is_output: identity.is_output,
            stream: identity.stream,
            state: state.to_string(),
            trouble: self.flags.spell(&trouble),
            trouble_ms: time.as_millis() as u64,
            notice: health.notice.clone(),
            unread: health.unread.clone(),
            facts: health.facts,
            silent_after_ms: identity.silent_after.unwrap_or_default().as_millis() as u64,
            retried,
        }
    }

    /// The next messages that an operator wants tried again.
    pub(super) async fn retries(&self) -> Vec<Rejected> {
        _ = self
            .to_retry
            .subscribe()
            .wait_for(|waiting| !waiting.is_empty())
            .await;
        self.to_retry.send_replace(Vec::new())
    }

    pub(super) fn note_retry(&self, id: String, outcome: Result<(), String>) {
        self.retried.borrow_mut().push(Rejected {
            id,
            reason: outcome
                .err()
                .map(|why| self.flags.spell(&why))
                .unwrap_or_default(),
            ..Default::default()
        });
        self.changed.notify_one();
    }

    async fn keep(&self, mut request: KeepRequest) -> Result<u64, Trouble> {
        if self.is_check() {
            return Ok(0);
        }
        request.name.clone_from(&self.identity.name);
        let request = &request;
        let kept = (self.gateway)
            .call(|client| async move { Ok(client.connectors().keep(request.clone()).await?) });
        Ok(kept.await?.view().revision)
    }

    /// Returns once they are durable in the zone's quarantine.
    pub async fn quarantine(&self, messages: Vec<Rejected>) -> Result<(), Trouble> {
        let (mut request, mut bytes, count) = (KeepRequest::default(), 0, messages.len());
        for (index, mut message) in messages.into_iter().enumerate() {
            message.reason = self.flags.spell(&message.reason);
            if index == 0 {
                say(&format!(
                    "{count} to quarantine; the first for this: {}",
                    message.reason
                ));
            }
            if message.content.len() > REJECTED_BYTES_MAX {
                let end = message.content.floor_char_boundary(KEEP_BYTES);
                let lost = format!(
                    "a message was too large for the quarantine, which has only its first {end} bytes"
                );
                message.content.truncate(end);
                request.lost = vec![lost];
            }
            bytes += message.content.len() + message.reason.len();
            request.rejected.push(message);
            if bytes >= KEEP_BYTES || index + 1 == count {
                self.keep(std::mem::take(&mut request)).await?;
                bytes = 0;
            }
        }
        self.health().quarantined += count as u64;
        Ok(())
    }

    /// Raises an alert that something outside the zone is gone. `what` says which, and when.
    pub async fn report_loss(&self, what: String) -> Result<(), Trouble> {
        say(&what);
        let request = KeepRequest {
            lost: vec![what],
            ..Default::default()
        };
        self.keep(request).await.map(drop)
    }

    /// All of this connector's marks. A session must read them before it changes any.
    pub async fn marks<T: DeserializeOwned>(&self) -> Result<BTreeMap<String, T>, Trouble> {
        let (mut all, mut after) = (BTreeMap::new(), String::new());
        while !self.is_check() {
            let request = &ListMarksRequest {
                name: self.identity.name.clone(),
                after,
            };
            let page = (self.gateway).call(|client| async move {
                Ok(client.connectors().list_marks(request.clone()).await?)
            });
            let page = page.await?.into_owned();
            self.revision.set(page.revision);
            let Some(last) = page.marks.last() else { break };
            after = last.key.clone();
            // The name may have been another kind's.
            let own = page.marks.into_iter().filter_map(|Mark { key, value }| {
                let key = key
                    .strip_prefix(&self.identity.kind)?
                    .strip_prefix(self.mark_tag())?;
                Some((key.to_owned(), postcard::from_bytes(&value).ok()?))
            });
            all.extend(own);
        }
        Ok(all)
    }

    fn mark_tag(&self) -> char {
        if self.identity.is_output { '>' } else { '<' }
    }

    /// Durably sets marks, or removes those with no value.
    pub async fn set_marks<T: Serialize>(
        &self,
        marks: impl IntoIterator<Item = (String, Option<T>)>,
    ) -> Result<(), Trouble> {
        let marks = marks
            .into_iter()
            .collect::<BTreeMap<_, _>>()
            .into_iter()
            .map(|(key, value)| Mark {
                key: format!("{}{}{key}", self.identity.kind, self.mark_tag()),
                value: value.map_or(Vec::new(), |it| {
                    postcard::to_stdvec(&it).expect("plain data")
                }),
            });
        let request = KeepRequest {
            marks: marks.collect(),
            revision: self.revision.get(),
            ..Default::default()
        };
        if !request.marks.is_empty() {
            self.revision.set(self.keep(request).await?);
        }
        Ok(())
    }

    pub async fn set_mark(&self, key: &str, value: &impl Serialize) -> Result<(), Trouble> {
        self.set_marks([(key.into(), Some(value))]).await
    }
}
