//! Damage to what a zone has stored.

use bsfg_core::{
    route::LogName,
    table::Damage,
    zone::{Finding, holds, state::Key, state::Kind},
};
use fastrand::Rng;

use super::World;
use crate::{Name, STREAMS, media::Image};

/// The first byte of a seal. On flash, a last seal whose first byte is blank was never begun, so
/// its fact passes for a torn tail. The guarantees own up to that, and no flip makes it so.
const SEAL: u8 = 0xC1;

/// The files that damage strikes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    /// In the stream at hand.
    Log(LogName<'static>),
    Table,
    Mirror,
}

/// What becomes of one file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    Deleted,
    Emptied,
    Halved,
    Zeroed,
    Garbled,
    StartZeroed,
    EndGarbled,
}

impl Loss {
    pub const ALL: [Self; 7] = [
        Self::Deleted,
        Self::Emptied,
        Self::Halved,
        Self::Zeroed,
        Self::Garbled,
        Self::StartZeroed,
        Self::EndGarbled,
    ];
    /// A block, to the scale of the simulator's files.
    const BLOCK_BYTES: usize = 300;

    /// Whether the writer of the file finds out at its next commit.
    pub fn is_noticed(self) -> bool {
        matches!(self, Self::Deleted | Self::Emptied | Self::Halved)
    }

    fn apply(self, mut bytes: Vec<u8>, rng: &mut Rng) -> Option<Vec<u8>> {
        let (length, block) = (bytes.len(), Self::BLOCK_BYTES.min(bytes.len()));
        match self {
            Self::Deleted => return None,
            Self::Emptied => bytes.clear(),
            Self::Halved => bytes.truncate(length / 2),
            Self::Zeroed => bytes.fill(0),
            Self::Garbled => rng.fill(&mut bytes),
            Self::StartZeroed => bytes[..block].fill(0),
            Self::EndGarbled => rng.fill(&mut bytes[length - block..]),
        }
        Some(bytes)
    }
}

impl World {
    /// Gives a zone the quiet moment after which it can tell any damage for what it is.
    pub fn fall_quiet(&mut self, name: Name) -> bool {
        self.store_positions(name);
        self.act(name, |zone| zone.fall_quiet()) == Some(Ok(()))
    }

    /// Flips bits in the byte of a log, or else of the table, that `choose` picks from its image.
    pub fn damage(
        &mut self,
        name: Name,
        log: Option<LogName<'static>>,
        choose: impl FnOnce(&Image) -> Option<(u64, usize)>,
    ) {
        let target = log.map_or(Target::Table, Target::Log);
        let (mask, is_flash) = (self.rng.u8(1..), self.zone(name).plan.geometry.in_order);
        self.strike(name, (target, 1), false, |mut image, _| {
            let (segment, at) = choose(&image)?;
            let (_, bytes) = image.iter_mut().find(|(number, _)| *number == segment)?;
            let is_seal_undone = is_flash && (bytes[at], mask) == (SEAL, !SEAL);
            bytes[at] ^= mask ^ u8::from(is_seal_undone);
            Some((segment, Some(std::mem::take(bytes))))
        });
    }

    /// Spoils the file that is `back` from the newest, or the oldest if there are too few.
    pub fn lose(
        &mut self,
        name: Name,
        target: Target,
        (loss, back): (Loss, usize),
        is_running: bool,
    ) {
        self.strike(name, (target, usize::MAX), is_running, |mut image, rng| {
            image.truncate(image.len().saturating_sub(back).max(1));
            let (segment, bytes) = image.pop()?;
            trace!("{loss:?}");
            Some((segment, loss.apply(bytes, rng)))
        });
    }

    /// Spoils a running zone's newest file, with no quiet moment before.
    pub fn lose_in_a_trickle(&mut self, name: Name, target: Target, loss: Loss) {
        self.spoil(name, (target, usize::MAX), true, |mut image, rng| {
            let (segment, bytes) = image.pop()?;
            Some((segment, loss.apply(bytes, rng)))
        });
    }

    pub fn lose_artifact(&mut self, name: Name) {
        self.zone(name).artifacts.pop_last();
    }

