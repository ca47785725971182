//! BSFG as a user runs it: the `bsfg` binary, its default configuration and its public API.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail, ensure};
use bsfg_client::{Batch, Client, Transport, connect_local};
use bsfg_core::fact::Draft;
use bsfg_proto::status::Status;
use bsfg_proto::{
    AppendFactRequest, AppendFactResponse, BoundaryServiceClient, ConfirmReceiptRequest, Envelope,
    Fact as Statement, FetchFactsRequest, FetchFactsResponseView, StatusRequest,
};
use bsfg_tests::harness::{Process, Signal, free_address};
use buffa::{Message, MessageView};
use futures::stream::{self, LocalBoxStream};
use futures::{StreamExt, try_join};
use tempfile::TempDir;

use crate::facts::{Fact, Facts, Tally};
use crate::http1::{APPEND_FACT, Connections, FETCH_FACTS};
use crate::machine::output;
use crate::server::{PAGE_FACTS, Server, patiently, retry};
use crate::setup::Bench;

pub const SOURCE: &str = "PlantA";
/// Every fact is addressed to it, so a zone of this name keeps what it is given.
pub const DESTINATION: &str = "Enterprise";
pub const PREDICATE: &str = "measured";
const FOLLOW_WAIT_MS: u32 = 30_000;

/// A zone whose gateway is not running.
pub struct Zone {
    name: String,
    binary: PathBuf,
    folder: TempDir,
}

impl Zone {
    /// `flags` are for `bsfg init`.
    pub fn init(bench: &Bench, name: &str, flags: &[&str]) -> Result<Self> {
        let zone = Self {
            name: name.into(),
            binary: bench.bsfg.clone(),
            folder: bench.folder()?,
        };
        output(
            zone.command(&["init", "--zone", name])
                .arg(zone.dir())
                .args(flags),
        )?;
        Ok(zone)
    }

    pub fn listening(bench: &Bench, name: &str, address: SocketAddr) -> Result<Self> {
        Self::init(bench, name, &["--listen", &address.to_string()])
    }

    /// A source, and a destination that dials it.
    pub fn pair(bench: &Bench) -> Result<(Self, Self)> {
        let address = free_address();
        Self::pair_via(bench, address, address)
    }

    /// As [`Self::pair`], with something in between.
    pub fn pair_via(bench: &Bench, listen: SocketAddr, dial: SocketAddr) -> Result<(Self, Self)> {
        let source = Self::listening(bench, SOURCE, listen)?;
        let destination = Self::init(bench, DESTINATION, &[])?;
        destination.link(&source, dial)?;
        Ok((source, destination))
    }

    /// Makes the two zones peers. This one dials.
    pub fn link(&self, listener: &Self, address: SocketAddr) -> Result<()> {
        output(self.peer_add(listener).arg(format!("--dial={address}")))?;
        output(&mut listener.peer_add(self)).map(drop)
    }

    pub fn peer_add(&self, peer: &Self) -> Command {
        let mut command = self.command(&["peer", "add", &peer.name, "--cert"]);
        command.arg(peer.dir().join("zone.crt"));
        command
    }

    pub fn dir(&self) -> &Path {
        self.folder.path()
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command.env_clear().env("BSFG_DIR", self.dir()).args(args);
        command
    }

