//! Which nodes an input wants, and finding them on the server as it is now.

use std::collections::HashSet;
use std::str::FromStr;

use itertools::Itertools;
use opcua_types::{AttributeId, Identifier, NodeId, VariableId, Variant};

use super::ledger::Ledger;
use super::session::Session;
use super::tree::Branch;
use super::value::{self, Namespaces, Ticks};
use super::watchdog::Visit;
use crate::equipment::hash;
use crate::runtime::Trouble;

pub const NODES_MAX: usize = 50_000;
const STANDARD_URI: &str = "http://opcfoundation.org/UA/";

#[derive(clap::Args)]
#[group(id = "selection")]
pub struct Selection {
    #[arg(long, value_parser = node_id)]
    nodes: Vec<Place>,
    #[arg(long)]
    under: Vec<Place>,
    #[arg(long)]
    events: Vec<Place>,
}

/// A node's id, or its path from the Objects folder.
#[derive(Clone)]
pub struct Place {
    text: String,
    id: Option<(Namespace, Identifier)>,
}

#[derive(Clone)]
enum Namespace {
    Index(u16),
    Uri(String),
}

impl FromStr for Place {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let starts = ["ns=", "nsu=", "i=", "s=", "g=", "b="];
        match starts.iter().any(|it| text.starts_with(it)) {
            true => node_id(text),
            false => Ok(Self {
                text: text.into(),
                id: None,
            }),
        }
    }
}

fn node_id(text: &str) -> Result<Place, String> {
    let text = text.trim_start();
    let parsed = || {
        let (namespace, rest) = match text.split_once(';') {
            Some((first, rest)) if let Some(uri) = first.strip_prefix("nsu=") => {
                let uri = uri.replace("%3B", ";").replace("%3b", ";");
                (Namespace::Uri(uri.replace("%25", "%")), rest)
            }
            Some((first, rest)) if let Some(index) = first.strip_prefix("ns=") => {
                (Namespace::Index(index.trim().parse().ok()?), rest)
            }
            _ => (Namespace::Index(0), text),
        };
        let identifier = match rest.trim_start() {
            rest if rest.starts_with("s=") => rest,
            rest => rest.trim_end(),
        };
        let is_plausible = identifier.len() > 2 && identifier.as_bytes()[1] == b'=';
        Some((namespace, is_plausible.then(|| identifier.parse().ok())??))
    };
    let why = || {
        format!(
            "{text:?} is no node id, like nsu=urn:filler;s=Weight or ns=2;i=1001. A path goes in --under"
        )
    };
    Ok(Place {
        text: text.into(),
        id: Some(parsed().ok_or_else(why)?),
    })
}

pub struct Node {
    /// Its track's, and the start of its facts' ids.
    pub key: u64,
    pub id: NodeId,
    /// Its id, with the namespace's URI.
    pub name: String,
    pub point: String,
    /// Whether it is watched for events, and not for its value.
    pub has_events: bool,
    /// Why it gives nothing.
    pub trouble: Option<String>,
    pub visit: Visit,
}

#[derive(Default)]
pub struct Found {
    pub nodes: Vec<Node>,
    /// The places that lead nowhere and the branches that cannot be listed, each with why.
    pub missing: Vec<String>,
    /// How the points under those branches begin.
    unlisted: Vec<String>,
}

impl Found {
    /// A branch that cannot be listed for now keeps the nodes that it had, which may well be readable.
    pub fn keep_unlisted(&mut self, earlier: Self) {
        let keys: HashSet<_> = self.nodes.iter().map(|it| it.key).collect();
        let is_unlisted = |node: &Node| self.unlisted.iter().any(|it| node.point.starts_with(it));
        let kept =
            (earlier.nodes.into_iter()).filter(|it| !keys.contains(&it.key) && is_unlisted(it));
        self.nodes.extend(kept);
    }

    /// The variables among the branches of a walk.
    fn variables(
        &mut self,
        mut branches: Vec<Branch>,
    ) -> Result<Result<Vec<Branch>, String>, Trouble> {
        if branches.len() > 2 * NODES_MAX {
            return Err(too_many());
        }
        let known = self.missing.len();
        for branch in &branches {
            if let Some(complaint) = branch.complaint() {
                self.missing.push(complaint);
                let start = branch.path.iter().flat_map(|name| [name, "/"]);
                self.unlisted.push(start.collect());
            }
        }
        branches.retain(|it| it.is_variable);
        Ok(match branches.is_empty() && self.missing.len() == known {
            true => Err("no variable is under it".into()),
            false => Ok(branches),
        })
    }
}

/// What a server says of itself.
pub struct About {
    pub namespaces: Namespaces,
    pub started: Option<Ticks>,
}

