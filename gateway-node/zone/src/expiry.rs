//! Tells an operator, and through the reports the origin, of facts that expired unread.

use std::collections::BTreeMap;

use bsfg_core::log::stored_fact;
use bsfg_core::position::Gap;
use bsfg_core::route::LogName;
use bsfg_core::storage::StorageError;
use bsfg_core::zone::consumer::Consumer;
use bsfg_core::zone::{Finding, Host};

use crate::StreamHost;
use crate::incident::{Extras, FLOWS_MAX, Report};

impl StreamHost<'_> {
    /// Stages one report for each configured zone that the facts came from.
    pub(crate) fn report_expired(
        &mut self,
        log: LogName<'_>,
        reader: &str,
        mut gap: Gap,
    ) -> Result<(), StorageError> {
        // Whoever reads old commands again was not meant to act on them.
        if let Ok(consumer) = Consumer::new(&self.stream.name, log, reader) {
            let history = match consumer.cursor(self.rows()) {
                Some(_) => consumer.settings(self.rows(), &mut [0; _]).history_through,
                None => consumer.furthest(self.rows()),
            };
            gap.first = gap.first.max(history.next());
        }
        if gap.first > gap.last {
            return Ok(());
        }
        let routes = self.routes();
        let origins = self.read(log, |facts| {
            let mut origins = BTreeMap::<String, Extras>::new();
            facts.seek(gap.first.previous());
            while let Some(item) = facts.next_item()?
                && item.end().offset <= gap.last
                && let Some(fact) = stored_fact(&item)
            {
                let origin = routes.configured(fact.from_zone());
                let extras = origins.entry(origin.into()).or_default();
                let flow = (fact.from_zone().into(), fact.to_zone().into());
                let flows = extras.flows.get_or_insert_default();
                if flows.len() < FLOWS_MAX && !flows.contains(&flow) {
                    flows.push(flow);
                }
                extras.remedy = Some(format!(
                    "the latest is {:?}; send again what is still wanted, and compare the two zones' clocks",
                    fact.message_id()
                ));
            }
            Ok(origins)
        })?;
        origins.into_iter().try_for_each(|(origin, extras)| {
            let report = Report::of_finding(&self.stream.name, Finding::Expired(log, reader, gap));
            self.stage_report(&report.about(origin).with(extras))
        })
    }
}
