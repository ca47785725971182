//! `bsfg reload`: what SIGHUP does, with an answer.

use std::collections::BTreeSet;
use std::process::ExitCode;

use bsfg_base::text::printable;
use bsfg_proto::ReloadRequest;

use crate::context::Context;
use crate::output::print_changes;

#[derive(clap::Args)]
pub struct Args {
    /// Go ahead even if waiting facts lose their route
    #[arg(long)]
    force: bool,
}

pub async fn run(args: Args, context: &Context) -> anyhow::Result<ExitCode> {
    let request = ReloadRequest {
        force: args.force,
        note: "bsfg reload".into(),
    };
    let reloaded = context.connect().await?.operator().reload(request).await?;
    let changes = reloaded.into_owned().changes;
    print_changes(&changes);
    let devices = devices_to_provision(&changes);
    if devices.is_empty() {
        eprintln!("bsfg.toml is in force");
    } else {
        eprintln!("bsfg.toml is in force in the gateway");
    }
    for name in devices.into_iter().map(printable) {
        eprintln!(
            "the device {name} keeps its own `instrument`, `to` and `baud` until it is given the block from `bsfg device replace {name} --out FILE`"
        );
    }
    Ok(ExitCode::SUCCESS)
}

/// The devices that stay, and for which a setting has changed that is in the provisioning block.
fn devices_to_provision(changes: &[String]) -> BTreeSet<&str> {
    let names = changes.iter().filter_map(|change| {
        let key = change.strip_prefix("devices.")?.split_once(": ")?.0;
        (key.strip_suffix(".to").or(key.strip_suffix(".baud")))
            .filter(|name| !name.ends_with(".instrument"))
            .or(key.rsplit_once(".instrument.").map(|(name, _)| name))
    });
    // Every device has a stream, so that is set or unset only as a device comes or goes.
    let stays = |name: &&str| {
        let marks = ["set to", "unset"].map(|verb| format!("devices.{name}.stream: {verb}"));
        !(changes.iter()).any(|change| marks.iter().any(|mark| change.starts_with(mark)))
    };
    names.filter(stays).collect()
}
