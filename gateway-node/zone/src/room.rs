//! Applies the core's rules for a shared disk, and for the quota of artifacts, to a zone's logs.

use std::sync::Arc;

use bsfg_core::Offset;
use bsfg_core::log::{Room, Spare, WhenFull};
use bsfg_core::room::{self, Space, Volume};
use bsfg_core::storage::StorageError;
use bsfg_core::zone::holds;
use bsfg_store::SharedLog;
use bsfg_store::log::LogWriter;
use parking_lot::Mutex;

use crate::{Layout, Stream, StreamHost, Zone, artifact};

/// About what a fact takes besides its own bytes, in its log and in the indexes.
const OVERHEAD_BYTES: u64 = 128;
/// The disk is measured again after this much has been granted.
const UNMEASURED_BYTES_MAX: u64 = 256 << 10;

/// The disk as it was last measured, less what has been granted since. A database has none.
#[derive(Default)]
pub(crate) struct Disk(Mutex<Option<Measured>>);

pub struct Droppable {
    pub log_bytes: u64,
    pub artifact_bytes: u64,
}

struct Measured {
    space: Space,
    granted_bytes: u64,
    segment_bytes_max: u64,
}

impl Disk {
    pub fn space(&self) -> Option<Space> {
        self.0.lock().as_ref().map(|measured| measured.space)
    }

    /// Grants `bytes` if the last measurement is recent and leaves room for them. `held_bytes` is
    /// asked only if a holder of the whole disk would be refused.
    fn grant(&self, bytes: u64, held_bytes: impl FnOnce() -> u64) -> Option<Room> {
        let Some(disk) = &mut *self.0.lock() else {
            return Some(Room::AMPLE);
        };
        let space = &mut disk.space;
        let has_room = space.grants(space.total_bytes, bytes) || space.grants(held_bytes(), bytes);
        (has_room && disk.granted_bytes < UNMEASURED_BYTES_MAX).then(|| {
            space.free_bytes -= bytes;
            disk.granted_bytes += bytes;
            Room {
                segment_bytes_max: disk.segment_bytes_max,
                ..Room::AMPLE
            }
        })
    }
}

impl Zone {
    /// Looks at the disk afresh. It blocks.
    pub(crate) fn measure_disk(&self) -> Option<Space> {
        let space = self.backend.space()?;
        let logs: u64 = self
            .layout()
            .logs()
            .map(|(_, log)| log.view().bytes())
            .sum();
        let segment_bytes_max = space.segment_bytes_max(logs + self.artifacts.usage().bytes);
        *self.disk.0.lock() = Some(Measured {
            space,
            granted_bytes: 0,
            segment_bytes_max,
        });
        Some(space)
    }

    /// For a fact that no shortage may turn away.
    pub(crate) fn reserved_room(&self) -> Room {
        let disk = self.disk.0.lock();
        Room {
            segment_bytes_max: disk
                .as_ref()
                .map_or(u64::MAX, |disk| disk.segment_bytes_max),
            ..Room::AMPLE
        }
    }

    /// Makes way for a fact. `release` must give up the caller's turn, if other logs are to be trimmed.
    pub(crate) fn room_for(
        &self,
        stream: &Stream,
        holder: Option<&SharedLog>,
        fact_bytes: usize,
        release: impl FnOnce(),
    ) -> Room {
        let bytes = fact_bytes as u64 + OVERHEAD_BYTES;
        let held_by = |log| self.held_bytes(stream, log) + self.artifacts.held_bytes(Some(log));
        let held = || holder.map_or(0, held_by);
        let grant = || self.disk.grant(bytes, held);
        let regrant = || self.measure_disk().and_then(|_| grant());
        let mut room = grant().or_else(regrant);
        if room.is_none() {
            release();
            let has_room = || {
                room = regrant();
                room.is_some()
            };
            self.make_room(Some(stream), |_| true, has_room);
        }
        room.unwrap_or_else(|| Room {
            is_granted: false,
            fits: self.disk.space().is_none_or(|space| space.fits(bytes)),
            ..self.reserved_room()
        })
    }

    /// Has the logs that `may_help` make way until `has_room`, and says whether it came to that.
    /// It blocks. The caller may hold the gate of its `own` stream, and no turn.
    pub(crate) fn make_room(
        &self,
        own: Option<&Stream>,
        may_help: impl Fn(&SharedLog) -> bool,
        mut has_room: impl FnMut() -> bool,
    ) -> bool {
        artifact::reclaim(self, None);
        let layout = self.layout();
        let logs = layout
            .logs()
            .filter(|(_, log)| !log.view().segments().is_empty() && may_help(log));
        let is_made = room::make_room(&mut Logs {
            zone: self,
            layout: &layout,
            own: own.map(|own| &*own.name),
            logs: logs.collect(),
            has_room: &mut has_room,
        });
        if !is_made {
            // The warning must not come after the refusal, however fast the room went.
            self.announce_shortage();
        }
        is_made
    }

