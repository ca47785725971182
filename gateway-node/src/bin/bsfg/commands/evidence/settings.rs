//! `bsfg evidence sign` and `trust`, which change `bsfg.toml`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use bsfg_base::text::printable;
use bsfg_core::route::lies_in;
use bsfg_zone::config::Config;
use bsfg_zone::config::edit::{Edit, strings};
use itertools::Itertools;
use toml_edit::Item;

use crate::commands::change::commit_and_tell;
use crate::commands::peer::certificate::Certificate;
use crate::context::Context;

#[derive(clap::Args)]
#[command(
    after_help = "Upgrade the destination first: release 0.1.0 would give the manifests to its applications."
)]
pub struct Sign {
    /// The destination, which covers its devices too
    #[arg(long = "for", value_name = "ZONE")]
    destination: String,
    /// Stop signing. A destination that still trusts this zone then quarantines all that it sends
    #[arg(long)]
    remove: bool,
}

#[derive(clap::Args)]
pub struct Trust {
    /// The zone that signs, which covers its devices too
    origin: String,
    /// Its zone.crt, brought by some other way than through the relays; repeat it while a key is being replaced
    #[arg(long, value_name = "FILE", required_unless_present = "remove")]
    cert: Vec<PathBuf>,
    /// Take its facts without a proof again
    #[arg(long, conflicts_with = "cert")]
    remove: bool,
    /// Go ahead though its first manifest has not come, or the certificate looks like another zone's
    #[arg(long)]
    force: bool,
}

pub async fn sign(
    Sign {
        destination,
        remove,
    }: Sign,
    context: &Context,
) -> Result<()> {
    let mut edit = Edit::begin(context.local_dir()?)?;
    let before = edit.before.evidence.sign_for.clone();
    let (zones, note) = if remove {
        ensure!(
            before.contains(&destination),
            "this zone does not sign for {destination:?}"
        );
        let others = before.iter().filter(|zone| **zone != destination);
        (
            strings(others),
            format!("stopped signing for {destination:?}"),
        )
    } else {
        let zones = before.iter().chain([&destination]).unique();
        (strings(zones), format!("signs for {destination:?}"))
    };
    edit.table("evidence")["sign_for"] = zones;
    if !remove {
        ensure_route(&edit.after()?, &destination)?;
    }
    commit_and_tell(edit, false, &note).await?;
    if !remove {
        let next = format!(
            "Take this zone's zone.crt to {destination:?}, and give it to `bsfg evidence trust` there."
        );
        eprintln!("{}", printable(&next));
    }
    Ok(())
}

pub async fn trust(args: Trust, context: &Context) -> Result<()> {
    let (mut edit, origin) = (Edit::begin(context.local_dir()?)?, &*args.origin);
    let config = edit.before.clone();
    if args.remove {
        ensure!(
            config.evidence.trust.contains_key(origin),
            "this zone does not trust {origin:?}"
        );
        edit.inner_table("evidence", "trust")[origin] = Item::None;
        return commit_and_tell(edit, false, &format!("no longer trusts {origin:?}")).await;
    }
    ensure_route(&config, origin)?;
    let accept = |path: &PathBuf| Certificate::accept(path, &config, origin, args.force);
    let certificates: Vec<_> = args.cert.iter().map(accept).try_collect()?;
    let kept: Vec<_> = certificates
        .iter()
        .map(|it| it.keep(&config.dir))
        .try_collect()?;
    edit.inner_table("evidence", "trust")[origin] = strings(kept.iter().unique());
    let keys = certificates.iter().map(|it| it.key).join(" and ");
    commit_and_tell(
        edit,
        args.force,
        &format!("trusts {origin:?} with the key {keys}"),
    )
    .await
}

/// A name that is spelt wrongly would otherwise protect nothing, and say nothing.
fn ensure_route(config: &Config, zone: &str) -> Result<()> {
    let known = config
        .peers
        .iter()
        .flat_map(|peer| peer.behind.iter().chain([&peer.name]));
    ensure!(
        known
            .clone()
            .any(|name| lies_in(zone, name) || lies_in(name, zone)),
        "no peer leads to {zone:?}; check its spelling against {:?}, or add a route first",
        known.collect_vec()
    );
    Ok(())
}
