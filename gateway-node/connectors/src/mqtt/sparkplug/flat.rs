//! A payload's metrics as one list, with the members of its templates.

use super::schema::Metric;

pub const BD_SEQ: &str = "bdSeq";

/// A name or a unit is sent once and repeated in each reading, so a small payload can grow vastly.
const ROOM_BYTES: usize = 64 << 20;
/// What a metric takes besides its text.
const METRIC_BYTES: usize = 128;

/// How much memory one message's metrics may still take.
pub struct Room(usize);

impl Default for Room {
    fn default() -> Self {
        Self(ROOM_BYTES)
    }
}

impl Room {
    pub fn take(&mut self, text_bytes: usize) -> Result<(), String> {
        self.0 = (self.0.checked_sub(METRIC_BYTES + text_bytes))
            .ok_or_else(|| format!("its metrics come to over {} MiB", ROOM_BYTES >> 20))?;
        Ok(())
    }
}

pub fn bd_seq(metrics: &[Flat<'_>]) -> Option<u64> {
    let metric = metrics
        .iter()
        .find(|it| it.name().as_deref() == Some(BD_SEQ))?
        .metric;
    metric.long_value.or(metric.int_value.map(u64::from))
}

/// A metric, or a member of one that is a template.
pub struct Flat<'a> {
    pub top: &'a Metric,
    /// The names from there, each after a `/`.
    pub members: String,
    pub metric: &'a Metric,
}

impl Flat<'_> {
    pub fn name(&self) -> Option<String> {
        let top = self.top.name.as_ref().filter(|it| !it.is_empty())?;
        Some(format!("{top}{}", self.members))
    }
}

/// A template's definition has no values, and is left out.
pub fn flattened(metrics: &[Metric]) -> Result<Vec<Flat<'_>>, String> {
    let tops = metrics.iter().rev().map(|top| Flat {
        top,
        members: String::new(),
        metric: top,
    });
    let (mut open, mut all, mut room) = (Vec::from_iter(tops), Vec::new(), Room::default());
    while let Some(flat) = open.pop() {
        if let Some(template) = &flat.metric.template_value {
            if template.is_definition == Some(true) {
                continue;
            }
            for metric in template.metrics.iter().rev() {
                let members = format!("{}/{}", flat.members, metric.name());
                room.take(flat.top.name().len() + members.len())?;
                open.push(Flat {
                    top: flat.top,
                    members,
                    metric,
                });
            }
        }
        all.push(flat);
    }
    Ok(all)
}
