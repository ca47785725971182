//! Which messages an input wants, whatever its session at the broker has been subscribed to.

use anyhow::{Result, ensure};
use itertools::Itertools;
use rumqttc::v5::mqttbytes::QoS;
use rumqttc::v5::mqttbytes::v5::{Filter, Packet, RetainForwardRule, Subscribe, Unsubscribe};

use crate::mqtt::message::Message;
use crate::mqtt::packet::Version;
use crate::mqtt::session::Session;
use crate::mqtt::topic::{covers, unshared};
use crate::runtime::Trouble;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Retained {
    /// When a topic is first subscribed to
    First,
    /// At every connection
    Always,
    Never,
}

pub struct Subscription {
    pub filters: Vec<String>,
    /// Those that another covers. A broker would send their messages twice.
    covered: Vec<String>,
    retained: Retained,
}

impl Subscription {
    pub fn new(given: Vec<String>, retained: Retained) -> Self {
        let is_widest = |filter: &String| {
            given
                .iter()
                .all(|other| other == filter || !covers(other, filter))
        };
        let (filters, covered) = given.iter().unique().cloned().partition(is_widest);
        Self {
            filters,
            covered,
            retained,
        }
    }

    /// `earlier` is what had been subscribed to before this connection.
    fn wants_retained(&self, filter: &str, earlier: &[String]) -> bool {
        match self.retained {
            Retained::First => !earlier.iter().any(|old| covers(old, filter)),
            when => when == Retained::Always,
        }
    }

    /// It is done at every connection, since a broker may have gone back to an older session.
    pub fn ask(&self, session: &mut Session, earlier: &[String]) -> Result<(), Trouble> {
        let filter = |path: &String| Filter {
            preserve_retain: true,
            retain_forward_rule: match self.wants_retained(path, earlier) {
                true => RetainForwardRule::OnEverySubscribe,
                false => RetainForwardRule::Never,
            },
            ..Filter::new(path, QoS::AtLeastOnce)
        };
        session.send(Packet::Subscribe(Subscribe {
            pkid: 1,
            filters: self.filters.iter().map(filter).collect(),
            properties: None,
        }))?;
        let unwanted = earlier
            .iter()
            .chain(&self.covered)
            .filter(|it| !self.filters.contains(it));
        let filters = unwanted.cloned().collect_vec();
        if !filters.is_empty() {
            session.send(Packet::Unsubscribe(Unsubscribe {
                pkid: 2,
                filters,
                properties: None,
            }))?;
        }
        Ok(())
    }

    pub fn check(&self, grants: &[bool]) -> Result<()> {
        for (topic, is_granted) in self.filters.iter().zip(grants) {
            ensure!(
                is_granted,
                "the broker refused a subscription to {topic:?} at QoS 1"
            );
        }
        Ok(())
    }

    /// Why a message is not wanted, if it is not.
    pub fn objection(
        &self,
        message: &Message,
        version: Version,
        earlier: &[String],
    ) -> Option<&'static str> {
        let mut filters = self
            .filters
            .iter()
            .filter(|it| covers(unshared(it), &message.topic))
            .peekable();
        // Under 3.1.1 the broker sends them unasked, and only they have the flag.
        let is_old = version == Version::Old && message.retain;
        if filters.peek().is_none() {
            Some("messages on topics that are not configured")
        } else if is_old && !filters.any(|it| self.wants_retained(it, earlier)) {
            Some("retained messages from before")
        } else {
            None
        }
    }
}
