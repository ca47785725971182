//! Configuring and starting a NATS server, alone or as the leaf node of another.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{fmt, fs};

use anyhow::{Result, bail};
use async_nats::ConnectOptions;
use bsfg_tests::harness::{PATIENCE, Process, free_address};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Batching, Nats, STREAM, Writing, answer};
use crate::server::retry;
use crate::setup::Bench;

const DUPLICATE_WINDOW: Duration = Duration::from_secs(24 * 3600);
const HUB_API: &str = "$JS.hub.API";

#[derive(Clone, Copy, PartialEq)]
pub enum Syncing {
    /// The default: nothing waits for a sync.
    Off,
    Always,
}

/// How a leaf node's stream takes the hub's messages.
#[derive(Clone, Copy)]
pub enum Copying {
    Mirror,
    Source,
}

impl fmt::Display for Copying {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Mirror => "mirror",
            Self::Source => "source",
        })
    }
}

/// A server's folder and settings.
pub struct Store {
    pub(super) role: &'static str,
    pub(super) batching: Batching,
    binary: PathBuf,
    pub(super) address: SocketAddr,
    folder: TempDir,
}

impl Store {
    fn new(bench: &Bench, domain: &str, syncing: Syncing, leafnodes: Value) -> Result<Self> {
        let (folder, address) = (bench.folder()?, free_address());
        let mut config = json!({
            "listen": address.to_string(),
            "jetstream": { "store_dir": folder.path(), "domain": domain },
            "leafnodes": leafnodes,
        });
        if syncing == Syncing::Always {
            config["jetstream"]["sync_interval"] = "always".into();
        }
        fs::write(folder.path().join("nats.conf"), format!("{config:#}"))?;
        Ok(Self {
            role: if domain == "hub" { "nats" } else { "nats leaf" },
            batching: Batching::Pipelined,
            binary: bench.options.nats.clone(),
            address,
            folder,
        })
    }

    pub fn dir(&self) -> &Path {
        self.folder.path()
    }

    pub(super) async fn start(self) -> Result<Nats> {
        let mut command = Command::new(&self.binary);
        let mut process = Process::spawn(command.arg("-c").arg(self.dir().join("nats.conf")));
        let connected = retry("NATS", async || {
            if !process.is_running() {
                return Ok(None);
            }
            let options = ConnectOptions::new()
                .skip_subject_validation(true)
                .request_timeout(Some(PATIENCE));
            Ok(Some(options.connect(self.address.to_string()).await?))
        });
        let Some(client) = connected.await? else {
            bail!("NATS exited: {}", process.stderr());
        };
        Ok(Nats {
            bare: None,
            client,
            process,
            store: self,
        })
    }
}

impl Nats {
    /// A server with an empty stream.
    pub async fn alone(bench: &Bench, syncing: Syncing, writing: Writing) -> Result<Self> {
        Self::hub(bench, syncing, writing, json!({})).await
    }

    /// A server with an empty stream, and its leaf node, connected but with no stream yet.
    pub async fn pair(bench: &Bench, syncing: Syncing, writing: Writing) -> Result<(Self, Self)> {
        let address = free_address();
        // Compression only costs time on loopback.
        Self::pair_via(bench, syncing, writing, (address, address), "off").await
    }

    /// As [`Self::pair`], with something in between.
    pub async fn pair_via(
        bench: &Bench,
        syncing: Syncing,
        writing: Writing,
        (listen, dial): (SocketAddr, SocketAddr),
        compression: &str,
    ) -> Result<(Self, Self)> {
        let listen = json!({ "listen": listen.to_string(), "compression": compression, "no_advertise": true });
        let hub = Self::hub(bench, syncing, writing, listen).await?;
        let remote = json!({ "url": format!("nats://{dial}"), "compression": compression });
        let leaf = Store::new(bench, "leaf", syncing, json!({ "remotes": [remote] }))?;
        let leaf = leaf.start().await?;
        retry("the leaf node's link", async || {
            let subject = format!("{HUB_API}.STREAM.INFO.{STREAM}");
            answer(&leaf.client.request(subject, "".into()).await?)
        })
        .await?;
        Ok((hub, leaf))
    }

    async fn hub(bench: &Bench, syncing: Syncing, writing: Writing, leafs: Value) -> Result<Self> {
        let mut store = Store::new(bench, "hub", syncing, leafs)?;
        store.batching = writing.batching;
        let nats = store.start().await?;
        let config = json!({
            "subjects": [STREAM],
            "allow_atomic": writing.batching == Batching::Atomic,
            "allow_batched": writing.batching == Batching::FastIngest,
        });
        nats.add_stream(config, writing.persist_async).await?;
        Ok(nats)
    }

    /// Makes this leaf node start copying its hub's stream.
    pub async fn copy(&self, copying: Copying, persist_async: bool) -> Result<()> {
        let origin = json!({ "name": STREAM, "external": { "api": HUB_API } });
        let config = match copying {
            Copying::Mirror => json!({ "mirror": origin }),
            Copying::Source => json!({ "sources": [origin] }),
        };
        self.add_stream(config, persist_async).await
    }

    async fn add_stream(&self, mut config: Value, persist_async: bool) -> Result<()> {
        config["name"] = STREAM.into();
        config["storage"] = "file".into();
        config["duplicate_window"] = (DUPLICATE_WINDOW.as_nanos() as u64).into();
        if persist_async {
            config["persist_mode"] = "async".into();
        }
        let call = format!("STREAM.CREATE.{STREAM}");
        self.api(&call, config).await.map(drop)
    }
}
