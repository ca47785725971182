//! A connector under `bsfg connector run`, so that it can start with the clock, after its gateway.

use std::fs;

use anyhow::{Context, Result, ensure};
use bsfg_tests::harness::Process;
use tempfile::NamedTempFile;

use crate::gateway::Gateway;
use crate::machine::peak_memory;
use crate::server::{Server, reach};

const NAME: &str = "measured";

/// Dropping it kills the process.
pub struct Connector<'a> {
    gateway: &'a Gateway,
    process: Process,
    _config: NamedTempFile,
}

impl<'a> Connector<'a> {
    /// `keys` are the lines of its table, but for `name`.
    pub fn input(gateway: &'a Gateway, keys: &str) -> Result<Self> {
        Self::start(gateway, "inputs", keys)
    }

    pub fn output(gateway: &'a Gateway, keys: &str) -> Result<Self> {
        Self::start(gateway, "outputs", keys)
    }

    fn start(gateway: &'a Gateway, list: &str, keys: &str) -> Result<Self> {
        let config = NamedTempFile::new()?;
        fs::write(&config, format!("[[{list}]]\nname = '{NAME}'\n{keys}\n"))?;
        let args = ["connector", "run", NAME, "--config"];
        Ok(Self {
            process: Process::spawn(gateway.zone.command(&args).arg(config.path())),
            gateway,
            _config: config,
        })
    }

    /// Its name and process id.
    pub fn process(&self) -> (&'static str, u32) {
        ("connector", self.process.id())
    }

    pub fn peak_memory(&self) -> Result<f64> {
        peak_memory(self.process.id())
    }

    pub fn log(&self) -> String {
        self.process.stderr()
    }

    /// Waits until an input has stored `count` facts.
    pub async fn stored(&mut self, count: u64) -> Result<()> {
        let gateway = self.gateway;
        self.reach(count, async || gateway.count().await).await
    }

    /// Waits until an output has confirmed `count` facts.
    pub async fn confirmed(&mut self, count: u64) -> Result<()> {
        let gateway = self.gateway;
        self.reach(count, async || gateway.cursor(NAME).await).await
    }

    async fn reach(&mut self, count: u64, counter: impl AsyncFn() -> Result<u64>) -> Result<()> {
        let reached = reach(count, async || {
            ensure!(self.process.is_running(), "the connector exited");
            counter().await
        });
        let reached = reached.await;
        reached.with_context(|| format!("the connector's log: {}", self.log()))
    }
}
