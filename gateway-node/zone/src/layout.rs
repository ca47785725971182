//! The streams, logs and routes that one configuration makes of a zone.

use std::collections::BTreeMap;
use std::sync::Arc;

use bsfg_base::{Code, Refusal};
use bsfg_core::log::{Policy, WhenFull};
use bsfg_core::route::{LogName, Peer, PeerKind, Routes, lies_in};
use bsfg_core::zone::siding::peer_of;
use bsfg_store::table::SharedTable;
use bsfg_store::{Backend, SharedLog};
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

use crate::config::{self, Config};
use crate::evidence::{self, Keyring};

/// A peer or a device, as far as routing goes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Neighbour {
    pub name: String,
    pub is_device: bool,
    pub behind: Vec<String>,
    pub accept_from: Vec<String>,
    pub streams: Vec<String>,
    /// Not stored, since it moves no waiting fact.
    #[serde(skip)]
    pub may_send_to: Option<Vec<String>>,
}

impl Neighbour {
    /// Its own name, and those behind it.
    pub(crate) fn claims(&self) -> impl Iterator<Item = &String> {
        [&self.name].into_iter().chain(&self.behind)
    }
}

impl Peer for Neighbour {
    fn zone(&self) -> &str {
        &self.name
    }

    fn kind(&self) -> PeerKind {
        if self.is_device {
            PeerKind::Device
        } else {
            PeerKind::Gateway
        }
    }

    fn behind(&self) -> impl Iterator<Item = &str> {
        self.behind.iter().map(String::as_str)
    }

    fn accept_from(&self) -> impl Iterator<Item = &str> {
        self.accept_from.iter().map(String::as_str)
    }

    fn may_send_to(&self, zone: &str) -> bool {
        (self.may_send_to.as_ref()).is_none_or(|zones| zones.iter().any(|it| lies_in(zone, it)))
    }

    fn carries(&self, stream: &str) -> bool {
        self.streams.iter().any(|carried| carried == stream)
    }
}

#[derive(Clone)]
pub struct Layout {
    pub config: Config,
    pub neighbours: Vec<Neighbour>,
    pub streams: Vec<Stream>,
    pub keyring: Arc<Keyring>,
}

#[derive(Clone)]
pub struct Stream {
    pub name: String,
    pub inbox: Arc<SharedLog>,
    /// By peer, or by the name of a siding. One that has been used stays when its peer goes.
    pub outboxes: BTreeMap<String, Arc<SharedLog>>,
    pub(crate) has_sidings: bool,
    inbox_policy: Policy,
    outbox_policy: Policy,
    pub(crate) gate: Arc<Gate>,
}

/// Keeps work on one stream apart from the moving of its facts. Every layout has the same one.
#[derive(Default)]
pub(crate) struct Gate {
    /// Read by all work on the stream, and written while its facts move.
    pub moving: RwLock<()>,
    /// The layout that the stream still follows, while its facts have yet to move.
    pub earlier: Mutex<Option<Arc<Layout>>>,
    pub evidence: evidence::Locks,
}

impl Layout {
    /// Opens the logs that `config` needs, and the outboxes in `leftovers`, unless `old` has them.
    pub(crate) fn open(
        config: Config,
        (backend, table): (&dyn Backend, &SharedTable),
        old: Option<&Self>,
        leftovers: &[(String, String)],
    ) -> anyhow::Result<Self> {
        let neighbours = neighbours(&config);
        let indexes = index_dir(&config);
        let open = |stream: &str, name: LogName<'_>| match old
            .and_then(|old| old.log(stream, name).ok())
        {
            Some(log) => Ok(log.clone()),
            None => SharedLog::open((backend, table.shared_rows()), &indexes, stream, name)
                .map(Arc::new),
        };
        let mut streams = Vec::new();
        for config::Stream {
            name,
            inbox,
            outbox,
        } in &config.streams
        {
            let peers = neighbours
                .iter()
                .filter(|peer| peer.carries(name))
                .map(|peer| &peer.name);
            let former = leftovers
                .iter()
                .filter(|(stream, _)| stream == name)
                .map(|(_, peer)| peer);
            let mut outboxes = BTreeMap::new();
            for peer in peers.chain(former) {
                if !outboxes.contains_key(peer) {
                    outboxes.insert(peer.clone(), open(name, LogName::Outbox(peer))?);
                }
            }
            streams.push(Stream {
                name: name.clone(),
                inbox: open(name, LogName::Inbox)?,
                has_sidings: outboxes.keys().any(|name| peer_of(name) != name),
                outboxes,
                inbox_policy: policy(inbox),
                outbox_policy: policy(outbox),
                gate: (old.and_then(|old| old.stream(name).ok()))
                    .map_or_else(Arc::default, |old| old.gate.clone()),
            });
        }
        Ok(Self {
            keyring: Keyring::read(&config)?.into(),
            config,
            neighbours,
            streams,
        })
    }

