//! `bsfg client`: the applications that may use the API over the network, and their rights.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, Result, ensure};
use bsfg_base::os::files::{make_folder, write_durably, write_new};
use bsfg_base::text::printable;
use bsfg_base::tls::identity;
use bsfg_zone::config::edit::Edit;
use bsfg_zone::config::{Allowed, Config};
use sha2::{Digest, Sha256};
use toml_edit::{InlineTable, Item, Table, value};

use super::change;
use crate::context::Context;
use crate::output::table;

const FOLDER: &str = "clients";

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Issue credentials to an application; it may do only what is granted here
    Add {
        /// Its facts will have `client:NAME` in `appended_by`
        name: String,
        /// Where to write the credentials: the only copy of the client's key
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
        #[command(flatten)]
        rights: Rights,
    },
    /// List the clients and their rights
    List,
    /// Stop trusting a client, and cut it off
    Remove { name: String },
}

#[derive(clap::Args)]
#[command(next_help_heading = "Rights")]
#[command(group(clap::ArgGroup::new("right").required(true).multiple(true).args(["append", "consume", "operate"])))]
#[command(group(clap::ArgGroup::new("by_stream").multiple(true).args(["append", "consume"])))]
struct Rights {
    /// It may append facts and put objects
    #[arg(long)]
    append: bool,
    /// It may read the inbox under consumers of its own, and get the files that those facts list
    #[arg(long)]
    consume: bool,
    /// It may see status and lineage in every stream, and make repairs
    #[arg(long)]
    operate: bool,
    /// It may append and consume only in this stream; repeatable [default: all but audit]
    #[arg(long, requires = "by_stream")]
    stream: Vec<String>,
    /// It may append only to this zone; repeatable
    #[arg(long, value_name = "ZONE", requires = "append")]
    to: Vec<String>,
    /// It may consume only under this name, whoever made it; repeatable
    #[arg(long, value_name = "NAME", requires = "consume")]
    consumer: Vec<String>,
    /// It may also read what this zone sends to PEER; repeatable
    #[arg(long, value_name = "PEER", requires = "consume")]
    outbox: Vec<String>,
}

pub async fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let dir = context.local_dir()?;
    match args.action {
        Action::Add { name, out, rights } => add(dir, &name, &out, &rights).await?,
        Action::List => list(&context.config()?)?,
        Action::Remove { name } => remove(dir, &name).await?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn add(dir: &Path, name: &str, out: &Path, rights: &Rights) -> Result<()> {
    let mut edit = Edit::begin(dir)?;
    ensure!(
        edit.before.client(name).is_none(),
        "{name:?} is already a client; remove it first to issue new credentials"
    );
    let (certificate, credentials) = identity::issue_credentials(dir, name)?;
    let kept = format!(
        "{FOLDER}/{}.crt",
        hex::encode(&Sha256::digest(&certificate)[..8])
    );
    let mut client = Table::new();
    client["name"] = value(name);
    client["cert"] = value(&kept);
    rights.grant(&mut client);
    edit.push("clients", client);
    let listening = edit.after()?.api.listen.is_some();

    write_new(out, &credentials, 0o600)?;
    let kept = dir.join(kept);
    let added = async {
        make_folder(&dir.join(FOLDER))
            .and_then(|()| write_durably(&kept, certificate.as_bytes(), 0o644))
            .with_context(|| format!("cannot write {}", kept.display()))?;
        change::commit(edit, false, &format!("added the client {name}")).await
    };
    added.await.inspect_err(|_| {
        fs::remove_file(out).ok();
        fs::remove_file(&kept).ok();
    })?;
    eprintln!(
        "Added the client {}. Its credentials are in {}; keep them secret.",
        printable(name),
        out.display()
    );
    if !listening {
        eprintln!(
            "The gateway does not listen for clients yet: set `listen` under [api] in bsfg.toml."
        );
    }
    Ok(())
}

impl Rights {
    fn grant(&self, client: &mut Table) {
        if self.append {
            client["append"] = limits([("streams", &self.stream), ("to", &self.to)]);
        }
        if self.consume {
            client["consume"] = limits([
                ("streams", &self.stream),
                ("consumers", &self.consumer),
                ("outboxes", &self.outbox),
            ]);
        }
        if self.operate {
            client["operate"] = value(true);
        }
    }
}

fn limits<const N: usize>(lists: [(&str, &Vec<String>); N]) -> Item {
    let given = lists.into_iter().filter(|(_, names)| !names.is_empty());
    value(
        given
            .map(|(key, names)| (key, toml_edit::Value::from_iter(names)))
            .collect::<InlineTable>(),
    )
}

async fn remove(dir: &Path, name: &str) -> Result<()> {
    let mut edit = Edit::begin(dir)?;
    let index = edit
        .before
        .clients
        .iter()
        .position(|client| client.name == name);
    edit.remove(
        "clients",
        index.with_context(|| format!("there is no client {name:?}; see `bsfg client list`"))?,
    );
    change::commit(edit, false, &format!("removed the client {name}")).await?;
    eprintln!("Removed the client {}.", printable(name));
    Ok(())
}

fn list(config: &Config) -> Result<()> {
    let names = |allowed: &Allowed, kind, unnamed: &str| match allowed.0.as_deref() {
        None => unnamed.into(),
        Some([]) => format!("no {kind}"),
        Some(names) => names.join(", "),
    };
    let streams = |allowed| names(allowed, "stream", "any stream but audit");
    let rows = config.clients.iter().map(|client| {
        let append = (client.append.as_ref()).map(|right| {
            format!(
                "{} to {}",
                streams(&right.streams),
                names(&right.to, "zone", "any zone")
            )
        });
        let consume = (client.consume.as_ref()).map(|right| {
            let consumers = names(&right.consumers, "consumer", "its own consumers");
            let outboxes = match &right.outboxes[..] {
                [] => String::new(),
                peers => format!(", and the outboxes to {}", peers.join(", ")),
            };
            format!("{} as {consumers}{outboxes}", streams(&right.streams))
        });
        let operate = client.operate.then(|| "yes".to_owned());
        [Some(client.name.clone()), append, consume, operate]
            .map(|cell| cell.unwrap_or_else(|| "no".to_owned()))
    });
    Ok(table(["CLIENT", "APPEND", "CONSUME", "OPERATE"], rows)?)
}
