//! The `opcua` input.
//!
//! A notification is acknowledged only once its facts and the marks are durable. Wherever the chain of
//! notifications may have broken, each node's track gets a doubt. Its next sample then bounds a gap,
//! which is read from history, and reported as far as history does not cover it.

mod browse;
mod certificates;
mod channel;
mod collector;
mod decoding;
mod history;
mod items;
mod ledger;
mod login;
mod messages;
mod sample;
mod security;
mod selection;
mod server;
mod services;
mod session;
mod subscription;
mod tree;
mod value;
mod watchdog;

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Result, ensure};
use bsfg_client::Batch;
use bsfg_client::proto::Refusal;

pub use self::browse::browse;
use self::collector::Collector;
use self::ledger::Ledger;
use self::selection::{NODES_MAX, Selection};
use self::server::Server;
use crate::equipment::{self, Facts, Reading};
use crate::keys;
use crate::runtime::{Link, Source, Trouble};

#[derive(clap::Args)]
#[group(id = "opcua")]
pub struct Options {
    #[command(flatten)]
    server: server::Options,
    #[command(flatten)]
    selection: Selection,
    #[arg(long, value_parser = keys::duration)]
    interval: Option<Duration>,
    #[command(flatten)]
    facts: equipment::Options,
}

pub struct Client {
    server: Server,
    selection: Selection,
    /// With 0, a server gives every change that it can see.
    sampling_ms: u64,
    facts: Facts,
}

impl Client {
    pub fn new(name: &str, options: Options) -> Result<Self> {
        let listed = options.selection.listed();
        ensure!(
            listed > 0,
            "it needs --nodes, --under or --events; `bsfg connector browse` shows what the server has"
        );
        ensure!(
            listed <= NODES_MAX,
            "an input takes up to {NODES_MAX} nodes"
        );
        Ok(Self {
            server: Server::new(name, options.server)?,
            selection: options.selection,
            sampling_ms: options.interval.unwrap_or_default().as_millis() as u64,
            facts: Facts::new(name, options.facts)?,
        })
    }
}

impl Source for Client {
    type Message = Reading;

    fn push(&self, reading: &Reading, batch: &mut Batch) -> Result<(), Refusal> {
        self.facts.push(reading, batch);
        Ok(())
    }

    async fn run(&self, link: &Link<'_>) -> Result<Infallible, Trouble> {
        let mut ledger = Ledger::load(link).await?;
        let ticket = ledger.position.ticket.take();
        let session = self.server.connect(ticket, !link.is_check()).await?;
        ledger.position.ticket = session.ticket.clone();
        let mut collector = Collector::new(self, link, session, ledger);
        if link.is_check() {
            let readings = collector.preview().await;
            collector.session.close().await;
            let readings = readings?;
            link.running();
            link.store(self, &readings).await?;
            return std::future::pending().await;
        }
        let Err(trouble) = collector.run().await;
        self.server.batch.set(collector.session.batch);
        if collector.session.ticket.is_none() {
            collector.session.close().await;
        }
        Err(trouble)
    }
}
