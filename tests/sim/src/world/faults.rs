//! What goes wrong.

use std::mem::take;

use bsfg_core::route::LogName;

use super::{Line, World};
use crate::{
    Name, Zone,
    index::Index,
    media::{Drive, Image},
    model::Histories,
};

/// A copy of a running gateway: first its table, and perhaps much later its logs.
#[derive(Clone)]
pub struct Backup {
    zone: Name,
    table: Image,
    logs: Vec<Image>,
    histories: Histories,
}

impl World {
    /// Sets the line that carries what `from` says to `to`.
    pub fn set_line(&mut self, from: Name, to: Name, line: Line) {
        let (from, to) = (self.site(from), self.site(to));
        for link in &mut self.links {
            if (link.source, link.receiver) == (from, to) {
                link.replies.line = line;
            } else if (link.receiver, link.source) == (from, to) {
                link.requests.line = line;
            }
        }
    }

    pub fn set_lines(&mut self, a: Name, b: Name, line: Line) {
        self.set_line(a, b, line);
        self.set_line(b, a, line);
    }

    /// Breaks a zone's connections, with whatever is in flight, and makes new ones.
    pub fn reconnect(&mut self, name: Name) {
        let site = self.site(name);
        for link in &mut self.links {
            if link.source == site || link.receiver == site {
                link.reconnect(self.sites[link.receiver].zone.plan.pull);
            }
        }
    }

    /// Kills a zone's process, which spares what the disk has cached, and starts it at once.
    pub fn restart(&mut self, name: Name) {
        let site = self.site(name);
        self.stop(site);
        self.start(site);
    }

    pub fn cut_power(&mut self, name: Name) {
        self.zone(name).lose_power();
        self.stop(self.site(name));
    }

    /// Stops checking what zones are told against what their peers have, for a test that forges it.
    pub fn admit_impostor(&mut self) {
        self.model.borrow_mut().has_impostor = true;
    }

    /// Ends every fault that is going on, or lying in wait.
    pub fn heal(&mut self) {
        for site in &self.sites {
            site.zone.machine.switch_on();
            site.zone.machine.set_trouble(None);
        }
        for link in &mut self.links {
            (link.requests.line, link.replies.line) = (Line::GOOD, Line::GOOD);
        }
    }

    pub fn begin_backup(&mut self, zone: Name) -> Backup {
        self.steady(zone);
        Backup {
            zone,
            table: self.zone(zone).table_drive.image(),
            logs: Vec::new(),
            histories: Histories::new(),
        }
    }

    pub fn finish_backup(&mut self, mut backup: Backup) -> Backup {
        self.steady(backup.zone);
        let logs = self.zone(backup.zone).logs.iter();
        backup.logs = logs.map(|slot| slot.drive.image()).collect();
        backup.histories = self.model.borrow().histories(backup.zone).clone();
        backup
    }

    pub fn backup(&mut self, zone: Name) -> Backup {
        let backup = self.begin_backup(zone);
        self.finish_backup(backup)
    }

    /// Puts a backup's drives in place. The id indexes are built anew.
    pub fn restore(&mut self, backup: &Backup) {
        let zone = self.zone(backup.zone);
        zone.table_drive = Drive::from_image(&zone.machine, backup.table.clone());
        for (slot, image) in zone.logs.iter_mut().zip(&backup.logs) {
            slot.drive = Drive::from_image(&zone.machine, image.clone());
            slot.index = Index::default();
        }
        (zone.must_reroute, zone.is_restored) = (true, true);
        let histories = backup.histories.clone();
        self.model.borrow_mut().rolled_back(backup.zone, histories);
        self.restart(backup.zone);
    }

    /// Gives a zone blank drives, or a device a new board.
    pub fn wipe(&mut self, name: Name) {
        let model = self.model.clone();
        model.borrow_mut().rolled_back(name, Histories::new());
        let zone = self.zone(name);
        let alerts = take(&mut zone.alerts);
        *zone = Zone::new(zone.plan.clone(), zone.machine.clone(), model);
        zone.alerts = alerts;
        self.restart(name);
        self.add_applications(name);
    }

    /// Flips bits in the byte of a log, or else of the table, that `choose` picks from its image.
    pub fn damage(
        &mut self,
        name: Name,
        log: Option<LogName<'static>>,
        choose: impl FnOnce(&Image) -> Option<(u64, usize)>,
    ) {
        // Damage to a commit whose seal a power cut has taken cannot be told from a torn write.
        self.steady(name);
        self.restart(name);
        let zone = self.zone(name);
        let slot = zone.logs.iter().find(|slot| Some(slot.name) == log);
        let drive = slot.map_or(&zone.table_drive, |slot| &slot.drive).clone();
        let Some((segment, at)) = choose(&drive.image()) else {
            return;
        };
        trace!("{name} {log:?} is damaged in segment {segment} at {at}");
        drive.flip(segment, at, self.rng.u8(1..));
        self.model.borrow_mut().damaged(name);
        match log {
            Some(log) => self.model.borrow_mut().history(name, log).flips += 1,
            None => self
                .quarantined(name)
                .iter()
                .for_each(|k| self.write_off(k)),
        }
        self.restart(name);
    }

    /// Gets a zone running, on sound media.
    fn steady(&mut self, name: Name) {
        let site = self.site(name);
        let machine = &self.sites[site].zone.machine;
        machine.switch_on();
        machine.set_trouble(None);
        if !self.sites[site].is_up {
            self.start(site);
        }
        self.after_work(site);
    }
}
