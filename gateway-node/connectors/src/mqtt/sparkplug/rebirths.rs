//! Nodes whose births are missing: saying so, and asking for them where that is allowed.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use itertools::Itertools;
use prost::Message as _;
use rumqttc::v5::mqttbytes::QoS;
use rumqttc::v5::mqttbytes::v5::{Packet, Publish};
use tokio::time::Instant;

use super::schema::{Metric, Payload};
use super::tracker::{NAMESPACE, Tracker};
use super::value::BOOLEAN;
use crate::equipment::some_of;
use crate::mqtt::session::Session;
use crate::runtime::{Link, Trouble, say};

/// The least time between two requests to one node.
const INTERVAL: Duration = Duration::from_secs(10);

pub struct Rebirths {
    may_ask: bool,
    /// By the topic of the node's commands.
    asked_at: HashMap<String, Instant>,
}

impl Rebirths {
    pub fn new(may_ask: bool) -> Self {
        Self {
            may_ask,
            asked_at: HashMap::new(),
        }
    }

    pub fn see_to(
        &mut self,
        link: &Link<'_>,
        session: &mut Session,
        tracker: &Tracker,
    ) -> Result<(), Trouble> {
        if link.is_check() {
            if !tracker.unborn.is_empty() {
                say("note: a check asks for no birth, so metrics may lack their names and types");
            }
            return Ok(());
        }
        let told = |paths: &BTreeSet<String>, start: &str, consequence: &str| {
            let remedy = match self.may_ask {
                true => "a rebirth has been asked for",
                false => "restart the node, or set rebirth = true",
            };
            match paths.iter().cloned().collect_vec().as_slice() {
                [] => String::new(),
                paths => format!("{start} {}, so {consequence}; {remedy}", some_of(paths)),
            }
        };
        link.set_unread(&told(
            &tracker.unborn,
            "has had no birth from",
            "metrics lack their names or types",
        ));
        link.set_notice(&told(
            &tracker.unconfirmed,
            "it may have missed a birth of",
            "names from aliases are unconfirmed",
        ));
        if !self.may_ask {
            return Ok(());
        }
        (tracker.unborn.iter().chain(&tracker.behind)).try_for_each(|path| self.ask(session, path))
    }

    /// This is all that the input ever publishes.
    fn ask(&mut self, session: &mut Session, path: &str) -> Result<(), Trouble> {
        let (group, node) = path.split('/').next_tuple().unwrap_or((path, ""));
        let topic = format!("{NAMESPACE}/{group}/NCMD/{node}");
        if self
            .asked_at
            .get(&topic)
            .is_some_and(|at| at.elapsed() < INTERVAL)
        {
            return Ok(());
        }
        let command = Payload {
            timestamp: Some(bsfg_base::unix_ms()),
            metrics: vec![Metric {
                name: Some("Node Control/Rebirth".into()),
                datatype: Some(BOOLEAN),
                boolean_value: Some(true),
                ..Default::default()
            }],
            ..Default::default()
        };
        let publish = Publish::new(&topic, QoS::AtMostOnce, command.encode_to_vec(), None);
        self.asked_at.insert(topic, Instant::now());
        session.send(Packet::Publish(publish))
    }
}
