//! `bsfg stream`: the streams in `bsfg.toml`, and what their logs keep.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use bsfg_base::names::StreamName;
use bsfg_zone::config::edit::Edit;
use bsfg_zone::config::{Config, Retention, WhenFull};
use toml_edit::{Item, value};

use crate::commands::change;
use crate::context::Context;
use crate::output::table;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add a stream; every zone that its facts pass through must add it too
    Add {
        name: StreamName,
        #[command(flatten)]
        settings: Settings,
    },
    /// List the streams, and what their logs keep
    List,
    /// Replace those of a stream's settings that are given
    Set {
        name: StreamName,
        #[command(flatten)]
        settings: Settings,
    },
}

#[derive(clap::Args)]
struct Settings {
    /// How long the inbox keeps confirmed facts, such as "7 days" or forever
    #[arg(long, value_name = "DURATION")]
    inbox_keep: Option<String>,
    /// The cap on the inbox, such as "16 GiB"
    #[arg(long, value_name = "SIZE")]
    inbox_max_bytes: Option<String>,
    /// What the inbox does at its cap
    #[arg(long, value_name = "POLICY", value_parser = WhenFull::ALL.map(WhenFull::as_str))]
    inbox_when_full: Option<String>,
    /// How long each outbox keeps confirmed facts
    #[arg(long, value_name = "DURATION")]
    outbox_keep: Option<String>,
    /// The cap on each peer's outbox
    #[arg(long, value_name = "SIZE")]
    outbox_max_bytes: Option<String>,
    /// What an outbox does at its cap
    #[arg(long, value_name = "POLICY", value_parser = WhenFull::ALL.map(WhenFull::as_str))]
    outbox_when_full: Option<String>,
}

pub async fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let (name, settings, is_new) = match args.action {
        Action::List => return list(&context.config()?),
        Action::Add { name, settings } => (String::from(name), settings, true),
        Action::Set { name, settings } => (String::from(name), settings, false),
    };
    let mut edit = Edit::begin(context.local_dir()?)?;
    let exists = edit.before.stream(&name).is_some();
    let note = if is_new {
        ensure!(
            !exists,
            "{name} is already a stream; change it with `bsfg stream set`"
        );
        format!("added the stream {name}")
    } else {
        ensure!(exists, "there is no stream {name}; see `bsfg stream list`");
        format!("changed the stream {name}")
    };
    settings.apply(edit.stream(&name));
    change::commit_and_tell(edit, false, &note).await?;
    if is_new {
        eprintln!("Add it in every zone that its facts pass through.");
    }
    Ok(ExitCode::SUCCESS)
}

impl Settings {
    fn apply(self, stream: &mut Item) {
        let inbox = [self.inbox_keep, self.inbox_max_bytes, self.inbox_when_full];
        let outbox = [
            self.outbox_keep,
            self.outbox_max_bytes,
            self.outbox_when_full,
        ];
        for (log, given) in [("inbox", inbox), ("outbox", outbox)] {
            for (key, text) in Retention::KEYS.into_iter().zip(given) {
                let Some(text) = text else { continue };
                let setting = &mut stream[log][key];
                // The comment after a value is a part of it.
                let decor = setting.as_value().map(|old| old.decor().clone());
                *setting = value(text);
                if let Some((new, decor)) = setting.as_value_mut().zip(decor) {
                    *new.decor_mut() = decor;
                }
                if let Some(inline) = stream[log].as_inline_table_mut()
                    && !inline.to_string().contains('\n')
                {
                    inline.fmt();
                }
            }
        }
    }
}

fn list(config: &Config) -> Result<ExitCode> {
    let rows = config.streams.iter().flat_map(|stream| {
        [("inbox", stream.inbox), ("outbox", stream.outbox)].map(|(log, retention)| {
            let [keep, max_bytes, when_full] = retention.spelt();
            [stream.name.clone(), log.into(), keep, max_bytes, when_full]
        })
    });
    table(["STREAM", "LOG", "KEEP", "MAX_BYTES", "WHEN_FULL"], rows)?;
    Ok(ExitCode::SUCCESS)
}