    pub fn stream(&self, name: &str) -> Result<&Stream, Refusal> {
        self.streams
            .iter()
            .find(|stream| stream.name == name)
            .ok_or_else(|| {
                let known: Vec<_> = self.streams.iter().map(|stream| &*stream.name).collect();
                Refusal::new(
                    Code::UnknownStream,
                    format!("no stream {name:?}; there are {}", known.join(", ")),
                )
            })
    }

    pub fn log(&self, stream: &str, name: LogName<'_>) -> Result<&Arc<SharedLog>, Refusal> {
        self.stream(stream)?.log(name).ok_or_else(|| {
            let peer = name.peer().unwrap_or_default();
            Refusal::new(
                Code::NoRoute,
                format!("stream {stream} has no outbox to {peer:?}"),
            )
        })
    }

    pub fn logs(&self) -> impl Iterator<Item = (&Stream, &Arc<SharedLog>)> {
        self.streams
            .iter()
            .flat_map(|stream| stream.logs().map(move |log| (stream, log)))
    }

    /// The peer or device that an outbox or a link of this name is for, if it takes part in `stream`.
    pub fn neighbour(&self, stream: &str, name: &str) -> Option<&Neighbour> {
        let name = peer_of(name);
        self.neighbours
            .iter()
            .find(|peer| peer.name == name && peer.carries(stream))
    }

    pub fn routes<'a>(&'a self, stream: &'a Stream) -> Routes<'a, Neighbour> {
        self.routes_in(&stream.name)
    }

    pub(crate) fn routes_in<'a>(&'a self, stream: &'a str) -> Routes<'a, Neighbour> {
        Routes {
            zone: &self.config.zone,
            stream,
            peers: &self.neighbours,
        }
    }
}

impl Stream {
    pub fn log(&self, name: LogName<'_>) -> Option<&Arc<SharedLog>> {
        name.peer()
            .map_or(Some(&self.inbox), |peer| self.outboxes.get(peer))
    }

    pub fn logs(&self) -> impl Iterator<Item = &Arc<SharedLog>> {
        [&self.inbox].into_iter().chain(self.outboxes.values())
    }

    pub fn policy(&self, name: LogName<'_>) -> Policy {
        if name == LogName::Inbox {
            self.inbox_policy
        } else {
            self.outbox_policy
        }
    }
}

/// Holds only what can be rebuilt from the logs, so it is always local and never backed up.
pub fn index_dir(config: &Config) -> std::path::PathBuf {
    config.data_dir().join("index")
}

pub(crate) fn neighbours(config: &Config) -> Vec<Neighbour> {
    let streams = || config.streams.iter().map(|stream| stream.name.clone());
    let peers = config.peers.iter().map(|peer| Neighbour {
        name: peer.name.clone(),
        is_device: false,
        behind: peer.behind.clone(),
        accept_from: Vec::new(),
        streams: streams()
            .filter(|stream| peer.streams.allows(stream))
            .collect(),
        may_send_to: peer.may_send_to.0.clone(),
    });
    let devices = config.devices.iter().map(|device| Neighbour {
        name: device.name.clone(),
        is_device: true,
        behind: Vec::new(),
        accept_from: device.accept_from.clone(),
        streams: vec![device.stream.clone()],
        may_send_to: None,
    });
    peers.chain(devices).collect()
}

fn policy(retention: &config::Retention) -> Policy {
    Policy {
        keep_s: retention
            .keep
            .and_then(|keep| keep.as_secs().try_into().ok()),
        max_bytes: retention.max_bytes,
        when_full: match retention.when_full {
            config::WhenFull::DropConfirmed => WhenFull::DropConfirmed,
            config::WhenFull::Refuse => WhenFull::Refuse,
            config::WhenFull::DropOldest => WhenFull::DropOldest,
        },
    }
}