    pub async fn start(self) -> Result<Gateway> {
        let mut process = Process::spawn(&mut self.command(&["run"]));
        let connected = retry("the gateway", async || {
            if !process.is_running() {
                return Ok(None);
            }
            connect_local(self.dir()).await.map(Some)
        });
        let Some(client) = connected.await? else {
            bail!("the gateway exited: {}", process.stderr());
        };
        Ok(Gateway {
            boundary: client.boundary(),
            http1: None,
            client,
            process,
            zone: self,
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Http {
    One,
    Two,
}

impl Http {
    pub const ALL: [Self; 2] = [Self::One, Self::Two];

    pub fn name(self) -> &'static str {
        match self {
            Self::One => "HTTP/1.1",
            Self::Two => "HTTP/2",
        }
    }
}

pub struct Gateway {
    /// If set, single appends and fetches go this way.
    http1: Option<Connections>,
    pub boundary: BoundaryServiceClient<Transport>,
    client: Client,
    process: Process,
    pub zone: Zone,
}

struct Page {
    facts: Tally,
    end_offset: u64,
    head_offset: u64,
}

impl Page {
    fn of(page: &FetchFactsResponseView<'_>) -> Result<Self> {
        ensure!(
            page.gaps.is_empty(),
            "a gap before offset {}",
            page.end_offset
        );
        let mut facts = Tally::default();
        for stored in &page.facts {
            let object = stored.fact.object_json;
            facts += Tally::of(stored.envelope.message_id, object.as_bytes());
        }
        Ok(Self {
            facts,
            end_offset: page.end_offset,
            head_offset: page.head_offset,
        })
    }
}

impl Gateway {
    /// A new zone with no peers.
    pub async fn alone(bench: &Bench) -> Result<Self> {
        Zone::init(bench, DESTINATION, &[])?.start().await
    }

    pub fn over(mut self, http: Http) -> Self {
        self.http1 = (http == Http::One).then(Connections::default);
        self
    }

    /// Does `work` while this gateway gets no time at all, not even for its background work.
    pub async fn frozen_during<T>(&mut self, work: impl Future<Output = T>) -> T {
        self.process.signal(Signal::STOP);
        let outcome = work.await;
        self.process.signal(Signal::CONT);
        outcome
    }

    pub async fn status(&self) -> Result<Status> {
        let operator = self.client.operator();
        let reply = operator.status(StatusRequest::default()).await?;
        Ok(serde_json::from_str(reply.view().status_json)?)
    }

    /// The offset through which a consumer has confirmed; 0 if there is no such consumer yet.
    pub async fn cursor(&self, consumer: &str) -> Result<u64> {
        let status = self.status().await?;
        let mut consumers = status.logs.iter().flat_map(|log| &log.consumers);
        let found = consumers.find(|it| it.name == consumer);
        Ok(found.map_or(0, |it| it.cursor))
    }

    /// What `bsfg status` says of each link.
    pub fn links(&self) -> Result<Vec<serde_json::Value>> {
        let status = output(&mut self.zone.command(&["status", "--json"]))?;
        let mut status: serde_json::Value = serde_json::from_str(&status)?;
        Ok(serde_json::from_value(status["links"].take())?)
    }

    pub fn log(&self) -> String {
        self.process.stderr()
    }

    /// A fall back to TCP would make the row measure something else than it says.
    pub fn must_use_quic(&self) -> Result<()> {
        for link in self.links()? {
            ensure!(link["transport"] == "quic", "not over QUIC: {link}");
        }
        Ok(())
    }

    pub async fn send(&self, batch: Batch) -> Result<()> {
        for result in self.client.append("operational", &batch, None).await? {
            match result {
                Ok(appended) => ensure!(!appended.duplicate, "taken for a duplicate"),
                Err(refusal) => bail!("refused: {}", refusal.message),
            }
        }
        Ok(())
    }

    async fn fetch(&self, after: u64, limit: u64, wait_ms: u32) -> Result<Page> {
        let request = FetchFactsRequest {
            consumer_name: "bench".into(),
            after: Some(after),
            limit: limit as u32,
            wait_ms,
            ..Default::default()
        };
        patiently(async {
            let Some(http1) = &self.http1 else {
                return Page::of(self.boundary.fetch_facts(request).await?.view());
            };
            let reply = http1.post(self.zone.dir(), FETCH_FACTS, &request).await?;
            Page::of(&FetchFactsResponseView::decode_view(&reply)?)
        })
        .await
    }

    pub async fn confirm(&self, offset: u64) -> Result<()> {
        let request = ConfirmReceiptRequest {
            consumer_name: "bench".into(),
            offset: Some(offset),
            ..Default::default()
        };
        let response = self.boundary.confirm_receipt(request).await?;
        ensure!(response.view().cursor == offset, "the cursor is elsewhere");
        Ok(())
    }
}

pub fn draft(fact: &Fact) -> Draft<'_> {
    let mut draft = Draft::new(fact.id(), fact.subject(), PREDICATE, fact.object());
    draft.to_zone = Some(DESTINATION);
    draft
}

impl Server for Gateway {
    fn process(&self) -> (&'static str, u32) {
        let sends = self.zone.name == SOURCE;
        (
            if sends { "bsfg source" } else { "bsfg" },
            self.process.id(),
        )
    }

    async fn append(&self, fact: &Fact) -> Result<bool> {
        let envelope = Envelope {
            message_id: fact.id().into(),
            to_zone: DESTINATION.into(),
            ..Default::default()
        };
        let statement = Statement {
            subject: fact.subject().into(),
            predicate: PREDICATE.into(),
            object_json: fact.object().into(),
        };
        let request = AppendFactRequest {
            envelope: envelope.into(),
            fact: statement.into(),
            stream: String::new(),
        };
        let Some(http1) = &self.http1 else {
            return Ok(self.boundary.append_fact(request).await?.view().duplicate);
        };
        let reply = http1.post(self.zone.dir(), APPEND_FACT, &request).await?;
        Ok(AppendFactResponse::decode_from_slice(&reply)?.duplicate)
    }

    async fn append_batch(&self, facts: Facts) -> Result<()> {
        let mut batch = Batch::default();
        facts.iter().for_each(|fact| batch.push(&draft(&fact)));
        self.send(batch).await
    }

    async fn count(&self) -> Result<u64> {
        Ok(self.fetch(0, 1, 0).await?.head_offset)
    }

    async fn consume(&self, count: u64, read_ahead: bool) -> Result<Tally> {
        let mut found = Tally::default();
        let mut page = self.fetch(0, PAGE_FACTS, 0).await?;
        while found.count < count {
            ensure!(page.facts.count > 0, "only {} facts", found.count);
            found += page.facts;
            let confirm = self.confirm(page.end_offset);
            let next = self.fetch(page.end_offset, PAGE_FACTS, 0);
            ((), page) = if read_ahead {
                try_join!(confirm, next)?
            } else {
                (confirm.await?, next.await?)
            };
        }
        Ok(found)
    }

    async fn follow(&self) -> Result<LocalBoxStream<'_, Result<Tally>>> {
        let pages = stream::try_unfold(0, move |after| async move {
            let page = self.fetch(after, 1, FOLLOW_WAIT_MS).await?;
            Ok(Some((page.facts, page.end_offset)))
        });
        Ok(pages.boxed_local())
    }

    async fn restart(self) -> Result<Self> {
        drop(self.process);
        self.zone.start().await
    }
}