    /// Deletes a stopped gateway's table, and its mirror too.
    pub fn lose_state(&mut self, name: Name) {
        if !self.prepare(name, false)
            || self
                .zone(name)
                .logs
                .iter()
                .all(|slot| slot.drive.is_empty())
        {
            return;
        }
        trace!("{name} loses its state");
        self.write_off_table(name);
        let zone = self.zone(name);
        for drive in [&zone.table_drive, &zone.mirror_drive] {
            (drive.image().iter()).for_each(|(segment, _)| drive.replace(*segment, None));
        }
        (zone.must_reroute, zone.routed_for) = (true, Vec::new());
        let reported = zone.findings.len();
        self.tell_models(|model| model.set_frozen(name, true));
        self.restart(name);
        self.assert_reported(name, reported);
    }

    /// Says whether the zone is ready for damage.
    fn prepare(&mut self, name: Name, is_running: bool) -> bool {
        self.steady(name);
        // A device has no quiet moment, but a restart makes its last seal durable.
        if !is_running {
            self.restart(name);
        }
        self.fall_quiet(name)
    }

    fn strike(
        &mut self,
        name: Name,
        place: (Target, usize),
        is_running: bool,
        spoil: impl FnOnce(Image, &mut Rng) -> Option<(u64, Option<Vec<u8>>)>,
    ) {
        if self.prepare(name, is_running) {
            self.spoil(name, place, is_running, spoil);
        }
    }

    /// `spoil` gives a segment and its new bytes, in which at most `records` are damaged.
    fn spoil(
        &mut self,
        name: Name,
        (target, records): (Target, usize),
        is_running: bool,
        spoil: impl FnOnce(Image, &mut Rng) -> Option<(u64, Option<Vec<u8>>)>,
    ) {
        let (stream, mut rng) = (self.stream, self.rng.fork());
        let zone = self.zone(name);
        let slot = match target {
            Target::Log(log) => zone.find_slot(stream, log),
            Target::Table | Target::Mirror => None,
        };
        let drive = match (target, slot) {
            (_, Some(slot)) => zone.logs[slot].drive.clone(),
            (Target::Table, _) => zone.table_drive.clone(),
            (Target::Mirror, _) => zone.mirror_drive.clone(),
            (Target::Log(_), None) => return,
        };
        let Some((segment, bytes)) = spoil(drive.image(), &mut rng) else {
            return;
        };
        trace!(
            "{name} {} {target:?} is damaged in segment {segment}",
            STREAMS[stream]
        );
        drive.replace(segment, bytes);
        let (rows, reported) = (zone.rows.clone(), zone.findings.len());
        match target {
            Target::Log(log) => {
                let noted = Key::of_log(Kind::Noted, STREAMS[stream], log).get(&rows);
                let confirmed = holds::confirmed(&rows, STREAMS[stream], log);
                let mut model = self.model();
                model.wounded(name, log, confirmed.max(noted.unwrap_or_default()));
                let history = model.history(name, log);
                history.flips = history.flips.saturating_add(records);
            }
            Target::Table => self.write_off_table(name),
            Target::Mirror => {}
        }
        if let Some(slot) = slot.filter(|_| is_running) {
            self.zone(name).inspect(slot);
        }
        if !is_running {
            self.restart(name);
            if target == Target::Table && self.zone(name).plan.limits.is_gateway {
                let now = &self.zone(name).rows;
                let is_cursor = |key: &[u8]| key[0] == Kind::Cursor as u8;
                for (key, value) in rows.0.iter().filter(|(key, _)| is_cursor(key)) {
                    assert_eq!(
                        now.get(key),
                        Some(&value[..]),
                        "{name} lost the cursor {key:?} with one file"
                    );
                }
                if (rows.0.iter()).any(|(key, _)| key[0] < 127 && now.get(key).is_none()) {
                    self.assert_reported(name, reported);
                }
            }
        }
    }

    fn write_off_table(&mut self, name: Name) {
        self.tell_models(|model| model.damaged(name));
        self.on_each_stream(name, |world| {
            (world.quarantined(name).iter()).for_each(|kept| world.write_off(kept));
        });
    }

    fn assert_reported(&mut self, name: Name, since: usize) {
        let is_reported =
            self.zone(name).findings[since..].contains(&Finding::TableDamaged(Damage::Lossy));
        assert!(is_reported, "{name} lost rows in silence");
    }
}
