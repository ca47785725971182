//! What each edge node's births have said, kept as marks so that a restart needs no rebirth.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use crate::equipment::hash;
use crate::runtime::{Link, Trouble};

/// A mark holds 128 KiB.
const PAGE_BYTES: usize = 64 << 10;
const CALL_PAGES_MAX: usize = 64;
/// A metric whose name or unit is longer is not remembered.
const TEXT_BYTES_MAX: usize = 4 << 10;

#[derive(Serialize, Deserialize)]
enum Mark {
    Heard(u64),
    Node(String, State),
    Page {
        node: String,
        device: String,
        /// Those of its node's birth and of its own, since a crash may leave pages of an earlier one.
        ids: (Option<u64>, u64),
        number: usize,
        metrics: Vec<Definition>,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Definition {
    pub name: String,
    pub alias: Option<u64>,
    pub datatype: u32,
    pub unit: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct State {
    /// Absent until a birth is seen, and after its death.
    pub birth_id: Option<u64>,
    pub bd_seq: Option<u64>,
    /// The `seq` and the time of its last message.
    pub last: Option<(u8, u64)>,
    /// How often `seq` has wrapped since its birth.
    pub laps: u64,
    /// The devices that have been born since the last hole in `seq`, if there has been one.
    /// Any other may have been born again, with other aliases.
    pub born_since_hole: Option<BTreeSet<u64>>,
}

/// A node's own, or one of its devices'.
#[derive(Default)]
pub struct Birth {
    id: u64,
    metrics: Vec<Definition>,
    by_alias: HashMap<u64, usize>,
    by_name: HashMap<String, usize>,
}

impl Birth {
    pub fn new(id: u64, metrics: Vec<Definition>) -> Self {
        let mut birth = Self {
            id,
            ..Self::default()
        };
        birth.extend(metrics);
        birth
    }

    fn extend(&mut self, metrics: Vec<Definition>) {
        for metric in metrics.into_iter().filter(|it| bytes(it) <= TEXT_BYTES_MAX) {
            self.by_alias
                .extend(metric.alias.map(|alias| (alias, self.metrics.len())));
            self.by_name.insert(metric.name.clone(), self.metrics.len());
            self.metrics.push(metric);
        }
    }

    pub fn find(&self, name: Option<&str>, alias: Option<u64>) -> Option<&Definition> {
        let index = match name {
            Some(name) => self.by_name.get(name),
            None => self.by_alias.get(&alias?),
        };
        Some(&self.metrics[*index?])
    }
}

fn bytes(metric: &Definition) -> usize {
    32 + metric.name.len() + metric.unit.as_ref().map_or(0, String::len)
}

#[derive(Default)]
pub struct Node {
    pub state: State,
    /// By device. The node's own has no name.
    pub births: HashMap<String, Birth>,
    changed_births: BTreeSet<String>,
}

impl Node {
    /// With no metrics, it is a device's death.
    pub fn set_birth(&mut self, device: &str, birth: Birth) {
        self.births.insert(device.into(), birth);
        self.changed_births.insert(device.into());
    }
}

#[derive(Default)]
pub struct Nodes {
    /// When the broker was last known to have passed everything on.
    pub heard_unix_ms: Option<u64>,
    /// By `GROUP/NODE`.
    all: BTreeMap<String, Node>,
    changed: BTreeSet<String>,
}

impl Nodes {
    pub async fn load(link: &Link<'_>) -> Result<Self, Trouble> {
        let mut nodes = Self::default();
        // Nodes come before pages, and each first page before the rest.
        for mark in link.marks().await?.into_values() {
            match mark {
                Mark::Heard(time) => nodes.heard_unix_ms = Some(time),
                Mark::Node(name, state) => nodes.all.entry(name).or_default().state = state,
                Mark::Page {
                    node,
                    device,
                    ids: (node_id, id),
                    number,
                    metrics,
                } => {
                    let node = nodes
                        .all
                        .get_mut(&node)
                        .filter(|it| node_id.is_some() && it.state.birth_id == node_id);
                    let Some(births) = node.map(|it| &mut it.births) else {
                        continue;
                    };
                    if number == 0 {
                        births.insert(device, Birth::new(id, metrics));
                    } else if let Some(birth) = births.get_mut(&device).filter(|it| it.id == id) {
                        birth.extend(metrics);
                    }
                }
            }
        }
        Ok(nodes)
    }

    /// It is saved with the next [`save`](Self::save).
    pub fn node(&mut self, name: &str) -> &mut Node {
        self.changed.insert(name.into());
        self.all.entry(name.into()).or_default()
    }

    /// Births are written first, so that no `seq` is durable before the birth that it has passed.
    pub async fn save(
        &mut self,
        link: &Link<'_>,
        heard_unix_ms: Option<u64>,
    ) -> Result<(), Trouble> {
        let (mut births, mut states) = (Vec::new(), Vec::new());
        for name in std::mem::take(&mut self.changed) {
            let node = self.all.get_mut(&name).expect("none is removed");
            states.push((
                format!("node {}", hash(&name)),
                Some(Mark::Node(name.clone(), node.state.clone())),
            ));
            for device in std::mem::take(&mut node.changed_births) {
                births.extend(pages(&name, node, device));
            }
        }
        while !births.is_empty() {
            let some = births.split_off(births.len().saturating_sub(CALL_PAGES_MAX));
            link.set_marks(some).await?;
        }
        states.push(("time".into(), heard_unix_ms.map(Mark::Heard)));
        link.set_marks(states).await
    }
}

fn pages(name: &str, node: &Node, device: String) -> Vec<(String, Option<Mark>)> {
    let (mut pages, mut room) = (vec![Vec::new()], PAGE_BYTES);
    let birth = node.births.get(&device);
    for metric in birth.iter().flat_map(|it| &it.metrics) {
        if bytes(metric) > room {
            pages.push(Vec::new());
            room = PAGE_BYTES;
        }
        room -= bytes(metric);
        pages
            .last_mut()
            .expect("it starts with one")
            .push(metric.clone());
    }
    let marks = pages.into_iter().enumerate().map(|(number, metrics)| {
        let page = Mark::Page {
            node: name.into(),
            device: device.clone(),
            ids: (node.state.birth_id, birth.map_or(0, |it| it.id)),
            number,
            metrics,
        };
        (
            format!("page {} {number}", hash(format!("{name}/{device}"))),
            Some(page),
        )
    });
    marks.collect()
}
