//! A peer's lists of zones, `behind` and `may_send_to`, which no command shortens by accident.

use anyhow::{Result, ensure};
use bsfg_core::route::lies_in;
use bsfg_zone::config::Peer;
use bsfg_zone::config::edit::strings;
use itertools::Itertools;
use toml_edit::Table;

#[derive(clap::Args)]
pub struct Amendment {
    /// Add a zone to those behind this peer; repeatable
    #[arg(long, value_name = "ZONE", conflicts_with = "behind")]
    add_behind: Vec<String>,
    /// Take a zone from those behind this peer; repeatable
    #[arg(long, value_name = "ZONE", conflicts_with = "behind")]
    remove_behind: Vec<String>,
    /// Add a zone to those that this peer is limited to; repeatable
    #[arg(long, value_name = "ZONE", conflicts_with = "may_send_to")]
    add_may_send_to: Vec<String>,
}

impl Amendment {
    /// `before` is what the table `peer` said, before any of its settings was taken away.
    pub fn apply(&self, peer: &mut Table, before: &Peer) -> Result<()> {
        let listed = match peer.contains_key("behind") {
            true => &before.behind[..],
            false => &[],
        };
        refuse_patterns(&self.add_may_send_to, &[])?;
        refuse_patterns(&self.add_behind, listed)?;
        refuse_patterns(&self.remove_behind, listed)?;
        for zone in &self.remove_behind {
            ensure!(
                listed.contains(zone),
                "{zone:?} is not listed behind this peer; see `bsfg peer list`"
            );
            ensure!(
                !self.add_behind.contains(zone),
                "{zone:?} is given to both --add-behind and --remove-behind"
            );
        }
        amend(
            peer,
            ("behind", listed),
            &self.add_behind,
            &self.remove_behind,
        );
        // Without the list, a peer may send anywhere already.
        if peer.contains_key("may_send_to") {
            let list = ("may_send_to", before.may_send_to.listed());
            amend(peer, list, &self.add_may_send_to, &[]);
        }
        Ok(())
    }
}

fn amend(peer: &mut Table, (key, listed): (&str, &[String]), add: &[String], remove: &[String]) {
    let new = add.iter().filter(|zone| !listed.contains(zone));
    let new: Vec<_> = new.unique().collect();
    if new.is_empty() && remove.is_empty() {
        return;
    }

    if peer.get(key).is_none_or(|item| !item.is_array()) {
        peer[key] = strings(listed);
    }
    // Changed in place, so that comments in the list stay.
    let zones = peer[key].as_array_mut().expect("just made so");
    zones.retain(|zone| !remove.iter().any(|gone| zone.as_str() == Some(gone)));
    zones.extend(new);
    if zones.is_empty() {
        peer.remove(key);
    } else if !zones.to_string().contains('\n') {
        zones.fmt();
    }
}

/// Refuses a new list, given with `--FLAG`, that would cut off a zone in the old one.
pub fn refuse_drops(flag: &str, given: &[String], listed: &[String]) -> Result<()> {
    let is_dropped = |zone: &&String| !given.iter().any(|outer| lies_in(zone, outer));
    let dropped = listed.iter().filter(is_dropped);
    let dropped = dropped.map(|zone| format!("{zone:?}")).join(", ");
    ensure!(
        given.is_empty() || dropped.is_empty(),
        "--{flag} replaces the whole list, and would cut off {dropped}; use --add-{flag} to keep them, or --force"
    );
    Ok(())
}

/// Refuses what looks like a wildcard, unless a zone in `listed` has that very name.
pub fn refuse_patterns(given: &[String], listed: &[String]) -> Result<()> {
    for zone in given {
        ensure!(
            !zone.contains('*') || listed.contains(zone),
            "{zone:?} has a `*`, but zone names are not patterns. Name each zone, or nest them with `/`: \
            \"Plants\" covers \"Plants/A\" and \"Plants/B\""
        );
    }
    Ok(())
}
