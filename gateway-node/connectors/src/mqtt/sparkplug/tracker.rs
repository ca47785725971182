//! From an edge node's messages to readings. It does no I/O.

use std::collections::BTreeSet;

use prost::Message as _;
use serde_json::json;

use super::births::{Birth, Definition, Node, Nodes};
use super::flat::{BD_SEQ, Flat, Room, bd_seq, flattened};
use super::schema::Payload;
use crate::equipment::{Losses, Reading, hash};
use crate::mqtt::message::Message;

pub const NAMESPACE: &str = "spBv1.0";
const COMPRESSED: &str = "SPBV1.0_COMPRESSED";

#[derive(Default)]
pub struct Tracker {
    pub nodes: Nodes,
    pub losses: Losses,
    /// The nodes and devices whose last data lacked a name or a type, for want of a birth.
    pub unborn: BTreeSet<String>,
    /// Those whose last data was named by a birth that may have been replaced.
    pub unconfirmed: BTreeSet<String>,
    /// The nodes that have spoken with no birth since a hole, so that some of their values may be stale.
    pub behind: BTreeSet<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Birth,
    Data,
    Death,
}

/// What all readings of one message share.
struct Origin<'a> {
    /// `GROUP/NODE`, or `GROUP/NODE/DEVICE`.
    path: String,
    /// Empty for the node itself.
    device: &'a str,
    /// Of the message's bytes, since a rebirth uses `seq` again.
    id: u64,
    unix_ms: u64,
}

impl Tracker {
    /// Gives why, if the message cannot be read. Commands and hosts' states give no readings.
    pub fn take(&mut self, message: &Message) -> Result<Vec<Reading>, String> {
        let levels: Vec<_> = message.topic.split('/').collect();
        let (group, verb, edge, device) = match levels[..] {
            [_, "STATE", ..] | [_, _, "NCMD" | "DCMD", ..] => return Ok(Vec::new()),
            [_, group, verb, edge] => (group, verb.strip_prefix('N'), edge, ""),
            [_, group, verb, edge, device] if !device.is_empty() => {
                (group, verb.strip_prefix('D'), edge, device)
            }
            _ => ("", None, "", ""),
        };
        let kind = match verb {
            Some("BIRTH") => Kind::Birth,
            Some("DATA") => Kind::Data,
            Some("DEATH") => Kind::Death,
            _ => return Err("its topic is not one of Sparkplug B's".into()),
        };
        let payload = Payload::decode(&message.payload.0[..])
            .map_err(|error| format!("its payload is not Sparkplug B: {error}"))?;
        if payload.uuid.as_deref() == Some(COMPRESSED) {
            return Err("its payload is compressed; turn that off at the edge node".into());
        }
        // Before `seq` is counted, so that a birth which is not read leaves a hole.
        let metrics = flattened(&payload.metrics)?;
        let (name, stamp) = (
            format!("{group}/{edge}"),
            payload.timestamp.filter(|&it| it > 0),
        );
        // A will was stamped when its session began.
        let is_will = kind == Kind::Death && device.is_empty();
        let unix_ms = stamp
            .filter(|_| !is_will)
            .unwrap_or(message.received_at_unix_ms);
        if let Some(seq) = payload.seq.filter(|_| !is_will) {
            self.count(
                &name,
                seq as u8,
                unix_ms,
                kind == Kind::Birth && device.is_empty(),
            );
        }
        // Where a clock stands still, the same bytes can come again as a new message.
        let salt = match stamp {
            None => message.received_at_unix_ms,
            Some(_) if message.packet_id == 0 => self.nodes.node(&name).state.laps,
            Some(_) => 0,
        };
        let origin = Origin {
            path: format!("{name}/{device}").trim_end_matches('/').into(),
            device,
            id: hash(
                [
                    message.topic.as_bytes(),
                    &message.payload.0,
                    &salt.to_be_bytes(),
                ]
                .concat(),
            ),
            unix_ms,
        };
        let readings = match kind {
            Kind::Birth => self.birth(&name, &origin, &metrics)?,
            Kind::Data => self.data(&name, &origin, &metrics)?,
            Kind::Death => Vec::from_iter(death(self.nodes.node(&name), &origin, &metrics)),
        };
        let state = &self.nodes.node(&name).state;
        let is_behind =
            state.last.is_some() && (state.birth_id.is_none() || state.born_since_hole.is_some());
        if state.birth_id.is_none() && is_will || kind == Kind::Birth && device.is_empty() {
            let is_other = |path: &String| path.split('/').take(2).ne([group, edge]);
            self.unborn.retain(is_other);
            self.unconfirmed.retain(is_other);
        }
        match is_behind {
            true => self.behind.insert(name),
            false => self.behind.remove(&name),
        };
        Ok(readings)
    }

