//! A peer's `behind` list, which no command shortens by accident.

use anyhow::{Result, ensure};
use bsfg_core::route::lies_in;
use bsfg_zone::config::edit::strings;
use itertools::Itertools;
use toml_edit::Table;

const KEY: &str = "behind";

#[derive(clap::Args)]
pub struct Amendment {
    /// Add a zone to those behind this peer; repeatable
    #[arg(long, value_name = "ZONE", conflicts_with = "behind")]
    add_behind: Vec<String>,
    /// Take a zone from those behind this peer; repeatable
    #[arg(long, value_name = "ZONE", conflicts_with = "behind")]
    remove_behind: Vec<String>,
}

impl Amendment {
    /// `listed` is what `peer` has behind it now.
    pub fn apply(&self, peer: &mut Table, listed: &[String]) -> Result<()> {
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
        let new = self.add_behind.iter().filter(|zone| !listed.contains(zone));
        let new: Vec<_> = new.unique().collect();
        if new.is_empty() && self.remove_behind.is_empty() {
            return Ok(());
        }

        if peer.get(KEY).is_none_or(|item| !item.is_array()) {
            peer[KEY] = strings(listed);
        }
        // Changed in place, so that comments in the list stay.
        let zones = peer[KEY].as_array_mut().expect("just made so");
        zones.retain(|zone| !(self.remove_behind.iter()).any(|gone| zone.as_str() == Some(gone)));
        zones.extend(new);
        if zones.is_empty() {
            peer.remove(KEY);
        } else if !zones.to_string().contains('\n') {
            zones.fmt();
        }
        Ok(())
    }
}

/// Refuses a new list that would cut off a zone in the old one.
pub fn refuse_drops(given: &[String], listed: &[String]) -> Result<()> {
    let is_dropped = |zone: &&String| !given.iter().any(|outer| lies_in(zone, outer));
    let dropped = listed.iter().filter(is_dropped);
    let dropped = dropped.map(|zone| format!("{zone:?}")).join(", ");
    ensure!(
        given.is_empty() || dropped.is_empty(),
        "--behind replaces the whole list, and would cut off {dropped}; use --add-behind to keep them, or --force"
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