    /// The offset through which a log's facts would make way.
    pub(crate) fn spare_through(&self, stream: &Stream, log: &SharedLog) -> Offset {
        let rows = self.table.rows();
        match stream.policy(log.name()).when_full {
            WhenFull::Refuse => Offset(0),
            _ if holds::is_frozen(rows) => Offset(0),
            _ => holds::confirmed(rows, &log.stream, log.name()),
        }
    }

    /// Brings [`held_bytes`](Self::held_bytes) and the disk up to date. It blocks.
    pub fn measure(&self) {
        for (stream, log) in self
            .layout()
            .logs()
            .filter(|(_, log)| !log.view().segments().is_empty())
        {
            let through = self.spare_through(stream, log);
            if log.measured.lock().0 != through
                && let Ok(bytes) = log.read(|reader| reader.bytes_through(through))
            {
                *log.measured.lock() = (through, bytes);
            }
        }
        self.measure_disk();
    }

    /// How much of a log cannot make way for new facts. It does not block, so whatever has been
    /// confirmed since the last measurement may still be counted.
    pub fn held_bytes(&self, stream: &Stream, log: &SharedLog) -> u64 {
        let view = log.view();
        if view.segments().is_empty() || self.spare_through(stream, log) >= view.head().offset {
            return 0;
        }
        let (_, spare_end) = *log.measured.lock();
        view.bytes()
            .min(view.bytes_written().saturating_sub(spare_end))
    }

    /// The most that making room could free, unconfirmed facts included where `when_full` drops them.
    /// It blocks.
    pub(crate) fn droppable(&self) -> Droppable {
        artifact::reclaim(self, None);
        self.measure();
        let mut droppable = Droppable {
            log_bytes: 0,
            artifact_bytes: self.artifacts.spare_bytes(),
        };
        for (stream, log) in self.layout().logs() {
            let mut bytes = log.view().bytes();
            if stream.policy(log.name()).when_full == WhenFull::DropOldest {
                droppable.artifact_bytes += self.artifacts.held_bytes(Some(log));
            } else {
                bytes = bytes.saturating_sub(self.held_bytes(stream, log));
            }
            droppable.log_bytes += bytes;
        }
        droppable
    }

    /// How much more a log that holds `held_bytes` can take, under its cap and on the disk.
    pub fn room_bytes(&self, max_bytes: u64, held_bytes: u64, spare_bytes: u64) -> u64 {
        let on_disk =
            (self.disk.space()).map_or(u64::MAX, |space| space.room_bytes(held_bytes, spare_bytes));
        max_bytes.saturating_sub(held_bytes).min(on_disk)
    }

    /// As it was last measured.
    pub fn disk_space(&self) -> Option<Space> {
        self.disk.space()
    }

    /// How much of the disk would make way for new facts.
    pub fn spare_bytes(&self) -> u64 {
        let layout = self.layout();
        let spare = |(stream, log): (_, &Arc<SharedLog>)| {
            log.view()
                .bytes()
                .saturating_sub(self.held_bytes(stream, log))
        };
        layout.logs().map(spare).sum::<u64>() + self.artifacts.spare_bytes()
    }
}

struct Logs<'a> {
    zone: &'a Zone,
    layout: &'a Layout,
    own: Option<&'a str>,
    logs: Vec<(&'a Stream, &'a Arc<SharedLog>)>,
    has_room: &'a mut dyn FnMut() -> bool,
}

impl Logs<'_> {
    /// A log that is being rerouted, or whose disk does not answer, is passed over.
    fn write<R>(
        &self,
        index: usize,
        write: impl FnOnce(&mut LogWriter, &mut bsfg_core::log::Context<'_>) -> R,
    ) -> Result<R, StorageError> {
        let (stream, log) = self.logs[index];
        let steady = stream.gate.moving.try_read();
        if (steady.is_none() && self.own != Some(&stream.name)) || log.is_busy() {
            return Err(StorageError::Failed);
        }
        StreamHost::new(self.zone, self.layout, stream).write((log.name(), Room::AMPLE), write)
    }
}

impl Volume for Logs<'_> {
    fn has_room(&mut self) -> bool {
        (self.has_room)()
    }

    fn logs(&self) -> usize {
        self.logs.len()
    }

    fn spare(&mut self, log: usize) -> Option<Spare> {
        self.write(log, |writer, context| writer.log.spare(context))
            .ok()?
    }

    fn make_way(&mut self, log: usize) -> bool {
        let is_gone = self.write(log, |writer, context| writer.log.make_way(context)) == Ok(true);
        if is_gone {
            artifact::reclaim(self.zone, Some(self.logs[log].1));
        }
        is_gone
    }
}
