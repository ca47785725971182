//! What goes wrong.

use std::mem::take;

use bsfg_core::{
    backup::{self, Part},
    journal::scratch_bytes,
    table::Table,
};

use super::{Line, Site, World};
use crate::{
    Name, Zone,
    index::Index,
    media::{Drive, Image, Machine},
    model::Histories,
    plan::FACT_BYTES_MAX,
    rows::RowMap,
};

/// A copy of a running gateway: first one part, and perhaps much later the others.
#[derive(Clone)]
pub struct Backup {
    zone: Name,
    table: Image,
    logs: Vec<Image>,
    /// By stream.
    histories: Vec<Histories>,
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
                link.reconnect(&self.sites);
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
        self.tell_models(|model| model.has_impostor = true);
    }

    /// Ends every fault that is going on, or lying in wait.
    pub fn heal(&mut self) {
        for site in &mut self.sites {
            site.zone.machine.switch_on();
            site.zone.machine.set_trouble(None);
            site.zone.has_no_room_for_artifacts = false;
        }
        for link in &mut self.links {
            (link.requests.line, link.replies.line) = (Line::GOOD, Line::GOOD);
        }
    }

    pub fn begin_backup(&mut self, zone: Name) -> Backup {
        let mut backup = Backup {
            zone,
            table: Image::new(),
            logs: Vec::new(),
            histories: Vec::new(),
        };
        self.copy_parts(&mut backup, &backup::ORDER[..1]);
        backup
    }

    pub fn finish_backup(&mut self, mut backup: Backup) -> Backup {
        self.copy_parts(&mut backup, &backup::ORDER[1..]);
        backup.table = amend(backup.table, |rows, store| backup::finish(rows, store));
        backup
    }

    fn copy_parts(&mut self, backup: &mut Backup, parts: &[Part]) {
        self.steady(backup.zone);
        let zone = &self.sites[self.site(backup.zone)].zone;
        for part in parts {
            match part {
                Part::Table => backup.table = zone.table_drive.image(),
                Part::Logs => {
                    backup.logs = zone.logs.iter().map(|slot| slot.drive.image()).collect();
                    let models = self.models[..zone.plan.streams].iter();
                    let histories =
                        models.map(|model| model.borrow().histories(backup.zone).clone());
                    backup.histories = histories.collect();
                }
                // A simulated zone keeps its artifacts through a restore.
                Part::Catalog | Part::Artifacts => {}
            }
        }
    }

    pub fn backup(&mut self, zone: Name) -> Backup {
        let backup = self.begin_backup(zone);
        self.finish_backup(backup)
    }

    /// Puts a backup's drives in place. The id indexes are built anew.
    pub fn restore(&mut self, backup: &Backup) {
        let zone = self.zone(backup.zone);
        let table = amend(backup.table.clone(), |_, store| backup::restored(store));
        zone.table_drive = Drive::set_aside(&zone.machine, table);
        zone.mirror_drive = Drive::set_aside(&zone.machine, Image::new());
        for (slot, image) in zone.logs.iter_mut().zip(&backup.logs) {
            slot.drive = Drive::from_image(&zone.machine, image.clone());
            slot.index = Index::default();
        }
        (zone.must_reroute, zone.routed_for) = (true, Vec::new());
        for (model, histories) in self.models.iter().zip(&backup.histories) {
            (model.borrow_mut()).rolled_back(backup.zone, histories.clone());
        }
        self.restart(backup.zone);
    }

    /// Gives a zone blank drives, or a device a new board.
    pub fn wipe(&mut self, name: Name) {
        self.tell_models(|model| model.rolled_back(name, Histories::new()));
        let site = self.site(name);
        let Site { zone, founding, .. } = &mut self.sites[site];
        let (plan, machine) = (zone.plan.clone(), zone.machine.clone());
        let alerts = take(&mut zone.alerts);
        *zone = Zone::new(plan, founding, machine, self.models.clone());
        zone.alerts = alerts;
        self.restart(name);
        self.add_applications(name);
    }

    /// Gets a zone running, on sound media.
    pub(super) fn steady(&mut self, name: Name) {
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

/// Changes the rows of a table that no zone is running on.
fn amend(image: Image, change: impl FnOnce(&RowMap, &mut dyn FnMut(&[u8], &[u8]))) -> Image {
    let (drive, mut rows) = (Drive::set_aside(&Machine::new(0), image), RowMap::default());
    let scratch = &mut [0; scratch_bytes(2 * FACT_BYTES_MAX)];
    let mut table = Table::new(drive.clone(), [7; 20].into());
    table.recover(&mut rows, scratch).expect("a sound drive");
    change(&rows.clone(), &mut |key, value| {
        table
            .put(key, value, &mut rows, scratch)
            .expect("a sound drive");
    });
    table.commit(&mut rows, scratch).expect("a sound drive");
    drive.image()
}