    fn count(&mut self, name: &str, seq: u8, unix_ms: u64, starts_over: bool) {
        let state = &mut self.nodes.node(name).state;
        state.laps = match state.last {
            _ if starts_over => 0,
            Some((last, _)) if seq < last => state.laps + 1,
            _ => state.laps,
        };
        // The same again is a message that the broker has sent twice.
        if let Some((last, since)) = state.last.replace((seq, unix_ms))
            && !starts_over
            && seq != last.wrapping_add(1)
            && (seq, unix_ms) != (last, since)
        {
            (self.losses).add("there is a hole in `seq`", name, since, unix_ms);
            state.born_since_hole = Some(BTreeSet::new());
        }
    }

    fn birth(
        &mut self,
        name: &str,
        origin: &Origin<'_>,
        metrics: &[Flat<'_>],
    ) -> Result<Vec<Reading>, String> {
        let node = self.nodes.node(name);
        if origin.device.is_empty() {
            node.births.clear();
            (node.state.birth_id, node.state.bd_seq) = (Some(origin.id), bd_seq(metrics));
            node.state.born_since_hole = None;
        } else if let Some(born) = &mut node.state.born_since_hole {
            born.insert(hash(origin.device));
        }
        let definitions = metrics.iter().filter_map(|flat| {
            Some(Definition {
                name: flat.name()?,
                alias: flat.metric.alias.filter(|_| flat.members.is_empty()),
                datatype: flat.metric.datatype.unwrap_or(0),
                unit: flat.metric.unit(),
            })
        });
        node.set_birth(origin.device, Birth::new(origin.id, definitions.collect()));
        let mut readings = vec![origin.event("came_online", node.state.bd_seq)];
        readings.extend(self.data(name, origin, metrics)?);
        Ok(readings)
    }

    fn data(
        &mut self,
        name: &str,
        origin: &Origin<'_>,
        metrics: &[Flat<'_>],
    ) -> Result<Vec<Reading>, String> {
        let node = &*self.nodes.node(name);
        let birth = node.births.get(origin.device);
        let is_doubted = (node.state.born_since_hole.as_ref())
            .is_some_and(|it| !it.contains(&hash(origin.device)));
        let (mut readings, mut is_unborn, mut is_unconfirmed) = (Vec::new(), false, false);
        let mut room = Room::default();
        for (index, flat) in metrics.iter().enumerate() {
            let (metric, given) = (flat.metric, flat.name());
            if metric.template_value.is_some() || given.as_deref() == Some(BD_SEQ) {
                continue;
            }
            let by_alias = || {
                birth?
                    .find(None, flat.top.alias)
                    .map(|it| it.name.clone() + &flat.members)
            };
            let named = given.clone().or_else(by_alias);
            let known = named.as_deref().and_then(|it| birth?.find(Some(it), None));
            let datatype = metric.datatype.or(known.map(|it| it.datatype));
            let (value, kind) = metric.value(datatype.unwrap_or(0));
            let mut object = json!({"status": metric.status(), "type": kind, "value": value});
            if let Some(unit) = metric.unit().or(known.and_then(|it| it.unit.clone())) {
                object["unit"] = unit.into();
            }
            if metric.is_historical.or(flat.top.is_historical) == Some(true) {
                object["historical"] = true.into();
            }
            if is_doubted && given.is_none() && named.is_some() {
                (object["unconfirmed"], is_unconfirmed) = (true.into(), true);
            }
            is_unborn |= named.is_none() || datatype.is_none();
            let alias = || {
                format!(
                    "#{}{}",
                    flat.top.alias.map_or("?".into(), |it| it.to_string()),
                    flat.members
                )
            };
            let reading = Reading {
                id: format!("{:016x}-{index}", origin.id),
                point: format!("{}/{}", origin.path, named.unwrap_or_else(alias)),
                predicate: None,
                unix_ms: (metric.timestamp.or(flat.top.timestamp).filter(|&it| it > 0))
                    .unwrap_or(origin.unix_ms),
                object_json: object.to_string(),
            };
            room.take(reading.point.len() + reading.object_json.len())?;
            readings.push(reading);
        }
        for (set, is_in) in [
            (&mut self.unborn, is_unborn),
            (&mut self.unconfirmed, is_unconfirmed),
        ] {
            match is_in {
                true => set.insert(origin.path.clone()),
                false => set.remove(&origin.path),
            };
        }
        Ok(readings)
    }
}

/// A broker may publish a will after its node has begun a newer session, which it does not end.
fn death(node: &mut Node, origin: &Origin<'_>, metrics: &[Flat<'_>]) -> Option<Reading> {
    if !origin.device.is_empty() {
        node.set_birth(origin.device, Birth::new(origin.id, Vec::new()));
        return Some(origin.event("went_offline", node.state.bd_seq));
    }
    let ended = bd_seq(metrics);
    if ended
        .zip(node.state.bd_seq)
        .is_some_and(|(ended, present)| ended != present)
    {
        return None;
    }
    // Wills repeat byte for byte when `bdSeq` does, so its birth tells this one apart.
    let mut reading = origin.event("went_offline", ended);
    reading.id += &format!("-{:x}", node.state.birth_id.unwrap_or(origin.unix_ms));
    node.births.clear();
    node.state = Default::default();
    Some(reading)
}

impl Origin<'_> {
    fn event(&self, predicate: &str, bd_seq: Option<u64>) -> Reading {
        Reading {
            id: format!("{:016x}", self.id),
            point: self.path.clone(),
            predicate: Some(predicate.into()),
            unix_ms: self.unix_ms,
            object_json: json!({"bd_seq": bd_seq}).to_string(),
        }
    }
}

#[cfg(test)]
mod tests {
    use rumqttc::v5::mqttbytes::QoS;
    use rumqttc::v5::mqttbytes::v5::Publish;

    use super::super::schema::{Metric, Template};
    use super::*;

    fn take(node: &str, metrics: Vec<Metric>) -> Result<usize, String> {
        let payload = Payload {
            metrics,
            ..Default::default()
        };
        let topic = format!("{NAMESPACE}/Plant/NDATA/{node}");
        let publish = Publish::new(topic, QoS::AtMostOnce, payload.encode_to_vec(), None);
        (Tracker::default().take(&publish.into())).map(|it| it.len())
    }

    #[test]
    fn a_small_payload_whose_names_would_fill_the_memory_is_refused_whole() {
        let long = "n".repeat(30_000);
        let many = || Vec::from_iter((0..15_000).map(|_| Metric::default()));
        let template = Metric {
            name: Some(long.clone()),
            template_value: Some(Template {
                metrics: many(),
                is_definition: None,
            }),
            ..Default::default()
        };
        assert!(take("line", vec![template]).unwrap_err().contains("MiB"));
        assert!(take(&long, many()).unwrap_err().contains("MiB"));
        assert_eq!(take("line", many()), Ok(15_000));
    }
}
