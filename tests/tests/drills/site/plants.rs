//! A site to drill: Enterprise, one relay or two in a row, and three plants.

use std::process::Command;

use bsfg_tests::harness::*;

pub struct Site {
    pub enterprise: Zone,
    /// The one next to Enterprise comes first.
    pub relays: Vec<Zone>,
    pub plants: [Zone; 3],
}

impl Site {
    /// Stopped. Enterprise has been told of the first `known` plants, and all plants report to it.
    pub fn new(relays: usize, known: usize) -> Self {
        let relays: Vec<_> = (["IDMZ", "SiteDMZ"]
            .into_iter()
            .take(relays)
            .map(Zone::listening))
        .collect();
        let enterprise = Zone::new("Enterprise");
        let plants = ["PlantA", "PlantB", "PlantC"]
            .map(|name| Zone::init(name, None, &["--alerts-to", "Enterprise"]));
        let (outer, inner) = (&relays[0], relays.last().unwrap());
        link(&enterprise, outer);
        if relays.len() > 1 {
            link(inner, outer);
            add_behind(inner, outer, "Enterprise");
        }
        for (number, plant) in plants.iter().enumerate() {
            link(plant, inner);
            add_behind(plant, inner, "Enterprise");
            if relays.len() > 1 {
                add_behind(outer, inner, &plant.name);
            }
            if number < known {
                add_behind(&enterprise, outer, &plant.name);
            }
        }
        Self {
            enterprise,
            relays,
            plants,
        }
    }

    pub fn zones(&mut self) -> impl Iterator<Item = &mut Zone> {
        let others = self.relays.iter_mut().chain(&mut self.plants);
        others.chain([&mut self.enterprise])
    }

    pub fn start(mut self) -> Self {
        self.zones().for_each(Zone::start);
        self
    }
}

pub fn add_behind(zone: &Zone, peer: &Zone, behind: &str) {
    zone.ok(&["peer", "set", &peer.name, "--add-behind", behind]);
}

/// Gives a shell the `bsfg peer set` command in `advice`, as an operator of `zone` would.
#[track_caller]
pub fn paste(zone: &Zone, advice: &str) {
    let mut quoted = advice.split('`').skip(1).step_by(2);
    let command = quoted.find(|command| command.starts_with("bsfg peer set"));
    let path = std::env::join_paths([binary("bsfg").parent().unwrap()]).unwrap();
    let mut shell = Command::new("/bin/sh");
    shell.env_clear().env("PATH", path).current_dir(&zone.dir);
    run(shell.args(["-c", command.expect(advice)]), "").success();
}