impl Session {
    /// It also learns how many nodes the server takes in a request.
    pub async fn about(&mut self) -> Result<About, Trouble> {
        let wanted = [
            VariableId::Server_NamespaceArray,
            VariableId::Server_ServerStatus_StartTime,
            VariableId::Server_ServerCapabilities_OperationLimits_MaxNodesPerRead,
            VariableId::Server_ServerCapabilities_OperationLimits_MaxNodesPerBrowse,
            VariableId::Server_ServerCapabilities_OperationLimits_MaxMonitoredItemsPerCall,
        ];
        let values = self
            .read(&wanted.map(Into::into), AttributeId::Value)
            .await?;
        let mut values = values.into_iter().map(|it| it.value.unwrap_or_default());
        let Some(Variant::Array(uris)) = values.next() else {
            return Err(Trouble::Outage(
                "the server does not list its namespaces".into(),
            ));
        };
        let started = match values.next() {
            Some(Variant::DateTime(time)) => value::ticks(*time),
            _ => None,
        };
        for limit in values {
            if let Variant::UInt32(limit @ 1..) = limit {
                self.batch = self.batch.min(limit as usize);
            }
        }
        Ok(About {
            namespaces: Namespaces(uris.values.iter().map(Variant::to_string).collect()),
            started,
        })
    }
}

impl Place {
    pub fn is_path(&self) -> bool {
        self.id.is_none()
    }

    pub async fn find(
        &self,
        session: &mut Session,
        namespaces: &Namespaces,
        ledger: &mut Ledger,
    ) -> Result<Result<Branch, String>, Trouble> {
        let Some((namespace, identifier)) = &self.id else {
            return session.follow(&self.text).await;
        };
        let uri = match namespace {
            Namespace::Index(0) => Some(STANDARD_URI.into()),
            Namespace::Index(index) => {
                ledger.namespace(hash(&self.text), namespaces.0.get(usize::from(*index)))
            }
            Namespace::Uri(uri) => Some(uri.clone()),
        };
        let index = match uri.as_deref() {
            Some(STANDARD_URI) => Some(0),
            uri => namespaces.0.iter().position(|it| Some(it.as_str()) == uri),
        };
        let Some(index) = index else {
            let known = namespaces.0.iter().skip(1).join(", ");
            return Ok(Err(format!("its namespace is not among: {known}")));
        };
        let id = NodeId::new(index as u16, identifier.clone());
        let name = match identifier {
            Identifier::String(name) => name.to_string(),
            _ => namespaces.spell(&id),
        };
        Ok(Ok(Branch {
            id,
            path: vec![name],
            is_variable: false,
            trouble: None,
        }))
    }
}

impl Selection {
    pub fn listed(&self) -> usize {
        self.nodes.len() + self.under.len() + self.events.len()
    }

    pub fn has_paths(&self) -> bool {
        !self.under.is_empty()
    }

    pub fn hash(&self) -> u64 {
        let lists = [&self.nodes, &self.under, &self.events];
        hash(
            lists
                .map(|list| list.iter().map(|it| &it.text).join("\n"))
                .join("\0"),
        )
    }

    pub async fn find(
        &self,
        session: &mut Session,
        namespaces: &Namespaces,
        ledger: &mut Ledger,
    ) -> Result<Found, Trouble> {
        let mut found = Found::default();
        let lists = [
            (&self.nodes, false, false),
            (&self.under, true, false),
            (&self.events, false, true),
        ];
        for (places, is_root, has_events) in lists {
            for place in places {
                let branches = match place.find(session, namespaces, ledger).await? {
                    Ok(root) if is_root => {
                        found.variables(session.walk(root, 2 * NODES_MAX).await?)?
                    }
                    branch => branch.map(|it| vec![it]),
                };
                match branches {
                    Ok(branches) => found.nodes.extend(
                        (branches.into_iter()).map(|it| Node::new(it, has_events, namespaces)),
                    ),
                    Err(why) => found.missing.push(format!("{} ({why})", place.text)),
                }
            }
        }
        found.nodes = found.nodes.into_iter().unique_by(|it| it.key).collect();
        match found.nodes.len() {
            ..=NODES_MAX => Ok(found),
            _ => Err(too_many()),
        }
    }
}

fn too_many() -> Trouble {
    Trouble::Fault(format!(
        "an input takes up to {NODES_MAX} nodes; narrow --under, or share them among several inputs"
    ))
}

impl Node {
    fn new(branch: Branch, has_events: bool, namespaces: &Namespaces) -> Self {
        let name = namespaces.spell(&branch.id);
        Self {
            key: hash(format!("{has_events} {name}")),
            id: branch.id,
            point: branch.path.join("/"),
            name,
            has_events,
            trouble: None,
            visit: Visit::default(),
        }
    }
}
