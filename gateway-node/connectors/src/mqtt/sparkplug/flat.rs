//! A payload's metrics as one list, with the members of its templates.

use super::schema::Metric;

pub const BD_SEQ: &str = "bdSeq";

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
pub fn flattened(metrics: &[Metric]) -> Vec<Flat<'_>> {
    let tops = metrics.iter().rev().map(|top| Flat {
        top,
        members: String::new(),
        metric: top,
    });
    let (mut open, mut all) = (Vec::from_iter(tops), Vec::new());
    while let Some(flat) = open.pop() {
        if let Some(template) = &flat.metric.template_value {
            if template.is_definition == Some(true) {
                continue;
            }
            open.extend(template.metrics.iter().rev().map(|metric| Flat {
                top: flat.top,
                members: format!("{}/{}", flat.members, metric.name()),
                metric,
            }));
        }
        all.push(flat);
    }
    all
}
