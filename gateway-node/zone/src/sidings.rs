//! A gateway's sidings: opening them as they are needed, and an operator's view of what they hold.

use std::sync::Arc;

use bsfg_base::{Code, Refusal};
use bsfg_core::Offset;
use bsfg_core::journal::Item;
use bsfg_core::route::LogName;
use bsfg_core::zone::Role;
use bsfg_core::zone::siding::{self, SIDINGS_MAX, Sidings, sendable_after};
use bsfg_store::{SharedLog, log_medium};
use itertools::Itertools;
use serde_json::json;

use crate::saved_routes::SavedRoutes;
use crate::{StreamHost, Zone, index_dir};

/// The sidings among `media` that belong to these outboxes. A backup's table may not list them all.
pub(crate) fn found_in(media: &[String], outboxes: &[(String, String)]) -> Vec<(String, String)> {
    let media: std::collections::HashSet<_> = media.iter().collect();
    let outboxes = (outboxes.iter()).filter(|(_, name)| siding::split(name).1.is_none());
    let sidings = outboxes.flat_map(|(stream, peer)| {
        (0..SIDINGS_MAX).map(|slot| (stream.clone(), siding::name(peer, slot).to_string()))
    });
    let exists = |(stream, name): &(String, String)| {
        media.contains(&log_medium(stream, LogName::Outbox(name)))
    };
    sidings.filter(exists).collect()
}

/// Words to follow "facts".
pub(crate) fn name_flows(flows: &[(String, String)]) -> String {
    let named = flows.iter();
    (named.map(|(from, to)| format!(" from {from:?} to {to:?}"))).join(",")
}

impl Zone {
    /// Opens another siding for `peer` unless it has one that is free, or as many as it may.
    pub(crate) fn prepare_siding(&self, stream: &str, peer: &str) -> Result<(), Refusal> {
        let absent = self.on_stream(stream, |host| {
            let has_free = Sidings { stream, peer }.free_slot(host).is_some();
            let mut names = (0..SIDINGS_MAX).map(|slot| siding::name(peer, slot));
            Ok(names.find(|name| !has_free && !host.stream.outboxes.contains_key(name.as_str())))
        })?;
        absent.map_or(Ok(()), |name| self.open_siding(stream, &name))
    }

    /// It blocks, and must not be called during work on a stream.
    pub(crate) fn open_siding(&self, stream: &str, name: &str) -> Result<(), Refusal> {
        let _changing = self.changing.lock();
        let mut layout = self.layout();
        if layout
            .neighbour(stream, name)
            .is_none_or(|peer| peer.is_device)
            || layout.log(stream, Some(name).into()).is_ok()
        {
            return Ok(());
        }
        // Every outbox is on record before a fact goes into it.
        let mut saved = SavedRoutes::load(self.rows());
        saved.outboxes.push((stream.into(), name.into()));
        saved.outboxes.sort();
        saved.store(self)?;

        let (storage, indexes) = (
            (&*self.backend, self.table.shared_rows()),
            index_dir(&layout.config),
        );
        let log = SharedLog::open(storage, &indexes, stream, LogName::Outbox(name))
            .map_err(|error| Refusal::new(Code::StorageFailed, format!("{error:#}")))?;
        let mut streams = Arc::make_mut(&mut layout).streams.iter_mut();
        if let Some(same) = streams.find(|same| same.name == stream) {
            same.outboxes.insert(name.into(), Arc::new(log));
            same.has_sidings = true;
        }
        let log = layout.log(stream, LogName::Outbox(name))?;
        StreamHost::new(self, &layout, layout.stream(stream)?).start(log);
        self.layout.send_replace(layout.clone());
        self.review_soon();
        Ok(())
    }

    /// The origins and destinations that are set aside in the siding of this `name`.
    pub fn held_flows(&self, stream: &str, name: &str) -> Vec<(String, String)> {
        let ((peer, slot), mut flows) = (siding::split(name), Vec::new());
        Sidings { stream, peer }.each(self.rows(), |(from, to), hold| {
            flows.extend((Some(hold.slot) == slot).then(|| (from.into(), to.into())));
        });
        flows
    }

    /// Where the first fact that waits in a siding lay in its peer's outbox. It blocks.
    pub fn held_since(&self, log: &SharedLog) -> Option<Offset> {
        let after = sendable_after(self.rows(), &log.stream, log.peer.as_deref()?);
        let first = log.read(|reader| {
            reader.seek(after);
            while let Some(item) = reader.next_item()? {
                if let Item::Record(record) = item {
                    return Ok(record.stamp.via);
                }
            }
            Ok(None)
        });
        first.ok()?.map(|via| via.offset)
    }

    /// Gives up what waits in a siding, and says how many facts that is. Both ends report a gap.
    pub fn drop_held(
        &self,
        (stream, name): (&str, &str),
        force: bool,
        by: &str,
    ) -> Result<u64, Refusal> {
        let (layout, log) = (self.layout(), LogName::Outbox(name));
        let (true, Ok(log)) = (siding::is_siding(log), layout.log(stream, log)) else {
            let why = format!("stream {stream} has no siding {name:?}; see `bsfg hold list`");
            return Err(Refusal::new(Code::NotFound, why));
        };
        let (view, flows) = (log.view(), self.held_flows(stream, name));
        let after = sendable_after(self.rows(), stream, name).max(view.base().offset);
        if !force {
            let count = view.head().offset.since(after);
            let whose = name_flows(&flows);
            let why =
                format!("this discards {count} undelivered facts{whose}, for good; use --force");
            return Err(Refusal::new(Code::NeedsForce, why));
        }
        let object = json!({ "stream": stream, "siding": name, "flows": flows });
        let count = self.audited(("hold_dropped", by), object, |object| {
            let count = self.on_stream(stream, |host| Ok(siding::discard(host, stream, name)?))?;
            object["discarded"] = count.into();
            Ok(count)
        })?;
        self.links.interrupt(stream, name, Role::Source);
        Ok(count)
    }
}
